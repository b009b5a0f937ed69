"""A store from the DB argument."""

from __future__ import annotations

import re

from agentrt import ConfigError
from agentrt.stores import PostgresStore, SQLiteStore, Store

_POSTGRES_DSN = re.compile(r"postgres(ql)?(\+\w+)?://|(host|hostaddr|port|dbname|user|password)=")
_OTHER_DSN = re.compile(r"[\w+:]+://")


def store_at(address: str, *, create: bool = True, read_only: bool = False) -> Store:
    """The store, not yet open, at a PostgreSQL DSN or in a SQLite file."""
    if _POSTGRES_DSN.match(address):
        return PostgresStore(address, create=create, read_only=read_only)
    if not address or _OTHER_DSN.match(address):  # The error does not quote it, since it may hold a password.
        raise ConfigError("DB must be a SQLite file's path, or a DSN like postgresql://user@host/database")
    return SQLiteStore(address, create=create, read_only=read_only)
