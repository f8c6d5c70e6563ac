"""A transaction's publishes, from their routing until they are placed.

A small one is placed in one turn, and so in one commit. A large one waits in a backlog of its own, and
commits by storing a definition that names it. It is then placed in steps, which go on after a restart.
Without that definition, a restart drops the backlog.
"""

import zlib
from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import BYTES_PER_STEP, Chore, Timer
from meshbroker.broker.base.message import Message, ttl_s_of
from meshbroker.broker.routing.exchange import Delay, Destination
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.broker.storage.backlog import Backlog, Owner
from meshbroker.broker.storage.definitions import key_of
from meshbroker.broker.storage.stored import ENTRY_BYTES
from meshbroker.wire.memory import Holding
from meshbroker.wire.values.tables import decode_table, encode_table

STAGED_KIND: Final = "transaction"
STAGED_BIT: Final = 1 << 63  # in its backlog's key
_SMALL_BYTES: Final = 8 << 20
_MOST_WAYS: Final = 64
_DORMANT_S: Final = 1.0

# It gets a message, its destinations, and the flags that it was added with. It returns the result.
Place = Callable[[Message, list[Destination], int], int]
# Each destination's name, its key if it is remote, and the restriction that it adds.
Way = list[tuple[str, bytes, str]]


class Staged:
    """Bindings count as of the publish, but queues are found by name when the message is placed."""

    def __init__(self, vhost: Namespace) -> None:
        self._vhost = vhost
        self._small: list[tuple[Message, list[Destination], int]] = []
        self._steps = 0
        self._holding = Holding(vhost.context.memory)
        self._large: _Large | None = None
        self._results = 0

    @property
    def large(self) -> bool:
        """Whether placing it takes more than one turn."""
        return self._large is not None

    @property
    def results(self) -> int:
        """Of all that are placed."""
        return self._results if self._large is None else self._large.results

    def add(self, message: Message, destinations: list[Destination], flags: int) -> None:
        vhost = self._vhost
        self._small.append((message, destinations, flags))
        self._steps += 1 + len(destinations) * (1 + message.memory_bytes // BYTES_PER_STEP)
        self._holding.add(message.memory_bytes + ENTRY_BYTES + 8 * len(destinations))
        large = self._large
        if large is None and (
            self._steps > vhost.clock.steps_per_turn or self._holding.reaches(_SMALL_BYTES)
        ):
            context = vhost.context
            large = self._large = _Large(vhost, context.boot.number << 40 | context.next_number())
        if large is not None:
            for each in self._take_small():
                large.add(each[0], each[1], each[2])

    def discard(self) -> None:
        self._take_small()
        if self._large is not None:
            self._large.backlog.destroy()

    def commit(self, place: Place, done: Callable[[], None]) -> None:
        """From the next commit of the store, all will be placed whatever happens."""
        if self._large is not None:
            self._large.commit(place, done)
            return
        for message, destinations, flags in self._take_small():
            self._results |= place(message, as_of_now(self._vhost, message, destinations), flags)
        done()

    def _take_small(self) -> list[tuple[Message, list[Destination], int]]:
        small, self._small = self._small, []
        self._holding.add(-self._holding.size_bytes)
        return small


def as_of_now(vhost: Namespace, message: Message, routed: list[Destination]) -> list[Destination]:
    gone = [each for each in routed if each.deleted and not each.remote]
    by_name = not message.exchange and not any(isinstance(each, Delay) for each in routed)
    if not by_name and not gone:
        return routed
    found = [again for each in gone if (again := vhost.named(each.name)) is not None]
    if by_name:
        keys = [message.routing_key, *message.extra_keys()]
        found += [queue for key in keys if (queue := vhost.addressed(key)) is not None]
    by_way = message.lend_to_by_way
    if by_way is not None:
        by_way.update({vhost.named(each.name): by_way.get(each, "") for each in gone})
    return list(dict.fromkeys([*[each for each in routed if not each.deleted], *found]))


def resume_transaction(vhost: Namespace, number: int) -> Backlog:
    """For one that had committed before a restart. The caller restores its pages."""
    large, publisher = _Large(vhost, number), Publisher(vhost, whole=False, attended=False)
    large.commit(lambda message, destinations, _: publisher.place(message, destinations), lambda: None)
    return large.backlog


class _Large(Owner):
    """Each message's trail holds its way, its flags and its own trail."""

    def __init__(self, vhost: Namespace, number: int) -> None:
        self.backlog = Backlog(self, vhost.journal, "", STAGED_BIT | number)
        self._vhost = vhost
        self._key = key_of(STAGED_KIND, vhost.name, str(number))
        self._remotes: dict[
            tuple[str, bytes], Destination
        ] = {}  # as they were, for as long as this boot lasts
        self._encoded: dict[tuple[Destination, ...], bytes] = {}
        self._decoded: dict[bytes, Way] = {}
        self._place: Place | None = None
        self._done: Callable[[], None] | None = None
        self.results = 0
        self._chore = Chore(vhost.clock.soon, self._run)
        self._go_on = Timer(vhost.clock, self._run)
        self._running = False

    def describe(self) -> str:
        return "a transaction"

    def wake(self) -> None:
        self._chore.schedule()

    def add(self, message: Message, destinations: list[Destination], flags: int) -> None:
        staged = message.with_body(message.body)
        staged.trail = encode_table({"": [self._encode(message, destinations), flags, message.trail]})
        self._vhost.clock.steps += 2
        self.backlog.append(staged, True, 0)

    def commit(self, place: Place, done: Callable[[], None]) -> None:
        self._place, self._done = place, done
        self._vhost.journal.define(self._key, b"")
        self._vhost.transactions.add(self._key)
        self._go_on.after(0)

    def _run(self) -> None:
        vhost = self._vhost
        if vhost.stopping:
            self._go_on.after(_DORMANT_S)
        elif not self._running:  # placing runs chores
            self._running = True
            try:
                self._place_some()
            finally:
                self._running = False

    def _place_some(self) -> None:
        journal, backlog, place, done = self._vhost.journal, self.backlog, self._place, self._done
        if place is None or done is None:
            return
        while (entry := backlog.peek()) is not None:
            staged, redelivered = entry.message, entry.redelivered
            backlog.take(entry)
            entry.page.remove(entry)
            if staged is not None:
                self._place_one(place, staged, redelivered)
            if self._vhost.clock.spent and backlog.count:
                journal.when_committed(journal.ticket, self._run)  # so that others' commits stay small
                return
        if not backlog.count:
            self._place = self._done = None
            backlog.destroy()
            journal.define(self._key, None)
            self._vhost.transactions.discard(self._key)
            done()

    def _place_one(self, place: Place, staged: Message, redelivered: bool) -> None:
        fields = decode_table(staged.trail)[""]
        assert isinstance(fields, list)
        vhost = self._vhost
        message = staged.with_body(staged.body)
        message.trail = fields[2]
        message.redelivered = redelivered  # it may have been placed and delivered before a crash
        message.ttl_s = ttl_s_of(message.properties)
        destinations: list[Destination] = []
        by_way: dict[object, str] = {}
        for name, key, restriction in self._decode(fields[0]):
            if key:
                found = self._remotes.get((name, key)) or vhost.exchange_mesh.remote(name, key)
            else:
                found = vhost.named(name)
            if found is not None:
                destinations.append(found)
                if restriction:
                    by_way[found] = restriction
        message.lend_to_by_way = by_way or None
        vhost.clock.steps += 2
        self.results |= place(message, as_of_now(vhost, message, destinations), fields[1])

    def _encode(self, message: Message, destinations: list[Destination]) -> bytes:
        by_way = message.lend_to_by_way
        encoded = self._encoded.get(tuple(destinations)) if by_way is None else None
        if encoded is None:
            self._remotes.update({(each.name, each.key): each for each in destinations if each.remote})
            way = [[each.name, each.key, (by_way or {}).get(each, "")] for each in destinations]
            encoded = zlib.compress(encode_table({"": way}), 1)
            if by_way is None and len(self._encoded) < _MOST_WAYS:
                self._encoded[tuple(destinations)] = encoded
        return encoded

    def _decode(self, encoded: bytes) -> Way:
        way = self._decoded.get(encoded)
        if way is None:
            fields = decode_table(zlib.decompress(encoded))[""]
            assert isinstance(fields, list)
            way = [(each[0], each[1], each[2]) for each in fields]
            if len(self._decoded) < _MOST_WAYS:
                self._decoded[encoded] = way
        return way
