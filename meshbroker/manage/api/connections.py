"""Connections, channels and consumers. A user sees others' only with the tag monitoring."""

from functools import partial

from starlette.responses import Response

from meshbroker.broker.base.clock import NEVER
from meshbroker.log import audit
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row, plain
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing, single
from meshbroker.manage.requests.logins import ADMINISTRATOR, MONITORING
from meshbroker.operations.clients import Client, ClientChannel, ClientConsumer
from meshbroker.wire.values.errors import AmqpError, Code


def may_see(call: Call, connection: Client) -> bool:
    return connection.access.user == call.caller.name or call.caller.is_at_least(MONITORING)


async def connections_for(call: Call) -> list[Client]:
    """Those that are open, the oldest first."""
    vhosts = set(call.vhosts())
    return [
        each
        async for each in Paced(call.backend.clients.values())
        if each.vhost in vhosts and not each.closing and may_see(call, each)
    ]


def describe_consumer(consumer: ClientConsumer) -> Row:
    channel, queue = consumer.channel, consumer.queue
    connection = channel.client
    active = queue.consumers.sole in (None, consumer)
    alone = "single_active" if active else "waiting"
    arguments = {"x-priority": consumer.priority, "x-selector": consumer.selector_text}
    timeout_s = min(consumer.ack_timeout_s, queue.ack_timeout_s)
    return {
        "consumer_tag": consumer.tag,
        "queue": {"name": queue.name, "vhost": queue.vhost.name},
        "ack_required": not consumer.no_ack,
        "exclusive": consumer.sole,
        "prefetch_count": consumer.prefetch,
        "consumer_timeout": 0 if timeout_s == NEVER else round(timeout_s * 1000),
        "active": active,
        "activity_status": alone if queue.consumers.single_active else "up",
        "arguments": {name: value for name, value in arguments.items() if value},
        "channel_details": {
            "name": _channel_name(channel),
            "number": channel.number,
            "connection_name": _name(connection),
            "user": connection.access.user,
            "node": connection.context.name,
            **_place(connection.endpoint.address, "peer_"),
        },
    }


def _name(connection: Client) -> str:
    return f"{connection.endpoint.address} -> {connection.endpoint.local_address}"


def _channel_name(channel: ClientChannel) -> str:
    return f"{_name(channel.client)} ({channel.number})"


def _place(address: str, prefix: str) -> Row:
    host, _, port = address.rpartition(":")
    return {f"{prefix}host": host.strip("[]"), f"{prefix}port": int(port)}


def _describe_connection(connection: Client) -> Row:
    endpoint = connection.endpoint
    return {
        "name": _name(connection),
        "vhost": connection.access.vhost,
        "user": connection.access.user,
        "node": connection.context.name,
        "type": "network",
        **connection.details(),
        "ssl": endpoint.encrypted,
        "connected_at": int(connection.context.clock.wall(endpoint.accepted_at) * 1000),
        "send_pend": endpoint.outbox.unsent_bytes,
        "user_provided_name": plain(connection.properties.get("connection_name")),
        "client_properties": plain(connection.properties),
        **_place(endpoint.local_address, ""),
        **_place(endpoint.address, "peer_"),
    }


def _describe_channel(channel: ClientChannel) -> Row:
    connection = channel.client
    return {
        "name": _channel_name(channel),
        "number": channel.number,
        "vhost": connection.access.vhost,
        "user": connection.access.user,
        "node": connection.context.name,
        **channel.details(),
        "connection_details": connection_details(connection),
    }


def connection_details(connection: Client) -> Row:
    return {"name": _name(connection), **_place(connection.endpoint.address, "peer_")}


async def _connection(call: Call) -> Client:
    name = call.path.name("connection")
    async for connection in Paced(await connections_for(call)):
        if _name(connection) == name:
            return connection
    raise ApiError(404, f"no connection '{name}'")


async def _channels(call: Call) -> list[ClientChannel]:
    connections = [await _connection(call)] if call.path.has("connection") else await connections_for(call)
    return [each async for connection in Paced(connections) for each in connection.open_channels()]


async def _list_connections(call: Call) -> Response:
    return await listing(call, await connections_for(call), _describe_connection, _name)


async def _show_connection(call: Call) -> Response:
    return single(call, _describe_connection(await _connection(call)))


async def _of_user(call: Call) -> list[Client]:
    user = call.path.name("user")
    return [each for each in await connections_for(call) if each.access.user == user]


async def _list_of_user(call: Call) -> Response:
    return await listing(call, await _of_user(call), _describe_connection, _name)


async def _close(call: Call, user: str, connections: list[Client]) -> Response:
    if user != call.caller.name:
        call.caller.require(ADMINISTRATOR)
    reason = call.request.headers.get("x-reason", "Closed via management plugin")  # RabbitMQ's words
    async for connection in Paced(connections):
        if not connection.closing:
            audit(call.caller.name, "close", "connection", str(connection.endpoint.address))
            call.backend.turn(partial(connection.close, AmqpError(Code.CONNECTION_FORCED, reason)))
    return Response(status_code=204)


async def _close_one(call: Call) -> Response:
    connection = await _connection(call)
    return await _close(call, connection.access.user, [connection])


async def _close_of_user(call: Call) -> Response:
    return await _close(call, call.path.name("user"), await _of_user(call))


async def _list_channels(call: Call) -> Response:
    return await listing(call, await _channels(call), _describe_channel, _channel_name)


async def _show_channel(call: Call) -> Response:
    name = call.path.name("channel")
    async for channel in Paced(await _channels(call)):
        if _channel_name(channel) == name:
            consumers = [describe_consumer(each) async for each in Paced(channel.consumers())]
            return single(call, _describe_channel(channel) | {"consumer_details": consumers})
    raise ApiError(404, f"no channel '{name}'")


async def _list_consumers(call: Call) -> Response:
    consumers = [each async for channel in Paced(await _channels(call)) for each in channel.consumers()]
    return await listing(call, consumers, describe_consumer, lambda consumer: consumer.tag)


ROUTES = [
    route("GET", "/api/connections", _list_connections),
    route("GET", "/api/vhosts/{vhost}/connections", _list_connections),
    route("GET", "/api/connections/username/{user}", _list_of_user),
    route("DELETE", "/api/connections/username/{user}", _close_of_user),
    route("GET", "/api/connections/{connection}", _show_connection),
    route("DELETE", "/api/connections/{connection}", _close_one),
    route("GET", "/api/channels", _list_channels),
    route("GET", "/api/vhosts/{vhost}/channels", _list_channels),
    route("GET", "/api/connections/{connection}/channels", _list_channels),
    route("GET", "/api/channels/{channel}", _show_channel),
    route("GET", "/api/consumers", _list_consumers),
    route("GET", "/api/consumers/{vhost}", _list_consumers),
    route("GET", "/api/connections/{connection}/consumers", _list_consumers),
]
