"""A question about queues at an upstream, and what comes back."""

import struct
from collections.abc import Callable
from typing import Final

from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.places import node_at
from meshbroker.wire.values.scalars import advance, short_string, short_string_at, skip_short, u32, u64
from meshbroker.wire.values.tables import Table

MOST_NAMES: Final = 100  # in one question, so that it and each answer fit a frame

_NUMBERS: Final = struct.Struct(">BQQIQQ").pack
_NUMBERS_BYTES: Final = 37


class QueueReport:
    """One queue at one node, as it stands towards whoever asked."""

    def __init__(self, queue: str, status: Status) -> None:
        self.queue = queue
        self.status = status
        self.ready = 0
        self.lendable = 0  # what the asker would be lent, if it had consumers
        self.barred = 0  # of the ready ones, those that lend_to is known to keep from the asker
        self.share = 0  # of the ready ones, those that the asker should have workers for
        self.consumers = 0
        self.rival = ""  # the node that is lent to first


class Answer:
    def __init__(self, place: str, alarm: str, reports: list[QueueReport]) -> None:
        self.place = place
        self.node = node_at(place)
        self.alarm = alarm
        self.reports = reports
        self.link = ""  # the upstream that it came through


class Question:
    """Each node that it reaches gives one answer. `done` follows the last, or the loss of the link."""

    def __init__(
        self, question_id: str, origin: str, heard: Callable[[Answer], None], done: Callable[[], None]
    ) -> None:
        self.id = question_id  # the same along every path
        self.origin = origin
        self.heard = heard
        self.done = done
        self.names: list[str] = []
        self.path: Table = {}  # before this node
        self.priority = (1 << 31) - 1  # the lowest on that path


def write_reports(reports: list[QueueReport]) -> bytes:
    parts: list[bytes] = []
    for each in reports:
        parts.append(short_string(each.queue))
        parts.append(short_string(each.rival))
        parts.append(
            _NUMBERS(each.status, each.ready, each.lendable, each.consumers, each.barred, each.share)
        )
    return b"".join(parts)


def read_reports(data: bytes) -> list[QueueReport]:
    reports: list[QueueReport] = []
    at = 0
    while at < len(data):
        rival_at = skip_short(data, at, len(data))
        numbers_at = skip_short(data, rival_at, len(data))
        stop = advance(numbers_at, _NUMBERS_BYTES, len(data))
        report = QueueReport(short_string_at(data, at), Status(data[numbers_at]))
        report.rival = short_string_at(data, rival_at)
        report.ready = u64(data, numbers_at + 1)
        report.lendable = u64(data, numbers_at + 9)
        report.consumers = u32(data, numbers_at + 17)
        report.barred = u64(data, numbers_at + 21)
        report.share = u64(data, numbers_at + 29)
        reports.append(report)
        at = stop
    return reports
