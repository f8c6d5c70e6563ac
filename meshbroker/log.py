"""The one logger that all of a node writes to."""

import logging
from typing import Final

log: Final = logging.getLogger("meshbroker")
