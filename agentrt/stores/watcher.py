"""One watcher in a process serves all of its followers, with a number of queries that does not depend on theirs.

Every write to a conversation changes its row, so the watcher polls only rows. It has two tasks while anyone follows.

- `_scan` goes through all the watched rows five times a second, and only notes which have changed.
- `_track` reads those, and the ones that changed lately, forty times a second. It then reads their new events, and
  wakes the followers. Nothing else sets what followers see, so that never goes back in time.

It never waits for a follower. Each takes events from its run's `Tail` at its own pace.
"""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from agentrt.core.errors import StoreError
from agentrt.stores.batches import Batch, Cursor, Tail, read_pages
from agentrt.stores.database import Database, Row
from agentrt.stores.finding import Found, RunName, find_runs
from agentrt.stores.lookups import Lookups

_SCAN_PAUSE_S = 0.2
_TRACK_PAUSE_S = 0.025
_LATELY_S = 2
_MOST_LATELY = 200  # The scan serves any more.
_MOST_SCANNED = 1000  # Rows in one query.
_MOST_TRACKED = 500
_CLOSE_TIMEOUT_S = 2
_CLOSED = "the store was closed, so nothing more can be followed through it"

_ROWS = """SELECT key, state, run_id, lease_until > {now}, fence, touches, entries, writes, progress
    FROM agentrt_conversations WHERE key IN {each:keys}"""


class Status(NamedTuple):
    """A conversation's row, as far as followers ask. `Head` explains the columns."""

    key: str
    state: str
    run_id: str
    is_leased: bool
    fence: str
    touches: int
    entries: int
    writes: int
    progress: str


class Watch:
    """What all who watch one conversation share."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.watchers = 0
        self.status: Status | None = None
        """`None` if the conversation is not stored. The tails have every event that was committed by then."""
        self.tails: dict[RunName, Tail] = {}
        self.changes = 0
        """How often more has changed than the log of events."""
        self.changed = asyncio.Event()
        """Wakes its waiters when `changes` goes up."""
        self.written = asyncio.Event()
        """Wakes its waiters when anything changes."""
        self.next_reading = asyncio.Event()
        """Is set once a reading that has not begun yet is done."""
        self.failure: str | None = None
        """Why nothing more will be read."""

    async def wait(self, event: asyncio.Event) -> None:
        """Wait for one of its events. Raises `StoreError` if nothing more will be read."""
        if self.failure is not None:
            raise StoreError(self.failure)
        await event.wait()

    def update(self, status: Status | None) -> bool:
        """Take a new reading, and wake those whom it concerns. False if it concerns nobody."""
        before = self.status
        self.status = status
        if status == before:
            return False
        _wake(self.written)
        if before and status and before._replace(writes=status.writes, progress=status.progress) == status:
            return bool(self.tails)
        self.changes += 1
        _wake(self.changed)
        return True

    def fail(self, reason: str) -> None:
        """Wake everyone for the last time."""
        self.failure = reason
        for event in (self.changed, self.written, self.next_reading):
            event.set()


class Watcher:
    """Tells followers when a conversation has changed, and reads for them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._watches: dict[str, Watch] = {}
        self._due: dict[Watch, None] = {}
        """Those that `_track` must read, in order."""
        self._reading: dict[Watch, asyncio.Event] = {}
        """Those that it is reading, with the event that tells when it has."""
        self._lately: dict[Watch, float] = {}
        """When each last changed, oldest first."""
        self._has_work = asyncio.Event()
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self._places = Lookups(partial(find_runs, database))
        self._pages = Lookups(partial(read_pages, database))
        self._is_closed = False

    async def changes(self, key: str) -> AsyncGenerator[None, None]:
        """Yields at once, and then whenever the conversation has changed. The caller must check the user.

        A change is a message that is sent or withdrawn, a run that starts or stops, a new entry, an update or a
        deletion, but not a batch of events. Changes that come close together, or while the caller is busy, count as
        one. Raises `StoreError` when the store closes.
        """
        async with self.watch(key) as watch:
            while True:
                seen = watch.changes
                yield
                while watch.changes == seen:
                    await watch.wait(watch.changed)

    async def find(self, run: RunName) -> Found | None:
        """Where the run is now. The caller must check the user."""
        self._check_open()
        return await self._places.ask(run)

    async def page(self, cursor: Cursor) -> list[Batch]:
        """The next batches, for a follower that is behind its run's tail."""
        self._check_open()
        return await self._pages.ask(cursor)

    @asynccontextmanager
    async def watch(self, key: str, run: RunName | None = None) -> AsyncIterator[Watch]:
        """Keep a conversation's status up to date, and the tail of one of its runs. Both are fresh at the start."""
        self._check_open()
        if key not in self._watches:
            self._watches[key] = Watch(key)
        watch = self._watches[key]
        watch.watchers += 1
        if run is not None:
            watch.tails.setdefault(run, Tail(run)).followers += 1
        try:
            self._start(self._scan)
            self._start(self._track)
            self._make_due(watch)
            await watch.next_reading.wait()
            if watch.failure is not None:
                raise StoreError(watch.failure)
            self._note_change(watch)  # A run that someone begins to follow is likely to write soon.
            yield watch
        finally:
            self._leave(watch, run)

    async def aclose(self) -> None:
        """The store is closing, and its runs have been drained. Followers get what those wrote, and then an error."""
        for watch in self._watches.values():
            self._make_due(watch)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await self._finish_reading()
        finally:
            self._is_closed = True
            self._fail(_CLOSED)
            for task in self._tasks.values():
                task.cancel()
            closing = (self._places.aclose(_CLOSED), self._pages.aclose(_CLOSED))
            await asyncio.gather(*closing, *self._tasks.values(), return_exceptions=True)

    async def _finish_reading(self) -> None:
        while self._is_busy():
            await asyncio.sleep(_TRACK_PAUSE_S)
            if not self._is_busy():  # A follower that has just had an answer may have another question.
                await asyncio.sleep(_TRACK_PAUSE_S)

    def _is_busy(self) -> bool:
        return bool(self._due or self._reading) or self._places.is_busy or self._pages.is_busy

    def _check_open(self) -> None:
        if self._is_closed:
            raise StoreError(_CLOSED)
        self._database.check_usable()

    def _start(self, job: Callable[[], Coroutine[None, None, None]]) -> None:
        if job not in self._tasks or self._tasks[job].done():
            self._tasks[job] = asyncio.create_task(self._repeat(job), name="agentrt watcher")

    async def _repeat(self, job: Callable[[], Coroutine[None, None, None]]) -> None:
        """The driver has already tried a lost connection again, so a failure ends every follower."""
        while self._watches:
            try:
                await job()
            except Exception as error:
                self._fail(str(error))

    def _fail(self, reason: str) -> None:
        for watch in self._watches.values():
            watch.fail(reason)
        self._end_reading()
        self._watches.clear()
        self._due.clear()
        self._lately.clear()
        self._has_work.set()

    def _leave(self, watch: Watch, run: RunName | None) -> None:
        if run is not None:
            watch.tails[run].followers -= 1
            if not watch.tails[run].followers:
                del watch.tails[run]
        watch.watchers -= 1
        if not watch.watchers and self._is_watched(watch):
            del self._watches[watch.key]
            self._due.pop(watch, None)
            self._lately.pop(watch, None)
            self._has_work.set()  # So that `_track` ends with the last watch.

    def _is_watched(self, watch: Watch) -> bool:
        return self._watches.get(watch.key) is watch

    def _make_due(self, watch: Watch) -> None:
        if self._is_watched(watch):
            self._due[watch] = None
            self._has_work.set()

    def _note_change(self, watch: Watch) -> None:
        self._lately.pop(watch, None)
        self._lately[watch] = time.monotonic()
        if len(self._lately) > _MOST_LATELY:
            del self._lately[next(iter(self._lately))]
        self._has_work.set()

    async def _scan(self) -> None:
        await asyncio.sleep(_SCAN_PAUSE_S)
        quiet = [watch for watch in self._watches.values() if watch not in self._lately and watch not in self._due]
        for start in range(0, len(quiet), _MOST_SCANNED):
            some = quiet[start : start + _MOST_SCANNED]
            rows = await self._rows(some)
            for watch in some:
                if rows.get(watch.key) != watch.status:
                    self._make_due(watch)

    async def _track(self) -> None:
        since = time.monotonic() - _LATELY_S
        self._lately = {watch: changed for watch, changed in self._lately.items() if changed > since}
        due = list(islice(self._due, _MOST_TRACKED))
        if not due and not self._lately:
            self._has_work.clear()
            await self._has_work.wait()
            return
        for watch in due:
            del self._due[watch]
            self._reading[watch] = watch.next_reading
            watch.next_reading = asyncio.Event()
        await self._read(list({*due, *self._lately}))
        self._end_reading()
        await asyncio.sleep(_TRACK_PAUSE_S)

    def _end_reading(self) -> None:
        for done in self._reading.values():
            done.set()
        self._reading.clear()

    async def _read(self, watches: Sequence[Watch]) -> None:
        """Rows are read before events: a run lets its lease go in the commit that holds its last event."""
        rows = await self._rows(watches)
        changed = [watch for watch in watches if watch in self._reading or rows.get(watch.key) != watch.status]
        tails = [tail for watch in changed for tail in watch.tails.values()]
        if tails:
            pages = await read_pages(self._database, [tail.end for tail in tails], newest=True)
            for tail, page in zip(tails, pages, strict=True):
                tail.extend(page)
        for watch in changed:
            row = rows.get(watch.key)
            if self._is_watched(watch) and watch.update(None if row is None else Status(*row)):
                self._note_change(watch)

    async def _rows(self, watches: Sequence[Watch]) -> dict[str, Row]:
        rows = await self._database.read(_ROWS, {"keys": json.dumps([watch.key for watch in watches])})
        return {row[0]: tuple(row) for row in rows}


def _wake(event: asyncio.Event) -> None:
    """Wake those who wait now, and not those who come later."""
    event.set()
    event.clear()
