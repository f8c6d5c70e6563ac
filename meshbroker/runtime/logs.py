"""One line on standard error for each event."""

import json
import logging
import time
from datetime import UTC, datetime

from meshbroker.config.settings import Settings
from meshbroker.log import audit_log, log


class OneLine(logging.Formatter):
    """Escapes control characters, so that a client's text can neither forge a line nor drive a terminal."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        self.converter = time.gmtime

    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


class JsonLine(logging.Formatter):
    def __init__(self, node: str) -> None:
        super().__init__()
        self._node = node

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": moment.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "node": self._node,
            "message": record.getMessage(),
        }
        if hasattr(record, "audit"):
            fields["audit"] = record.audit
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


def set_up(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLine(settings.node.name) if settings.log.format == "json" else OneLine())
    logging.getLogger().addHandler(handler)  # a library's warning must not break the format
    log.setLevel(settings.log.level.upper())
    audit_log.setLevel(logging.INFO)
