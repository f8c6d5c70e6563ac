"""Queues that pass over messages: what selectors and groups cost. Every delivery is checked."""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from pamqp.commands import Basic
from pamqp.encode import field_table

from benchmarks.scale_client import PAYLOAD, BulkClient, declare
from benchmarks.scale_nodes import cpu_s, read_bytes, rss_mb
from tests.support.raw import BODY, content_header, frame, method

_IDLE_S = 3
_SINGLY = 2000
_WORKERS = 4
_PREFETCH = 100
_GROUPED = {"x-group-by": "key"}
_FILLER = b"." * (len(PAYLOAD) - 10)
# From a delivery's consumer tag to the number in its body.
_DELIVERY = re.compile(rb"worker-(\d).*?<(\d{8})>", re.DOTALL)


def numbered(queue, keys, first=0):
    """A persistent message for each key, with its number in its body and in a header. None is no key."""
    publish = method(Basic.Publish(routing_key=queue))
    messages = []
    for number, key in enumerate(keys, first):
        headers = field_table({"number": number} if key is None else {"number": number, "key": key})
        header = content_header(len(PAYLOAD), b"\x30\x00" + headers + b"\x02")
        messages.append(publish + header + frame(BODY, _FILLER + b"<%08d>" % number))
    return messages


class Workers(BulkClient):
    """Consumers that share a channel, so that deliveries come in the order in which the node made them."""

    def __init__(self, port):
        super().__init__(port)
        self._count = 0
        self._received = 0
        self._tail = b""
        self._batches = [[]]  # of what was unsettled together

    def add(self, queue, count=1, *, prefetch=_PREFETCH, selector=None):
        """In one write, so that the first has no head start."""
        arguments = {"x-selector": selector} if selector else None
        tags = [f"worker-{self._count + number}" for number in range(count)]
        consumes = [
            Basic.Consume(queue=queue, consumer_tag=tag, nowait=True, arguments=arguments) for tag in tags
        ]
        self.send(b"".join(map(method, [Basic.Qos(prefetch_count=prefetch), *consumes])))
        self._count += count

    def take(self, count, *, ack=True):
        wanted = self._received + count
        while self._received < wanted:
            chunk = self._read_some(1 << 20)
            assert chunk, "the node dropped the connection"
            data, end = self._tail + chunk, 0
            for found in _DELIVERY.finditer(data):
                self._batches[-1].append(found.groups())
                self._received += 1
                end = found.end()
            self._tail = data[end:]
            if ack:
                self.ack()
        assert self._received == wanted, "too many deliveries"

    def ack(self):
        if self._batches[-1]:
            self.send(method(Basic.Ack(self._received, multiple=True)))
            self._batches.append([])

    def numbers(self):
        return [int(number) for batch in self._batches for _, number in batch]

    def check_groups(self, keys):
        """Each message came once, in its key's order, and no two consumers had a key at a time."""
        assert sorted(self.numbers()) == list(range(len(keys))), "messages were lost or repeated"
        latest = {}
        for batch in self._batches:
            holders = {}
            for worker, digits in batch:
                number = int(digits)
                key = keys[number]
                assert latest.get(key, -1) < number, f"group {key} is out of order"
                assert holders.setdefault(key, worker) == worker, f"two consumers had group {key}"
                latest[key] = number

    def least_share(self):
        """Of the deliveries, for any one consumer."""
        workers = [worker for batch in self._batches for worker, _ in batch]
        return min(workers.count(b"%d" % number) for number in range(self._count)) / len(workers)


def _workers(run, node):
    return run.mesh.enter_context(closing(Workers(node.port))).open().be_patient(120)


def _publisher(run, node):
    return run.client(node).be_patient(120)


def _remark(run, step, text):
    """For what is known only once the step is over."""
    cost = run.costs[step]
    run.costs[step] = cost._replace(remark=", ".join(filter(None, [cost.remark, text])))


def _cpu_ratio(run, step, base):
    return run.costs[step].cpu_us / run.costs[base].cpu_us


def _at_rest(node):
    time.sleep(1)  # for the store to finish
    before_s = cpu_s(node)
    time.sleep(_IDLE_S)
    return f"then {rss_mb(node):.0f} MB and {(cpu_s(node) - before_s) / _IDLE_S:.1%} of a core"


@contextmanager
def _publishing(publisher, requests):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(publisher.do, requests)
        yield
        running.result()


def unwanted(run, size):
    """A consumer with room selects none of them. What it does select goes here and to an empty queue."""
    node = run.node()
    publisher = _publisher(run, node)
    pickers = {queue: _workers(run, node) for queue in ("empty", "deep")}
    for queue, picker in pickers.items():
        publisher.do([declare(queue)])
        picker.add(queue, selector="key = 'red'")
        picker.do([])

    # The last is wanted, so it comes once all the others have been passed over.
    requests = numbered("deep", ["blue"] * size + ["red"])
    with run.step("publish and pass over", size, watched=node):
        publisher.do(requests)
        pickers["deep"].take(1)
    _remark(run, "publish and pass over", _at_rest(node))

    bulk = size // 10
    for manner, first, count in (("singly", size + 1, _SINGLY), ("in bulk", size + 1 + _SINGLY, bulk)):
        base, behind = f"match {manner}, empty queue", f"match {manner}, behind them"
        for queue, step in (("empty", base), ("deep", behind)):
            requests = numbered(queue, ["red"] * count, first)
            before_bytes = read_bytes(node)
            with run.step(step, count) as remarks:
                if manner == "singly":
                    for request in requests:
                        publisher.send(request)
                        pickers[queue].take(1)
                else:
                    with _publishing(publisher, requests):
                        pickers[queue].take(count)
                remarks.append(f"{(read_bytes(node) - before_bytes) / count:.0f} bytes read for each")
        _remark(run, behind, f"{_cpu_ratio(run, behind, base):.2f}x the CPU")
    wanted = list(range(size, size + 1 + _SINGLY + bulk))
    assert pickers["deep"].numbers() == wanted
    assert pickers["empty"].numbers() == wanted[1:]

    newcomer = _workers(run, node)
    with run.step("a new selector finds the last", size, watched=node):
        newcomer.add("deep", selector=f"number = {size - 1}")
        newcomer.take(1)
    assert newcomer.numbers() == [size - 1]

    sweeper = _workers(run, node)
    with run.step("drain with no selector", size - 1, watched=node):
        sweeper.add("deep", prefetch=1000)
        sweeper.take(size - 1)
    assert sweeper.numbers() == list(range(size - 1))
    assert publisher.depth("deep") == 0


def live_groups(run, size):
    """Every group has one message unsettled, and two that were passed over for a consumer with room."""
    node = run.node()
    publisher, workers = _publisher(run, node), _workers(run, node)
    publisher.do([declare("jobs", _GROUPED)])
    groups = [f"customer-{number}" for number in range(size)]
    keys = [*groups, *random.sample(groups * 2, 2 * size), None]
    requests = numbered("jobs", keys)

    workers.add("jobs", _WORKERS, prefetch=size // _WORKERS)
    workers.do([])
    with run.step("hand out one of each", size, watched=node), _publishing(publisher, requests[:size]):
        workers.take(size, ack=False)

    # Only this one has room, and it may have only the last message, which is in no group.
    workers.add("jobs")
    with run.step("pass over two of each", 2 * size, watched=node):
        publisher.do(requests[size:])
        workers.take(1, ack=False)
    assert workers.numbers() == [*range(size), 3 * size]
    _remark(run, "pass over two of each", _at_rest(node))

    with run.step("drain in order", 2 * size, watched=node):
        workers.ack()
        workers.take(2 * size)
    workers.check_groups(keys)
    assert publisher.depth("jobs") == 0


def grouped(run, size):
    """The same messages, with keys at random, go through a plain queue and a grouped one."""
    node = run.node()
    publisher = _publisher(run, node)
    for count in (20, 10_000):
        keys = [f"customer-{random.randrange(count)}" for _ in range(size)]
        for manner in ("flow", "backlog"):
            base, step = (f"{manner}, {count:,} keys, {kind}" for kind in ("plain", "grouped"))
            rates = {}
            for queue, arguments in ((base, None), (step, _GROUPED)):
                name = f"jobs.{len(run.costs)}"
                workers, requests = _workers(run, node), numbered(name, keys)
                early, late = ([], requests) if manner == "flow" else (requests, [])
                publisher.do([declare(name, arguments), *early])
                with run.step(queue, size):
                    began = time.monotonic()
                    workers.add(name, _WORKERS)
                    with _publishing(publisher, late):
                        workers.take(size)
                    rates[queue] = size / (time.monotonic() - began)
                _remark(run, queue, f"{rates[queue]:,.0f}/s")
                if arguments:
                    workers.check_groups(keys)
                    slower, dearer = rates[base] / rates[step], _cpu_ratio(run, step, base)
                    share = f"{workers.least_share():.0%} to the least busy"
                    _remark(run, step, f"{slower:.2f}x the time, {dearer:.2f}x the CPU, {share}")
                else:
                    assert workers.numbers() == list(range(size))


CASES = {
    "unwanted": (unwanted, 100_000, 1_000_000),
    "live_groups": (live_groups, 10_000, 100_000),
    "grouped": (grouped, 10_000, 100_000),
}
