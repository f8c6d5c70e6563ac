"""A message's *kind* is all that decides which consumers may have it."""

from typing import Final

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.selector.expressions import Selector
from meshbroker.broker.base.selector.fields import Fields

_MOST_UNUSED: Final = 8


class Kind:
    def __init__(
        self,
        restriction: str,
        publisher: int = 0,
        matched: tuple[str, ...] | None = None,
        overdue: bool = False,
    ) -> None:
        self.restriction = restriction
        self.publisher = publisher  # if it has a no-local consumer
        self.matched = matched  # the selectors' texts; None leaves selectors out of account
        self.overdue = overdue  # it has waited so long that local consumers no longer keep it here


ANY: Final = Kind("")


class Selectors:
    """Those of one queue. A new one costs a look at all that was passed over, so a few old ones are kept."""

    def __init__(self) -> None:
        self.users: dict[str, int] = {}  # how many consumers have each
        self.new: dict[str, Selector] = {}  # these match nothing until `admit`
        self.steps = 0  # for one message
        self._known: dict[str, Selector] = {}
        self._unused: dict[str, None] = {}

    def add(self, selector: Selector) -> None:
        text = selector.text
        self.users[text] = self.users.get(text, 0) + 1
        self._unused.pop(text, None)
        if text not in self._known:
            self.new[text] = selector

    def remove(self, text: str) -> None:
        self.users[text] -= 1
        if not self.users[text]:
            del self.users[text]
            if self.new.pop(text, None) is None:
                self._unused[text] = None
                self.forget_unused(_MOST_UNUSED)

    def forget_unused(self, keep: int) -> None:
        while len(self._unused) > keep:
            text = next(iter(self._unused))
            del self._unused[text]
            self.steps -= self._known.pop(text).steps

    def admit(self) -> None:
        self.steps += sum([selector.steps for selector in self.new.values()])
        self._known.update(self.new)
        self.new = {}

    def matching(self, message: Message) -> tuple[str, ...]:
        if not self._known:
            return ()
        fields = Fields(message)
        return tuple([text for text, selector in self._known.items() if selector.matches(fields)])
