"""The limit on connections."""

import math
import resource
from contextlib import suppress

import trio

from meshbroker.config.addresses import Address
from meshbroker.config.settings import Settings
from meshbroker.log import log

_SPARE_FILES = 64  # for the store, listeners and name look-ups
_FILES_PER_DIAL = 4  # a dial tries several addresses at once
_LOG_EVERY_S = 10.0


def raise_file_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class Admission:
    def __init__(self, settings: Settings) -> None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        spare = _SPARE_FILES + _FILES_PER_DIAL * (len(settings.upstreams) + len(settings.routes))
        room = math.inf if files == resource.RLIM_INFINITY else max(files - spare, files // 4)
        wanted = settings.limits.max_connections
        if wanted is not None and wanted > room:
            log.warning("limits.max_connections is %d, but the open file limit allows %d", wanted, room)
        self._limit = min(room, wanted or room)
        self._remedy = "limits.max_connections" if self._limit == wanted else "the open file limit"
        self._open = 0
        self._refused = 0
        self._quiet_until = -math.inf

    def enter(self, peer: Address) -> bool:
        if self._open < self._limit:
            self._open += 1
            return True
        self._refused += 1
        if trio.current_time() >= self._quiet_until:
            self._quiet_until = trio.current_time() + _LOG_EVERY_S
            text = "refused a connection from %s: %d are open; raise %s (%d refused since the start)"
            log.warning(text, peer, self._open, self._remedy, self._refused)
        return False

    def leave(self) -> None:
        self._open -= 1
