"""The threads that run a SQLite store's statements, each on a connection of its own.

In WAL mode a reader blocks nobody, so reads have their own threads. A file has one writer at a time, so urgent and
ordinary writes share a thread, and the urgent ones go first.
"""

from __future__ import annotations

import asyncio
import queue
import re
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from agentrt.core.errors import StoreError
from agentrt.stores.database import Parameters, Row

BUSY_TIMEOUT_S = 30
"""Seconds for which a statement waits for another process's lock."""
_LOCK_POLL_S = 0.001
_LONGEST_TURN_S = 0.1  # How long a backlog keeps the write lock before other processes get a chance at it.


class _Job(NamedTuple):
    """One read or write, on its way to a thread."""

    statements: tuple[str, ...]
    parameters: Parameters
    future: asyncio.Future[Sequence[Row]]


_Outcomes = list[tuple[_Job, Sequence[Row] | StoreError]]


class _JobThread(ABC):
    """A thread that works through jobs, and closes its connection when it stops."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self._path = path
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._urgent: deque[_Job] = deque()
        self._ordinary: deque[_Job] = deque()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        """Gets `True` for each job, and `False` to stop."""
        self._thread = threading.Thread(target=self._serve, name="agentrt-sqlite", daemon=True)
        self._thread.start()

    def submit(
        self, statements: tuple[str, ...], parameters: Parameters, *, urgent: bool = False
    ) -> asyncio.Future[Sequence[Row]]:
        """Queue a job. The future gives its first statement's rows, or raises `StoreError`."""
        job = _Job(statements, parameters, self._loop.create_future())
        jobs = self._urgent if urgent else self._ordinary
        jobs.append(job)
        self._bell.put(True)
        return job.future

    def stop(self) -> None:
        """Block until the jobs that wait are done and the connection is closed."""
        self._bell.put(False)
        self._thread.join()

    def _serve(self) -> None:
        with closing(self._connection):
            while self._bell.get():
                while self._urgent or self._ordinary:
                    outcomes = self._step()
                    with suppress(RuntimeError):  # The event loop has closed.
                        self._loop.call_soon_threadsafe(_deliver, outcomes)

    @abstractmethod
    def _step(self) -> _Outcomes:
        """Take one or more of the jobs that wait, and run them."""

    def _execute(self, job: _Job, now: float) -> Sequence[Row]:
        first, *rest = job.statements
        values = {**job.parameters, "now": now}
        rows = self._connection.execute(_translated(first), values).fetchall()
        if rows:
            for statement in rest:
                self._connection.execute(_translated(statement), values)
        return rows

    def _failed(self, jobs: Iterable[_Job], error: Exception) -> _Outcomes:
        return [(job, StoreError(f"the store {self._path} failed: {error}")) for job in jobs]


class ReadThread(_JobThread):
    """Runs queries, one at a time."""

    def _step(self) -> _Outcomes:
        job = (self._urgent or self._ordinary).popleft()
        try:
            return [(job, self._execute(job, time.time()))]
        except Exception as error:
            return self._failed([job], error)


class WriteThread(_JobThread):
    """Runs writes. Those that arrive together share a commit, so the disk's speed does not limit concurrency."""

    _last_now = 0.0
    _held_s = 0.0
    """For how long this thread has had the write lock since it last paused."""

    def _step(self) -> _Outcomes:
        if self._held_s >= _LONGEST_TURN_S:
            self._held_s = 0
            time.sleep(3 * _LOCK_POLL_S)
        waiting = [(jobs, len(jobs)) for jobs in (self._urgent, self._ordinary)]
        try:
            begin_writing(self._connection)
        except sqlite3.Error as error:
            return self._failed([jobs.popleft() for jobs, count in waiting for _ in range(count)], error)
        began = time.monotonic()
        outcomes = self._commit(self._next_group(began + _LONGEST_TURN_S))
        self._held_s += time.monotonic() - began
        return outcomes

    def _next_group(self, deadline: float) -> Iterator[_Job]:
        """The jobs of one commit. It ends early for an urgent job, and at the deadline."""
        jobs = self._urgent or self._ordinary
        for _ in range(len(jobs)):
            yield jobs.popleft()
            if time.monotonic() >= deadline or (jobs is self._ordinary and self._urgent):
                return

    def _commit(self, jobs: Iterable[_Job]) -> _Outcomes:
        group: list[_Job] = []
        outcomes: _Outcomes = []
        try:
            for job in jobs:
                group.append(job)
                if not self._connection.in_transaction:
                    begin_writing(self._connection)
                outcomes.append((job, self._execute(job, self._now())))
            self._connection.commit()
        except Exception as error:
            with suppress(sqlite3.Error):
                self._connection.rollback()
            if len(group) == 1:
                return self._failed(group, error)
            # One write's fault must not fail the others.
            return [outcome for job in group for outcome in self._commit([job])]
        return outcomes

    def _now(self) -> float:
        """The time, made later than the previous job's if the clock has not ticked since."""
        now = time.time()
        if self._last_now - 1 < now <= self._last_now:
            now = self._last_now + 1e-6
        self._last_now = now
        return now


def begin_writing(connection: sqlite3.Connection) -> None:
    """Begin a transaction with the write lock. The connection's own busy timeout must be 0."""
    execute_when_free(connection, "BEGIN IMMEDIATE")


def execute_when_free(connection: sqlite3.Connection, statement: str) -> None:
    """Run a statement, trying often while the file is locked.

    SQLite's own wait backs off to 100 ms, and so would seldom hit the gaps that a busy process leaves.
    """
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            connection.execute(statement).fetchall()
            return
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
            if not is_busy or time.monotonic() > deadline:
                raise
            time.sleep(_LOCK_POLL_S)


def _deliver(outcomes: _Outcomes) -> None:
    for job, outcome in outcomes:
        if job.future.done():  # Its caller was cancelled.
            continue
        if isinstance(outcome, StoreError):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)


@cache
def _translated(statement: str) -> str:
    """The statement with its macros in SQLite's SQL. `_execute` does the guarding, so `{guarded}` is always true."""
    statement = re.sub(r"\{each:(\w+)\}", r"(SELECT value FROM json_each(:\1))", statement)
    return statement.format(now=":now", guarded="TRUE")
