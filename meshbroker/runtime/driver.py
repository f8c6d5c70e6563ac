"""Drives a node: gives it turns, and carries out what it asks for."""

import math
import mmap
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from random import SystemRandom
from typing import Any

import trio

from meshbroker.config.addresses import Address, is_loopback
from meshbroker.config.errors import ConfigError
from meshbroker.config.os_errors import in_words
from meshbroker.config.settings import Settings
from meshbroker.dialing.dials import Dialled
from meshbroker.exchanges.installed import Installed
from meshbroker.manage.survey.answering import Answerer
from meshbroker.node import Node
from meshbroker.runtime.data_folder import watch_free_disk
from meshbroker.runtime.hashing import Hashing
from meshbroker.runtime.net.admission import Admission
from meshbroker.runtime.net.certificates import Contexts
from meshbroker.runtime.net.poller import Poller
from meshbroker.runtime.net.pump import BULK_READ_BYTES, Pump
from meshbroker.runtime.net.tls import ClientPump, ServerPump
from meshbroker.runtime.store_thread import StoreThread
from meshbroker.store.interface import Result, Snapshot, Store, StoreError
from meshbroker.store.lease import Lease
from meshbroker.wire.endpoint import Endpoint

CONNECT_S = 5.0
_WATCH_LEASE_EVERY_S = 0.5
_LONGEST_SLEEP_S = 1.0  # so that an idle node notices a step of the wall clock


class Driver:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        contexts: Contexts,
        nursery: trio.Nursery,
        poller: Poller,
        snapshot: Snapshot | None = None,
        lease: Lease | None = None,
    ) -> None:
        self._lease = lease
        self._epoch = time.time() - time.monotonic()
        installed = Installed(settings)
        self.node = Node(settings, snapshot or store.load(), self._now(), SystemRandom(), installed.find)
        self.answerer = self.node.agent.answerer = Answerer(self.node)
        installed.queries.start(nursery, self.turn, self.node.context.bodies.gather)
        self._nursery = nursery
        self.poller = poller
        self.contexts = contexts  # replaced at a reload
        self.goodbye_s = math.inf  # at a stop, connections that take longer to close are cut
        self._admission = Admission(settings)
        self._hashing = Hashing(self.node.password_checks, self.turn, nursery)
        self._pumps: dict[Endpoint, Pump] = {}
        # For all pumps. A plain recv allocates this much and gives most back, which fragments the heap.
        # A mapping takes memory only as far as it is used.
        self.read_buffer = memoryview(mmap.mmap(-1, BULK_READ_BYTES, flags=mmap.MAP_PRIVATE))
        self._alarm = trio.CancelScope()
        self._alarm_at = 0.0
        self._progress = trio.lowlevel.ParkingLot()
        self._refusal: str | None = None
        self.store_thread = StoreThread(store, poller, self._finish)
        nursery.start_soon(poller.run)
        if lease is not None:
            nursery.start_soon(_watch, lease)

    async def start(self) -> None:
        """Timers come last, so that no link or route brings messages before the disk is measured."""
        node = self.node.context.settings.node
        if node.store is None:  # SQL does not tell a database's free space
            report = partial(self.turn, self.node.context.alarms.report_free_disk)
            await self._nursery.start(watch_free_disk, report, node.data_dir)
        self._nursery.start_soon(self._keep_time)
        await self.commit()

    def turn(self, step: Callable[..., object], *arguments: Any) -> None:
        node, lease = self.node, self._lease
        if lease is not None:
            lease.check()
        began = self._now()
        node.begin_turn(began)
        node.set_wall_clock(time.time() - (self._now() - began))
        step(*arguments)
        node.end_turn()
        for dialled in node.take_dials():
            context = self.contexts.for_client(dialled.url.tls_files) if dialled.url.tls else None
            pump = ClientPump(self, dialled, context) if context else Pump(self, dialled)
            self._pumps[dialled] = pump
            self._nursery.start_soon(self._dial, pump, dialled)
        # Writing can free a consumer, whose deliveries are more to write.
        while endpoints := node.take_attention():
            if lease is not None:
                lease.check()  # the step may have taken long
            if node.context.journal.wants_reads:
                self._submit()  # the store reads on while the sockets are written
            for endpoint in endpoints:
                if endpoint in self._pumps:
                    self._pumps[endpoint].attend()
            node.end_turn()
        self.store_thread.give_way(self._now() - began, node.context.journal.behind)
        if node.password_checks.waiting:
            self._hashing.start_more()
        if node.deadline < self._alarm_at:
            self._alarm.cancel()
        self._submit()

    def _submit(self) -> None:
        if (job := self.node.take_job()) is not None:
            self.store_thread.submit(job)

    def _finish(self, result: Result) -> None:
        self._refusal = result.refusal
        self.turn(self.node.finish_job, result)
        if self._progress:
            self._progress.unpark_all()

    def accept(self, sock: socket.socket, peer: Address, context: ssl.SSLContext | None = None) -> None:
        if not self._admission.enter(peer):
            sock.close()
            return
        self.node.begin_turn(self._now())
        endpoint = self.node.accept(str(peer), is_loopback(peer.host))
        endpoint.local_address = str(Address(*sock.getsockname()[:2]))
        endpoint.encrypted = context is not None
        pump = ServerPump(self, endpoint, context) if context else Pump(self, endpoint)
        self._pumps[endpoint] = pump
        self._nursery.start_soon(self._serve, pump, sock)

    def accept_tls(self, sock: socket.socket, peer: Address) -> None:
        self.accept(sock, peer, self.contexts.server)

    async def stop(self) -> None:
        """Close every connection, then commit."""
        self.turn(self.node.stop)
        for pump in self._pumps.values():
            pump.scope.deadline = min(pump.scope.deadline, trio.current_time() + self.goodbye_s)
        while self._pumps:
            await self._progress.park()
        self.turn(self.node.seal)
        await self.commit()

    async def commit(self) -> None:
        journal = self.node.context.journal
        self._refusal = None
        while not journal.settled:
            await self._progress.park()
            if self._refusal is not None:
                raise StoreError(self._refusal)

    async def _serve(self, pump: Pump, sock: socket.socket) -> None:
        with sock, pump.scope:
            await pump.run(sock)
        self._admission.leave()
        self._lose(pump)

    async def _dial(self, pump: Pump, endpoint: Dialled) -> None:
        with pump.scope:
            try:
                with trio.fail_after(CONNECT_S):
                    stream = await trio.open_tcp_stream(endpoint.url.host, endpoint.url.port)
            except OSError as error:
                pump.reason = in_words(error)
            except UnicodeError:
                pump.reason = "its host name is not valid"
            except trio.TooSlowError:
                endpoint.unanswered = True
                pump.reason = f"no answer within {CONNECT_S:g} s"
            else:
                with socket.socket(fileno=stream.socket.detach()) as sock:
                    await pump.run(sock)
        self._lose(pump)

    def _lose(self, pump: Pump) -> None:
        del self._pumps[pump.endpoint]
        self.turn(pump.endpoint.lost, pump.reason)
        self._progress.unpark_all()

    async def _keep_time(self) -> None:
        while True:
            self._alarm_at = 0.0
            self.turn(self.node.run_timers)
            self._alarm_at = min(self.node.deadline, self._now() + _LONGEST_SLEEP_S)
            with trio.move_on_after(max(0.0, self._alarm_at - self._now())) as self._alarm:
                await trio.sleep_forever()

    def _now(self) -> float:
        return self._epoch + time.monotonic()


async def _watch(lease: Lease) -> None:
    """An idle node takes no turns."""
    while True:
        await trio.sleep(_WATCH_LEASE_EVERY_S)
        lease.check()


@asynccontextmanager
async def open_driver(
    settings: Settings,
    store: Store,
    contexts: Contexts,
    snapshot: Snapshot | None = None,
    lease: Lease | None = None,
) -> AsyncIterator[Driver]:
    """A running node, which stops cleanly when the block ends. A StoreError ends the block early."""
    with plain_errors(), closing(Poller()) as poller:
        async with trio.open_nursery() as nursery:
            driver = Driver(settings, store, contexts, nursery, poller, snapshot, lease)
            try:
                await driver.start()
                yield driver
                await driver.stop()
            finally:
                nursery.cancel_scope.cancel()
                await driver.store_thread.stop()


@contextmanager
def plain_errors() -> Iterator[None]:
    """Takes an error that is meant for the user out of the groups that nurseries put it in."""
    try:
        yield
    except ExceptionGroup as group:
        expected: BaseException | None = group.subgroup((StoreError, ConfigError))
        while isinstance(expected, ExceptionGroup):
            expected = expected.exceptions[0]
        if expected is not None:
            raise expected from None
        raise
