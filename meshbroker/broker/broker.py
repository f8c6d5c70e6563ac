"""The virtual hosts, rebuilt from the store and the configuration, and what they share."""

import base64
import logging
from collections import defaultdict
from random import Random
from typing import Any, Final

from meshbroker.broker import definitions
from meshbroker.broker.base.clock import Clock
from meshbroker.broker.configured import check_against_running, declare_configured, unbind_dropped
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Binding
from meshbroker.broker.routing.guard import Finder, no_plugins
from meshbroker.broker.storage.alarms import Alarms
from meshbroker.broker.storage.boot import Boot
from meshbroker.broker.storage.journal import Journal
from meshbroker.broker.storage.page import place_of
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.settings import Settings
from meshbroker.store.interface import Snapshot

log: Final = logging.getLogger("meshbroker")


class Broker:
    def __init__(
        self,
        settings: Settings,
        snapshot: Snapshot,
        clock: Clock,
        random: Random,
        find_type: Finder = no_plugins,
    ) -> None:
        self.find_type = find_type
        self.settings = settings
        self.name = settings.node.name
        self.clock = clock
        self.random = random
        self.journal = Journal(clock, settings.limits.memory_bytes // 4)
        self.alarms = Alarms(settings.limits, self.journal, clock)
        self.journal.last_page_id = snapshot.states[-1][0] if snapshot.states else 0
        last_boot = snapshot.definitions.get(definitions.NODE_KEY, b"")
        self.boot = Boot(self.journal, clock, self.token(), definitions.read(definitions.NODE_KEY, last_boot))
        self.boot_id = self.token()
        self.vhosts: dict[str, VirtualHost] = {}
        self._dormant: dict[str, VirtualHost] = {}  # stored, but not in the settings
        self.restored: dict[str, list[dict[str, Any]]] = {}  # definitions by kind, for federation to take
        self._last_queue_id = 0
        self._visit = 0
        for name in ["/", *[vhost.name for vhost in settings.vhosts]]:
            self.vhost(name)
        self._restore(snapshot)
        self._retire_vhosts()
        declare_configured(self, settings)
        self.boot.record(running=True)

    def check(self, settings: Settings) -> None:
        check_against_running(self.vhosts | self._dormant, settings)

    def reconfigure(self, settings: Settings) -> None:
        """The settings have passed `check`, and started a broker with an empty store."""
        earlier, self.settings = self.settings, settings
        for each in settings.vhosts:
            if each.name in self._dormant:
                self._revive(self._dormant.pop(each.name))
            vhost = self.vhost(each.name)
            vhost.set_policies([policy for policy in settings.policies if policy.vhost == each.name])
        for vhost in self.vhosts.values():
            vhost.federated_by_config.clear()
            vhost.open_to_arguments.clear()
        declare_configured(self, settings)
        for vhost in self.vhosts.values():
            for exchange in vhost.exchanges.values():
                vhost.configure_exchange(exchange)  # it may have left the file
        unbind_dropped(self, earlier, settings)
        self._retire_vhosts()

    def token(self) -> str:
        return base64.urlsafe_b64encode(self.random.randbytes(16)).decode().rstrip("=")

    def next_queue_id(self) -> int:
        self._last_queue_id += 1
        return self._last_queue_id

    def next_visit(self) -> int:
        """A number that is higher than any before in this boot."""
        self._visit += 1
        return self._visit

    def vhost(self, name: str) -> VirtualHost:
        if name not in self.vhosts:
            self.vhosts[name] = VirtualHost(self, name)
        return self.vhosts[name]

    def _retire_vhosts(self) -> None:
        for name in self.vhosts.keys() - [vhost.name for vhost in self.settings.vhosts]:
            log.warning("vhost %r is in the store but not in the config; its data is kept, unused", name)
            vhost = self._dormant[name] = self.vhosts.pop(name)
            vhost.stopping = True

    def _revive(self, vhost: VirtualHost) -> None:
        self.vhosts[vhost.name] = vhost
        vhost.stopping = False
        for queue in vhost.queues.values():
            queue.used()
            queue.wake()

    def _restore(self, snapshot: Snapshot) -> None:
        by_kind: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for key, value in snapshot.definitions.items():
            fields = definitions.read(key, value)
            by_kind[fields["kind"]].append(fields)
        for fields in by_kind["exchange"]:
            self.vhost(fields["vhost"]).restore_exchange(definitions.exchange_spec(fields))
        queues: dict[int, Queue] = {}
        for fields in by_kind["queue"]:
            vhost = self.vhost(fields["vhost"])
            spec = definitions.queue_spec(fields)
            queues[fields["id"]] = vhost.add_queue(fields["id"], spec, vhost.options_for(spec))
        self._last_queue_id = max(queues, default=0)
        for fields in by_kind["binding"]:
            vhost = self.vhost(fields["vhost"])
            destination = (
                vhost.queues[fields["queue"]] if "queue" in fields else vhost.exchanges[fields["exchange"]]
            )
            source = vhost.exchanges[fields["source"]]
            vhost.restore_binding(Binding(source, destination, fields["key"], fields["arguments"]))
        for kind in ("node", "exchange", "queue", "binding"):
            by_kind.pop(kind, None)
        self.restored = dict(by_kind)
        for page_id in snapshot.damaged:
            log.error(
                "the state of page %d failed its checksum; "
                "its messages are kept in the store's table 'damaged' and will not be delivered",
                page_id,
            )
        backlogs = {each.key: each for queue in queues.values() for each in (queue.backlog, queue.kept)}
        for page_id, state in snapshot.states:
            backlog_key, priority = place_of(state)
            backlog = backlogs.get(backlog_key)
            if backlog is None:
                self.journal.discard(page_id)  # a transient queue's
            else:
                page = backlog.lane(priority).add_page(page_id)
                page.restore(state, page_id <= self.boot.suspect_through)
