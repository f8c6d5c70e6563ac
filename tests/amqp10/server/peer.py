"""An AMQP 1.0 client of a rig, which holds all that the node says against the standard."""

from collections import Counter
from dataclasses import dataclass

from meshbroker.wire.values import descriptors as d
from tests.support import raw10
from tests.wire.values.protons import decoded

# The standard's, less amqp:internal-error.
CONDITIONS = {
    f"amqp:{name}"
    for name in """
    not-found unauthorized-access decode-error resource-limit-exceeded not-allowed invalid-field
    not-implemented resource-locked precondition-failed resource-deleted illegal-state frame-size-too-small
    connection:forced connection:framing-error session:window-violation session:handle-in-use
    session:unattached-handle link:transfer-limit-exceeded link:message-size-exceeded link:stolen
    transaction:unknown-id transaction:rollback
    """.split()  # noqa: SIM905
}


@dataclass
class Delivery:
    channel: int
    handle: int
    id: int
    settled: bool
    payload: bytes = b""
    whole: bool = False

    @property
    def body(self):
        return raw10.read_message(self.payload).body


class Peer:
    def __init__(self, rig, frame_max=None):
        self.wire = rig.connect()
        self.frame_max = frame_max
        self.frames = []
        self.begun = []
        self.deliveries = []  # those of them that are whole
        self.transfers = Counter()  # by channel
        self._splitter = raw10.Splitter()
        self._next_ids = {}  # by the channel of each session
        self._links = set()  # channels and handles
        self._unfinished = {}  # by link

    def ask(self, *frames):
        """Returns the frames that have come since it last looked."""
        assert self.wire.send(b"".join(frames))
        return self.look()

    def look(self):
        data, self.wire.output = bytes(self.wire.output), bytearray()
        frames = self._splitter.split(data)
        for frame in frames:
            self._check(frame)
            self.frames.append(frame)
        return frames

    def bodies(self):
        self.look()
        return [each.body for each in self.deliveries]

    def outcomes(self):
        """By delivery id."""
        self.look()
        said = [each for each in self.frames if each.kind == d.DISPOSITION and each.receiver]
        return {number: each.state for each in said for number in range(each.first, each.last + 1)}

    def errors(self):
        """What each has ended, and its condition."""
        self.look()
        return [(each.kind, each.error.value[0]) for each in self.frames if getattr(each, "error", None)]

    def check_nothing_is_cut_short(self):
        self.look()
        assert not self._splitter.rest

    def _check(self, frame):
        kind, channel = frame.kind, frame.channel
        assert frame.size_bytes <= (self.frame_max or frame.size_bytes), frame
        assert not self.frames or self.frames[-1].kind != d.CLOSE, frame
        assert kind == d.TRANSFER or not frame.payload, frame
        if kind != d.ATTACH:  # that repeats values of the client's
            decoded(frame.performative)
        if error := getattr(frame, "error", None):
            assert error.value[0] in CONDITIONS and error.value[1], frame
        if kind == d.BEGIN:
            assert channel not in self._next_ids, frame
            self._next_ids[channel] = self.transfers[channel] = 0
        elif d.ATTACH <= kind <= d.END:
            assert channel in self._next_ids, frame
            self._check_in_session(frame, (channel, getattr(frame, "handle", None)))

    def _check_in_session(self, frame, link):
        assert link[1] is None or (link in self._links) == (frame.kind != d.ATTACH), frame
        if frame.kind == d.ATTACH:
            self._links.add(link)
            self._unfinished.pop(link, None)
        elif frame.kind == d.DETACH:
            self._links.remove(link)
        elif frame.kind == d.END:
            del self._next_ids[frame.channel]
            self._links = {each for each in self._links if each[0] != frame.channel}
        elif frame.kind == d.FLOW:
            assert frame.next_outgoing_id == self.transfers[frame.channel], frame
        elif frame.kind == d.TRANSFER:
            self._on_transfer(frame, link)

    def _on_transfer(self, frame, link):
        self.transfers[frame.channel] += 1
        if link not in self._unfinished:
            assert frame.id == self._next_ids[frame.channel] and frame.tag, frame
            self._next_ids[frame.channel] += 1
            self._unfinished[link] = Delivery(*link, frame.id, frame.settled)
            self.begun.append(self._unfinished[link])
        assert frame.id in (None, self._unfinished[link].id), frame
        self._unfinished[link].payload += frame.payload
        if not frame.more:
            self._unfinished[link].whole = True
            self.deliveries.append(self._unfinished.pop(link))


def opened(rig, *frames, window=raw10.WIDE, first_id=0, **fields):
    """With a session on channel 0, in which it has sent these."""
    peer = Peer(rig, fields.get("frame_max"))
    peer.ask(*raw10.login(**fields), raw10.begin(0, window, first_id))
    if frames:
        peer.ask(*frames)
    return peer


def check_nothing_is_held(rig):
    rig.check_connections_are_freed()
    assert rig.node.context.memory.held_bytes == 0
