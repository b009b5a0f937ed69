"""A store from the DB argument."""

from __future__ import annotations

import re
import sqlite3
from contextlib import closing
from pathlib import Path

from agentrt import ConfigError, StoreError
from agentrt.stores import PostgresStore, SQLiteStore, Store

_CONNECT_TIMEOUT_S = 15


def store_at(address: str) -> Store:
    if address.startswith(("postgresql://", "postgres://")):
        return PostgresStore(address)
    if re.match(r"$|[\w+]+://|(host|hostaddr|port|dbname|user|password)=", address):  # Not quoted: it may be a secret.
        raise ConfigError("DB must be a SQLite file's path, or a DSN like postgresql://user@host/database")
    return SQLiteStore(address)


async def existing_store(address: str) -> Store:
    """Opening a store creates its file and tables, so look for them first."""
    store = store_at(address)
    if isinstance(store, PostgresStore):
        if not await _postgres_has_store(address):
            raise ConfigError("the PostgreSQL database holds no agentrt store")
    elif not _sqlite_has_store(address):
        raise ConfigError(f"{address} holds no agentrt store")
    return store


def _sqlite_has_store(address: str) -> bool:
    path = Path(address).expanduser().absolute()
    if not path.is_file():
        raise ConfigError(f"{address}: there is no such file")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as probe:
            return bool(probe.execute("SELECT 1 FROM sqlite_master WHERE name = 'agentrt_conversations'").fetchall())
    except sqlite3.Error as error:
        raise StoreError(f"cannot open {address}: {error}") from None


async def _postgres_has_store(dsn: str) -> bool:
    try:
        import asyncpg
    except ImportError:
        raise ConfigError("PostgreSQL needs asyncpg: install the extra agentrt[postgres]") from None
    try:
        probe = await asyncpg.connect(dsn, timeout=_CONNECT_TIMEOUT_S)
        try:
            return bool(await probe.fetchval("SELECT to_regclass('agentrt_conversations') IS NOT NULL"))
        finally:
            await probe.close()
    except ValueError:  # Its text may quote the password.
        raise ConfigError("the PostgreSQL DSN is not valid; it looks like postgresql://user@host/database") from None
    except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError) as error:
        raise StoreError(f"cannot open the PostgreSQL store: {type(error).__name__}: {error}") from None
