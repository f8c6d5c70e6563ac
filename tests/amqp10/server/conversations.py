"""Random things for an AMQP 1.0 client to say."""

from collections import Counter
from dataclasses import dataclass, field

from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from tests.amqp091.server.conversations import mutate, split
from tests.amqp10.server.peer import Peer
from tests.support import raw10
from tests.support.raw10 import described
from tests.support.requests import declare, publish
from tests.wire.values.protons import any_value, encoded

QUEUES = ("a", "b")
STOCK = [b"stock %d;" % number + bytes(number % 3 * 700) for number in range(12)]
_KEEPING = [raw10.RELEASED, raw10.FAILED, described(d.MODIFIED), None, typed.composite(d.RECEIVED, [])]
_REMOVING = [raw10.ACCEPTED, raw10.ACCEPTED, raw10.REJECTED, raw10.UNDELIVERABLE]
_ODD_ADDRESSES = [
    None,
    "",
    "/queues/none",
    "/queues/",
    "/exchanges/amq.fanout",
    "/management",
    "x" * 600,
    "new",
]


def stock(rig):
    rig.open(*map(declare, QUEUES), *[publish("a", body, delivery_mode=2) for body in STOCK])


@dataclass(eq=False)
class _Link:
    session: "_Session"
    handle: int
    role: str
    address: str | None = None
    unsent: list = field(default_factory=list)  # the frames of a delivery that it has begun
    limit: int = 0  # the most that it has ever given credit for


@dataclass(eq=False)
class _Session:
    channel: int
    limit: int  # the most transfers that it has ever had room for
    next_id: int
    links: list = field(default_factory=list)
    attached: int = 0


class Talker(Peer):
    """Each frame is well-formed, and follows from what it has heard, unless it is `odd`."""

    def __init__(self, rig, random, oddness):
        super().__init__(rig, random.choice([512, 4096, None]))
        self.said = []
        self._random = random
        self._oddness = oddness
        self._unsent = []
        self._sessions = []
        self._live = []
        self._transactions = []
        self._published = {}  # by channel and id, to one of QUEUES
        self._removing = []  # channels, and ranges of ids
        self._name = f"{random.random():.6f}"
        self._say(*raw10.login(container=self._name, frame_max=self.frame_max))

    def step(self):
        random = self._random
        session = random.choice(self._live) if self._live else None
        if session is None or random.random() < 0.02:
            self._begin()
        elif self._is_odd():
            self._say_nonsense(session)
        elif not session.links or random.random() < 0.15:
            self._attach(session)
        else:
            link = random.choice(session.links)
            usual = {
                "sender": [self._publish],
                "coordinator": [self._transact],
                "receiver": [self._grant, self._settle],
            }
            random.choice([self._detach, self._end] if random.random() < 0.06 else usual[link.role])(link)
        if random.random() < 0.6:
            self.flush()

    def flush(self):
        pieces, self._unsent = split(self._random, b"".join(self._unsent)), []
        if self._random.random() < 0.8:
            pieces = [b"".join(pieces)]
        while pieces and self.wire.send(pieces[0]):
            del pieces[0]
        self._unsent = pieces
        for frame in self.look():
            self._hear(frame)

    def promised(self):
        """The bodies that the node has accepted for one of QUEUES."""
        said = [each for each in self.frames if each.kind == d.DISPOSITION and each.receiver]
        accepted = [each for each in said if each.state.descriptor == d.ACCEPTED]
        keys = {(each.channel, number) for each in accepted for number in range(each.first, each.last + 1)}
        return {body for key, body in self._published.items() if key in keys}

    def may_have_removed(self):
        """The payloads of those deliveries, whole or not."""
        return b"".join(
            each.payload
            for each in self.begun
            if (each.settled and each.whole)
            or any(on == each.channel and each.id in ids for on, ids in self._removing)
        )

    def check_limits(self):
        counts = Counter((each.channel, each.handle) for each in self.deliveries)
        for session in self._sessions:
            assert self.transfers[session.channel] <= session.limit, "more than the window"
            for link in session.links:
                assert counts[session.channel, link.handle] <= link.limit, "more than the credit"

    def _is_odd(self):
        return self._random.random() < self._oddness

    def _say(self, *frames):
        self.said += frames
        self._unsent += frames

    def _hear(self, frame):
        session = self._sessions[frame.channel] if frame.channel < len(self._sessions) else None
        if frame.kind == d.END and session in self._live:
            self._live.remove(session)
            self._say(raw10.frame(d.END, channel=session.channel))
        elif frame.kind == d.DETACH and session in self._live:
            for link in [each for each in session.links if each.handle == frame.handle]:
                self._detach(link)
        elif frame.kind == d.DISPOSITION and frame.state and frame.state.descriptor == d.DECLARED:
            self._transactions.append(frame.state.value[0])

    def _begin(self):
        window, first_id = self._random.choice([0, 1, 3, 1000]), self._random.choice([0, 2**32 - 3])
        session = _Session(len(self._sessions), window, first_id)
        self._sessions.append(session)
        self._live.append(session)
        self._say(raw10.begin(session.channel, window, first_id))

    def _end(self, link):
        self._live.remove(link.session)
        self._say(raw10.frame(d.END, channel=link.session.channel))

    def _attach(self, session):
        random = self._random
        link = _Link(session, session.attached, random.choice(["sender", "receiver"] * 3 + ["coordinator"]))
        session.attached += 1
        session.links.append(link)
        terminus = {
            "address": random.choice(["a", "a", "/queues/a", "b", None if link.role == "sender" else "b"])
        }
        if random.random() < 0.25:
            terminus = random.choice(
                [
                    {"address": random.choice(_ODD_ADDRESSES)},
                    {
                        "dynamic": True,
                        "capabilities": typed.symbol(random.choice(["temporary-topic", "queue"])),
                    },
                    {
                        "address": "news",
                        "capabilities": typed.symbols(["topic", "shared"][: random.randint(1, 2)]),
                    },
                    {
                        "address": "news",
                        "capabilities": typed.symbol("topic"),
                        "durable": 2,
                        "expiry": typed.symbol("never"),
                    },
                ]
            )
        link.address = terminus.get("address")
        fields = {"settle_mode": random.randrange(3), "settles_second": random.randrange(2)}
        fields["name"] = random.choice(["name", f"link {session.channel} {link.handle}"])
        if link.role == "receiver":
            terminus |= random.choice(
                [{}] * 4
                + [{"distribution": typed.symbol("copy")}, {"default_outcome": raw10.RELEASED}]
                + [{"filters": raw10.selector(random.choice(["odd = TRUE", "odd IS NULL", "= ="]))}]
            )
            source = None if random.random() < 0.03 else described(d.SOURCE, **terminus)
            fields["most_bytes"] = random.choice([None] * 9 + [typed.ulong(600)])
            self._say(raw10.receiver(link.handle, channel=session.channel, source=source, **fields))
        else:
            target = raw10.COORDINATOR if link.role == "coordinator" else described(d.TARGET, **terminus)
            fields["delivery_count"] = random.choice([0, -2])
            self._say(raw10.sender(link.handle, channel=session.channel, target=target, **fields))

    def _detach(self, link):
        self.check_limits()
        link.session.links.remove(link)
        closed = self._random.random() < 0.5
        self._say(raw10.frame(d.DETACH, channel=link.session.channel, handle=link.handle, closed=closed))

    def _transfers(self, link, payload, **fields):
        session = link.session
        number, session.next_id = session.next_id, (session.next_id + 1) % 2**32
        return number, raw10.transfers(link.handle, number, payload, session.channel, **fields)

    def _in_transaction(self, outcome=None):
        if self._transactions and self._random.random() < 0.5:
            return raw10.transactional(self._random.choice(self._transactions), outcome or typed.NULL)
        return outcome

    def _publish(self, link):
        """It may stop within a message, so that links interleave."""
        random, channel = self._random, link.session.channel
        if link.unsent and random.random() < 0.2:
            link.unsent = [raw10.frame(d.TRANSFER, channel=channel, handle=link.handle, aborted=True)]
        if not link.unsent:
            body = f"{self._name} {len(self.said)};".encode() + bytes(
                random.choice([0] * 9 + [900] * 5 + [140_000])
            )
            to = random.choice(_ODD_ADDRESSES if self._is_odd() else QUEUES)
            sections = [
                described(d.HEADER, durable=random.random() < 0.7),
                raw10.annotations({"x-opt-delivery-delay": 50} if random.random() < 0.1 else {}),
                described(d.PROPERTIES, to=to, subject="GET", group_id=random.choice([None] * 5 + ["group"])),
                raw10.annotations({"odd": True}, d.APPLICATION_PROPERTIES) * random.randrange(2),
                raw10.data(body),
            ]
            payload = b"".join(sections[:: -1 if self._is_odd() else 1])
            options = {"settled": random.random() < 0.2, "state": self._in_transaction()}
            most_bytes = max(random.choice([25, 100_000]), len(payload) // 4)
            number, link.unsent = self._transfers(link, payload, most_bytes=most_bytes, **options)
            if link.address in (*QUEUES, "/queues/a"):
                self._published[channel, number] = body
        count = random.choice([1, 9, 9])
        self._say(*link.unsent[:count])
        del link.unsent[:count]

    def _transact(self, link):
        random, payload = self._random, raw10.DECLARE
        if self._transactions and random.random() < 0.5:
            payload = raw10.discharge(self._transactions.pop(), random.random() < 0.4)
        self._say(*self._transfers(link, payload)[1])

    def _grant(self, link):
        random, session = self._random, link.session
        window, credit = random.choice([0, 1, 2, 1000, 1000]), random.choice([0, 1, 3, 100])
        counts = [
            each.delivery_count
            for each in self.frames
            if (each.kind, each.channel) == (d.FLOW, session.channel) and each.handle == link.handle
        ]
        count = max(
            [
                0,
                *counts,
                sum(
                    (each.channel, each.handle) == (session.channel, link.handle) for each in self.deliveries
                ),
            ]
        )
        received = self.transfers[session.channel]
        session.limit, link.limit = max(session.limit, received + window), max(link.limit, count + credit)
        fields = {"handle": link.handle, "delivery_count": count, "credit": credit}
        fields |= {"drain": random.random() < 0.3, "echo": random.random() < 0.2}
        self._say(raw10.flow(session.channel, next_incoming_id=received, incoming_window=window, **fields))

    def _settle(self, link):
        random, channel = self._random, link.session.channel
        first = random.choice([each.id for each in self.deliveries if each.channel == channel][-4:] or [0])
        last = first + random.choice([0, 0, 0, 2, 1 << 30])
        outcome = random.choice(_KEEPING + _REMOVING)
        if outcome in _REMOVING:
            self._removing.append((channel, range(first, last + 1)))
        self._say(
            raw10.disposition(first, last, self._in_transaction(outcome), channel, random.random() < 0.7)
        )

    def _say_nonsense(self, session):
        """A performative whose fields are of any type, or one that is out of turn."""
        random, channel = self._random, session.channel
        fields = [
            random.choice([encoded(any_value(random)), typed.uint(9999), typed.NULL]) for _ in range(12)
        ]
        options = [
            raw10.framed(typed.composite(random.randint(d.OPEN, d.CLOSE), fields), channel),
            raw10.sender(0, "a", channel),
            raw10.frame(
                d.TRANSFER,
                channel=channel,
                handle=random.choice([each.handle for each in session.links if not each.unsent] + [99]),
            ),
            raw10.flow(channel, handle=99, incoming_window=0),
            raw10.disposition(0, state=raw10.transactional(b"unknown"), channel=channel),
            raw10.HEARTBEAT,
        ]
        if (frame := random.choice(options)) is options[0]:
            session.limit = raw10.WIDE
        self._say(frame)


def noise(random, _):
    """After some of a login."""
    frames = [*raw10.login(), raw10.begin()][: random.randint(1, 5)]
    for _ in range(random.randint(1, 5)):
        junk = random.randbytes(random.choice([1, 8, 50]))
        described_junk = typed.descriptor(random.randint(d.OPEN, d.CLOSE)) + typed.compound(0xC0, 3, junk)
        frames.append(random.choice([junk, raw10.framed(junk), raw10.framed(described_junk)]))
    return frames


def damaged(random, frames):
    """A sensible conversation with a few bytes or frames changed."""
    frames = list(frames)
    for _ in range(random.randint(1, 4)):
        at = random.randrange(len(frames))
        whole = frames[at]
        reframed = raw10.framed(
            mutate(random, whole[8:100]) + whole[100:], int.from_bytes(whole[6:8]), int(whole[5:6] == b"\1")
        )
        moved = whole[:7] + bytes([random.randrange(3)]) + whole[8:]
        options = [[], [whole, whole], [random.choice(frames)], [moved], [mutate(random, whole)]]
        frames[at : at + 1] = random.choice(options + [[reframed]] * 8)
    return frames
