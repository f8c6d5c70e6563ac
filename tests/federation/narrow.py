"""Two nodes and a narrow link between them, driven by hand."""

from contextlib import contextmanager
from random import Random

from pika.spec import Basic

from meshbroker.config.addresses import Url
from meshbroker.config.remotes import UpstreamSettings
from meshbroker.config.settings import LimitSettings, NodeSettings, Settings
from meshbroker.config.topology import QueueSettings
from tests.support.pair import Pair
from tests.support.requests import publish, queue
from tests.support.rig import running_rig

KIB, MIB = 1 << 10, 1 << 20
TEN_MBIT = 1_250_000  # bytes a second
LARGE = Random(0).randbytes(4 * MIB)
NOISE = [LARGE[at : at + 64 * KIB] for at in range(0, len(LARGE), 64 * KIB)]  # no batch of these shrinks
MANY = [f"q{number}" for number in range(20)]


@contextmanager
def linked(
    bytes_per_s=TEN_MBIT,
    round_trip_s=0.08,
    memory_bytes=256 * MIB,
    away_queues=(),
    home_bytes=256 * MIB,
    exchanges=("amq.fanout",),
    **home_limits,
):
    queues = tuple(QueueSettings(name, True) for name in ("bulk", "urgent", *MANY))
    upstream = UpstreamSettings(
        "home", (Url(host="home", user="guest", password="guest"),), exchanges=exchanges
    )
    limits = LimitSettings(memory_bytes=memory_bytes)
    with (
        running_rig(
            Settings(
                node=NodeSettings("home"),
                queues=queues,
                limits=LimitSettings(memory_bytes=home_bytes, **home_limits),
            )
        ) as home,
        running_rig(
            Settings(
                node=NodeSettings("away"), queues=away_queues or queues, upstreams=(upstream,), limits=limits
            )
        ) as away,
    ):
        yield Pair(home, away, bytes_per_s, round_trip_s)


def bodies(wire):
    return [body for method, _, body in wire.answers()[1] if isinstance(method, Basic.Deliver)]


def urgent_s(pair, publisher):
    before = queue(pair.away, "urgent").consumed
    publisher.ask(publish("urgent", b"abc"))
    return pair.seconds_until(lambda: queue(pair.away, "urgent").consumed > before)
