"""What any part of a node may use. It leads to no queue, connection or link, so it stands in for a parent."""

import base64
from collections import defaultdict
from random import Random
from typing import Any

from meshbroker.broker.base.clock import Clock
from meshbroker.broker.storage import definitions
from meshbroker.broker.storage.alarms import Alarms
from meshbroker.broker.storage.bodies import FIRST_PIECE, Bodies
from meshbroker.broker.storage.boot import Boot
from meshbroker.broker.storage.journal import Journal
from meshbroker.config.settings import Settings
from meshbroker.store.interface import Snapshot
from meshbroker.wire.memory import Memory


class Context:
    def __init__(self, settings: Settings, snapshot: Snapshot, clock: Clock, random: Random) -> None:
        self.settings = settings  # replaced at a reload, which changes neither the name nor the limits
        self.name = settings.node.name
        self.limits = settings.limits
        self.clock = clock
        self.random = random
        self.stopping = False
        self.draining = False
        self.heir = ""  # while the node is retiring
        self.journal = Journal(clock, self.limits.memory_bytes // 4)
        ids = [page_id for page_id, _ in snapshot.states]
        self.journal.last_page_id = max([each for each in ids if each < FIRST_PIECE], default=0)
        self.memory = Memory(self.limits.memory_bytes)
        self.alarms = Alarms(self.limits, self.journal, self.memory, clock)
        self.restored: dict[str, list[dict[str, Any]]] = defaultdict(list)  # the definitions, by kind
        for key, value in snapshot.definitions.items():
            fields = definitions.read(key, value)
            self.restored[fields["kind"]].append(fields)
        # The numbers of the stored schedules, by vhost and exchange, until those take them.
        self.stored_delays: dict[tuple[str, str], int] = {
            (each["vhost"], each["name"]): each["id"] for each in self.restored.pop("delay", [])
        }
        self.boot = Boot(self.journal, clock, self.token(), self.restored.pop("node", [{}])[0])
        self.bodies = Bodies(self.journal, self.memory, clock, max(ids, default=0))
        self.boot_id = self.token()
        self._last_number = 0

    def token(self) -> str:
        return base64.urlsafe_b64encode(self.random.randbytes(16)).decode().rstrip("=")

    def next_number(self) -> int:
        """Higher than any before in this boot."""
        self._last_number += 1
        return self._last_number
