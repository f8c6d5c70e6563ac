"""A client's end of an AMQP 1.0 connection with one session.

Roles say and hear 0-9-1's methods, and this does what a 1.0 client would do instead: a prefetch is credit
that it renews, a get is a drain, and a cancel takes the credit away.
"""

from collections import deque
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from meshbroker.operations.framed import HELD_LIMIT_BYTES
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from meshbroker.wire.values.errors import Code
from tests.simulation.timeline import Violation
from tests.support import raw10

_SENDER, _RECEIVER, _COORDINATOR = range(3)
_HEARTBEAT_S = 25
_DRAIN_S = 31  # a node waits for its upstreams for at most 30
_LEAST_OVERRUN_BYTES = HELD_LIMIT_BYTES // 32  # that a node takes under an alarm before it stops reading


@dataclass
class Header:
    persistent: bool
    reply_to: str | None
    values: dict
    deaths: list
    bare: bytes


class Amqp10:
    def __init__(self, client, socket):
        random = self._random = client.random
        self.keeps_what_is_rolled_back = random.random() < 0.5  # JMS settles at once, and so does not
        self._client = client
        self._socket = socket
        self._splitter = raw10.Splitter()
        self._window = random.choice([raw10.WIDE, raw10.WIDE, 4])
        self._frames_in = self._frames_out = self._window_from = 0
        # Publishing
        self._next_id = self._published = self._published_bytes = 0
        self._may_publish = None  # in all, as its credit has it
        self._waiting = deque()  # for credit
        self._answers = {}  # by delivery id, whom to give its outcome
        # Consuming
        self._attached = self._getting = False
        self._prefetch = self._count = self._limit = 0
        self._consuming = False
        self._held = {}  # by delivery id, the start of each body
        self._first = None  # frame of a delivery that is not whole
        self._payload = b""
        # Transactions
        self._transacted = isinstance(client.mode, m.TxSelect)
        self._transaction = None
        self._concluded = None  # what the role hears, once it has the next one
        self._settling = []

        vhost = client.world.plan.vhost_of(client.region)
        login = raw10.login(
            container=client.name, hostname=f"vhost:{vhost}", frame_max=random.choice([16384, None])
        )
        self._write(*login, raw10.begin(window=self._window))
        if self._transacted:
            self._attach_sender()
            self._write(raw10.sender(_COORDINATOR, target=raw10.COORDINATOR))
        client.later(_HEARTBEAT_S, self._beat)

    @property
    def within_a_delivery(self):
        return self._first is not None

    def send(self, method):
        match method:
            case m.BasicQos():
                self._prefetch = 0 if self._client.no_ack else method.prefetch
            case m.BasicConsume():
                self._attach_receiver(method.queue, method.arguments.get("x-selector"))
                self._consuming = True
                self._renew_credit()
            case m.BasicGet():
                self._attach_receiver(method.queue)
                self._getting, self._limit = True, self._count + 1
                self._grant(drain=True)
                self._client.later(_DRAIN_S, self._check_drained, self._limit)
            case m.BasicCancel():
                if self._consuming:
                    self._consuming, self._limit = False, self._count
                    self._grant()
            case m.BasicAck() | m.BasicNack():
                self._settle(method)
            case m.TxCommit() | m.TxRollback():
                self._discharge(isinstance(method, m.TxRollback))
            case m.ExchangeDeclare(passive=True):
                self._flow(echo=True)
            case m.ConnectionClose() | m.ConnectionCloseOk():
                self._write(raw10.frame(d.CLOSE))
            case _:
                raise NotImplementedError(method.NAME)

    def publish(self, method, sent, reply_to="", headers=None, apart=False):
        key = quote(method.routing_key, safe="")
        to = f"/exchanges/{method.exchange}/{key}" if method.exchange else f"/queues/{key}"
        headers = dict(headers or {})
        notes = {"x-opt-delivery-delay": headers.pop("x-delay")} if "x-delay" in headers else {}
        sent.bare = raw10.described(d.PROPERTIES, to=to, reply_to=reply_to or None, group_id=sent.group_id)
        sent.bare += (
            typed.descriptor(d.APPLICATION_PROPERTIES) + typed.encode(headers) + self._body(sent.body)
        )
        header = raw10.described(
            d.HEADER, durable=sent.persistent, priority=sent.priority, ttl_ms=sent.ttl_ms
        )
        self._waiting.append((header + raw10.annotations(notes) + sent.bare, sent, method.mandatory))
        self._published_bytes += len(sent.bare) + 100
        self._client.blocked |= self._published_bytes >= _LEAST_OVERRUN_BYTES
        self._attach_sender()
        self._publish_waiting()

    def received(self, data):
        window_end = self._window_from + self._window  # the node can know of no later one
        for frame in self._splitter.split(data):
            if frame.kind == d.TRANSFER:
                if self._frames_in >= window_end:
                    raise Violation(f"{self._client.name} was sent more than its session's window")
                self._on_transfer(frame)
            elif frame.kind == d.DISPOSITION and frame.receiver:
                for delivery_id in range(frame.first, frame.last + 1):
                    if delivery_id not in self._answers:
                        raise Violation(f"{self._client.name} had an answer too many, to {delivery_id}")
                    self._answers.pop(delivery_id)(frame.state)
            elif frame.kind == d.FLOW:
                self._on_flow(frame)
            elif frame.kind == d.ATTACH and frame.handle == _RECEIVER and frame.source is not None:
                self._client.hear(m.BasicConsumeOk(consumer_tag="c"))
            elif frame.kind in (d.DETACH, d.END, d.CLOSE) and frame.error is not None:
                condition, text = frame.error.value[:2]
                code = Code.CONNECTION_FORCED if condition.endswith(":forced") else Code.PRECONDITION_FAILED
                closing = m.ChannelClose if frame.kind == d.DETACH else m.ConnectionClose
                self._client.hear(closing(code=code, text=text))

    def _write(self, *frames):
        if self._client.active or raw10.frame(d.CLOSE) in frames:
            self._socket.send(b"".join(frames))

    def _beat(self):
        self._write(raw10.HEARTBEAT)
        self._client.later(_HEARTBEAT_S, self._beat)

    def _flow(self, **fields):
        self._window_from = self._frames_in
        counts = {"next_incoming_id": self._frames_in, "next_outgoing_id": self._frames_out}
        self._write(raw10.flow(incoming_window=self._window, **counts, **fields))

    def _on_flow(self, flow):
        if flow.handle is None:
            self._client.hear(m.ExchangeDeclareOk())
        elif flow.handle == _SENDER:
            first, self._may_publish = not self._may_publish, flow.delivery_count + flow.credit
            self._publish_waiting()
            if first and self._transacted:
                self._declare()
        elif flow.handle == _RECEIVER and self._getting and flow.delivery_count == self._limit:
            self._getting, self._count = False, self._limit
            self._client.hear(m.BasicGetEmpty())

    # Publishing

    def _body(self, body):
        """Each form is the same to a 0-9-1 consumer."""
        cut = self._random.randrange(len(body))
        footer = raw10.annotations({"x-sum": len(body)}, d.FOOTER) * (self._random.random() < 0.2)
        forms = [raw10.data(body)] * 2 + [raw10.data(body[:cut]) + raw10.data(body[cut:])]
        return self._random.choice([*forms, typed.descriptor(d.VALUE) + typed.binary(body)]) + footer

    def _attach_sender(self):
        if self._may_publish is None:
            self._may_publish = 0
            self._write(raw10.sender(_SENDER))

    def _transfer(self, handle, payload, answer, **fields):
        most_bytes = self._random.choice([100_000, 100_000, 20_000, 40])
        most_bytes = max(most_bytes, len(payload) // 20)
        frames = raw10.transfers(
            handle, self._next_id, payload, most_bytes=most_bytes, settled=not answer, **fields
        )
        if answer:
            self._answers[self._next_id] = answer
        self._next_id += 1
        self._frames_out += len(frames)
        self._write(*frames)

    def _publish_waiting(self):
        while self._waiting and self._published < self._may_publish:
            payload, sent, mandatory = self._waiting.popleft()
            self._published += 1
            state = raw10.transactional(self._transaction) if self._transacted else None
            answer = partial(self._on_outcome, self._published, sent, mandatory)
            self._transfer(_SENDER, payload, None if sent.presettled else answer, state=state)

    def _on_outcome(self, tag, sent, mandatory, state):
        outcome = (state.value[1] if self._transacted else state).descriptor
        if outcome == d.RELEASED and mandatory:
            self._client.returned(sent)
        if not self._transacted:
            self._client.hear((m.BasicNack if outcome == d.REJECTED else m.BasicAck)(tag=tag, multiple=False))
        elif outcome == d.REJECTED:
            raise Violation(f"{self._client.name} had a publish of its transaction rejected: {state}")

    # Consuming

    def _attach_receiver(self, queue, selector=""):
        if not self._attached:
            self._attached = True
            source = raw10.described(
                d.SOURCE,
                address=f"/queues/{quote(queue, safe='')}",
                filters=raw10.selector(selector) if selector else None,
                default_outcome=self._random.choice([None, raw10.FAILED]),
            )
            mode = raw10.SETTLED if self._client.no_ack else raw10.UNSETTLED
            self._write(raw10.receiver(_RECEIVER, source=source, settle_mode=mode))

    def _grant(self, **fields):
        self._flow(handle=_RECEIVER, delivery_count=self._count, credit=self._limit - self._count, **fields)

    def _check_drained(self, limit):
        if self._getting and self._limit == limit and self._client.connected:
            raise Violation(f"{self._client.name} has no answer to its drain")

    def _renew_credit(self):
        limit = self._count - len(self._held) + self._prefetch if self._prefetch else raw10.WIDE
        if self._consuming and limit > self._limit and (self._transaction or not self._transacted):
            self._limit = limit
            self._grant()

    def _on_transfer(self, frame):
        self._frames_in += 1
        self._first, self._payload = self._first or frame, self._payload + frame.payload
        if 2 * (self._frames_in - self._window_from) >= self._window:
            self._flow()
        if not frame.more:
            first, payload, self._first, self._payload = self._first, self._payload, None, b""
            self._on_delivery(first, raw10.read_message(payload))

    def _on_delivery(self, transfer, message):
        client, notes = self._client, message.annotations
        self._count += 1
        if self._count > self._limit and (self._consuming or self._getting):
            raise Violation(f"{client.name} was sent more than its credit")
        self._getting = False
        mark = message.body[: message.body.index(b";") + 1]
        if not transfer.settled:
            self._held[transfer.id] = mark
        method = m.BasicDeliver(
            consumer_tag="c",
            tag=transfer.id + 1,
            redelivered=self._is_flagged(message.header, mark),
            exchange=notes["x-exchange"],
            routing_key=notes["x-routing-key"],
        )
        deaths = notes.get("x-opt-deaths", [])
        header = Header(
            bool(message.header.durable), message.properties.reply_to, notes, deaths, message.bare
        )
        client.take(method, header, message.body)

    def _is_flagged(self, header, mark):
        """The flag is its delivery-count. Each release excuses one repeat without that."""
        client, count = self._client, header.delivery_count or 0
        if header.first_acquirer and count:
            raise Violation(f"{client.name} is the first acquirer of {mark}, whose delivery-count is {count}")
        if not header.first_acquirer and not count:
            ledger = client.world.ledger
            ledger.uncounted[client.place, mark] += 1
            if ledger.uncounted[client.place, mark] > ledger.releases[client.place, mark]:
                raise Violation(f"repeated with no delivery-count, and no release: {mark} to {client.name}")
        return not header.first_acquirer

    def _settle(self, method):
        client, last = self._client, method.tag - 1
        ids = [each for each in self._held if each <= last] if method.multiple else [last]
        if isinstance(method, m.BasicAck):
            state = raw10.ACCEPTED
        elif not method.requeue:
            state = self._random.choice([raw10.REJECTED, raw10.UNDELIVERABLE])
        elif client.may_release and self._random.random() < 0.4:
            state = self._random.choice([raw10.RELEASED, raw10.described(d.MODIFIED)])
            client.world.ledger.releases.update((client.place, self._held[each]) for each in ids)
            client.world.timeline.trace(client.name, "releases", [self._held[each] for each in ids])
        else:
            noted = raw10.described(
                d.MODIFIED, failed=True, annotations=typed.symbol_map({"x-opt-by": typed.TRUE})
            )
            state = self._random.choice([raw10.FAILED, noted])
        if self._transacted:
            self._settling = ids
            state = raw10.transactional(self._transaction, state)
            self._write(raw10.disposition(last, state=state, settled=not self.keeps_what_is_rolled_back))
        else:
            self._write(raw10.disposition(ids[0], last, state))
            self._forget(ids)

    def _forget(self, ids):
        for each in ids:
            del self._held[each]
        self._renew_credit()

    # Transactions

    def _declare(self):
        self._transfer(_COORDINATOR, raw10.DECLARE, self._on_declared)

    def _on_declared(self, state):
        self._transaction, concluded = state.value[0], self._concluded
        settling, self._settling = self._settling, []
        kept = isinstance(concluded, m.TxRollbackOk) and self.keeps_what_is_rolled_back
        self._forget([] if kept else settling)
        if concluded is not None:
            self._client.hear(concluded)

    def _discharge(self, fail):
        def on_outcome(state):
            if state.descriptor == d.ACCEPTED:
                self._concluded = m.TxRollbackOk() if fail else m.TxCommitOk()
            else:
                self._concluded = None
                self._client.hear(m.ChannelClose(code=Code.PRECONDITION_FAILED, text=state.value[0].value[1]))

        self._transfer(_COORDINATOR, raw10.discharge(self._transaction, fail), on_outcome)
        self._declare()
