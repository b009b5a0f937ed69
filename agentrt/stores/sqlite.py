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
from agentrt.stores.database import Parameters, Row
from agentrt.stores.store import Store, StoreOptions

_BUSY_TIMEOUT_S = 30
_LARGEST_CHECKED_BYTES = 256 * 2**20  # Beyond this, damage is found when it is read, not by reading everything first.


class SQLiteStore(Store):
    """A store in one file, which several processes on one machine may share."""

    def __init__(self, path: str | os.PathLike[str], **options: Unpack[StoreOptions]) -> None:
        if not isinstance(path, str | os.PathLike) or str(path) in ("", ":memory:") or "://" in str(path):
            raise ConfigError("SQLiteStore takes a file's path, not a URL; for memory, use a plain Conversation")
        super().__init__(_SQLite(Path(path).expanduser().absolute()), **options)


class _Job(NamedTuple):
    statements: tuple[str, ...]
    parameters: Parameters
    writes: bool
    future: asyncio.Future[Sequence[Row]]


class _SQLite:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.address = str(path.resolve())
        self._jobs: queue.SimpleQueue[_Job | None] | None = None

    async def open(self) -> None:
        try:
            connection = await asyncio.to_thread(self._connect)
        except (sqlite3.Error, OSError, ValueError) as error:
            raise StoreError(f"cannot open {self._path}: {error}. It was left untouched.") from None
        self._jobs = queue.SimpleQueue()
        arguments = connection, self._jobs, asyncio.get_running_loop()
        self._thread = threading.Thread(target=self._serve, args=arguments, name="agentrt-sqlite", daemon=True)
        self._thread.start()

    async def close(self) -> None:
        jobs, self._jobs = self._jobs, None
        if jobs is not None:
            jobs.put(None)
            await asyncio.to_thread(self._thread.join)

    async def read(self, statement: str, parameters: Parameters) -> Sequence[Row]:
        return await self._submit((statement,), parameters, False)

    async def write(self, statements: tuple[str, ...], parameters: Parameters) -> Sequence[Row]:
        return await self._submit(statements, parameters, True)

    def _submit(
        self, statements: tuple[str, ...], parameters: Parameters, writes: bool
    ) -> asyncio.Future[Sequence[Row]]:
        if self._jobs is None:
            raise StoreError("the store is not open: use `async with SQLiteStore(...) as store`")
        future = asyncio.get_running_loop().create_future()
        self._jobs.put(_Job(statements, parameters, writes, future))
        return future

    def _connect(self) -> sqlite3.Connection:
        with suppress(FileExistsError):  # Not opened if it exists: closing any descriptor drops this process's locks.
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        if size := self._path.stat().st_size:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", timeout=_BUSY_TIMEOUT_S, uri=True)) as probe:
                probe.execute("BEGIN")
                self._upgrade(probe)
                if (
                    size <= _LARGEST_CHECKED_BYTES
                    and (found := probe.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok"
                ):
                    raise StoreError(f"{self._path} is damaged: {found.splitlines()[-1]}. It was left untouched.")
        else:
            self._path.chmod(0o600)
        connection = sqlite3.connect(self._path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
        try:
            _use_wal(connection)
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; BEGIN IMMEDIATE")
            for statement in self._upgrade(connection):
                connection.execute(statement)
            connection.execute("COMMIT")
        except BaseException:
            connection.close()
            raise
        return connection

    def _upgrade(self, connection: sqlite3.Connection) -> list[str]:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        versions = connection.execute("SELECT version FROM agentrt_format") if "agentrt_format" in tables else ()
        return schema.upgrade(str(self._path), tables, [version for (version,) in versions])

    def _serve(
        self, connection: sqlite3.Connection, jobs: queue.SimpleQueue[_Job | None], loop: asyncio.AbstractEventLoop
    ) -> None:
        with closing(connection):
            stopping = False
            while not stopping:
                waiting = [jobs.get(), *(jobs.get() for _ in range(jobs.qsize()))]
                stopping = waiting[-1] is None
                groups = [[job] for job in waiting if job and not job.writes] + [
                    [job for job in waiting if job and job.writes]
                ]
                outcomes = [
                    pair for group in groups if group for pair in zip(group, self._run(connection, group), strict=True)
                ]
                with suppress(RuntimeError):  # The event loop has closed.
                    loop.call_soon_threadsafe(_deliver, outcomes)

    def _run(self, connection: sqlite3.Connection, group: list[_Job]) -> list[Any]:
        try:
            if group[0].writes:
                connection.execute("BEGIN IMMEDIATE")
            now, outcomes = time.time(), []
            for (first, *rest), parameters, _, _ in group:
                values = {**parameters, "now": now}
                outcomes.append(rows := connection.execute(_translated(first), values).fetchall())
                for statement in rest if rows else ():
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
        if not job.future.done():
            (job.future.set_exception if isinstance(outcome, Exception) else job.future.set_result)(outcome)


@cache
def _translated(statement: str) -> str:
    statement = re.sub(r"\{each:(\w+)\}", r"(SELECT value FROM json_each(:\1))", statement)
    return statement.format(now=":now", guarded="TRUE")
