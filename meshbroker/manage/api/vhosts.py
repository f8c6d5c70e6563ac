"""Virtual hosts."""

from starlette.responses import Response

from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.stored.entries import VHOST, Key
from meshbroker.manage.api.configured import delete, describe, edition, put
from meshbroker.manage.api.overview import Totals
from meshbroker.manage.api.queues import message_stats
from meshbroker.manage.http.replies import Row
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.entries import read_vhost
from meshbroker.manage.requests.listing import listing, single
from meshbroker.manage.requests.logins import ADMINISTRATOR
from meshbroker.operations.catalog import Edition


async def _describe(call: Call, now: Edition, vhost: VirtualHost) -> Row:
    totals = await Totals().add(call.backend, [vhost])
    return describe(now, Key(VHOST, vhost.name)) | {
        "cluster_state": {call.context.name: "running"},
        **totals.depths,
        "message_stats": message_stats(totals.counts, totals.rates),
    }


async def _list(call: Call) -> Response:
    now = edition(call)
    return await listing(
        call, [await _describe(call, now, each) async for each in Paced(call.vhosts())], dict
    )


async def _show(call: Call) -> Response:
    return single(call, await _describe(call, edition(call), call.vhost()))


async def _put(call: Call) -> Response:
    fields, name = await call.body(), call.path.name("vhost")
    return await put(call, lambda: read_vhost(name, fields, edition(call).visible.get(Key(VHOST, name))))


async def _delete(call: Call) -> Response:
    return await delete(call, Key(VHOST, call.path.name("vhost")))


ROUTES = [
    route("GET", "/api/vhosts", _list),
    route("GET", "/api/vhosts/{vhost}", _show),
    route("PUT", "/api/vhosts/{vhost}", _put, ADMINISTRATOR),
    route("DELETE", "/api/vhosts/{vhost}", _delete, ADMINISTRATOR),
]
