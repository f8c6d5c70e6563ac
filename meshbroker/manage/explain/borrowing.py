"""The part of an explanation about the upstreams that a queue borrows from."""

from meshbroker.broker.queues.queue import Queue
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.protocol import methods
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.questions import Answer, QueueReport
from meshbroker.federation.supply import QueueSupply
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.health import health_of
from meshbroker.manage.explain.phrases import INFO, OK, PROBLEM, Line, count, since

_NO_SELECTORS = "cannot apply a selector, and so lends nothing to the consumers here"


def incoming(backend: Backend, queue: Queue) -> str:
    """Ends the sentence that a local consumer has room: where a message could come from, or cannot."""
    if queue.ready or not isinstance(queue.supply, QueueSupply):
        return ""
    reports = backend.upstreams.reports(queue)
    for link in queue.supply.links:
        for answer, report in reports:
            if answer.link == link.name and report.lendable and not _is_of_no_use(queue, link):
                return f", borrowed from {answer.node}"
    for link in queue.supply.links:
        if link.is_forgotten():
            continue
        if trouble := _trouble(link):
            return f" if it is published here, but {trouble}"
        if _is_of_no_use(queue, link):
            return f" if it is published here, but {link.name} {_NO_SELECTORS}"
    for answer, report in reports:
        if report.status != Status.SERVING or report.consumers or report.rival or report.barred:
            return f" if it is published here, but {answer.node} {_holds(report)}"
    return ", whether it is published here or upstream"


def borrowing_lines(backend: Backend, queue: Queue) -> list[Line]:
    supply = queue.supply
    if not isinstance(supply, QueueSupply):
        return _why_not(backend, queue)
    reports = backend.upstreams.reports(queue)
    lines = []
    for link in supply.links:
        heard = [(answer, report) for answer, report in reports if answer.link == link.name]
        if trouble := _trouble(link):
            lines.append(
                Line(
                    f"upstream {trouble}: {health_of(link).reason}", INFO if link.is_forgotten() else PROBLEM
                )
            )
        elif not any(answer.node == link.name for answer, _ in reports):
            lines.append(Line(f"upstream {link.name} is up, but has not said in time what it holds", INFO))
        for answer, report in sorted(heard, key=lambda each: each[0].node != link.name):
            lines += _upstream(queue, link, answer, report)
    if queue.consumers.selective:
        text = "a consumer with a selector borrows only what it matches, and nothing from RabbitMQ"
        lines.append(Line(f"{text}; an upstream's count includes what it does not match", INFO))
    if held := sum(
        len(each.held) for audience in (supply.local, *supply.own.values()) for each in audience.wants
    ):
        lines.append(Line(f"{count(held, 'loan')} here for the next consumer with room", INFO))
    for relay in supply.relays.values():
        if onward := ", ".join(
            each.link.name for each in relay.wants if each.link.native or not relay.selector
        ):
            lines.append(Line(f"this node relays the demand of {next(iter(relay.path))} to {onward}", OK))
    if not queue.consumers.all and not supply.relays:
        lines.append(Line("nothing is borrowed until the queue has a consumer here", INFO))
    return lines


def _why_not(backend: Backend, queue: Queue) -> list[Line]:
    if not backend.federation(queue.vhost).links.by_name:
        return [Line("this node has no upstream to borrow from", INFO)] if queue.federated else []
    if queue.federated is False:
        cause = "it is exclusive, has a reserved name, or is declared with federated = false"
    elif queue.federated:
        cause = "every upstream's exclude matches it"
    else:
        cause = "it is not declared federated, and no upstream's queues and exclude patterns select it"
    return [Line(f"the queue borrows nothing: {cause}", INFO)]


def _is_of_no_use(queue: Queue, link: Link) -> bool:
    return not link.native and 0 < queue.consumers.selective == len(queue.consumers.all)


def _trouble(link: Link) -> str:
    health = health_of(link)
    if health.state == "up":
        return ""
    state = "has refused our login" if health.state == "refused" else f"has been {health.state}"
    return f"{link.name} {state} {since(health.since, link.clock)}"


def _holds(report: QueueReport) -> str:
    if report.status == Status.MISSING:
        return "has no such queue, and a link creates none"
    if report.status in methods.REMEDIES:
        return f"does not lend the queue: {methods.REMEDIES[report.status]}"
    if report.status != Status.SERVING:
        return "does not lend the queue: it is not federated there, or the link's user may not read it"
    ready = f"has {count(report.ready, 'message')} ready"
    if report.lendable:
        ready += " to lend" if report.lendable == report.ready else f", {report.lendable} of them to lend"
    elif report.consumers:
        ready += f" and serves its own {count(report.consumers, 'consumer')} first"
    elif report.rival:
        ready += f" and lends to {report.rival} first"
    return f"{ready}; lend_to keeps {report.barred} from this node" if report.barred else ready


def _upstream(queue: Queue, link: Link, answer: Answer, report: QueueReport) -> list[Line]:
    way = f"priority {link.settings.priority}" if answer.node == link.name else f"through {link.name}"
    level = INFO if report.rival or report.consumers or not queue.consumers.all else OK
    if report.status != Status.SERVING or (level == OK and report.barred and not report.lendable):
        level = PROBLEM
    lines = [Line(f"upstream {answer.node} ({way}) {_holds(report)}", level)]
    if _is_of_no_use(queue, link):
        lines.append(Line(f"{link.name} {_NO_SELECTORS}", PROBLEM))
    if answer.alarm:
        lines.append(Line(f"{answer.node} blocks its publishers, as it is {answer.alarm}", PROBLEM))
    return lines
