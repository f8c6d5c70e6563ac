"""Ends the rounds that a message would make for ever, from one queue's dead letters to another's.

A *death* names a queue that has given the message up, and where that queue is. Only those since a client
last published or rejected it count, so they travel in the message's trail: `x-death` is the client's to
republish.
"""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.message import Message, strings_in
from meshbroker.broker.routing.exchange import Destination
from meshbroker.wire.values.tables import decode_table, encode_table

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

_KEEP: Final = ""  # follows the deaths if whoever gave it up last asked that it must not be dropped
_FIELD: Final = "deaths"


def deaths_of(message: Message) -> list[str]:
    """The oldest first."""
    return strings_in(decode_table(message.trail).get(_FIELD)) if message.trail else []


def note_deaths(message: Message, deaths: list[str]) -> None:
    """Comes after `set_blind_keys`."""
    if deaths:
        message.trail = encode_table(
            (decode_table(message.trail) if message.trail else {}) | {_FIELD: deaths}
        )


def deaths_after(message: Message, queue: "Queue", rejected: bool) -> list[str]:
    """Those that count once the queue has given it up."""
    earlier = [each for each in deaths_of(message) if each != _KEEP]
    deaths = [] if rejected else [*earlier, _death(queue, queue.name)]
    return [*deaths, _KEEP] if queue.options.keeps_dead_letters else deaths


def without_cycles(targets: list[Destination], deaths: list[str], queue: "Queue") -> list[Destination]:
    """Of the targets of a queue's letter. One that has come back from other nodes goes to them no more."""
    back = deaths.count(_death(queue, queue.name)) > 1
    return [each for each in targets if not (back if each.remote else _death(queue, each.name) in deaths)]


def must_be_kept(deaths: list[str]) -> bool:
    return len(deaths) > 0 and deaths[-1] == _KEEP


def keep(message: Message) -> None:
    deaths = deaths_of(message)
    if not must_be_kept(deaths):
        note_deaths(message, [*deaths, _KEEP])


def goes_round(deaths: list[str], target: "Queue") -> bool:
    """For a copy from another node, where the letter can no longer wait.

    So one that must be kept enters, as any does a queue that keeps its letters. That queue holds it when it
    dies there again.
    """
    may_drop = target.options.dead_letter_exchange is not None and not target.options.keeps_dead_letters
    if not deaths or not may_drop or must_be_kept(deaths):
        return False
    # Or it would pass through every region's queue of that name, in every order.
    namesakes = [death for death in deaths if death.endswith(f"\0{target.name}")]
    return len(namesakes) > 1 or _death(target, target.name) in deaths


def _death(beside: "Queue", name: str) -> str:
    return f"{beside.context.name}\0{beside.vhost.name}\0{name}"
