"""The whole mesh, as its links tell it: the regions, their queues, and who holds a queue's messages."""

from starlette.responses import Response

from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row, encoded_reply, reply, to_json
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing
from meshbroker.manage.requests.logins import MONITORING
from meshbroker.manage.survey.asking import Place, Survey
from meshbroker.manage.survey.figures import FIGURES, total_of

_TOTALS = (*FIGURES, "queues")
_MOST_QUEUES = 200_000  # from one place


def _describe_region(places: list[Place]) -> Row:
    first = places[0].first if places else {}
    links, borrowers = (
        [each | {"vhost": place.vhost} for place in places for each in place.first[kind]]
        for kind in ("links", "borrowers")
    )
    problems = [*first.get("alarms", []), *(each for place in places for each in place.first["problems"])]
    for kind, neighbours in (("link", links), ("borrower", borrowers)):
        troubled = [each for each in neighbours if each["state"] not in ("up", "stopped")]
        problems += [f"{kind} {each['name']} is {each['state']}" for each in troubled]
    return {
        "version": first.get("version"),
        "uptime_s": first.get("uptime_s"),
        "alarms": first.get("alarms", []),
        "draining": first.get("draining"),
        "problems": list(dict.fromkeys(problems)),
        "totals": total_of([each.first["totals"] for each in places], _TOTALS) if places else None,
        "links": links,
        "borrowers": borrowers,
    }


async def _regions(call: Call) -> Response:
    survey = Survey(call)
    await survey.discover("status")
    totals = total_of([each.first["totals"] for each in survey.answering], _TOTALS)
    return reply(survey.summary(_describe_region) | {"totals": totals})


async def _queues(call: Call) -> Response:
    survey = Survey(call)
    await survey.discover()
    found: dict[Place, list[Row]] = {}

    async def read(place: Place) -> None:
        rows: list[Row] = []
        while page := await survey.ask(place, "queues", after=rows[-1]["name"] if rows else ""):
            rows += page["queues"]
            if len(rows) > _MOST_QUEUES:
                place.fail("partial", f"it has more than {_MOST_QUEUES:,} queues")
            elif page["more"] and page["queues"]:
                continue
            found[place] = rows
            return

    await survey.with_each(read)
    parts: dict[tuple[str, str], list[Row]] = {}
    totals = dict.fromkeys(FIGURES, 0)
    for place in (place for places in survey.by_region().values() for place in places):
        async for row in Paced(found.get(place, [])):
            key = place.start.name, row.pop("name")
            parts.setdefault(key, []).append({"region": place.region, "vhost": place.vhost, **row})
            totals = total_of([totals, row])

    def describe(key: tuple[str, str]) -> Row:
        return {"name": key[1], "vhost": key[0], **total_of(parts[key]), "regions": parts[key]}

    queues = await listing(call, sorted(parts), describe, lambda key: key[1])
    start = to_json(survey.summary() | {"totals": totals})
    return encoded_reply(f'{start[:-1]},"queues":{bytes(queues.body).decode()}}}')


def no_such_queue(call: Call, mesh: bool) -> ApiError:
    what = call.vhost().describe("queue", call.path.name("queue"))
    return ApiError(404, f"no {what}" + (", in any region" if mesh else ""))


async def _holders(call: Call) -> Response:
    survey, mesh = Survey(call, call.path.name("queue")), call.query.flag("mesh", True)
    await survey.discover(mesh=mesh)
    found: dict[Place, Row] = {}

    async def read(place: Place) -> None:
        own = {} if place.route else {"user": call.caller.name}  # a namesake elsewhere is another user
        identities = call.caller.is_at_least(MONITORING)
        if answer := await survey.ask(place, "holders", identities=identities, **own):
            found[place] = answer

    await survey.with_each(read)
    summary = survey.summary()
    if summary["complete"] and not any(each["exists"] for each in found.values()):
        raise no_such_queue(call, mesh)
    holders = [{"region": place.region, **each} for place in found for each in found[place]["holders"]]
    loans = [{"home": place.region, **each} for place in found for each in found[place]["loans"]]
    holders.sort(key=lambda each: (-(each["oldest_s"] or 0), each["region"]))
    loans.sort(key=lambda each: (each["home"], each["region"]))
    return reply(summary | {"holders": holders, "loans": loans})


ROUTES = [
    route("GET", "/api/mesh/regions", _regions),
    route("GET", "/api/mesh/queues", _queues),
    route("GET", "/api/mesh/queues/{vhost}", _queues),
    route("GET", "/api/queues/{vhost}/{queue}/holders", _holders),
]
