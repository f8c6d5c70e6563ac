"""One run of a node, on a thread of its own."""

import socket
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from typing import TypeVar

import trio

from meshbroker.config.settings import Settings
from meshbroker.runtime.controls import Controls
from meshbroker.runtime.driver import open_driver
from meshbroker.runtime.net.certificates import Contexts
from meshbroker.runtime.net.listeners import accept_forever, listen
from meshbroker.store.sqlite import SqliteStore

T = TypeVar("T")

_GOODBYE_S = 0.25  # a blocking client on the test's own thread cannot answer a close


class Run:
    """Closes the listener when it ends. Off the main thread, trio leaves signals alone."""

    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self._stopping = trio.Event()
        self._ready: Future[None] = Future()
        self._failure: BaseException | None = None
        self._thread = threading.Thread(
            target=self._run, args=[settings, listener], name=f"meshbroker {settings.node.name}", daemon=True
        )
        self._thread.start()
        self._ready.result()

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        try:
            return trio.from_thread.run(function, trio_token=self._token)
        except trio.RunFinishedError:
            raise RuntimeError("the node has failed") from self._failure

    def pause_links(self) -> None:
        async def pause() -> None:
            for link in self.agent.links.values():
                self._turn(link.pause)

        if self._failure is None:
            self.call(pause)

    def stop(self) -> None:
        if self._failure is None:
            self._token.run_sync_soon(self._stopping.set)
        self._thread.join()
        if self._failure is not None:
            raise RuntimeError("the node has failed") from self._failure

    def _run(self, settings: Settings, listener: socket.socket) -> None:
        try:
            with listener:
                trio.run(self._serve, settings, listener)
        except BaseException as error:
            self._failure = error
            if not self._ready.done():
                self._ready.set_exception(error)

    async def _serve(self, settings: Settings, listener: socket.socket) -> None:
        self._token = trio.lowlevel.current_trio_token()
        contexts = Contexts(settings)
        with ExitStack() as stack:
            store = stack.enter_context(closing(SqliteStore(settings.node.data_dir)))
            tls = settings.tls and stack.enter_context(listen(settings, "tls.listen", settings.tls.listen))
            async with open_driver(settings, store, contexts) as driver, trio.open_nursery() as serving:
                driver.goodbye_s = _GOODBYE_S
                self.agent = driver.node.agent
                self._turn = driver.turn
                self.controls = Controls(driver)
                serving.start_soon(accept_forever, listener, driver.accept)
                if tls:
                    serving.start_soon(accept_forever, tls, driver.accept_tls)
                self._ready.set_result(None)
                await self._stopping.wait()
                serving.cancel_scope.cancel()
