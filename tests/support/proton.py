"""Proton's own engine on a socket that the test pumps, so that the test says when each frame is sent."""

import select
import socket
import time
import uuid
from contextlib import contextmanager, suppress
from itertools import count

import proton
import pytest
from proton import Data, Delivery, Described, Endpoint, Link, Message, Terminus, symbol, ulong

from tests.support.ports import HOST
from tests.support.waiting import POLL_S, TIMEOUT_S

ACCEPTED, REJECTED = Delivery.ACCEPTED, Delivery.REJECTED
RELEASED, MODIFIED = Delivery.RELEASED, Delivery.MODIFIED
SELECTOR, NO_LOCAL = ulong(0x0000468C00000004), ulong(0x0000468C00000003)
DURABLE = {"durability": Terminus.DELIVERIES, "expiry_policy": Terminus.EXPIRE_NEVER}
COPY = {"distribution_mode": Terminus.DIST_MODE_COPY}
_DECLARE, _DISCHARGE, _TRANSACTIONAL = 0x31, 0x32, 0x34


class Ended(Exception):
    """The node has ended the link, session or connection that the test was waiting on."""

    def __init__(self, scope, condition):
        self.scope = scope
        self.name = condition and condition.name
        self.text = (condition and condition.description) or ""
        self.info = condition and condition.info
        super().__init__(scope, self.name, self.text)


@contextmanager
def ended(name, text="", scope="link"):
    """Expect the node to end a link, a session or the connection with this error."""
    with pytest.raises(Ended) as caught:
        yield caught
    assert (caught.value.scope, caught.value.name) == (scope, name), caught.value
    assert text in caught.value.text


def encoded(*values):
    data = Data()
    for value in values:
        data.put_object(value)
    return bytes(data.encode())


def section(code, value):
    return encoded(Described(ulong(code), value))


def sections(payload):
    """Each one's descriptor and bytes."""
    found = []
    while payload:
        data = Data()
        size = data.decode(payload)
        data.rewind()
        data.next()
        data.enter()
        data.next()
        found.append((data.get_object(), payload[:size]))
        payload = payload[size:]
    return found


class Client:
    """With no `user` it logs in by `mechanism`, and with no mechanism either it skips SASL."""

    def __init__(
        self,
        port,
        user="guest",
        password="guest",
        *,
        mechanism="PLAIN",
        container=None,
        hostname=HOST,
        desired=(),
        properties=None,
        tls=None,
        **transport,
    ):
        self.connection = proton.Connection()
        self.connection.container = container or uuid.uuid4().hex
        self.connection.hostname = hostname
        self.connection.desired_capabilities = list(desired) or None
        self.connection.properties = properties
        self.transport = proton.Transport()
        self.tags = count()
        self.cut = False
        self._receivers = []
        for setting, value in transport.items():
            setattr(self.transport, setting, value)
        if user:
            self.connection.user, self.connection.password = user, password
        if mechanism:
            self.transport.sasl().allow_insecure_mechs = True
            self.transport.sasl().allowed_mechs(mechanism)
        if tls:
            self._tls = proton.SSL(self.transport, tls)
            self._tls.peer_hostname = "localhost"
        self.transport.bind(self.connection)
        self.socket = socket.create_connection((HOST, port), TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        self.connection.open()
        try:
            self.session = self.begin()
        except BaseException:
            self.drop()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.drop()

    def begin(self, **settings):
        session = self.connection.session()
        for setting, value in settings.items():
            setattr(session, setting, value)
        session.open()
        self.wait(lambda: session.state & Endpoint.REMOTE_ACTIVE, "a session", session)
        return session

    def end(self, session):
        session.close()
        self.wait(lambda: session.state & Endpoint.REMOTE_CLOSED, "the session's end")

    def sender(self, address, **options):
        return Sender(self, address, **options)

    def receiver(self, address, credit=0, **options):
        receiver = Receiver(self, address, **options)
        self._receivers.append(receiver)
        receiver.flow(credit)
        return receiver

    def coordinator(self, **options):
        return Coordinator(self, None, type=Terminus.COORDINATOR, **options)

    def sync(self):
        """Return once the node has handled all that was sent, and its answers have been read."""
        self.flush()
        for _ in range(2):  # what the first prompts may be written after its answer
            self.end(self.begin())

    def close(self):
        self.flush()
        self.connection.close()
        self.wait(lambda: self.connection.state & Endpoint.REMOTE_CLOSED, "the connection's close")
        self.drop()

    def drop(self):
        """Without a word."""
        self.cut = True
        self.socket.close()

    def flush(self):
        """Proton orders what is pending as it likes, so this keeps one step before the next."""
        self.wait(lambda: self.transport.pending() <= 0, "the socket to take it all")

    def wait(self, condition, what, *endpoints):
        """Raises Ended if the connection ends first, or one of these links or sessions."""
        deadline = time.monotonic() + TIMEOUT_S
        self.pump(0)
        while not (value := condition()):
            for endpoint in (*endpoints, self.connection):
                if endpoint.state & Endpoint.REMOTE_CLOSED or endpoint.remote_condition:
                    scope = "link" if isinstance(endpoint, Link) else type(endpoint).__name__.lower()
                    raise Ended(scope, endpoint.remote_condition)
            if self.cut or self.transport.condition:
                raise Ended("transport", self.transport.condition)
            assert time.monotonic() < deadline, f"waited {TIMEOUT_S} s for {what}"
            self.pump(POLL_S)
        return value

    def wait_end(self):
        self.wait(lambda: False, "the connection to end")

    def pump(self, timeout_s=0):
        transport = self.transport
        if self.cut:
            return
        if not transport.idle_timeout:  # which it would enforce, even after a stall of this machine
            transport.tick(time.monotonic())
        writers = [self.socket] if transport.pending() > 0 else []
        readers = [self.socket] if transport.capacity() > 0 else []
        readable, writable, _ = select.select(readers, writers, [], timeout_s)
        if writable:
            with suppress(ConnectionError):
                transport.pop(self.socket.send(transport.peek(transport.pending())))
        if readable:
            data = b""
            with suppress(ConnectionError):
                data = self.socket.recv(transport.capacity())
            if data:
                transport.push(data)
            else:
                self.cut = True
                transport.close_tail()
        for receiver in self._receivers:
            receiver.read()


class _Link:
    """`terminus` sets attributes of the node's end, such as dynamic=True."""

    def __init__(
        self,
        client,
        address,
        *,
        name=None,
        session=None,
        capabilities=(),
        filters=None,
        selector=None,
        link=None,
        **terminus,
    ):
        self.client = client
        self.session = session or client.session
        receives = isinstance(self, Receiver)
        self.link = (self.session.receiver if receives else self.session.sender)(name or uuid.uuid4().hex)
        theirs = self.link.source if receives else self.link.target
        theirs.address = address
        for owner, settings in ((theirs, terminus), (self.link, link or {})):
            for setting, value in settings.items():
                setattr(owner, setting, value)
        if capabilities:
            theirs.capabilities.put_object(proton.Array(proton.UNDESCRIBED, Data.SYMBOL, *capabilities))
        if selector is not None:
            filters = {"jms-selector": Described(SELECTOR, selector), **(filters or {})}
        if filters:
            theirs.filter.put_object({symbol(key): value for key, value in filters.items()})
        self.link.open()
        self.wait(lambda: self.link.state & Endpoint.REMOTE_ACTIVE and self.remote.type, "an attach")

    @property
    def remote(self):
        return self.link.remote_source if self.link.is_receiver else self.link.remote_target

    @property
    def address(self):
        return self.remote.address

    def wait(self, condition, what):
        return self.client.wait(condition, what, self.link, self.session)

    def wait_end(self):
        self.wait(lambda: False, "the link to end")

    def close(self):
        """Raises Ended if the answer has an error."""
        self.client.flush()
        self.link.close()
        self.wait(lambda: self.link.state & Endpoint.REMOTE_CLOSED, "the link's close")
        if self.link.remote_condition:
            raise Ended("link", self.link.remote_condition)

    def detach(self):
        self.client.flush()
        self.link.detach()
        self.client.sync()


class Sender(_Link):
    def start(self, message=None, *, transaction=None, settled=False, **fields):
        """Send a Message, its bytes, or one made of `fields`, and return the delivery."""
        if self.link.credit <= 0:
            self.wait(lambda: self.link.credit > 0, "credit")
        message = Message(**fields) if message is None else message
        delivery = self.link.delivery(str(next(self.client.tags)))
        if transaction:
            delivery.local.data = [transaction]
            delivery.update(_TRANSACTIONAL)
        self.link.stream(message.encode() if isinstance(message, Message) else message)
        self.link.advance()
        if settled or self.link.snd_settle_mode == Link.SND_SETTLED:
            delivery.settle()
        return delivery

    def outcome(self, delivery):
        return self.wait(lambda: delivery.remote_state, "an outcome")

    def send(self, message=None, **options):
        """Returns the outcome."""
        return self.outcome(self.start(message, **options))

    def put(self, *bodies, **fields):
        """Each must be accepted."""
        deliveries = [self.start(body=body, **fields) for body in bodies]
        assert [self.outcome(each) for each in deliveries] == [ACCEPTED] * len(bodies)

    def rejection(self, message=None, **options):
        """The error of a message that must be rejected."""
        delivery = self.start(message, **options)
        assert self.outcome(delivery) == REJECTED
        return delivery.remote.condition


class Received:
    def __init__(self, client, delivery, payload):
        self.delivery = delivery
        self.payload = payload
        self.message = Message()
        self.message.decode(payload)
        body = self.message.body
        self.body = bytes(body) if isinstance(body, memoryview) else body
        self._client = client

    @property
    def bare(self):
        return b"".join(raw for code, raw in sections(self.payload) if 0x73 <= code <= 0x77)

    @property
    def history(self):
        return self.message.first_acquirer, self.message.delivery_count

    def settle(self, outcome=ACCEPTED, *, transaction=None, **state):
        """`state` is for MODIFIED: failed, undeliverable and annotations."""
        for field, value in state.items():
            setattr(self.delivery.local, field, value)
        if transaction:
            self.delivery.local.data = [transaction, Described(ulong(int(outcome)), [])]
        if outcome:
            self.delivery.update(_TRANSACTIONAL if transaction else outcome)
        self.delivery.settle()
        self._client.flush()
        return self


class Receiver(_Link):
    def __init__(self, client, address, **options):
        self.arrived = []
        self.reading = True  # or what comes stays in the session, and closes its window
        self._parts = []
        super().__init__(client, address, **options)

    def flow(self, credit):
        if credit:
            self.link.flow(credit)
            self.client.flush()

    def read(self):
        while self.reading and (delivery := self.link.current):
            if delivery.pending:
                self._parts.append(bytes(self.link.recv(delivery.pending)))
            if delivery.partial:
                return
            self.link.advance()
            self.arrived.append(Received(self.client, delivery, b"".join(self._parts)))
            self._parts = []

    def take(self, number):
        """Gives what credit is lacking, and leaves them unsettled."""
        self.flow(max(number - len(self.arrived) - self.link.credit, 0))
        self.wait(lambda: len(self.arrived) >= number, f"{number} messages")
        taken, self.arrived = self.arrived[:number], self.arrived[number:]
        return taken

    def get(self):
        return self.take(1)[0]

    def drain(self, credit=1000):
        """All that the node has for it now, unsettled."""
        self.link.drain(credit)
        self.wait(lambda: not self.link.draining() and not self.link.queued, "the drain's answer")
        self.link.drain_mode = False
        taken, self.arrived = self.arrived, []
        return taken


class Coordinator(Sender):
    def declare(self):
        delivery = self.start(body=Described(ulong(_DECLARE), [None]))
        self.outcome(delivery)
        return bytes(delivery.remote.data[0])

    def discharge(self, transaction, fail):
        """Returns the error, if there is one."""
        self.client.flush()
        delivery = self.start(body=Described(ulong(_DISCHARGE), [transaction, fail]))
        return None if self.outcome(delivery) == ACCEPTED else delivery.remote.condition

    def commit(self, transaction):
        assert self.discharge(transaction, False) is None

    def roll_back(self, transaction):
        assert self.discharge(transaction, True) is None
