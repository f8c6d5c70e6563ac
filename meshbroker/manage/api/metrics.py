"""Metrics for Prometheus."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.responses import Response

from meshbroker.broker.queues.looking import waits_in
from meshbroker.broker.routing.guard import GuardedRouter
from meshbroker.manage.api.connections import connections_for
from meshbroker.manage.api.mesh import describe_mesh
from meshbroker.manage.api.overview import describe_certificates
from meshbroker.manage.api.queues import lent, workload
from meshbroker.manage.backend.ages import oldest_ready_s, oldest_unacked_s
from meshbroker.manage.backend.backend import queues_in
from meshbroker.manage.backend.certificates import EXPIRING, VALID
from meshbroker.manage.backend.health import LINK_STATES
from meshbroker.manage.http.replies import Row
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import MONITORING
from meshbroker.wire.values.scalars import to_bytes

_SAMPLES_AT_ONCE = 100

# After the prefix: a name, its help, and how to read it. A name that ends in _total is a counter's.
Family = tuple[str, str, Callable[[Any], float]]
# For each of a family's series: its labels' values, and what to read it from.
Series = Sequence[tuple[list[str], Any]]


def _is_up(row: Row) -> bool:
    return bool(row["state"] == "up")


_QUEUE: list[Family] = [
    ("messages_ready", "Messages that wait here.", attrgetter("ready")),
    ("messages_unacked", "Messages that consumers or links hold.", attrgetter("unacked")),
    ("messages_lent", "Unacked messages that other nodes hold.", lent),
    (
        "dead_letters_waiting",
        "Dead letters that are kept until a queue takes them.",
        attrgetter("kept.ready"),
    ),
    ("consumers", "Local consumers.", lambda queue: len(queue.consumers.all)),
    ("published_total", "Messages that entered the queue.", attrgetter("published")),
    ("delivered_total", "Deliveries, gets and loans.", attrgetter("delivered")),
    ("acked_total", "Messages acked.", attrgetter("acked")),
    ("redelivered_total", "Deliveries, gets and loans that were flagged.", attrgetter("redelivered")),
    (
        "dead_lettered_total",
        "Messages that left for the dead-letter exchange.",
        lambda queue: 0 if queue.dead_letters is None else queue.dead_letters.total,
    ),
    ("oldest_ready_seconds", "Since the oldest ready message entered the queue.", oldest_ready_s),
]
_WAITS: list[Family] = [
    ("messages_backing_off", "Ready messages that wait out a retry delay.", attrgetter("backing_off")),
    ("messages_held_for_group", "Ready messages passed over for their group.", attrgetter("held_for_group")),
    ("messages_unmatched", "Ready messages that no consumer's selector matches.", attrgetter("unmatched")),
    ("groups", "Groups with messages that are unacked or were passed over.", attrgetter("groups")),
]
_SAVED: Family = ("saved_bytes_total", "Bytes that compression kept off the link.", itemgetter("saved_bytes"))
_LINK: list[Family] = [
    ("up", "Whether the upstream is connected and answering.", _is_up),
    ("round_trip_seconds", "As last measured.", lambda row: row["round_trip_ms"] / 1000),
    ("loans", "Messages borrowed and not settled.", itemgetter("loans")),
    ("reconnects_total", "Connections after the first.", itemgetter("reconnects")),
    ("borrowed_total", "Messages borrowed.", itemgetter("borrowed")),
    _SAVED,
]
_BORROWER: list[Family] = [
    ("up", "Whether the borrower is connected and answering.", _is_up),
    ("loans", "Messages lent and not settled.", itemgetter("loans")),
    _SAVED,
]
_ROUTE: list[Family] = [
    ("up", "Whether the other broker is connected and answering.", _is_up),
    ("blocked", "Whether the route is connected but cannot move some message.", itemgetter("blocked")),
    ("moved_total", "Messages moved.", itemgetter("moved")),
]
_EXCHANGE: list[Family] = [
    ("routing_errors_total", "Failed queries and plug-in faults.", lambda router: router.errors()),
    ("unavailable", "Whether its type is missing or failed to start.", lambda router: bool(router.problem())),
]
_DELAY: list[Family] = [
    ("messages_delayed", "Messages that wait in a delayed exchange.", attrgetter("schedule.count")),
    (
        "delayed_blocked",
        "Whether a message is due and cannot move.",
        lambda each: bool(each.schedule.obstacle),
    ),
    ("delayed_unroutable_total", "Messages that no binding matched when due.", attrgetter("unroutable")),
]
_BUFFER: list[Family] = [
    ("bytes", "The bodies of the copies that wait for a borrower.", itemgetter("bytes")),
    ("full", "Whether publishes that route to it are refused.", itemgetter("full")),
]
_CERTIFICATE: list[Family] = [
    ("expiry_timestamp_seconds", "When it expires.", itemgetter("not_after")),
    ("expiring", "Whether it is valid, and due for renewal.", lambda row: row["state"] == EXPIRING),
    ("valid", "Whether the present time is within its dates.", lambda row: row["state"] in (VALID, EXPIRING)),
]


class _Collected:
    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> list[Metric]:
        return [self._metric]


class _Page:
    """The text, written a few samples at a time so that messages keep moving."""

    def __init__(self) -> None:
        self.parts = [generate_latest(ProcessCollector(registry=None))]

    async def add(self, prefix: str, labels: list[str], items: Series, families: list[Family]) -> None:
        for name, about, read in families:
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            async for start in Paced(range(0, len(items), _SAMPLES_AT_ONCE)):
                metric = kind(f"meshbroker_{prefix}{name}", about, labels=labels)
                for values, item in items[start : start + _SAMPLES_AT_ONCE]:
                    metric.add_metric(values, float(read(item)))
                text = generate_latest(_Collected(metric))
                self.parts.append(text.split(b"\n", 2)[2] if start else text)  # HELP and TYPE come once


def _labels(*names: str) -> list[str]:
    """A label must be UTF-8."""
    return [to_bytes(name).decode(errors="backslashreplace") for name in names]


async def _metrics(call: Call) -> Response:
    upstreams = call.backend.upstreams
    alarms = call.context.alarms
    queues = [(_labels(each.vhost.name, each.name), each) async for each in Paced(queues_in(call.vhosts()))]
    await upstreams.refresh(queue for _, queue in queues)
    page = _Page()
    held_s = await oldest_unacked_s(call.backend)
    gathered: list[Family] = [
        ("messages_upstream", "Messages that the upstreams could lend.", upstreams.lendable),
        (
            "workload",
            "Messages to have workers for here; no other node counts them.",
            partial(workload, call.backend),
        ),
        (
            "oldest_unacked_seconds",
            "The longest that a client or link has held a message.",
            lambda queue: held_s.get(queue, 0),
        ),
    ]
    await page.add("queue_", ["vhost", "queue"], queues, [*_QUEUE, *gathered])
    waits = [(labels, waits_in(queue)) async for labels, queue in Paced(queues)]
    await page.add("queue_", ["vhost", "queue"], waits, _WAITS)
    plugged = [
        (_labels(vhost.name, each.name), each.router)
        for vhost in call.vhosts()
        async for each in Paced(vhost.exchanges.values())
        if isinstance(each.router, GuardedRouter)
    ]
    await page.add("exchange_", ["vhost", "exchange"], plugged, _EXCHANGE)
    delays = [
        (_labels(vhost.name, name), each) for vhost in call.vhosts() for name, each in vhost.delays.items()
    ]
    await page.add("exchange_", ["vhost", "exchange"], delays, _DELAY)
    mesh = await describe_mesh(call)
    for kind, label, key, families in (
        ("link", "link", "name", _LINK),
        ("borrower", "borrower", "name", _BORROWER),
        ("route", "route", "name", _ROUTE),
        ("buffer", "borrower", "borrower", _BUFFER),
    ):
        # One series for each name, though a borrower can have a buffer for each of its vhosts.
        largest_last = sorted(mesh[f"{kind}s"], key=lambda row: row.get("bytes", 0))
        rows = {(row["vhost"], row[key]): row for row in largest_last}
        series = [(_labels(*names), row) for names, row in rows.items()]
        await page.add(f"{kind}_", ["vhost", label], series, families)
    states = [
        (_labels(row["vhost"], row["name"], state), row["state"] == state)
        for row in mesh["links"]
        for state in LINK_STATES
    ]
    await page.add("link_", ["vhost", "link", "state"], states, [("state", "1 for the present one.", float)])
    certificates = [([row["setting"]], row) for row in describe_certificates(call.backend)]
    await page.add("certificate_", ["setting"], certificates, _CERTIFICATE)
    raised = [([kind], kind in alarms.kinds) for kind in ("memory", "disk", "store")]
    await page.add("", ["kind"], raised, [("alarm", "Whether it blocks publishers.", float)])
    connections = ("connections", "Open AMQP connections, borrowers' included.", len)
    await page.add("", [], [([], await connections_for(call))], [connections])
    if call.context.settings.node.store is None:  # a database does not tell
        free = ("disk_free_bytes", "Free space where the store is.", float)
        await page.add("", [], [([], alarms.free_disk_bytes)], [free])
    return Response(b"".join(page.parts), media_type="text/plain; version=0.0.4; charset=utf-8")


ROUTES = [route("GET", "/metrics", _metrics, MONITORING)]
