"""A node on a thread of the test's process, for what no command shows or does yet."""

from contextlib import closing, contextmanager
from dataclasses import replace
from queue import SimpleQueue
from threading import Thread

import trio

from meshbroker.config.load import load
from meshbroker.runtime.driver import open_driver
from meshbroker.runtime.net.certificates import Contexts
from meshbroker.runtime.net.listeners import accept_forever, listen
from meshbroker.store.sqlite import SqliteStore
from tests.support.node import _toml
from tests.support.waiting import TIMEOUT_S


class Embedded:
    def __init__(self, driver):
        self.node = driver.node
        self.stopping = trio.Event()
        self.token = trio.lowlevel.current_trio_token()
        self._driver = driver

    def configure(self, **tables):
        """Replace tables of the settings, and have the agent follow."""

        def apply():
            self.node.context.settings = replace(self.node.context.settings, **tables)
            self.node.agent.configure()
            self.node.routes.configure()

        trio.from_thread.run_sync(self._driver.turn, apply, trio_token=self.token)


@contextmanager
def embedded(process):
    """Run a NodeProcess's config here instead. Its clients work as usual, but it has no log."""
    path = process.data_dir.with_name("node.toml")
    path.write_text(_toml(process.config))
    started = SimpleQueue()
    thread = Thread(target=trio.run, args=[_serve, load(path), started], daemon=True)
    thread.start()
    running = started.get(timeout=TIMEOUT_S)
    try:
        yield running
    finally:
        process.close_clients()
        running.token.run_sync_soon(running.stopping.set)
        thread.join(TIMEOUT_S)
    assert not thread.is_alive(), "the node did not stop"


async def _serve(settings, started):
    with (
        closing(SqliteStore(settings.node.data_dir)) as store,
        listen(settings, "amqp.listen", settings.amqp.listen) as listener,
    ):
        async with open_driver(settings, store, Contexts(settings)) as driver, trio.open_nursery() as serving:
            serving.start_soon(accept_forever, listener, driver.accept)
            running = Embedded(driver)
            started.put(running)
            await running.stopping.wait()
            serving.cancel_scope.cancel()
