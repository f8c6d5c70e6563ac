"""Where a queue's next message goes, and why."""

from starlette.responses import Response

from meshbroker.broker.base.names import SHARES_PREFIX
from meshbroker.broker.queues.looking import Waits, ready_by_restriction, waits_in
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.config.remotes import PULL
from meshbroker.federation.exchanges.handover import Handover
from meshbroker.manage.api.connections import may_see
from meshbroker.manage.api.queues import lent
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.health import alarms_of
from meshbroker.manage.explain import borrowing, delayed, lending, stalls, waits
from meshbroker.manage.explain.phrases import INFO, OK, PROBLEM, Line, count
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import reply
from meshbroker.manage.requests.calls import Call, route
from meshbroker.operations.clients import ClientConsumer


def explain(call: Call, queue: Queue, stalled_after_s: int) -> tuple[str, list[Line]]:
    backend = call.backend
    restrictions = ready_by_restriction(queue)
    waiting = waits_in(queue)
    stalled = stalls.stalls_in(queue, stalled_after_s)
    lines = [
        *(Line(f"publishers are blocked; {alarm}", PROBLEM) for alarm in alarms_of(backend.context)),
        *_contents(queue),
        *waits.waiting_lines(queue, waiting),
        *_kept(queue),
        *delayed.delayed_lines(queue),
        *([] if queue.name.startswith(SHARES_PREFIX) else [_consumers(queue)]),
        *stalls.stall_lines(call, stalled),
        *waits.selector_lines(call, queue),
        *_shares(backend, queue),
        *_routes(backend, queue),
        *lending.lending_lines(call, queue, restrictions, stalled_after_s),
        *lending.absent_lines(backend, queue),
        *borrowing.borrowing_lines(backend, queue),
    ]
    return _verdict(call, queue, waiting, stalled, next(iter(restrictions), queue.lend_to)), lines


def _verdict(call: Call, queue: Queue, waiting: Waits, stalled: stalls.Stalls, restriction: str) -> str:
    """`restriction` is the next message's."""
    backend = call.backend
    drained = queue.consumers.drained
    consumers = [] if drained else queue.consumers.active()
    handover = _handovers(backend, queue.vhost).get(queue)
    if handover is not None and queue.name.startswith(SHARES_PREFIX) and not consumers:
        fate = f"waits for {handover.obstacle}" if handover.obstacle else "goes to a living twin"
        return f"The next message is a federated queue's share, and {fate}."
    if consumers and queue.lending is not None and queue.lending.excludes_locals():
        loans = count(queue.lending.loans, "loan")
        return f"The next message waits for the end of {loans}, as the queue is for one consumer at a time."
    if drained:
        fate = lending.outgoing(queue, restriction) or "waits for another node to borrow it"
        return f"The next message {fate}, as this node is drained."
    if verdict := waits.all_waiting(queue, waiting):
        return verdict
    unless = "; one of a live group waits its turn in that group" if waiting.groups else ""
    if fate := waits.by_selectors(queue, restriction):
        return f"The next message {fate}{unless}."
    allowed = [each for each in consumers if each.may_have(0, restriction)]
    if any(each.has_credit() for each in allowed):
        return f"The next message goes to {_local(call, queue)}{borrowing.incoming(backend, queue)}{unless}."
    if away := lending.outgoing(queue, restriction):
        return f"The next message {away}{unless}."
    if allowed:
        after = waits.spills_after(queue) if queue.remote_consumers else ""
        instead = f", or may be lent once it has waited {after}" if after else ""
        if cause := stalls.all_stalled(allowed, stalled):
            return f"The next message waits{instead}: {cause}."
        return f"The next message waits until {_local(call, queue)} has room for it{instead}."
    barred = lending.barred_borrowers(queue, restriction)
    if barred or consumers:
        cause = f"{' and '.join(barred[:5])} may not have it" if barred else "no route may take it"
        return f"The next message waits for a client or a node that lend_to allows, as {cause}."
    if queue.supply is not None and (upstream := backend.upstreams.lendable(queue)):
        there = count(upstream, "message")
        return f"The next message waits for a consumer here, which could borrow {there} from upstream."
    if lending.lent_to_none(backend, queue):
        return "The next message waits here: there is no consumer, and the queue is not federated."
    for each in lending.missed_borrowers(backend, queue):
        return f"The next message waits here: there is no consumer, and {lending.absence(each, queue)}."
    return "The next message waits here: there is no consumer, and no other node is borrowing the queue."


def _local(call: Call, queue: Queue) -> str:
    sole = queue.consumers.sole
    if isinstance(sole, ClientConsumer):
        kind = "exclusive" if sole.sole else "single active"
        connection = sole.channel.client
        place = f" at {connection.endpoint.address}" if may_see(call, connection) else ""
        return f"the {kind} consumer '{sole.tag}'{place}"
    if all(isinstance(each, ClientConsumer) for each in queue.consumers.all):
        return "a local consumer"
    return "a route" if len(queue.consumers.all) == 1 else "a local consumer or a route"


def _contents(queue: Queue) -> list[Line]:
    text = f"{count(queue.ready, 'message')} ready here, {queue.unacked} unacknowledged"
    lines = [Line(text + (f", {lent(queue)} of them lent" if lent(queue) else ""), INFO)]
    options = queue.options
    limits = ((options.max_length, queue.ready), (options.max_length_bytes, queue.backlog.ready_bytes))
    if any(limit is not None and used >= limit for limit, used in limits):
        refuses = (options.overflow or "").startswith("reject")
        effect = "new messages are refused" if refuses else "each new message pushes out the oldest"
        lines.append(Line(f"the queue is at its length limit, so {effect}", PROBLEM))
    return lines


def _kept(queue: Queue) -> list[Line]:
    if not queue.kept.ready:
        return []
    held = f"{count(queue.kept.ready, 'dead letter')} held here"
    letters = queue.dead_letters
    obstacle = "its dead-letter exchange is no longer set" if letters is None else letters.obstacle
    return [Line(f"{held}: {obstacle}", PROBLEM) if obstacle else Line(held, INFO)]


def _handovers(backend: Backend, vhost: Namespace) -> dict[Queue, Handover]:
    return backend.federation(vhost).exchanges.orphans.handovers


def _shares(backend: Backend, queue: Queue) -> list[Line]:
    lines = [Line(text, PROBLEM) for text in _shares_elsewhere(backend, queue.vhost, queue.name)]
    handover = _handovers(backend, queue.vhost).get(queue)
    if handover is not None and handover.obstacle:
        text = f"shares wait here for {handover.obstacle}"
        if handover.waiting:
            text += "; bind one to the exchange that they came from, here or on a node that borrows from this"
            if queue.name.startswith(SHARES_PREFIX):
                text += ", or delete this queue to give them up"
        lines.append(Line(text, PROBLEM))
    return lines


def _shares_elsewhere(backend: Backend, vhost: Namespace, name: str) -> list[str]:
    holders = [queue for queue, handover in _handovers(backend, vhost).items() if name in handover.waiting]
    return [f"its shares wait in queue {queue.name!r} for a living twin" for queue in holders]


def _consumers(queue: Queue) -> Line:
    total = len(queue.consumers.all)
    if not total:
        return Line("no local consumer", PROBLEM if queue.ready and not queue.remote_consumers else INFO)
    active = queue.consumers.active()
    text = count(total, "local consumer")
    if queue.consumers.drained:
        return Line(f"{text}; none is fed until `drain --undo`", INFO)
    if len(active) < total:
        text += f", {total - len(active)} of them standing by for the single active one"
    if free := sum(each.has_credit() for each in active):
        return Line(f"{text}; {free} with room for more", OK)
    clients = [each for each in active if isinstance(each, ClientConsumer)]
    if any(each.channel.client.endpoint.outbox.full for each in clients):
        return Line(f"{text}; none has room, and a client is not reading its connection", PROBLEM)
    held = sum(each.unsettled for each in clients)
    return Line(f"{text}; none has room, with {count(held, 'message')} unacknowledged", INFO)


def _routes(backend: Backend, queue: Queue) -> list[Line]:
    lines = []
    for each in backend.routes.values():
        pulls = each.settings.direction == PULL
        here = (None if each.exchange_name else each.key) if pulls else each.queue_name
        if each.vhost is queue.vhost and here == queue.name:
            text = f"route {each.name} {'pulls into it from' if pulls else 'pushes it to'} {each.url}"
            lines.append(Line(f"{text}, but {each.obstacle}", PROBLEM) if each.obstacle else Line(text, OK))
    return lines


async def _explain(call: Call) -> Response:
    backend = call.backend
    name = call.path.name("queue")
    vhost = call.vhost()
    if name not in vhost.queues:
        home = backend.federation(vhost).home
        waiting = sorted({next(iter(want.path)) for want in home.wants.get(name, ())})
        also = f"; {', '.join(waiting)} would borrow from it once it is declared here" if waiting else ""
        also += "".join(f"; {text}" for text in _shares_elsewhere(backend, vhost, name))
        raise ApiError(404, f"no {vhost.describe('queue', name)}{also}")
    after_s = call.query.integer("stalled_after_s", 0, 10**9, stalls.STALLED_AFTER_S)
    await backend.upstreams.refresh([call.queue()])
    verdict, lines = backend.turn(lambda: explain(call, call.queue(), after_s))
    rows = [vars(each) for each in lines]
    return reply({"vhost": vhost.name, "queue": name, "verdict": verdict, "lines": rows})


ROUTES = [route("GET", "/api/explain/{vhost}/{queue}", _explain)]
