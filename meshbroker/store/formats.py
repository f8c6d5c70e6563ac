"""The version of what a node stores.

Each format reads the contents of those before it as they are. So a store is migrated by marking it, which it
does just before its first write: a process that only reads, waits or fails to start leaves it as it was.
"""

from meshbroker.store.interface import StoreError

FORMAT = 2
_MOST_FORMAT = 100


def is_plausible(version: int) -> bool:
    """Whether a meshbroker, even a much later one, may have written it. A new file has 0."""
    return 0 <= version <= _MOST_FORMAT


def check_format(version: int, place: object) -> None:
    if version > FORMAT:
        raise StoreError(
            f"{place} has format {version}, newer than format {FORMAT} that this meshbroker reads; "
            "upgrade meshbroker"
        )
