"""Groups: one consumer has each at a time, in order. A group exists only while messages are out or aside."""

import hashlib
from typing import Final

from meshbroker.broker.base.message import Message
from meshbroker.broker.queues.aside import Aside, Waiting, Yard
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.storage.stored import Stored
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.envelope import group_of
from meshbroker.wire.values.scalars import sized
from meshbroker.wire.values.tables import Encoded, decode_value, fingerprint

_LONGEST_KEY_BYTES: Final = 64
_TEXT_TAGS: Final = b"Sx"
_VOID: Final = b"V"


class Group:
    def __init__(self, key: bytes) -> None:
        self.key = key
        self.out = 0
        self._holder: Consumer | None = None
        self.moving = False  # its holder gets no more, so that another can have it
        self.backing_off = 0
        self.siding: GroupSiding | None = None

    @property
    def holder(self) -> Consumer | None:
        """Of those that are out. After a restart nobody is, until they are reclaimed."""
        while self._holder is not None and self._holder.heir is not None:
            self._holder = self._holder.heir
        return self._holder

    @holder.setter
    def holder(self, holder: Consumer | None) -> None:
        self._holder = holder

    def waits_before(self, entry: Stored) -> bool:
        """Whether an earlier message of it is aside."""
        siding = self.siding
        return siding is not None and siding.first_page().precedes(siding.slot, entry.page, entry.slot)


class GroupSiding(Waiting):
    def __init__(self, groups: "Groups", group: Group) -> None:
        super().__init__(groups.on_left)
        self.group = group


class Groups:
    def __init__(self) -> None:
        self.header = b""  # as a short string
        self.by_key: dict[bytes, Group] = {}
        self.aside = 0  # messages
        self.free = Yard()  # of those that anyone may take next
        self.held: dict[Consumer, Yard] = {}
        self.hopeful: dict[Consumer, Yard] = {}  # of those, the ones whose holder may have credit
        self.on_left = self._left
        self._moving = 0

    def key_of(self, message: Message) -> bytes:
        """Nothing, if it is in no group. Text is its bytes, and an integer's width does not matter."""
        value = props.header(message.properties, self.header) if self.header else b""
        if not value or value == _VOID:
            group_id = group_of(message.envelope) if self.header else b""
            key = sized(group_id) if group_id else b""
        else:
            key = value[1:] if value[0] in _TEXT_TAGS else fingerprint(decode_value(Encoded(value)))
        return key if len(key) <= _LONGEST_KEY_BYTES else hashlib.sha256(key).digest()

    def named(self, key: bytes) -> Group:
        group = self.by_key.get(key)
        if group is None:
            group = self.by_key[key] = Group(key)
        return group

    def take(self, entry: Stored, key: bytes, holder: Consumer | None) -> None:
        group = self.named(key)
        entry.group = key
        group.out += 1
        if group.out == 1:
            self._give(group, holder)

    def reclaim(self, entry: Stored, holder: Consumer) -> None:
        """It was held back, and so its group had no holder that is still there."""
        group = self.by_key[entry.group]
        if not group.moving:
            self._let_go(group)
            self._give(group, holder)

    def settle(self, entry: Stored) -> bool:
        """Returns whether that lets its next message go to anyone."""
        group = self.by_key[entry.group]
        entry.group = b""
        group.out -= 1
        if group.out:
            return False
        self._let_go(group)
        self._moving -= group.moving
        group.moving = False
        self.review(group)
        return group.siding is not None

    def should_move(self, holder: Consumer, other: Consumer) -> bool:
        """A consumer that always has something of a group unsettled would never give it up by itself."""
        return other.groups + self._moving + 2 <= holder.groups and other.priority >= holder.priority

    def move(self, group: Group) -> None:
        self._let_go(group)
        self._moving += 1
        group.moving = True

    def put_aside(self, entry: Stored, group: Group, aside: Aside) -> GroupSiding:
        siding = group.siding = group.siding or GroupSiding(self, group)
        aside.add(entry, siding)
        self.aside += 1
        return siding

    def review(self, group: Group) -> None:
        """Move its siding to the yard for what it waits for, if it waits for anyone's credit."""
        siding, holder = group.siding, group.holder
        if siding is None:
            if not group.out and not group.backing_off:
                del self.by_key[group.key]
        elif group.backing_off or (group.out and holder is None):
            siding.move_to(None)
        elif holder is None:
            siding.move_to(self.free)
        else:
            siding.move_to(self._yard_of(holder))

    def next_held(self) -> Waiting | None:
        """The first siding of some holder that has room. Holders do not compete, so any will do."""
        while self.hopeful:
            for holder, yard in self.hopeful.items():
                if yard.members and holder.attached and holder.has_credit():
                    return yard.first()
                del self.hopeful[holder]
                break
        return None

    def credit(self, consumer: Consumer) -> None:
        yard = self.held.get(consumer)
        if yard is not None:
            self.hopeful[consumer] = yard

    def bequeath(self, holder: Consumer, heir: Consumer) -> None:
        """The heir stands for the same consumer."""
        holder.heir = heir
        heir.groups, holder.groups = heir.groups + holder.groups, 0
        self.hopeful.pop(holder, None)
        yard = self.held.pop(holder, None)
        while yard is not None and yard.members:
            yard.first().move_to(self._yard_of(heir))

    def purge(self) -> None:
        self.aside = 0
        self.free, self.held, self.hopeful = Yard(), {}, {}
        for group in list(self.by_key.values()):
            group.siding, group.backing_off = None, 0
            self.review(group)

    def _yard_of(self, holder: Consumer) -> Yard:
        yard = self.held.get(holder)
        if yard is None:
            yard = self.held[holder] = Yard()
        self.hopeful[holder] = yard
        return yard

    def _give(self, group: Group, holder: Consumer | None) -> None:
        group.holder = holder
        if holder is not None:
            holder.groups += 1
        self.review(group)

    def _let_go(self, group: Group) -> None:
        holder, group.holder = group.holder, None
        if holder is not None:
            holder.groups -= 1
            if not holder.groups:
                self.held.pop(holder, None)
                self.hopeful.pop(holder, None)

    def _left(self, siding: Waiting, entry: Stored) -> None:
        assert isinstance(siding, GroupSiding)
        self.aside -= 1
        if not siding.count:
            siding.move_to(None)
            siding.group.siding = None
        self.review(siding.group)
