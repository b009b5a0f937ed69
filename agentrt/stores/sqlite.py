"""SQLite, on one thread. Writes that arrive together share a commit, so the disk's speed does not limit concurrency."""

from __future__ import annotations

import asyncio
import os
import queue
import re
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from agentrt.core.errors import ConfigError, StoreError
from agentrt.stores import schema
from agentrt.stores.database import Access, Parameters, Row
from agentrt.stores.store import Store, StoreOptions

_BUSY_TIMEOUT_S = 30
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


class _Job(NamedTuple):
    """One read or write, on its way to the database's thread."""

    statements: tuple[str, ...]
    parameters: Parameters
    writes: bool
    future: asyncio.Future[Sequence[Row]]


class _SQLite:
    """The `Database` for a SQLite file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.urgent = self
        self.address = str(path.resolve())
        self._jobs: queue.SimpleQueue[_Job | None] | None = None

    async def open(self, access: Access) -> None:
        try:
            connection = await asyncio.to_thread(self._connect, access)
        except (sqlite3.Error, OSError, ValueError) as error:
            raise StoreError(f"cannot open {self._path}: {error}. It was left untouched.") from None
        self._jobs = queue.SimpleQueue()
        arguments = connection, self._jobs, asyncio.get_running_loop()
        self._thread = threading.Thread(target=self._serve, args=arguments, name="agentrt-sqlite", daemon=True)
        self._thread.start()

    async def close(self) -> None:
        jobs = self._jobs
        self._jobs = None
        if jobs is not None:
            jobs.put(None)
            await asyncio.to_thread(self._thread.join)

    async def scrub(self) -> None:
        await self.read("PRAGMA wal_checkpoint(TRUNCATE)", {})

    async def read(self, statement: str, parameters: Parameters) -> Sequence[Row]:
        return await self._submit((statement,), parameters, writes=False)

    async def write(self, statements: tuple[str, ...], parameters: Parameters) -> Sequence[Row]:
        return await self._submit(statements, parameters, writes=True)

    def _submit(
        self, statements: tuple[str, ...], parameters: Parameters, *, writes: bool
    ) -> asyncio.Future[Sequence[Row]]:
        if self._jobs is None:
            raise StoreError("the store is not open: use `async with SQLiteStore(...) as store`")
        future = asyncio.get_running_loop().create_future()
        self._jobs.put(_Job(statements, parameters, writes, future))
        return future

    def _connect(self, access: Access) -> sqlite3.Connection:
        if access is Access.CREATE:
            self._create_file()
        elif not self._path.is_file():
            raise ConfigError(f"{self._path}: there is no such file")
        self._inspect(access)
        connection = sqlite3.connect(self._path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
        if access is Access.READ_ONLY:
            return connection
        try:
            _use_wal(connection)
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; BEGIN IMMEDIATE")
            for statement in self._upgrade(connection, access):
                connection.execute(statement)
            connection.execute("COMMIT")
        except BaseException:
            connection.close()
            raise
        return connection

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
        with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", timeout=_BUSY_TIMEOUT_S, uri=True)) as probe:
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

    def _serve(
        self, connection: sqlite3.Connection, jobs: queue.SimpleQueue[_Job | None], loop: asyncio.AbstractEventLoop
    ) -> None:
        """The thread's work: take all the jobs that wait, run them and deliver their outcomes, until `None` comes."""
        with closing(connection):
            stopping = False
            while not stopping:
                waiting = [jobs.get(), *(jobs.get() for _ in range(jobs.qsize()))]
                stopping = waiting[-1] is None
                outcomes: list[tuple[_Job, Any]] = []
                for job in waiting:
                    if job is not None and not job.writes:
                        outcomes.append((job, self._run(connection, [job])[0]))
                writes = [job for job in waiting if job is not None and job.writes]
                if writes:
                    outcomes += zip(writes, self._run(connection, writes), strict=True)
                with suppress(RuntimeError):  # The event loop has closed.
                    loop.call_soon_threadsafe(_deliver, outcomes)

    def _run(self, connection: sqlite3.Connection, group: list[_Job]) -> list[Any]:
        """Run one read, or any number of writes in one commit. Each job's outcome is its rows or a `StoreError`."""
        try:
            if group[0].writes:
                connection.execute("BEGIN IMMEDIATE")
            now = time.time()
            outcomes = []
            for (first, *rest), parameters, _, _ in group:
                values = {**parameters, "now": now}
                rows = connection.execute(_translated(first), values).fetchall()
                outcomes.append(rows)
                if rows:
                    for statement in rest:
                        connection.execute(_translated(statement), values)
            connection.commit()
        except Exception as error:
            with suppress(sqlite3.Error):
                connection.rollback()
            if len(group) > 1 and getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                return [self._run(connection, [job])[0] for job in group]  # One write's fault must not fail the others.
            return [StoreError(f"the store {self._path} failed: {error}") for _ in group]
        return outcomes


def _use_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait by itself when two processes switch a new file to WAL at once."""
    deadline = time.monotonic() + _BUSY_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _deliver(outcomes: list[tuple[_Job, Any]]) -> None:
    for job, outcome in outcomes:
        if job.future.done():  # Its caller was cancelled.
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)


@cache
def _translated(statement: str) -> str:
    """The statement with its macros in SQLite's SQL. `_run` does the guarding, so `{guarded}` is always true."""
    statement = re.sub(r"\{each:(\w+)\}", r"(SELECT value FROM json_each(:\1))", statement)
    return statement.format(now=":now", guarded="TRUE")
