"""RabbitMQ's health checks: 200 if one passes, and 503 with a reason if not."""

import time

from starlette.responses import Response

from meshbroker.manage.api.nodes import require_this_node
from meshbroker.manage.api.overview import describe_certificates
from meshbroker.manage.backend.health import alarms_of
from meshbroker.manage.http.replies import reply
from meshbroker.manage.requests.calls import Call, route

_DAYS = {"days": 1, "weeks": 7, "months": 30, "years": 365}
_PROTOCOLS = {
    **dict.fromkeys(("amqp091", "amqp0-9-1", "amqp10", "amqp1.0"), "amqp"),
    **dict.fromkeys(("amqps", "amqp/tls"), "amqp/ssl"),
}


def _passed(**details: object) -> Response:
    return reply({"status": "ok", **details})


def _failed(reason: str, **details: object) -> Response:
    return reply({"status": "failed", "reason": reason, **details}, 503)


async def _alarms(call: Call) -> Response:
    require_this_node(call)
    if alarms := alarms_of(call.context):
        raised = [{"node": call.context.name, "resource": kind} for kind in call.context.alarms.kinds]
        return _failed("; ".join(alarms), alarms=raised)
    return _passed()


async def _aliveness(call: Call) -> Response:
    call.vhost()
    return await _alarms(call)


async def _running(call: Call) -> Response:
    """A virtual host runs for as long as its node does, and no other node's quorum counts on this one."""
    return _failed("the node is stopping") if call.context.stopping else _passed()


async def _in_service(call: Call) -> Response:
    return _failed("the node is draining") if call.context.draining else await _running(call)


async def _ready_for_clients(call: Call) -> Response:
    most = call.context.limits.max_connections
    if most is not None and len(call.backend.clients) >= most:
        return _failed(f"the node has reached limits.max_connections, {most}")
    return await _in_service(call)


async def _port(call: Call) -> Response:
    port = call.path.integer("port", 0, 65535)
    ports = [address.port for address in call.backend.listeners.values()]
    if port in ports:
        return _passed(port=port)
    return _failed(f"nothing listens on port {port}", missing=port, ports=ports)


async def _protocol(call: Call) -> Response:
    asked = call.path.name("protocol").lower()
    protocol = _PROTOCOLS.get(asked, asked)
    if protocol in call.backend.listeners:
        return _passed(protocol=protocol)
    return _failed(f"nothing listens for {protocol}", missing=protocol, protocols=[*call.backend.listeners])


async def _certificates(call: Call) -> Response:
    days = call.path.integer("within", 0, 1 << 31) * _DAYS[call.path.choice("unit", tuple(_DAYS))]
    until = time.time() + days * 24 * 3600
    if expired := [each for each in describe_certificates(call.backend) if each["not_after"] < until]:
        return _failed("; ".join(each["summary"] for each in expired), expired=expired)
    return _passed()


_CHECKS = {
    "alarms": _alarms,
    "local-alarms": _alarms,
    "virtual-hosts": _running,
    "node-is-quorum-critical": _running,
    "is-in-service": _in_service,
    "ready-to-serve-clients": _ready_for_clients,
    "port-listener/{port}": _port,
    "protocol-listener/{protocol}": _protocol,
    "certificate-expiration/{within}/{unit}": _certificates,
}

ROUTES = [
    *(route("GET", f"/api/health/checks/{path}", check) for path, check in _CHECKS.items()),
    route("GET", "/api/healthchecks/node", _alarms),
    route("GET", "/api/healthchecks/node/{node}", _alarms),
    route("GET", "/api/aliveness-test/{vhost}", _aliveness),
]
