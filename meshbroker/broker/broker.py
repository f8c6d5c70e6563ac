"""The virtual hosts, rebuilt from the store and the configuration, and what they share."""

import base64
import logging
from random import Random
from typing import Any, Final

from meshbroker.broker import definitions
from meshbroker.broker.clock import Clock
from meshbroker.broker.exchange import Binding
from meshbroker.broker.journal import Journal
from meshbroker.broker.page import queue_id_of
from meshbroker.broker.queue import Queue, QueueSpec
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.settings import Settings
from meshbroker.store.interface import Snapshot
from meshbroker.wire.tables import encode_table

log: Final = logging.getLogger("meshbroker")

CACHE_BYTES: Final = 64 << 20


class Broker:
    def __init__(self, settings: Settings, snapshot: Snapshot, clock: Clock, random: Random) -> None:
        self.settings = settings
        self.name = settings.node.name
        self.clock = clock
        self.random = random
        self.journal = Journal(clock, CACHE_BYTES)
        self.store_id = self.token()
        self.boot_id = self.token()
        self.vhosts: dict[str, VirtualHost] = {}
        self._last_queue_id = 0
        self._suspect_through = 0  # pages up to this id were there at a crash
        self.vhost("/")
        self._restore(snapshot)
        self._apply_settings()
        self.record_boot(running=True)

    def token(self) -> str:
        return base64.urlsafe_b64encode(self.random.randbytes(16)).decode().rstrip("=")

    def next_queue_id(self) -> int:
        self._last_queue_id += 1
        return self._last_queue_id

    def vhost(self, name: str) -> VirtualHost:
        if name not in self.vhosts:
            self.vhosts[name] = VirtualHost(self, name)
        return self.vhosts[name]

    def record_boot(self, running: bool) -> None:
        """`running` must be in the store before anything is delivered, so that a crash is known."""
        record = {"store_id": self.store_id, "running": running, "suspect_through": self._suspect_through}
        self.journal.define(definitions.NODE_KEY, encode_table(record))

    def _restore(self, snapshot: Snapshot) -> None:
        by_kind: dict[str, list[dict[str, Any]]] = {"node": [], "exchange": [], "queue": [], "binding": []}
        for key, value in snapshot.definitions.items():
            fields = definitions.read(key, value)
            by_kind[fields["kind"]].append(fields)
        last_page_id = snapshot.states[-1][0] if snapshot.states else 0
        for fields in by_kind["node"]:
            self.store_id = fields["store_id"]
            self._suspect_through = max(fields["suspect_through"], last_page_id if fields["running"] else 0)
            if fields["running"]:
                log.warning("the last run did not stop cleanly; stored messages are flagged redelivered")
        self.journal.last_page_id = max(last_page_id, self._suspect_through)
        for fields in by_kind["exchange"]:
            self.vhost(fields["vhost"]).add_exchange(definitions.exchange_spec(fields))
        queues: dict[int, Queue] = {}
        for fields in by_kind["queue"]:
            vhost = self.vhost(fields["vhost"])
            queues[fields["id"]] = vhost.add_queue(fields["id"], definitions.queue_spec(fields))
        self._last_queue_id = max(queues, default=0)
        for fields in by_kind["binding"]:
            vhost = self.vhost(fields["vhost"])
            source, destination = vhost.exchanges[fields["source"]], vhost.queues[fields["queue"]]
            vhost.add_binding(Binding(source, destination, fields["key"], fields["arguments"]))
        for page_id, state in snapshot.states:
            queue = queues.get(queue_id_of(state))
            if queue is None:
                self.journal.discard(page_id)  # a transient queue's
            else:
                queue.backlog.restore(page_id, state, page_id <= self._suspect_through)

    def _apply_settings(self) -> None:
        vhost = self.vhosts["/"]
        for queue in self.settings.queues:
            if queue.federated is not None:
                vhost.federated_by_config[queue.name] = queue.federated
            if queue.name not in vhost.queues:
                vhost.declare_queue(QueueSpec(queue.name, True, False, 0, {}))
