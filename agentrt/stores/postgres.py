"""PostgreSQL, through asyncpg's pool. A write is one statement, so it takes one round trip."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from agentrt._util import imports
from agentrt.core.errors import ConfigError, StoreError
from agentrt.core.fields import checked, integer, positive, text
from agentrt.stores import schema
from agentrt.stores.database import Access, Parameters, Row, check_loop
from agentrt.stores.store import Store, StoreOptions

if TYPE_CHECKING:
    from agentrt.stores.dsn import Target

_CASTS = {str: "text", int: "bigint", float: "float8"}
_MIGRATION_LOCK = 0x6167656E74
_TABLES = "SELECT relname FROM pg_class WHERE starts_with(relname, 'agentrt_') AND pg_table_is_visible(oid)"
_SESSION = "SELECT pg_backend_pid(), current_setting('default_transaction_isolation')"
_RETRY_PAUSE_S = 0.1
_URGENT_FIRST_TRY_S = 2  # A connection that died silently must be replaced before the leases lapse.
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
        dsn: The database, as a URL or in libpq's keyword form; it may be behind PgBouncer. The store's tables start
            with `agentrt_`, so yours can be in the same one.
        pool_size: The most connections for ordinary work. One more is kept for leases, cancelling and steering.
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


class _Lane:
    """A pool of connections, whose statements are sent again after a passing failure."""

    def __init__(self, size: int, reconnect_s: float, first_try_s: float) -> None:
        self._size = size
        self._reconnect_s = reconnect_s
        self._first_try_s = first_try_s
        self._pool: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None
        """The event loop that opened it, while it is open."""
        self._callers = 0
        """How many statements are running, or waiting for a connection."""
        self._passed_on: list[Any] = []
        """Connections that one caller has done with, kept out of the pool for a caller that waits."""

    async def connect(self, driver: Any, options: dict[str, Any], *, sets_isolation: bool) -> None:
        """Open the pool. With `sets_isolation`, each statement gets a transaction that is `read committed`."""
        self._driver = driver
        self._sets_isolation = sets_isolation
        self._slots = asyncio.Semaphore(self._size)
        self._pool = await driver.create_pool(min_size=1, max_size=self._size, reset=_no_reset, **options)
        self._loop = asyncio.get_running_loop()

    async def disconnect(self) -> None:
        """Close the pool, if it is open."""
        pool = self._pool
        self._pool = None
        self._loop = None
        if pool is not None:
            try:
                async with asyncio.timeout(self._reconnect_s):
                    await self._release_spare(pool)
                    await pool.close()
            except TimeoutError:
                pool.terminate()

    def check_usable(self) -> None:
        check_loop(self._loop, "PostgresStore")

    async def read(self, statement: str, parameters: Parameters) -> Sequence[Row]:
        return await self.write((statement,), parameters)

    async def write(self, statements: tuple[str, ...], parameters: Parameters) -> Sequence[Row]:
        casts = tuple((name, _CASTS[type(value)]) for name, value in parameters.items())
        query = _translated(statements, casts)
        values = [parameters[name] for name in query.names]
        loop = asyncio.get_running_loop()
        deadline = None
        timeout_s = self._first_try_s
        while True:
            self.check_usable()
            try:
                return await self._fetch(self._pool, query.text, values, timeout_s)
            except _failures(self._driver) as error:
                if deadline is None:
                    deadline = loop.time() + self._reconnect_s
                state = str(getattr(error, "sqlstate", _CONNECTION_LOST))
                if not state.startswith(_PASSING_STATES) or loop.time() >= deadline:
                    raise StoreError(f"the PostgreSQL store failed: {_described(error)}") from None
                if isinstance(error, TimeoutError):  # The statement may only be slow.
                    timeout_s = min(2 * timeout_s, self._reconnect_s)
            await asyncio.sleep(_RETRY_PAUSE_S)

    async def _fetch(self, pool: Any, query: str, values: list[Any], timeout_s: float) -> Sequence[Row]:
        """A sound connection goes straight to the next caller, as each trip through the pool costs a task."""
        connection = None
        self._callers += 1
        try:
            async with asyncio.timeout(timeout_s), self._slots:
                if self._passed_on:
                    connection = self._passed_on.pop()
                else:
                    connection = await pool.acquire()
                if self._sets_isolation:
                    await connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                rows: Sequence[Row] = await connection.fetch(query, *values)
                if self._sets_isolation:
                    await connection.execute("COMMIT")
                self._passed_on.append(connection)
                connection = None
                return rows
        except BaseException as error:
            # The pool would wait for a silent server to confirm a cancellation, or to roll a transaction back.
            was_cut_short = isinstance(error, TimeoutError | asyncio.CancelledError)
            if connection is not None and (was_cut_short or self._sets_isolation):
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


class _Postgres(_Lane):
    """The `Database` for PostgreSQL. It is the ordinary lane itself."""

    def __init__(self, dsn: str, size: int, reconnect_s: float) -> None:
        super().__init__(size, reconnect_s, first_try_s=reconnect_s)
        self.address = dsn
        self.urgent = _Lane(1, reconnect_s, first_try_s=min(_URGENT_FIRST_TRY_S, reconnect_s))

    async def open(self, access: Access) -> None:
        try:
            driver = await imports.load("asyncpg")
        except ImportError:
            raise ConfigError("PostgresStore needs asyncpg: install the extra agentrt[postgres]") from None
        dsn = await imports.load("agentrt.stores.dsn")
        target = await asyncio.to_thread(dsn.target_of, self.address)
        try:
            await self._open(driver, target, access)
        except driver.ClientConfigurationError as error:  # It names an option, and quotes no password.
            raise ConfigError(f"the PostgreSQL DSN cannot be used: {error}") from None
        except _failures(driver) as error:
            raise StoreError(f"cannot open the PostgreSQL store: {_described(error)}") from None
        except ValueError:  # Its text may quote the password.
            raise ConfigError("the PostgreSQL DSN, or a PG* environment variable, has a bad host or port") from None

    async def _open(self, driver: Any, target: Target, access: Access) -> None:
        timeout_s = target.timeout_s or self._reconnect_s
        options: dict[str, Any] = {"dsn": target.url, "ssl": target.tls, "timeout": timeout_s}
        connection = await driver.connect(**options, statement_cache_size=0)
        try:
            # At a stricter level, a replica that waited for the lock would not see the rows of the one that had it.
            await connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            await _migrate(connection, access)
            backend, isolation = await connection.fetchrow(_SESSION)
            await connection.execute("COMMIT")
            # A pooler makes up the process id that it gives a client, since the real one changes.
            is_direct = target.may_prepare and backend == connection.get_server_pid()
            await connection.close(timeout=self._reconnect_s)
        finally:
            connection.terminate()
        # The store's SQL is written for `read committed`. A pooler keeps no setting or prepared statement for it.
        if is_direct:
            options["server_settings"] = {"default_transaction_isolation": "read committed"}
        else:
            options["statement_cache_size"] = 0
        sets_isolation = not is_direct and isolation != "read committed"
        try:
            await self.connect(driver, options, sets_isolation=sets_isolation)
            if access is not Access.READ_ONLY:
                # It is kept while idle, since a server that has filled up would not give it back.
                options["max_inactive_connection_lifetime"] = 0
                await self.urgent.connect(driver, options, sets_isolation=sets_isolation)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        await asyncio.gather(self.disconnect(), self.urgent.disconnect())

    async def scrub(self) -> None:
        """A client cannot overwrite the server's files. Its own vacuum reuses the space of deleted rows."""
        self.check_usable()


def _failures(driver: Any) -> tuple[type[Exception], ...]:
    """What asyncpg raises when a statement or a connection fails."""
    return driver.PostgresError, driver.InterfaceError, driver.InternalClientError, OSError


async def _no_reset(_: object) -> None:
    """The store sets nothing on a session, so the pool need not spend a round trip on resetting it."""


async def _migrate(connection: Any, access: Access) -> None:
    await connection.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
    encoding = await connection.fetchval("SHOW server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"the PostgreSQL database is in {encoding}, which cannot hold all text; use UTF8")
    tables = {name for (name,) in await connection.fetch(_TABLES)}
    versions = []
    if "agentrt_format" in tables:
        versions = [version for (version,) in await connection.fetch("SELECT version FROM agentrt_format")]
    where = "the PostgreSQL store" if tables else "the PostgreSQL database"
    for statement in schema.upgrade(where, tables, versions, access):
        await connection.execute(statement)


def _described(error: Exception) -> str:
    """The error's type and message, without its detail, which may quote a row."""
    message = getattr(error, "message", None) or str(error)
    if isinstance(error, TimeoutError) and not message:
        message = "the server did not answer within connect_timeout or reconnect_s"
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
