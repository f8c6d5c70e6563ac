"""Sockets that split and delay bytes, and paths that fail."""

import re
import zlib
from collections import deque

from meshbroker.broker.base.clock import NEVER
from meshbroker.federation.protocol.methods import AttachOk, Detach
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import PROTOCOL_HEADER
from tests.simulation.frames import HEARTBEAT, METHOD, Splitter

_PIECE_BYTES = 10_000  # of what crosses a slow link
_DETACH = re.compile(b"\x01..\0\0\0." + re.escape(Detach.ID.to_bytes(4)), re.DOTALL)  # a frame's start
_END = b""  # follows the last bytes


class Network:
    def __init__(self, timeline, random):
        self.timeline = timeline
        self.random = random
        self.silent_until = {}  # by source and destination
        self.delayed_until = 0.0  # when the last bytes to be held up arrive
        self.talked_at = 0.0  # when a link last carried more than a heartbeat
        self.digest = 0  # of every byte sent, and when
        self._links = []

    @property
    def links(self):
        """The dialling ends of the connections between nodes, while either end is open."""
        self._links = [each for each in self._links if each.open or each.peer.in_use]
        return self._links

    def silence(self, way, until):
        """What is sent from one region to another meanwhile arrives late."""
        self.timeline.trace("silence", way, "until", until)
        self.silent_until[way] = until
        self.delayed_until = max(self.delayed_until, until)
        for end in [end for link in self.links for end in (link, link.peer) if end.way == way]:
            end.holdups.append((self.timeline.now, until))

    def connect(self, source, destination, latency_s, is_link):
        near = Socket(self, (source, destination), latency_s, is_link)
        far = Socket(self, (destination, source), latency_s, is_link)
        near.peer, far.peer = far, near
        if is_link:
            self._links.append(near)
        return near, far


class Socket:
    """One end. Its `owner` is told `received(data)`, and `ended()` when no more will come."""

    def __init__(self, network, way, latency_s, is_link):
        self.way = way
        self.peer = None
        self.owner = None
        self.open = True
        self.listener = None  # called for a far end with no owner, when the first bytes reach it
        self.muted = False  # what it sends goes nowhere, for good
        self.is_link = is_link
        self.welcomed_at = None  # when it sent link.attach-ok
        self.bytes_per_s = None
        self.tap = None  # called with all that it sends
        self.broken_at = NEVER
        self.holdups = []  # from when until when its bytes were held up
        self._network = network
        self._timeline = network.timeline
        self._latency_s = latency_s
        self._travelling = deque()
        self._busy_until = 0.0
        self._shut = False
        self._overheard = Splitter() if is_link else None

    @property
    def in_use(self):
        return self.open and self.owner is not None

    def send(self, data):
        network = self._network
        network.digest = zlib.crc32(data, network.digest ^ hash(self._timeline.now) & 0xFFFFFFFF)
        if self.is_link and data != HEARTBEAT:
            network.talked_at = self._timeline.now
            self._overhear(data)
        if self.tap:
            self.tap(data)
        while self.bytes_per_s and len(data) > _PIECE_BYTES:
            self._put(data[:_PIECE_BYTES])
            data = data[_PIECE_BYTES:]
        while len(data) > 1 and network.random.random() < 0.15:
            cut = network.random.randrange(1, len(data))
            self._put(data[:cut])
            data = data[cut:]
        self._put(data)

    def shut(self):
        """Send no more, but go on reading."""
        self._put(_END)
        self._shut = True
        self.broken_at = min(self.broken_at, self._timeline.now)

    def close(self):
        self.open = False
        self.shut()

    def mute(self):
        self.muted = True
        self.broken_at = min(self.broken_at, self._timeline.now)
        self._travelling.clear()

    def reset(self):
        """Tell this end's owner that the connection is gone."""
        if self.in_use:
            self.owner.ended()
        self.open = self.in_use

    def _put(self, data):
        if not self.muted and not self._shut:
            due = self._timeline.now + self._latency_s * (1 + self._network.random.random())
            if self.bytes_per_s:
                due += self._queue_up(len(data))
            if not self._travelling:
                self._timeline.at(due, self._arrive)
            self._travelling.append((due, data))

    def _queue_up(self, size):
        """Returns how long it takes until these bytes have left."""
        now = self._timeline.now
        self._busy_until = max(self._busy_until, now) + size / self.bytes_per_s
        if self._busy_until > now + 0.1:
            self.holdups.append((now, self._busy_until))
            self._network.delayed_until = max(self._network.delayed_until, self._busy_until)
        return self._busy_until - now

    def _arrive(self):
        now = self._timeline.now
        travelling = self._travelling
        silent_until = self._network.silent_until.get(self.way, 0.0)
        pieces = []
        while travelling and max(travelling[0][0], silent_until) <= now:
            pieces.append(travelling.popleft()[1])
        if travelling:
            self._timeline.at(max(travelling[0][0], silent_until), self._arrive)
        data = b"".join(pieces)
        if data and self.peer.open and self.peer.owner is None:
            self.peer.listener(self.peer)
        if data and self.peer.open:
            self.peer.owner.received(data)
        if _END in pieces:
            self.peer.reset()

    def _overhear(self, data):
        if _DETACH.search(data):  # the link is over, though its socket stays open a little longer
            self.broken_at = min(self.broken_at, self._timeline.now)
        tracing = self._timeline.tracing
        if (self.welcomed_at or self.peer.welcomed_at) and not tracing:
            return
        for kind, payload in self._overheard.split(data.removeprefix(PROTOCOL_HEADER)):
            if kind == METHOD and int.from_bytes(payload[:4]) == AttachOk.ID:
                self.welcomed_at = self._timeline.now
            if tracing and kind == METHOD and (method := m.decode(payload)).NAME.startswith("link."):
                fields = {
                    name: value.hex() if name == "runs" else len(value) if type(value) is bytes else value
                    for name, value in vars(method).items()
                }
                self._timeline.trace(" > ".join(self.way), method.NAME, fields)
