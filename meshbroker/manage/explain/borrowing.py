"""The part of an explanation about the upstreams that a queue borrows from."""

from meshbroker.broker.queues.queue import Queue
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.protocol import methods
from meshbroker.federation.protocol.questions import Answer, Finding
from meshbroker.federation.queues.supply import QueueSupply
from meshbroker.federation.vhost import Site
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.health import health_of
from meshbroker.manage.explain.phrases import INFO, OK, PROBLEM, Line, count, since


def incoming(backend: Backend, queue: Queue) -> str:
    """Ends the sentence that a local consumer has room: where a message could come from, or cannot."""
    if queue.ready or not isinstance(queue.supply, QueueSupply):
        return ""
    findings = backend.upstreams.findings(queue)
    for link in queue.supply.links:
        for answer, finding in findings:
            if answer.link == link.name and finding.lendable:
                return f", borrowed from {answer.node}"
    for link in queue.supply.links:
        if trouble := _trouble(link):
            return f" if it is published here, but {trouble}"
    for answer, finding in findings:
        if finding.status != methods.SERVING or finding.consumers or finding.rival or finding.barred:
            return f" if it is published here, but {answer.node} {_holds(finding)}"
    return ", whether it is published here or upstream"


def borrowing_lines(backend: Backend, queue: Queue) -> list[Line]:
    supply = queue.supply
    if not isinstance(supply, QueueSupply):
        return _why_not(queue)
    findings = backend.upstreams.findings(queue)
    lines = []
    for link in supply.links:
        heard = [(answer, finding) for answer, finding in findings if answer.link == link.name]
        if trouble := _trouble(link):
            lines.append(Line(f"upstream {trouble}: {health_of(link).reason}", PROBLEM))
        elif not any(answer.node == link.name for answer, _ in findings):
            lines.append(Line(f"upstream {link.name} is up, but has not said in time what it holds", INFO))
        for answer, finding in sorted(heard, key=lambda each: each[0].node != link.name):
            lines += _upstream(queue, link, answer, finding)
    if held := sum(len(each.held) for each in supply.local.subscriptions):
        lines.append(Line(f"{count(held, 'loan')} here for the next consumer with room", INFO))
    for relay in supply.relays.values():
        if relay.subscriptions:
            onward = ", ".join(each.link.name for each in relay.subscriptions)
            lines.append(Line(f"this node relays the demand of {next(iter(relay.path))} to {onward}", OK))
    if not queue.consumers.all and not supply.relays:
        lines.append(Line("nothing is borrowed until the queue has a consumer here", INFO))
    return lines


def _why_not(queue: Queue) -> list[Line]:
    site = queue.vhost.mesh
    if not isinstance(site, Site) or not site.links:
        return [Line("this node has no upstream to borrow from", INFO)] if queue.federated else []
    if queue.federated is False:
        cause = "it is exclusive, has a reserved name, or is declared with federated = false"
    elif queue.federated:
        cause = "every upstream's exclude matches it"
    else:
        cause = "it is not declared federated, and no upstream's queues and exclude patterns select it"
    return [Line(f"the queue borrows nothing: {cause}", INFO)]


def _trouble(link: Link) -> str:
    health = health_of(link)
    if health.state == "up":
        return ""
    state = "has refused our login" if health.state == "refused" else f"has been {health.state}"
    return f"{link.name} {state} {since(health.since, link.clock)}"


def _holds(finding: Finding) -> str:
    if finding.status == methods.MISSING:
        return "has no such queue, and a link creates none"
    if finding.status in methods.REMEDIES:
        return f"does not lend the queue: {methods.REMEDIES[finding.status]}"
    if finding.status != methods.SERVING:
        return "does not lend the queue: it is not federated there, or the link's user may not read it"
    ready = f"has {count(finding.ready, 'message')} ready"
    if finding.lendable:
        ready += " to lend" if finding.lendable == finding.ready else f", {finding.lendable} of them to lend"
    elif finding.consumers:
        ready += f" and serves its own {count(finding.consumers, 'consumer')} first"
    elif finding.rival:
        ready += f" and lends to {finding.rival} first"
    return f"{ready}; lend_to keeps {finding.barred} from this node" if finding.barred else ready


def _upstream(queue: Queue, link: Link, answer: Answer, finding: Finding) -> list[Line]:
    way = f"priority {link.settings.priority}" if answer.node == link.name else f"through {link.name}"
    level = INFO if finding.rival or finding.consumers or not queue.consumers.all else OK
    if level == OK and finding.barred and not finding.lendable:
        level = PROBLEM
    lines = [
        Line(
            f"upstream {answer.node} ({way}) {_holds(finding)}",
            level if finding.status == methods.SERVING else PROBLEM,
        )
    ]
    if answer.alarm:
        lines.append(Line(f"{answer.node} blocks its publishers, as it is {answer.alarm}", PROBLEM))
    return lines
