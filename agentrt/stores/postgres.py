"""PostgreSQL, through asyncpg's pool. A write is one statement, so it takes one round trip."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, Unpack

from agentrt._util import imports
from agentrt.core.errors import ConfigError, StoreError
from agentrt.core.fields import checked, integer, positive, text
from agentrt.stores import schema
from agentrt.stores.database import Access, Parameters, Row
from agentrt.stores.store import Store, StoreOptions

_CASTS = {str: "text", int: "bigint", float: "float8"}
_MIGRATION_LOCK = 0x6167656E74
_CONNECTION_LOST = "08"
# The starts of the SQLSTATE codes after which a statement is sent again.
_PASSING_STATES = (
    _CONNECTION_LOST,
    "57P",  # The server is restarting.
    "53300",  # It has too many clients.
    "40",  # The transaction was in conflict with another.
    "25006",  # The server is a standby.
)


class PostgresStore(Store):
    """A store in PostgreSQL, which any number of replicas may share. It needs the `postgres` extra.

    ```python
    async with PostgresStore("postgresql://user@host/database") as store:
        await agent.run("Hi", conversation=store.conversation("support-17", tenant="acme"))
    ```

    Args:
        dsn: The database. The store's tables start with `agentrt_`, so yours can be in the same one.
        pool_size: The most connections that are open at once.
        reconnect_s: Seconds for which a lost connection is tried again, before `StoreError` is raised.
        lease_s: Seconds for which a dead process holds its conversations and reservations; 8 by default.
        event_retention_s: Seconds for which a detached run's events are kept; 86,400 by default.
        drain_s: Seconds for which closing waits for runs; 5 by default. The rest are left interrupted.
        create: With `False`, opening raises `ConfigError` if there is no store yet, and creates nothing.
        read_only: With `True`, nothing is created, migrated or swept, and every write raises `StoreError`.
    """

    def __init__(
        self, dsn: str, *, pool_size: int = 10, reconnect_s: float = 15, **options: Unpack[StoreOptions]
    ) -> None:
        pool_size = checked("pool_size", integer(1), pool_size)
        reconnect_s = checked("reconnect_s", positive, reconnect_s)
        super().__init__(_Postgres(checked("dsn", text, dsn), pool_size, reconnect_s), **options)


class _Postgres:
    """The `Database` for PostgreSQL."""

    def __init__(self, dsn: str, size: int, reconnect_s: float) -> None:
        self.address = dsn
        self.urgent = self
        self._size = size
        self._reconnect_s = reconnect_s
        self._pool: Any = None
        self._callers = 0
        """How many statements are running, or waiting for a connection."""
        self._passed_on: list[Any] = []
        """Connections that one caller has done with, kept out of the pool for a caller that waits."""

    async def open(self, access: Access) -> None:
        try:
            self._driver = await imports.load("asyncpg")
        except ImportError:
            raise ConfigError("PostgresStore needs asyncpg: install the extra agentrt[postgres]") from None
        self._errors = (
            self._driver.PostgresError,
            self._driver.InterfaceError,
            self._driver.InternalClientError,
            OSError,
        )
        pool = None
        try:
            pool = await self._driver.create_pool(
                self.address, min_size=1, max_size=self._size, reset=_no_reset, timeout=self._reconnect_s
            )
            async with pool.acquire() as connection, connection.transaction():
                await _migrate(connection, access)
            self._slots = asyncio.Semaphore(self._size)
            self._pool = pool
        except ValueError:  # Its text may quote the password.
            raise ConfigError(
                "the PostgreSQL DSN is not valid; it looks like postgresql://user@host/database"
            ) from None
        except self._errors as error:
            raise StoreError(f"cannot open the PostgreSQL store: {_described(error)}") from None
        finally:
            if pool is not None and pool is not self._pool:
                pool.terminate()

    async def close(self) -> None:
        pool = self._pool
        self._pool = None
        if pool is not None:
            try:
                async with asyncio.timeout(self._reconnect_s):
                    await self._release_spare(pool)
                    await pool.close()
            except TimeoutError:
                pool.terminate()

    async def scrub(self) -> None:
        """The server's own vacuum reuses the space of deleted rows."""

    async def read(self, statement: str, parameters: Parameters) -> Sequence[Row]:
        return await self.write((statement,), parameters)

    async def write(self, statements: tuple[str, ...], parameters: Parameters) -> Sequence[Row]:
        casts = tuple((name, _CASTS[type(value)]) for name, value in parameters.items())
        query = _translated(statements, casts)
        values = [parameters[name] for name in query.names]
        loop = asyncio.get_running_loop()
        deadline = None
        while True:
            if self._pool is None:
                raise StoreError("the store is not open: use `async with PostgresStore(...) as store`")
            try:
                return await self._fetch(self._pool, query.text, values)
            except self._errors as error:
                if deadline is None:
                    deadline = loop.time() + self._reconnect_s
                state = str(getattr(error, "sqlstate", _CONNECTION_LOST))
                if not state.startswith(_PASSING_STATES) or loop.time() >= deadline:
                    raise StoreError(f"the PostgreSQL store failed: {_described(error)}") from None
            await asyncio.sleep(0.1)

    async def _fetch(self, pool: Any, query: str, values: list[Any]) -> Sequence[Row]:
        """A sound connection goes straight to the next caller, as each trip through the pool costs a task."""
        connection = None
        self._callers += 1
        try:
            async with asyncio.timeout(self._reconnect_s), self._slots:
                if self._passed_on:
                    connection = self._passed_on.pop()
                else:
                    connection = await pool.acquire()
                rows: Sequence[Row] = await connection.fetch(query, *values)
                self._passed_on.append(connection)
                connection = None
                return rows
        except (TimeoutError, asyncio.CancelledError):
            if connection is not None:  # Or the pool would wait for a silent server to confirm the cancellation.
                with suppress(self._driver.InterfaceError):
                    connection.terminate()
            raise
        finally:
            self._callers -= 1
            if connection is not None:
                await pool.release(connection)
            await self._release_spare(pool)

    async def _release_spare(self, pool: Any) -> None:
        while len(self._passed_on) > self._callers:
            await pool.release(self._passed_on.pop())


async def _no_reset(_: object) -> None:
    """The store sets nothing on a session, so the pool need not spend a round trip on resetting it."""


async def _migrate(connection: Any, access: Access) -> None:
    await connection.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
    encoding = await connection.fetchval("SHOW server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"the PostgreSQL database is in {encoding}, which cannot hold all text; use UTF8")
    found = await connection.fetch(
        "SELECT name FROM unnest($1::text[]) name WHERE to_regclass(name) IS NOT NULL", schema.TABLES
    )
    tables = {name for (name,) in found}
    versions = []
    if "agentrt_format" in tables:
        versions = [version for (version,) in await connection.fetch("SELECT version FROM agentrt_format")]
    where = "the PostgreSQL store" if tables else "the PostgreSQL database"
    for statement in schema.upgrade(where, tables, versions, access):
        await connection.execute(statement)


def _described(error: Exception) -> str:
    """The error's type and message, without its detail, which may quote a row."""
    message = getattr(error, "message", None) or error
    return f"{type(error).__name__}: {message}"


class _Query(NamedTuple):
    text: str
    names: list[str]
    """The names of the parameters `$1`, `$2` and so on."""


@cache
def _translated(statements: tuple[str, ...], casts: tuple[tuple[str, str], ...]) -> _Query:
    """The statements as one query in PostgreSQL's SQL. `casts` pairs each parameter's name with its SQL type."""
    query, *rest = statements
    if rest:
        steps = "".join(f", step{number} AS ({statement})" for number, statement in enumerate(rest))
        query = f"WITH guard AS ({query}){steps} SELECT * FROM guard"
    query = re.sub(r"\{each:(\w+)\}", r"(SELECT json_array_elements_text(CAST(:\1 AS json)))", query)
    query = query.format(now="date_part('epoch', clock_timestamp())", guarded="EXISTS (SELECT FROM guard)")
    names = list(dict.fromkeys(re.findall(r":(\w+)", query)))
    cast_of = dict(casts)

    def numbered(found: re.Match[str]) -> str:
        name = found[1]
        return f"${names.index(name) + 1}::{cast_of[name]}"

    return _Query(re.sub(r":(\w+)", numbered, query), names)
