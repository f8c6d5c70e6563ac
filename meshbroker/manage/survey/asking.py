"""Finds every place that the links lead to, the nearest first, and asks each once whatever the ways."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.checks import NODE_NAME
from meshbroker.federation.lend.enquiries import Asker
from meshbroker.federation.protocol.enquiries import ANSWERED, REFUSED, Enquiry
from meshbroker.manage.http.waiting import Event, together, wait
from meshbroker.manage.requests.calls import Call
from meshbroker.manage.survey.shapes import SHAPES, shaped
from meshbroker.manage.survey.steps import Row
from meshbroker.wire.values.scalars import to_text

UNREADABLE = "its answer cannot be read; it may run another version"
_ANSWER_S = 5.0
_SURVEY_S = 12.0  # after this no further way is tried
_MOST_PLACES = 2000
_MOST_RELAYS = 16
_AT_ONCE = 16
# What a region's state is taken from, if no place there has answered.
_FAILURES = ("refused", "unreachable", "foreign", "unlinked")


@dataclass(eq=False)
class Place:
    region: str
    vhost: str
    start: VirtualHost  # the one here whose links lead to it
    route: list[str]
    observes: bool = True
    state: str = "unreachable"
    reason: str = "there was no time left to ask it"
    first: Row = field(default_factory=dict)  # its answer to the survey's own topic

    @property
    def answers(self) -> bool:
        return self.state in ("up", "partial")

    def fail(self, state: str, reason: str) -> None:
        self.state, self.reason = state, reason


class Survey:
    """`queue` is the one that it is about, if any."""

    def __init__(self, call: Call, queue: str = "") -> None:
        self._call = call
        self._queue = queue
        self._places: dict[tuple[str, str], Place] = {}

    @property
    def places(self) -> list[Place]:
        return list(self._places.values())

    @property
    def answering(self) -> list[Place]:
        return [each for each in self._places.values() if each.answers]

    async def discover(self, topic: str = "neighbours", mesh: bool = True) -> None:
        """The answer to `topic` names a place's neighbours."""
        call = self._call
        until = call.backend.now() + _SURVEY_S
        ways = [Place(call.context.name, vhost.name, vhost, []) for vhost in call.vhosts()]
        while ways and call.backend.now() < until:
            # Another way to a place is kept until the first has failed.
            chosen = {(each.region, each.vhost): each for each in reversed(ways)}
            ways = [each for each in ways if chosen[each.region, each.vhost] is not each]
            await together(partial(self._greet, topic), chosen.values(), _AT_ONCE)
            for key, place in reversed(chosen.items()):
                if place.answers or key not in self._places:
                    self._places[key] = place
            for place in reversed(chosen.values()):
                ways += self._ways_from(place) if mesh and place.answers else []
            ways = [each for each in ways if not self._has_answered(each)]
        for place in ways:
            self._places.setdefault((place.region, place.vhost), place)
        if mesh:
            self._add_the_unreached()

    async def ask(self, place: Place, topic: str, **request: object) -> Row | None:
        """With None, the place's state says what went wrong."""
        backend, heard = self._call.backend, Event()
        answers: list[tuple[int, bytes]] = []

        def hear(outcome: int, answer: bytes) -> None:
            answers.append((outcome, answer))
            heard.set()

        body = json.dumps({"topic": topic, **request}).encode()
        enquiry = Enquiry(place.route, self._queue, body, hear)
        enquiry.observes = place.observes
        if place.route:
            backend.turn(partial(backend.federation(place.start).links.enquire, enquiry))
        else:
            backend.turn(partial(backend.agent.answerer, Asker(place.start, enquiry, None)))
        if not await wait(heard, _ANSWER_S):
            place.fail("unreachable", f"no answer within {_ANSWER_S:g} s")
        elif answers[0][0] != ANSWERED:
            place.fail(
                "refused" if answers[0][0] == REFUSED else "unreachable", to_text(answers[0][1][:1000])
            )
        else:
            try:
                answer: Row = shaped(json.loads(answers[0][1]), SHAPES[topic])
                return answer
            except (ValueError, RecursionError):
                place.fail("refused", UNREADABLE)
        return None

    async def with_each(self, work: Callable[[Place], Awaitable[None]]) -> None:
        await together(work, self.answering, _AT_ONCE)

    def by_region(self) -> dict[str, list[Place]]:
        """This node comes first, even for a caller who sees none of its virtual hosts."""
        regions: dict[str, list[Place]] = {self._call.context.name: []}
        for place in sorted(self._places.values(), key=lambda each: (each.region, each.vhost)):
            regions.setdefault(place.region, []).append(place)
        return regions

    def summary(self, more: Callable[[list[Place]], Row] = lambda _: {}) -> Row:
        """What every answer starts with. `more` adds to a region's row, from its places that answered."""
        regions = [
            {"name": name, **_state_of(places), **more([each for each in places if each.answers])}
            for name, places in self.by_region().items()
        ]
        complete = all(each["state"] == "up" for each in regions)
        return {"node": self._call.context.name, "complete": complete, "regions": regions}

    async def _greet(self, topic: str, place: Place) -> None:
        if (answer := await self.ask(place, topic)) is not None:
            place.first, place.reason = answer, answer["limit"]
            place.state = "partial" if place.reason else "up"

    def _has_answered(self, way: Place) -> bool:
        known = self._places.get((way.region, way.vhost))
        return known is not None and known.answers

    def _ways_from(self, place: Place) -> list[Place]:
        if len(place.route) > _MOST_RELAYS or len(self._places) > _MOST_PLACES:
            return []
        return [
            self._behind(place, link)
            for link in place.first["links"]
            if link["kind"] == "meshbroker" and link["state"] == "up" and NODE_NAME.fullmatch(link["name"])
        ]

    def _behind(self, place: Place, link: Row) -> Place:
        """Of a virtual host that the caller could not see here, only what it would lend is told."""
        vhost = link["upstream_vhost"]
        observes = place.observes and self._call.caller.sees(vhost)
        return Place(link["name"], vhost, place.start, [*place.route, link["name"]], observes)

    def _add_the_unreached(self) -> None:
        answering = self.answering
        for place in answering:
            for link in place.first["links"]:
                if link["state"] == "stopped":  # an operator has said that the region is gone
                    continue
                missed = self._behind(place, link)
                if link["state"] != "up":
                    why = f": {link['reason']}" if link["reason"] else ""
                    missed.reason = f"the link from {place.region} is {link['state']}{why}"
                elif link["kind"] != "meshbroker":
                    missed.fail("foreign", "it is another kind of broker, and answers no enquiries")
                self._places.setdefault((missed.region, missed.vhost), missed)
        known = {(each.region, each.start) for each in self._places.values()}
        for place in answering:
            for each in place.first["borrowers"]:
                if (each["name"], place.start) not in known and each["state"] != "stopped":
                    missed = Place(each["name"], place.vhost, place.start, [])
                    missed.fail("unlinked", f"it borrows from {place.region}, but no link leads to it")
                    self._places.setdefault((missed.region, missed.vhost), missed)


def _state_of(places: list[Place]) -> Row:
    answering = [each for each in places if each.answers]
    lacking = [each for each in places if each.state != "up"]
    via = min((each.route[:-1] for each in answering), key=len, default=[])
    if not lacking:
        return {"state": "up", "reason": "", "via": via}
    worst = lacking[0] if answering else min(lacking, key=lambda each: _FAILURES.index(each.state))
    where = f"in vhost {worst.vhost!r}, " if answering and len(places) > 1 else ""
    return {"state": "partial" if answering else worst.state, "reason": where + worst.reason, "via": via}
