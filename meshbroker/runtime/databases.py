"""From settings to a database, where psycopg may not be installed."""

from typing import TYPE_CHECKING

from meshbroker.config.errors import ConfigError
from meshbroker.config.settings import Settings
from meshbroker.store.interface import StoreError

if TYPE_CHECKING:
    from meshbroker.store.postgres.session import Database


def database_of(settings: Settings) -> "Database":
    """Call this before importing anything that needs psycopg. It does not connect."""
    assert settings.node.store is not None
    try:
        from meshbroker.store.postgres.session import Database
    except ImportError:
        raise ConfigError(
            f"{settings.source}: node.store needs psycopg; in a clone, run: pip install '.[postgres]'"
        ) from None
    try:
        return Database(settings.node.store, settings.node.store_password)
    except StoreError as error:
        raise ConfigError(f"{settings.source}: {error}") from None
