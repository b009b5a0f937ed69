"""Reading entries for code that cannot await. The event loop waits, so the store's own connections cannot serve."""

from __future__ import annotations

import asyncio
import importlib
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from agentrt.core.errors import StoreError
from agentrt.stores.database import Row

_TIMEOUT_S = 15
_ROWS = "SELECT position, data FROM agentrt_entries WHERE conversation = {} AND position < {} ORDER BY position"


def read_rows(address: str, key: str, count: int) -> Sequence[Row]:
    """The rows that hold a conversation's first `count` entries, through a connection that is opened for this."""
    try:
        if Path(address).is_absolute():  # No DSN is.
            return _from_sqlite(Path(address), key, count)
        with ThreadPoolExecutor(1, "agentrt-history") as thread:
            return thread.submit(asyncio.run, _from_postgres(address, key, count)).result()
    except Exception as error:  # Only the class is told, since a driver's text may quote the DSN.
        raise StoreError(f"the conversation's earlier entries could not be read: {type(error).__name__}") from None


def _from_sqlite(path: Path, key: str, count: int) -> Sequence[Row]:
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=_TIMEOUT_S, uri=True)) as connection:
        return connection.execute(_ROWS.format("?", "?"), (key, count)).fetchall()


async def _from_postgres(dsn: str, key: str, count: int) -> Sequence[Row]:
    from agentrt.stores.dsn import target_of

    driver = importlib.import_module("asyncpg")
    target = target_of(dsn)
    timeout_s = target.timeout_s or _TIMEOUT_S
    connection = await driver.connect(target.url, ssl=target.tls, timeout=timeout_s, statement_cache_size=0)
    try:
        # Behind a pooler, only a transaction keeps the two steps of a query on one server connection.
        async with asyncio.timeout(_TIMEOUT_S):
            await connection.execute("BEGIN READ ONLY")
            rows: Sequence[Row] = await connection.fetch(_ROWS.format("$1", "$2"), key, count)
            await connection.execute("COMMIT")
            await connection.close()
        return rows
    finally:
        connection.terminate()
