"""What an operator has decided about links, routes and other nodes. It is stored, to outlast a restart."""

from collections.abc import Container
from typing import Final

from meshbroker.broker.context import Context
from meshbroker.broker.storage.definitions import key_of
from meshbroker.wire.values.tables import encode_table

PAUSED_LINK: Final = "paused link"
PAUSED_ROUTE: Final = "paused route"
FORGOTTEN_NODE: Final = "forgotten node"  # in every vhost, so its own is ""
HEIR_TO: Final = "heir to"  # likewise
MARK_KINDS: Final = (PAUSED_LINK, PAUSED_ROUTE, FORGOTTEN_NODE, HEIR_TO)


class Marks:
    """Those of one kind, by vhost and name."""

    def __init__(self, context: Context, kind: str) -> None:
        self._journal = context.journal
        self._kind = kind
        self.keys: set[tuple[str, str]] = {
            (each["vhost"], each["name"]) for each in context.restored.pop(kind, [])
        }

    def put(self, key: tuple[str, str], marked: bool) -> int:
        """Returns the commit to wait for."""
        stored_key = key_of(self._kind, key[0], key[1])
        if marked and key not in self.keys:
            self.keys.add(key)
            self._journal.define(stored_key, encode_table({}))
        elif not marked and key in self.keys:
            self.keys.remove(key)
            self._journal.define(stored_key, None)
        return self._journal.ticket_for(stored_key)

    def keep_only(self, wanted: Container[tuple[str, str]]) -> None:
        for key in sorted(self.keys):
            if key not in wanted:
                self.put(key, False)
