"""The part of an explanation about the nodes that borrow from a queue."""

from collections import Counter
from collections.abc import Iterator

from meshbroker.auth.access import READ, Access
from meshbroker.broker.base.names import BUFFER_PREFIX
from meshbroker.broker.queues.consumers import RemoteConsumer
from meshbroker.broker.queues.kinds import Kind
from meshbroker.broker.queues.lending import Lending
from meshbroker.broker.queues.queue import Queue
from meshbroker.federation.consent import HOW_TO_FEDERATE_QUEUE
from meshbroker.federation.lend.want import WantConsumer
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.supply import QueueSupply
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.health import BorrowerHealth, borrowers_of
from meshbroker.manage.explain.phrases import INFO, OK, PROBLEM, Line, count, since
from meshbroker.manage.explain.waits import selector_of, spills_after
from meshbroker.manage.requests.calls import Call

_MOST_LINES = 100


def outgoing(queue: Queue, restriction: str) -> str:
    """What becomes of a message that no local consumer takes, if any borrower is entitled to it."""
    lending = queue.lending
    if lending is None or not (entitled := lending.entitled(Kind(restriction))):
        return ""
    if lending.has_one_holder():
        if queue.consumers.claim(Kind(restriction)):
            return ""
        holder = lending.holder
        if holder is not None and (lending.loans or (holder in entitled and not lending.stuck(holder))):
            if holder not in entitled or lending.stuck(holder):
                return f"waits for the loans of {_who(holder)}, as the queue is for one consumer at a time"
            entitled = [holder]
    for remote in entitled:
        if remote.has_credit():
            return f"goes to {_who(remote)}"
    if queue.consumers.claim(Kind(restriction)):
        return ""
    awaited = [remote for remote in entitled if not lending.stuck(remote)] or entitled
    names = " or ".join(dict.fromkeys(each.node for each in awaited[:5]))
    cause = ""
    if all(_is_busy(remote) for remote in awaited):
        cause = ": the consumers there are busy with other messages"
    elif all(lending.stuck(remote) and remote.loans for remote in awaited):
        cause = ": the consumers there hold their loans and settle none"
    return f"waits until {names} has room for it{cause}"


def _is_busy(remote: RemoteConsumer) -> bool:
    """It asks for nothing though it holds nothing, so what fills its consumers came from elsewhere."""
    return isinstance(remote, WantConsumer) and not remote.loans and not remote.is_wanted()


def lent_to_none(backend: Backend, queue: Queue) -> str:
    """The setting by which a node with users would refuse every borrower, whether or not one is asking."""
    if not _guards(queue):
        return ""
    if queue.federated is False:
        return "it is exclusive, has a reserved name, or is set to federated = false"
    if backend.federation(queue.vhost).home.consent.for_queue(queue, None, []) == Status.NOT_FEDERATED:
        return f"this node does not federate it; to lend it, {HOW_TO_FEDERATE_QUEUE}"
    return ""


def _guards(queue: Queue) -> bool:
    return not queue.context.settings.is_open and not queue.name.startswith(BUFFER_PREFIX)


def _limits(backend: Backend, queue: Queue) -> Iterator[str]:
    """None of them is a problem: nobody is asking, and most queues are private on purpose."""
    if cause := lent_to_none(backend, queue):
        yield f"no link may borrow the queue: {cause}"
        return
    if queue.lend_to:
        yield "a policy's lend_to keeps the queue from RabbitMQ's plugin and from nodes that it does not list"
    if not _guards(queue):
        return
    if queue.federated is None and isinstance(queue.supply, QueueSupply):
        names = ", ".join(link.name for link in queue.supply.links)
        yield f"this node federates the queue only with {names}; for other nodes, {HOW_TO_FEDERATE_QUEUE}"
    if not any(
        Access(user.name, grant).allows(READ, queue.name)
        for user in queue.context.settings.users
        for grant in user.grants
        if "link" in user.tags and grant.vhost == queue.vhost.name
    ):
        yield "no user with the tag link may read the queue, so no meshbroker node can borrow it"


def barred_borrowers(queue: Queue, restriction: str) -> list[str]:
    barred = (remote.node for remote in queue.remote_consumers if not remote.may_have(0, restriction))
    return list(dict.fromkeys(barred))


def _barred_lines(queue: Queue, lending: Lending, restrictions: dict[str, int]) -> list[Line]:
    kept: Counter[str] = Counter()
    stranded: set[str] = set()
    for restriction, messages in restrictions.items():
        names = barred_borrowers(queue, restriction)
        kept.update(dict.fromkeys(names, messages))
        if not queue.consumers.claim(Kind(restriction)) and not lending.entitled(Kind(restriction)):
            stranded.update(names)
    return [
        Line(f"lend_to keeps {count(messages, 'message')} from {name}", PROBLEM if name in stranded else INFO)
        for name, messages in kept.most_common(_MOST_LINES)
    ]


def lending_lines(call: Call, queue: Queue, restrictions: dict[str, int], stalled_after_s: int) -> list[Line]:
    backend = call.backend
    wants = backend.federation(queue.vhost).home.wants.get(queue.name, ())
    lines = [
        Line(f"{want.session.borrower} wants the queue, but {want.refusal}", PROBLEM)
        for want in wants
        if want.refusal
    ]
    lending = queue.lending
    if not (lines or queue.consumers.all or queue.remote_consumers):
        lines += [Line(text, INFO) for text in _limits(backend, queue)]
    if lending is not None:
        shown = lending.consumers[:_MOST_LINES]
        entitled = {  # to a message that only this selector matches
            text: [
                remote
                for each in (queue.lend_to, *restrictions)
                for remote in lending.entitled(Kind(each, 0, (text,)))
            ]
            for text in {remote.selector_text for remote in shown}
        }
        lines += [
            _standing(call, lending, remote, entitled[remote.selector_text], stalled_after_s)
            for remote in shown
        ]
        lines += _barred_lines(queue, lending, restrictions)
        if lending.book.awaited:
            names = ", ".join(sorted({signer.key.node for signer in lending.book.awaited}))
            held = count(len(lending.book.held_back), "message")
            text = f"{held} held back after a restart, until {names} reclaims its loans or the grace is over"
            lines.append(Line(text, INFO))
    return lines


def _absent_borrowers(backend: Backend, queue: Queue) -> list[BorrowerHealth]:
    return [
        each for each in borrowers_of(backend.agent) if each.state != "up" and each.vhost == queue.vhost.name
    ]


def missed_borrowers(backend: Backend, queue: Queue) -> list[BorrowerHealth]:
    """Those that are away, and are known to have taken from this queue or asked for it."""
    names = set()
    if buffer := backend.federation(queue.vhost).exchanges.buffers.by_name.get(queue.name):
        names.add(buffer.borrower)
    if queue.lending is not None:
        names |= queue.lending.borrowers | {signer.key.node for signer in queue.lending.book.uses}
    return [each for each in _absent_borrowers(backend, queue) if each.name in names]


def _might_borrow(backend: Backend, queue: Queue, name: str) -> bool:
    shared = isinstance(queue.supply, QueueSupply) and any(link.name == name for link in queue.supply.links)
    consent = backend.federation(queue.vhost).home.consent
    return bool(queue.federated or shared) and consent.for_queue(queue, name, [name]) == Status.SERVING


def absence(borrower: BorrowerHealth, queue: Queue) -> str:
    when = since(borrower.since, queue.context.clock)
    return f"the link from {borrower.name} has been {borrower.state} {when}"


def absent_lines(backend: Backend, queue: Queue) -> list[Line]:
    lines = []
    missed = missed_borrowers(backend, queue)
    for each in missed[:_MOST_LINES]:
        text = f"{absence(each, queue)}: {each.reason}"
        if each.session is not None and each.session.loans:
            loans = count(len(each.session.loans), "loan")
            text += f"; it keeps {loans}, of all queues together, until limits.grace_s is over"
        lines.append(Line(text, INFO if queue.consumers.all or each.state == "stopped" else PROBLEM))
    for each in _absent_borrowers(backend, queue)[:_MOST_LINES]:
        if each not in missed and _might_borrow(backend, queue, each.name):
            lines.append(Line(f"{absence(each, queue)}; it is not known to use this queue", INFO))
    return lines


def _who(remote: RemoteConsumer) -> str:
    path = list(remote.want.path) if isinstance(remote, WantConsumer) else []
    through = f", through {', '.join(path[:0:-1])}" if len(path) > 1 else ""
    return f"{remote.node} (priority {remote.priority}{through})"


def _standing(
    call: Call, lending: Lending, remote: RemoteConsumer, entitled: list[RemoteConsumer], stalled_after_s: int
) -> Line:
    queue = remote.queue
    has = f"has {count(remote.loans, 'loan')}"
    if isinstance(remote, WantConsumer) and remote.want.consumers:
        consumers = "a sole consumer" if remote.sole else count(remote.want.consumers, "consumer")
        has = f"has {consumers} and {count(remote.loans, 'loan')}"
    text = f"{_who(remote)} {has}"
    if remote.selector is not None:
        text += f", with {selector_of(call, remote)}"
    holder = lending.holder
    if remote not in entitled:
        if remote.pooled and queue.options.group_by is not None:
            cause = "it stands for several consumers, and so cannot hold a group"
        elif queue.consumers.claim(Kind("", 0, (remote.selector_text,))):
            if after := spills_after(queue):
                return Line(f"{text}; local consumers come first until a message has waited {after}", INFO)
            cause = "local consumers come first"
        elif remote.shadow is not None:
            cause = "it is served by a better way"
        else:
            ahead = next((each for each in entitled if not lending.stuck(each)), None)
            cause = "another link comes first" if ahead is None else f"{ahead.node} comes first"
        return Line(f"{text}, and is waiting: {cause}", INFO)
    if holder is not None and holder is not remote and (holder.loans or holder in entitled):
        return Line(f"{text}, and is waiting: {holder.node} has the queue to itself", INFO)
    if _is_busy(remote):
        return Line(f"{text}, and is busy with other messages, such as its own backlog", INFO)
    if lending.stuck(remote):
        idle = f"has had no room and settled nothing {since(remote.active_at, queue.context.clock)}"
        if queue.context.clock.now - remote.active_at < stalled_after_s:  # its tasks may just be slow
            return Line(f"{text}; it {idle}, so other links may pass it", INFO)
        level = PROBLEM if queue.ready else INFO
        return Line(f"{text}, but is stuck: it {idle}, so other links may pass it", level)
    if remote.overflow and queue.consumers.all:
        return Line(f"{text}, and takes what local consumers have no room for", OK)
    if queue.consumers.all and queue.consumers.leave_some:
        return Line(f"{text}; local consumers come first only for what their selectors match", OK)
    return Line(text if remote.has_credit() else f"{text}, with no room for more just now", OK)
