"""Work that is spread over turns."""

from collections.abc import Generator
from typing import Any

Row = dict[str, Any]
# It yields how many seconds to pause for, and returns the answer. The node changes during a pause.
Steps = Generator[float, None, Row]

NEXT_TURN = 0.0
PAGE_BYTES = 256 << 10  # an answer ends with the row that takes it past this
