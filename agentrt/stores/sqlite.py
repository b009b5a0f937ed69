"""SQLite: opens and checks the file, and hands statements to the threads that run them."""

from __future__ import annotations

import asyncio
import os
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Unpack

from agentrt.core.errors import ConfigError, StoreError
from agentrt.stores import schema, sqlite_scrub
from agentrt.stores.database import Access, Lane, Parameters, Row, check_loop
from agentrt.stores.sqlite_threads import BUSY_TIMEOUT_S, ReadThread, WriteThread, begin_writing, execute_when_free
from agentrt.stores.store import Store, StoreOptions

_OLDEST_VERSION = (3, 35)  # The first with RETURNING.
_LARGEST_CHECKED_BYTES = 256 * 2**20  # Beyond this, damage is found when it is read, not by reading everything first.


class SQLiteStore(Store):
    """A store in one file, which needs no server. Any number of processes on one machine may share it.

    ```python
    async with SQLiteStore("agents.db") as store:
        await agent.run("Hi", conversation=store.conversation("support-17", tenant="acme"))
    ```

    Args:
        path: The file. A new one is readable by its owner only. A URL or `":memory:"` is a `ConfigError`.
        lease_s: Seconds for which a dead process holds its conversations and reservations; 8 by default.
        event_retention_s: Seconds for which a detached run's events are kept; 86,400 by default.
        drain_s: Seconds for which closing waits for runs; 5 by default. The rest are left interrupted.
        create: With `False`, opening raises `ConfigError` if there is no store yet, and creates nothing.
        read_only: With `True`, nothing is created, migrated or swept, and every write raises `StoreError`.
    """

    def __init__(self, path: str | os.PathLike[str], **options: Unpack[StoreOptions]) -> None:
        if not isinstance(path, str | os.PathLike) or str(path) in ("", ":memory:") or "://" in str(path):
            raise ConfigError("SQLiteStore takes a file's path, not a URL; for memory, use a plain Conversation")
        super().__init__(_SQLite(Path(path).expanduser().absolute()), **options)


class _SQLite:
    """The `Database` for a SQLite file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.urgent: Lane = _UrgentLane(self)
        self.address = str(path.resolve())
        self._loop: asyncio.AbstractEventLoop | None = None
        """The event loop that opened it, while it is open."""

    async def open(self, access: Access) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            found = ".".join(map(str, sqlite3.sqlite_version_info))
            raise StoreError(f"SQLiteStore needs SQLite 3.35 or later, and this Python has {found}")
        with ExitStack() as resources:
            resources.enter_context(sqlite_scrub.in_use(Path(self.address)))
            try:
                for_writes, for_reads, for_urgent_reads = await asyncio.to_thread(self._connect, access)
            except (sqlite3.Error, OSError, ValueError) as error:
                raise StoreError(f"cannot open {self._path}: {error}. It was left untouched.") from None
            self.writer = WriteThread(self._path, for_writes)
            self._reader = ReadThread(self._path, for_reads)
            self.urgent_reader = ReadThread(self._path, for_urgent_reads)
            for thread in (self.writer, self._reader, self.urgent_reader):
                resources.callback(thread.stop)
            self._resources = resources.pop_all()
        self._scrubbing = asyncio.Lock()
        self._scrubs_asked = 0
        self._scrubs_done = 0
        self._loop = asyncio.get_running_loop()

    async def close(self) -> None:
        if self._loop is not None:
            self._loop = None
            await asyncio.to_thread(self._resources.close)

    def check_usable(self) -> None:
        check_loop(self._loop, "SQLiteStore")

    async def scrub(self) -> None:
        """One pass serves all who asked before it began."""
        self.check_usable()
        self._scrubs_asked += 1
        mine = self._scrubs_asked
        async with self._scrubbing:
            if self._scrubs_done < mine:
                served = self._scrubs_asked
                await asyncio.to_thread(sqlite_scrub.scrub, Path(self.address))
                self._scrubs_done = served

    async def read(self, statement: str, parameters: Parameters) -> Sequence[Row]:
        self.check_usable()
        return await self._reader.submit((statement,), parameters)

    async def write(self, statements: tuple[str, ...], parameters: Parameters) -> Sequence[Row]:
        self.check_usable()
        return await self.writer.submit(statements, parameters)

    def _connect(self, access: Access) -> list[sqlite3.Connection]:
        """A connection for writes, and two for reads."""
        if access is Access.CREATE:
            self._create_file()
        elif not self._path.is_file():
            raise ConfigError(f"{self._path}: there is no such file")
        self._inspect(access)
        with ExitStack() as on_failure:
            connections = [on_failure.enter_context(closing(self._new_connection())) for _ in range(3)]
            if access is not Access.READ_ONLY:
                self._migrate(connections[0], access)
            on_failure.pop_all()
        return connections

    def _new_connection(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)

    def _migrate(self, connection: sqlite3.Connection, access: Access) -> None:
        # SQLite does not wait by itself when two processes switch a new file to WAL at once.
        execute_when_free(connection, "PRAGMA journal_mode = WAL")
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA busy_timeout = 0")
        begin_writing(connection)
        for statement in self._upgrade(connection, access):
            connection.execute(statement)
        connection.execute("COMMIT")

    def _create_file(self) -> None:
        """Make sure that the file exists, and that only its owner can read a new one."""
        # An existing file is not opened here, since closing any descriptor of it drops this process's locks on it.
        with suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        if self._path.stat().st_size == 0:
            self._path.chmod(0o600)

    def _inspect(self, access: Access) -> None:
        """Raise if the file must be refused. The connection cannot write, so such a file is left untouched."""
        size = self._path.stat().st_size
        if size == 0 and access is Access.CREATE:
            return
        with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", timeout=BUSY_TIMEOUT_S, uri=True)) as probe:
            probe.execute("BEGIN")
            self._upgrade(probe, access)
            if size <= _LARGEST_CHECKED_BYTES:
                (found,) = probe.execute("PRAGMA quick_check(1)").fetchone()
                if found != "ok":
                    raise StoreError(f"{self._path} is damaged: {found.splitlines()[-1]}. It was left untouched.")

    def _upgrade(self, connection: sqlite3.Connection, access: Access) -> list[str]:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        versions = []
        if "agentrt_format" in tables:
            versions = [version for (version,) in connection.execute("SELECT version FROM agentrt_format")]
        return schema.upgrade(str(self._path), tables, versions, access)


class _UrgentLane:
    """Its reads have a thread to themselves, and its writes go to the front of the writer's queue."""

    def __init__(self, database: _SQLite) -> None:
        self._database = database

    async def read(self, statement: str, parameters: Parameters) -> Sequence[Row]:
        self._database.check_usable()
        return await self._database.urgent_reader.submit((statement,), parameters)

    async def write(self, statements: tuple[str, ...], parameters: Parameters) -> Sequence[Row]:
        self._database.check_usable()
        return await self._database.writer.submit(statements, parameters, urgent=True)
