"""The virtual hosts, rebuilt from the store and the configuration."""

from itertools import count
from random import Random

from meshbroker.broker import definitions
from meshbroker.broker.base.clock import Clock
from meshbroker.broker.base.policies import Policies
from meshbroker.broker.configured import (
    check_against_running,
    check_permissions,
    declare_configured,
    prepare_policies,
    unbind_dropped,
)
from meshbroker.broker.context import Context
from meshbroker.broker.delays.exchange import DELAY_KIND
from meshbroker.broker.delays.timetable import timetable_of
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Binding
from meshbroker.broker.routing.guard import Finder, no_plugins
from meshbroker.broker.storage.backlog import Backlog
from meshbroker.broker.storage.bodies import FIRST_PIECE
from meshbroker.broker.storage.definitions import key_of
from meshbroker.broker.storage.states import decode_state
from meshbroker.broker.transactions import STAGED_KIND, resume_transaction
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.settings import Settings
from meshbroker.log import log
from meshbroker.store.interface import Snapshot


class Broker:
    def __init__(self, context: Context, snapshot: Snapshot, find_type: Finder = no_plugins) -> None:
        self.vhosts: dict[str, VirtualHost] = {}
        self._context = context
        self._find_type = find_type
        self._dormant: dict[str, VirtualHost] = {}  # stored, but not in the settings
        self._checked: Settings | None = None
        self._prepared: dict[str, Policies] = {}  # for those, so that no match can overrun halfway through
        self._queue_ids = count(max([0, *[each["id"] for each in context.restored["queue"]]]) + 1)
        for name in ["/", *[vhost.name for vhost in context.settings.vhosts]]:
            self.vhost(name)
        self._restore(snapshot)
        self._retire_vhosts()
        declare_configured(self.vhosts, context.settings)
        context.boot.record(running=True)

    def check(self, settings: Settings, scope: set[str] | None = None) -> None:
        """With a `scope`, the file is the same, and only those virtual hosts or their policies differ."""
        vhosts = self.vhosts | self._dormant
        if scope is None:
            check_against_running(vhosts, settings)
        check_permissions(vhosts, self._context.settings, settings)
        self._prepared = prepare_policies(vhosts, settings, scope)
        self._checked = settings

    def reconfigure(self, settings: Settings, scope: set[str] | None = None) -> None:
        """The settings have just passed `check`, and started a broker with an empty store."""
        prepared = self._prepared
        if settings is not self._checked:
            prepared = prepare_policies(self.vhosts | self._dormant, settings, scope)
        self._checked, self._prepared = None, {}
        earlier, self._context.settings = self._context.settings, settings
        for name, policies in prepared.items():
            if scope is not None and name in self.vhosts:
                policies.federated_by_entry = self.vhosts[name].policies.federated_by_entry
                policies.open_to_arguments = self.vhosts[name].policies.open_to_arguments
            if name in self._dormant:
                self._revive(self._dormant.pop(name))
            self.vhost(name).follow_policies(policies)
        if scope is None:
            declare_configured(self.vhosts, settings)
        for name, vhost in self.vhosts.items():
            if scope is None or name in scope:
                for exchange in vhost.exchanges.values():
                    vhost.configure_exchange(exchange)  # it may have left the file
        if scope is None:
            unbind_dropped(self.vhosts, earlier, settings)
            self._retire_vhosts()

    def drop_vhost(self, name: str) -> None:
        """With all that it holds. Its clients and links have gone."""
        vhost = self.vhosts.pop(name)
        for queue in list(vhost.queues.values()):
            vhost.delete_queue(queue)
        for exchange in list(vhost.exchanges.values()):
            if exchange.name in vhost.exchanges:  # or it went with its last binding
                vhost.delete_exchange(exchange)
        for key in vhost.transactions:  # or a restart would place them in another of this name
            vhost.journal.define(key, None)
        for definitions_of_kind in self._context.restored.values():
            definitions_of_kind[:] = [each for each in definitions_of_kind if each.get("vhost") != name]

    def holding(self, name: str) -> VirtualHost | None:
        """Also one that has left the settings, and would come back with its data."""
        return self.vhosts.get(name) or self._dormant.get(name)

    def vhost(self, name: str) -> VirtualHost:
        if name not in self.vhosts:
            self.vhosts[name] = VirtualHost(self._context, name, self._queue_ids, self._find_type)
        return self.vhosts[name]

    def _retire_vhosts(self) -> None:
        for name in self.vhosts.keys() - [vhost.name for vhost in self._context.settings.vhosts]:
            log.warning("vhost %r is in the store but not in the config; its data is kept, unused", name)
            vhost = self._dormant[name] = self.vhosts.pop(name)
            vhost.stopping = True

    def _revive(self, vhost: VirtualHost) -> None:
        self.vhosts[vhost.name] = vhost
        vhost.stopping = False
        for queue in vhost.queues.values():
            queue.used()
            queue.wake()
        for delay in vhost.delays.values():
            delay.schedule.resume()

    def _restore(self, snapshot: Snapshot) -> None:
        by_kind = self._context.restored
        for fields in by_kind.pop("exchange", []):
            self.vhost(fields["vhost"]).restore_exchange(definitions.exchange_spec(fields))
        for vhost_name, _ in list(self._context.stored_delays):
            self.vhost(vhost_name)  # for its standard exchanges
        while self._context.stored_delays:  # a salvage may have lost their exchanges
            (vhost_name, name), _ = self._context.stored_delays.popitem()
            self._context.journal.define(key_of(DELAY_KIND, vhost_name, name), None)
        queues: dict[int, Queue] = {}
        for fields in by_kind.pop("queue", []):
            vhost = self.vhost(fields["vhost"])
            queues[fields["id"]] = vhost.add_queue(definitions.queue_spec(fields), fields["id"])
        for fields in by_kind.pop("binding", []):
            vhost = self.vhost(fields["vhost"])
            destination = (
                vhost.queues[fields["queue"]] if "queue" in fields else vhost.exchanges[fields["exchange"]]
            )
            source = vhost.exchanges[fields["source"]]
            vhost.restore_binding(Binding(source, destination, fields["key"], fields["arguments"]))
        for page_id in snapshot.damaged:
            log.error(
                "the state of page %d failed its checksum; "
                "its messages are kept in the store's table 'damaged' and will not be delivered",
                page_id,
            )
        backlogs = {each.key: each for queue in queues.values() for each in (queue.backlog, queue.kept)}
        for fields in by_kind.pop(STAGED_KIND, []):
            staged = resume_transaction(self.vhost(fields["vhost"]), int(fields["name"]))
            backlogs[staged.key] = staged
        self._restore_pages(snapshot, backlogs)

    def _restore_pages(self, snapshot: Snapshot, backlogs: dict[int, Backlog]) -> None:
        context = self._context
        others: list[int] = []
        delays = [delay for vhost in self.vhosts.values() for delay in vhost.delays.values()]
        schedules = {delay.schedule.number: delay.schedule for delay in delays}
        for page_id, data in snapshot.states:
            if page_id >= FIRST_PIECE:
                others.append(page_id)
                continue
            state = decode_state(data)
            if state.key not in backlogs and (schedule := schedules.get(timetable_of(state.key))) is not None:
                backlogs[state.key] = schedule.timetable.restored(state.key)
                schedule.resume()
            if state.key in backlogs:
                page = backlogs[state.key].lane(state.priority).add_page(page_id)
                page.restore(state, page_id <= context.boot.suspect_through, context.bodies)
            else:
                others.append(page_id)
        pieces = context.bodies.finish_restoring()
        for page_id in others:
            if page_id not in pieces:
                context.journal.discard(page_id)  # it held only what a restart does not keep


def trial_broker(settings: Settings, find_type: Finder = no_plugins) -> Broker:
    """With an empty store, to judge settings or arguments by."""
    return Broker(Context(settings, Snapshot(), Clock(0.0), Random()), Snapshot(), find_type)
