"""What a commit needs to know of a page's entries. Scattered acks touch many pages, each a little."""

from meshbroker.broker.storage import states
from meshbroker.broker.storage.stored import ENTRY_BYTES, Stored


class Tally:
    def __init__(self, entries: list[Stored | None], first_slot: int) -> None:
        self.marks = bytearray(len(entries))
        self.returns: dict[int, bytes] = {}
        self.live_bytes = 0
        self.durable_bytes = 0
        for entry in entries:
            if entry is not None:
                self.live_bytes += entry.cost_bytes - ENTRY_BYTES
                if entry.durable:
                    self.marks[entry.slot - first_slot] = states.DURABLE
                    self.durable_bytes += entry.body_bytes
                    if entry.redelivered:
                        self.note_return(entry)

    def note_return(self, entry: Stored) -> None:
        self.returns[entry.slot] = states.write_history(entry.slot, entry.history)

    def remove(self, entry: Stored) -> None:
        self.live_bytes -= entry.cost_bytes - ENTRY_BYTES
        if entry.durable:
            self.marks[entry.slot] = states.SETTLED
            self.durable_bytes -= entry.body_bytes
            if entry.redelivered:
                self.returns.pop(entry.slot, None)
