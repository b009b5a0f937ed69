"""PostgreSQL, through asyncpg's pool. A write is one statement, so it takes one round trip."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Unpack

from agentrt._util import imports
from agentrt.core.errors import ConfigError, StoreError
from agentrt.core.fields import checked, integer, positive, text
from agentrt.stores import schema
from agentrt.stores.database import Parameters, Row
from agentrt.stores.store import Store, StoreOptions

_CASTS = {str: "text", int: "bigint", float: "float8"}
_MIGRATION_LOCK = 0x6167656E74
_PASSING_STATES = ("08", "57P", "53300", "40", "25006")  # Lost, restarting, full of clients, in conflict, or a standby.


class PostgresStore(Store):
    """A store that any number of replicas may share. A lost connection is tried again for `reconnect_s`."""

    def __init__(
        self, dsn: str, *, pool_size: int = 10, reconnect_s: float = 15, **options: Unpack[StoreOptions]
    ) -> None:
        size, patience = checked("pool_size", integer(1), pool_size), checked("reconnect_s", positive, reconnect_s)
        super().__init__(_Postgres(checked("dsn", text, dsn), size, patience), **options)


class _Postgres:
    def __init__(self, dsn: str, size: int, reconnect_s: float) -> None:
        self.address = dsn
        self._size = size
        self._reconnect_s = reconnect_s
        self._pool: Any = None
        self._callers = 0
        self._passed_on: list[Any] = []

    async def open(self) -> None:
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
                await _migrate(connection)
            self._pool, pool, self._turns = pool, None, asyncio.Semaphore(self._size)
        except ValueError:  # Its text may quote the password.
            raise ConfigError(
                "the PostgreSQL DSN is not valid; it looks like postgresql://user@host/database"
            ) from None
        except self._errors as error:
            raise StoreError(f"cannot open the PostgreSQL store: {_described(error)}") from None
        finally:
            if pool is not None:
                pool.terminate()

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            try:
                async with asyncio.timeout(self._reconnect_s):
                    await self._release_spare(pool)
                    await pool.close()
            except TimeoutError:
                pool.terminate()

    async def read(self, statement: str, parameters: Parameters) -> Sequence[Row]:
        return await self.write((statement,), parameters)

    async def write(self, statements: tuple[str, ...], parameters: Parameters) -> Sequence[Row]:
        query, names = _translated(statements, tuple((name, _CASTS[type(value)]) for name, value in parameters.items()))
        values, loop, deadline = [parameters[name] for name in names], asyncio.get_running_loop(), None
        while True:
            if self._pool is None:
                raise StoreError("the store is not open: use `async with PostgresStore(...) as store`")
            try:
                return await self._fetch(self._pool, query, values)
            except self._errors as error:
                deadline = deadline or loop.time() + self._reconnect_s
                if not str(getattr(error, "sqlstate", "08")).startswith(_PASSING_STATES) or loop.time() >= deadline:
                    raise StoreError(f"the PostgreSQL store failed: {_described(error)}") from None
            await asyncio.sleep(0.1)

    async def _fetch(self, pool: Any, query: str, values: list[Any]) -> Sequence[Row]:
        """A sound connection goes straight to the next caller, as each trip through the pool costs a task."""
        connection = None
        self._callers += 1
        try:
            async with asyncio.timeout(self._reconnect_s), self._turns:
                connection = self._passed_on.pop() if self._passed_on else await pool.acquire()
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


async def _migrate(connection: Any) -> None:
    await connection.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
    if (encoding := await connection.fetchval("SHOW server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"the PostgreSQL database is in {encoding}, which cannot hold all text; use UTF8")
    found = await connection.fetch(
        "SELECT name FROM unnest($1::text[]) name WHERE to_regclass(name) IS NOT NULL", schema.TABLES
    )
    tables = {name for (name,) in found}
    versions = await connection.fetch("SELECT version FROM agentrt_format") if "agentrt_format" in tables else ()
    for statement in schema.upgrade("the PostgreSQL store", tables, [version for (version,) in versions]):
        await connection.execute(statement)


def _described(error: Exception) -> str:
    return (
        f"{type(error).__name__}: {getattr(error, 'message', None) or error}"  # Not its detail, which may quote a row.
    )


@cache
def _translated(statements: tuple[str, ...], types: tuple[tuple[str, str], ...]) -> tuple[str, list[str]]:
    query, *rest = statements
    if rest:
        steps = "".join(f", step{number} AS ({statement})" for number, statement in enumerate(rest))
        query = f"WITH guard AS ({query}){steps} SELECT * FROM guard"
    query = re.sub(r"\{each:(\w+)\}", r"(SELECT json_array_elements_text(CAST(:\1 AS json)))", query)
    query = query.format(now="date_part('epoch', clock_timestamp())", guarded="EXISTS (SELECT FROM guard)")
    names, kinds = list(dict.fromkeys(re.findall(r":(\w+)", query))), dict(types)
    return re.sub(r":(\w+)", lambda found: f"${names.index(found[1]) + 1}::{kinds[found[1]]}", query), names
