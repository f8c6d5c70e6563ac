"""A session: takes its frames in order, waits where it must, and lets an error cost as little as it can."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.amqp10.server.deliveries import Deliveries
from meshbroker.amqp10.server.link import Link
from meshbroker.amqp10.server.verdicts import Verdicts
from meshbroker.amqp10.windows import WINDOW, Windows
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import Entry
from meshbroker.broker.queues.turns import Turns
from meshbroker.broker.routing.exchange import Pending
from meshbroker.log import log
from meshbroker.operations import topology
from meshbroker.operations.actor import Actor
from meshbroker.operations.clients import ClientChannel, ClientConsumer
from meshbroker.operations.framed import HELD_FRAME_BYTES
from meshbroker.operations.publishing import ClientPublisher
from meshbroker.operations.topology import BindingSpec
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import HANDLE_IN_USE, UNATTACHED_HANDLE, Fault
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.amqp10.server.connection import Connection
    from meshbroker.amqp10.server.sending import Sending

HANDLE_MAX: Final = 4095
FIXTURE_BYTES: Final = 4096  # about what a session, a link or a transaction takes
_MOST_FIXTURE_BYTES: Final = 64 << 20  # of one connection
_ATTACH_STEPS: Final = 20
_ATTACH_GROWTH: Final = 12  # once it is decoded


class Session(ClientChannel):
    """Both ends use the client's channel numbers and handles."""

    def __init__(
        self,
        connection: "Connection",
        actor: Actor,
        number: int,
        begin: Composite,
        link_for: Callable[["Session", p.Attach], Link],
    ) -> None:
        super().__init__(connection, number)
        self.connection = connection
        self.actor = actor
        self.vhost = actor.vhost
        self.clock = actor.vhost.clock
        self.open = True
        self.links: dict[int, Link] = {}  # by handle, until both ends have detached
        self.publisher = ClientPublisher(actor)
        self.windows: Windows = Windows(connection.writer, number)
        self.verdicts: Verdicts = Verdicts(actor.vhost.context, connection.writer, number)
        self.deliveries: Deliveries = Deliveries(self)
        self.turns: Turns = Turns(self.clock, self.has_room, for_bytes=False)
        self._link_for = link_for
        self._cramped: dict[Sending, None] = {}
        self._waiting = False
        self._held: deque[bytes] = deque()
        self._resume_later = Timer(self.clock, self.resume)
        self.windows.begun(begin)
        self.take_room(FIXTURE_BYTES)
        self.send(p.begin(number, WINDOW, HANDLE_MAX))

    def details(self) -> Table:
        links = self.links.values()
        return {
            "state": "flow" if any(each in self.connection.blocking.links for each in links) else "running",
            "confirm": True,
            "messages_unconfirmed": self.verdicts.unconfirmed,
            "transactional": any(each.session is self for each in self.connection.transactions.values()),
            "consumer_count": len(self.consumers()),
            "messages_unacknowledged": len(self.deliveries.unsettled),
            "prefetch_count": 0,
            "global_prefetch_count": 0,
        }

    def consumers(self) -> list[ClientConsumer]:
        return [consumer for link in self.links.values() for consumer in link.consumers()]

    def unacked(self) -> list[Entry]:
        return self.deliveries.held()

    def send(self, performative: bytes) -> None:
        self.connection.writer.send(self.number, performative)

    def take_room(self, size_bytes: int) -> None:
        """Whoever takes it gives it back to the connection's `fixtures`."""
        fixtures = self.connection.fixtures
        if fixtures.reaches(_MOST_FIXTURE_BYTES):
            raise AmqpError(
                Code.RESOURCE_ERROR,
                "the node has no room for more sessions, links or transactions of this connection",
            )
        fixtures.add(size_bytes)

    def has_room(self) -> bool:
        """For another delivery."""
        return self.windows.has_room and self.deliveries.has_room()

    def go_on(self) -> None:
        """There may be room again."""
        self.windows.go_on()
        if self.windows.unfinished is not None:
            self.connection.cramped[self] = None
            return
        self.connection.cramped.pop(self, None)
        self.turns.review()
        if self._cramped:
            links, self._cramped = self._cramped, {}
            for link in links:
                link.offer()

    def when_roomy(self, link: "Sending") -> None:
        """For one that has no queue to take turns for it."""
        self._cramped[link] = self.connection.cramped[self] = None

    def on_frame(self, fields: Composite, start: int, stop: int) -> None:
        if self._waiting:
            self._held.append(fields.data[start:stop])
            self.connection.held.add(stop - start + HELD_FRAME_BYTES)
            return
        try:
            if fields.kind == d.END:
                self._end()
            elif self.open:
                self._serve(fields, stop - start, stop)
        except Exception as error:
            self.fail(self._refusal_of(error))

    def attempt(self, link: Link | None, step: Callable[[], None]) -> None:
        """An error ends the link. After Pending, the step is taken again."""
        if link is None:
            step()
        elif link.attached:
            try:
                step()
            except Pending as pending:
                self.wait_for(pending, link, step)
            except Exception as error:
                link.fail(self._refusal_of(error))

    # Waiting. Later frames wait their turn.

    def pause(self, link: Link | None, step: Callable[[], None], size_bytes: int = 0) -> Callable[[], None]:
        """Returns what takes the step and goes on. What waits counts as held, which also delays a close."""
        held = self.connection.held
        held.add(size_bytes + HELD_FRAME_BYTES)
        self._waiting = True

        def go_on() -> None:
            held.add(-size_bytes - HELD_FRAME_BYTES)
            self._waiting = False
            self.attempt(link, step)
            if not self._waiting:
                self.resume()

        return go_on

    def wait_for(self, pending: Pending, link: Link, step: Callable[[], None], size_bytes: int = 0) -> None:
        pending.then(self.pause(link, step, size_bytes))

    def after_commit(self, ticket: int, link: Link | None, step: Callable[[], None]) -> None:
        if ticket <= self.vhost.journal.committed:
            step()
        else:
            self.vhost.journal.when_committed(ticket, self.pause(link, step))

    def send_after_commit(self, ticket: int, performative: bytes) -> None:
        def send() -> None:
            if self.open:
                self.send(performative)

        self.after_commit(ticket, None, send)

    def bind(self, link: Link, spec: BindingSpec, then: Callable[[int], None]) -> None:
        """Once it is in force in the mesh, `then` gets the commit to wait for. May raise Pending."""
        waiting: list[Callable[[], None]] = []
        done = topology.bind(self.actor, spec, lambda: waiting.pop()())
        if done.awaits_upstream:
            waiting.append(self.pause(link, lambda: then(done.ticket)))
        else:
            then(done.ticket)

    def resume(self) -> None:
        self._waiting = False
        until = self.clock.share_ends_at()
        while self._held and not self._waiting:
            if self.clock.steps >= until:
                self._waiting = True
                self._resume_later.after(0)
                break
            payload = self._held.popleft()
            self.connection.held.add(-len(payload) - HELD_FRAME_BYTES)
            self.clock.steps += 1
            self.on_frame(d.composite_of(payload), 0, len(payload))
        self.connection.caught_up()

    # Its end

    def fail(self, error: AmqpError) -> None:
        if self.open:
            log.warning(
                "ending session %d of %s: %s", self.number, self.client.endpoint.address, error.reason
            )
            self._say_end(error)

    def release(self) -> None:
        """Give up all that it holds."""
        if self.open:
            self.open = False
            for link in self.links.values():
                link.release()
                self.connection.fixtures.add(-link.size_bytes)
            self.links = {}
            self.deliveries.release()
            self.windows.unfinished = None
            self.connection.cramped.pop(self, None)

    def _end(self) -> None:
        if self.open:
            self.clock.run_soon()
            self._say_end(None)
        if self.connection.sessions.get(self.number) is self:
            del self.connection.sessions[self.number]
            self.connection.fixtures.add(-FIXTURE_BYTES)

    def _say_end(self, error: AmqpError | None) -> None:
        self.release()
        self.verdicts.close()
        self.send(p.end(error))

    def _refusal_of(self, error: Exception) -> AmqpError:
        if isinstance(error, AmqpError):
            return error
        log.error("internal error on a session of %s", self.client.endpoint.address, exc_info=error)
        return AmqpError(Code.INTERNAL_ERROR, "see the node's log")

    # Its frames

    def _serve(self, fields: Composite, size_bytes: int, stop: int) -> None:
        kind = fields.kind
        if kind == d.TRANSFER:
            self.windows.on_transfer()
            link = self._link(fields.number(p.TRANSFER_HANDLE))
            if link.attached:
                try:
                    link.on_transfer(fields, stop)
                except AmqpError as error:
                    link.fail(error)
            if not link.attached:
                link.on_lost_transfer(fields)
        elif kind == d.DISPOSITION:
            self.deliveries.on_disposition(fields)
        elif kind == d.FLOW:
            self._on_flow(p.Flow(fields))
        elif kind == d.ATTACH:
            self._attach(p.read_attach(fields), size_bytes)
        else:
            link = self._link(fields.number(0))
            self.clock.run_soon()
            link.on_detach(fields.flag(1))
            del self.links[link.handle]
            self.connection.fixtures.add(-link.size_bytes)

    def _link(self, handle: int) -> Link:
        link = self.links.get(handle)
        if link is None:
            raise Fault(UNATTACHED_HANDLE, f"no link has the handle {handle}")
        return link

    def _on_flow(self, flow: p.Flow) -> None:
        self.windows.on_flow(flow)
        link = None if flow.handle < 0 else self._link(flow.handle)
        self.go_on()
        if link is None and flow.echo:
            self.windows.send_flow([])
        elif link is not None and link.attached:
            link.on_flow(flow)

    def _attach(self, request: p.Attach, size_bytes: int) -> None:
        if request.handle > HANDLE_MAX:
            raise AmqpError(Code.RESOURCE_ERROR, f"handle {request.handle} is past handle-max, {HANDLE_MAX}")
        if request.handle in self.links:
            raise Fault(HANDLE_IN_USE, f"a link has the handle {request.handle} already")
        self.clock.run_soon()
        self.clock.steps += _ATTACH_STEPS + size_bytes // 16
        link = self._link_for(self, request)
        link.size_bytes = FIXTURE_BYTES + _ATTACH_GROWTH * size_bytes
        self.take_room(link.size_bytes)
        self.links[request.handle] = link
        self.attempt(link, link.open)
