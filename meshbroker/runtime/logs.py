"""One line on standard error for each event."""

import logging
import time


class OneLine(logging.Formatter):
    """Escapes control characters, so that a client's text can neither forge a line nor drive a terminal."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        self.converter = time.gmtime

    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def set_up() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(OneLine())
    logger = logging.getLogger("meshbroker")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
