"""One place's answers about itself, its neighbours and its queues."""

import json
from bisect import bisect_right
from collections.abc import Callable

from meshbroker.broker.queues.queue import Queue
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.lend.enquiries import Asker
from meshbroker.manage.backend.health import alarms_of, borrowers_of, health_of
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.survey.steps import NEXT_TURN, PAGE_BYTES, Row, Steps
from meshbroker.node import Node
from meshbroker.version import VERSION

FIGURES = (
    "messages",
    "messages_ready",
    "messages_unacknowledged",
    "messages_lent",
    "messages_borrowed",
    "consumers",
)
_QUEUES_PER_TURN = 200
_MOST_NEIGHBOURS = 500
_MOST_PROBLEMS = 100


def figures_of(queue: Queue) -> Row:
    """A loan is unacked only at its home, so that the regions' figures add up."""
    unacked = queue.unacked - queue.borrowed
    messages = queue.ready + unacked + queue.kept.ready
    lent = 0 if queue.lending is None else queue.lending.loans
    counts = (messages, queue.ready, unacked, lent, queue.borrowed, len(queue.consumers.all))
    return dict(zip(FIGURES, counts, strict=True))


def total_of(rows: list[Row], fields: tuple[str, ...] = FIGURES) -> Row:
    return {field: sum(row[field] for row in rows) for field in fields}


def limit_on(asker: Asker) -> str:
    """Why it is not told of every queue that it asks about."""
    name = asker.enquiry.queue
    return "" if asker.observes or (name and asker.borrows(name)) else asker.why_limited()


class Figures:
    def __init__(self, node: Node) -> None:
        self._node = node
        self.rate_of: Callable[[Link], float | None] = lambda _: None  # only the HTTP server samples rates
        self._started_at = node.clock.now

    def neighbours(self, asker: Asker, _: Fields) -> Steps:
        agent, vhost = self._node.agent, asker.vhost.name
        links = [each for each in agent.vhosts[vhost].links.by_name.values() if asker.may_go_on(each)]
        borrowers = [each for each in borrowers_of(agent) if each.vhost == vhost] if asker.observes else []
        yield from ()
        return {
            "limit": limit_on(asker),
            "links": [self._link(each) for each in links[:_MOST_NEIGHBOURS]],
            "borrowers": [
                {
                    "name": each.name,
                    "state": each.state,
                    "reason": each.reason,
                    "loans": 0 if each.session is None else len(each.session.loans),
                }
                for each in borrowers[:_MOST_NEIGHBOURS]
            ],
        }

    def status(self, asker: Asker, request: Fields) -> Steps:
        context, queues = self._node.context, asker.vhost.queues
        totals = dict.fromkeys((*FIGURES, "queues"), 0)
        for index, queue in enumerate(list(queues.values()), 1):
            if not queue.deleted and asker.counts(queue.name):
                for field, count in (figures_of(queue) | {"queues": 1}).items():
                    totals[field] += count
            if not index % _QUEUES_PER_TURN:
                yield NEXT_TURN
        return (yield from self.neighbours(asker, request)) | {
            "version": VERSION,
            "uptime_s": round(context.clock.now - self._started_at, 3),
            "alarms": alarms_of(context),
            "draining": context.draining,
            "problems": self._problems(asker)[:_MOST_PROBLEMS] if asker.observes else [],
            "totals": totals,
        }

    def queues(self, asker: Asker, request: Fields) -> Steps:
        """One page, by name."""
        queues = asker.vhost.queues
        names = sorted(queues)
        rows: list[Row] = []
        size_bytes = 0
        for index, name in enumerate(names[bisect_right(names, request.name("after", "")) :], 1):
            if size_bytes > PAGE_BYTES:
                return {"queues": rows, "more": True}
            if name in queues and asker.counts(name):
                rows.append({"name": name, **figures_of(queues[name])})
                size_bytes += len(json.dumps(rows[-1]))
            if not index % _QUEUES_PER_TURN:
                yield NEXT_TURN
        return {"queues": rows, "more": False}

    def _link(self, link: Link) -> Row:
        health = health_of(link)
        round_trip_s = 0.0 if link.source is None else link.source.measured_round_trip_s()
        return {
            "name": link.name,
            "upstream_vhost": link.url.vhost,
            "kind": "meshbroker" if link.native else "rabbitmq",
            "state": health.state,
            "reason": health.reason[:500],
            "priority": link.settings.priority,
            "round_trip_ms": round(1000 * (round_trip_s or link.round_trip_s), 3),
            "loans": (link.source or link.session).loans,
            "rate": self.rate_of(link),
        }

    def _problems(self, asker: Asker) -> list[str]:
        """Those that its links and borrowers do not show."""
        found = []
        for route in self._node.routes.by_key.values():
            state = "blocked" if route.up and route.obstacle else health_of(route).state
            if route.vhost is asker.vhost and state != "up":
                found.append(f"route {route.name} is {state}")
        for buffer in self._node.agent.vhosts[asker.vhost.name].exchanges.buffers.by_name.values():
            if buffer.full and buffer.queue is not None and buffer.queue.ready:
                found.append(f"buffer {buffer.name} is full")
        return found
