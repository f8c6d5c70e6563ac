"""Where messages wait for a consumer that takes their kind."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.restriction import combine
from meshbroker.broker.queues.aside import Waiting, Yard
from meshbroker.broker.queues.kinds import Kind

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

_FEW: Final = 8


class KindYard(Yard):
    """For messages that nobody with room may have, and for the groups that begin with one."""

    def __init__(self, restriction: str, publisher: int, matched: tuple[str, ...]) -> None:
        super().__init__()
        self.restriction = restriction  # their own
        self.publisher = publisher
        self.matched = matched
        self.ungrouped: Waiting | None = None

    def kind_in(self, queue: "Queue", overdue: bool = False) -> Kind:
        return Kind(combine(self.restriction, queue.lend_to), self.publisher, self.matched, overdue)


class KindYards:
    """Some may be empty."""

    def __init__(self) -> None:
        self._yards: dict[tuple[str, int, tuple[str, ...]], KindYard] = {}
        self._by_selector: dict[str, list[KindYard]] = {}
        self._tidy_at = _FEW

    def values(self) -> list[KindYard]:
        return [yard for yard in self._yards.values() if yard.members]

    def of(self, restriction: str, publisher: int, matched: tuple[str, ...]) -> KindYard:
        yard = self._yards.get((restriction, publisher, matched))
        if yard is None:
            if len(self._yards) >= self._tidy_at:
                self._tidy()
            yard = KindYard(restriction, publisher, matched)
            self._add(yard)
        return yard

    def worth_a_look(self, queue: "Queue") -> list[KindYard]:
        """Selectors that overlap make many kinds, of which only those of a consumer with room matter."""
        if len(self._yards) <= _FEW:
            return self.values()
        local = {each.selector_text: None for each in queue.consumers.active() if each.has_credit()}
        texts = local | {each.selector_text: None for each in queue.remote_consumers if each.has_credit()}
        looked_at = (
            list(self._yards.values())
            if "" in texts
            else [yard for text in texts for yard in self._by_selector.get(text, ())]
        )
        found = [yard for yard in looked_at if yard.members]
        if 2 * (len(looked_at) - len(found)) > len(self._yards):
            self._tidy()
        return found

    def _add(self, yard: KindYard) -> None:
        self._yards[yard.restriction, yard.publisher, yard.matched] = yard
        for text in yard.matched:
            self._by_selector.setdefault(text, []).append(yard)

    def _tidy(self) -> None:
        kept = self.values()
        self._yards, self._by_selector = {}, {}
        self._tidy_at = _FEW + 2 * len(kept)
        for yard in kept:
            self._add(yard)
