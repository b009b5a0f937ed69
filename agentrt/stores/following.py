"""Following a run through its store, from any process. A follower makes no query itself: the watcher reads for it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from agentrt.core.errors import EventsUnavailable, StoreError
from agentrt.core.events import Event, RunCompleted, RunFailed, RunStarted
from agentrt.core.fields import checked, integer, number
from agentrt.stores.batches import Batch, Cursor, Tail
from agentrt.stores.event_log import LARGEST_SEQ, position_of
from agentrt.stores.finding import Found, RunName
from agentrt.stores.owners import User, check_access
from agentrt.stores.rows import progress_of
from agentrt.stores.watcher import Status, Watch, Watcher


class Follower:
    """Reads one run's events, once. It holds at most a page of them."""

    def __init__(self, watcher: Watcher, run_id: str, tenant: str | None, user: User) -> None:
        self.id = run_id
        self._watcher = watcher
        self._tenant = tenant
        self._user = user
        self._after = 0
        """The `seq` of the last of the run's own events that the caller has."""
        self._position = 0
        """That of the last batch that was read."""
        self._reached: Event | None = None
        """The event `_after`, once it has been met in the log. All that comes after it is new."""
        self._passed_children = False
        """Whether sub-agents' events were passed over since the last of the run's own."""
        self._interrupted_at: float | None = None

    async def follow(self, after: int, wait_s: float) -> AsyncGenerator[Event, None]:
        """See `DetachedRun.follow`."""
        self._after = min(checked("after", integer(0), after), LARGEST_SEQ)
        self._position = max(self._after - 1, 0)
        if wait_s != float("inf"):
            checked("wait_s", number(0), wait_s)
        found = await self._started()
        run = RunName(self._tenant, found.run_id)
        async with self._watcher.watch(found.key, run) as watch:
            tail = watch.tails[run]
            while (status := watch.status) is not None:
                if self._position < tail.start:
                    batches = await self._catch_up(tail)
                elif not (batches := tail.after(self._position)):
                    if status.run_id != run.run_id or status.state != "running":
                        self._check_complete(status, tail)
                        return
                    await self._wait(watch, status, wait_s)
                for batch in batches:
                    self._position = batch.position
                    self._interrupted_at = None
                    for event in batch.events:
                        if self._is_new(event, run.run_id):
                            yield event
        if not isinstance(self._reached, RunCompleted | RunFailed):
            raise EventsUnavailable(f"the conversation of run {self.id} was deleted")

    async def _started(self) -> Found:
        """Where the run is. For a message in the inbox, it waits until a run has taken it."""
        found = await self._find()
        if found is None:
            raise self._unknown()
        if found.is_queued:
            async with aclosing(self._watcher.changes(found.key)) as changes:
                while found is not None and found.is_queued:
                    await anext(changes)
                    found = await self._find()
        if found is None:
            raise EventsUnavailable(f"message {self.id} was withdrawn, or its conversation was deleted")
        return found

    async def _find(self) -> Found | None:
        found = await self._watcher.find(RunName(self._tenant, self.id))
        if found is not None:
            check_access(f"run {self.id}", self._user, found.user)
        return found

    async def _catch_up(self, tail: Tail) -> list[Batch]:
        """The next batches, for a follower that is behind the tail."""
        if self._position > position_of(1):  # It is past any batches of format 1, so it can skip what the caller has.
            self._position = max(self._position, position_of(self._after))
        start = tail.start
        batches = await self._watcher.page(Cursor(tail.run, self._position))
        if not batches:
            self._position = max(self._position, start)
        return batches

    def _is_new(self, event: Event, run_id: str) -> bool:
        """Whether to give the log's next event. Raises `EventsUnavailable` if some before it are missing."""
        if event.run_id != run_id:
            self._passed_children = self._reached is None
            return self._reached is not None
        passed_children = self._passed_children
        self._passed_children = False
        if event.seq <= self._after:
            if event.seq == self._after:
                self._reached = event
            return False
        if not self._after:
            if not isinstance(event, RunStarted):
                return False  # The start has expired, as it may while an approval waits: begin at a resumption.
        elif event.seq > self._after + 1:
            missing = f"events {self._after + 1} to {event.seq - 1}"
            raise EventsUnavailable(f"{missing} of run {self.id} have expired or were not kept")
        elif passed_children:
            raise self._expired()
        self._after = event.seq
        self._reached = event
        return True

    async def _wait(self, watch: Watch, status: Status, wait_s: float) -> None:
        """Wait for the next write. Raises `StoreError` once the run has been interrupted for `wait_s`."""
        if status.is_leased:
            self._interrupted_at = None
            await watch.wait(watch.written)
            return
        now = time.monotonic()
        if self._interrupted_at is None:
            self._interrupted_at = now
        left_s = self._interrupted_at + wait_s - now
        if left_s <= 0:
            raise StoreError(f"run {self.id} was interrupted, and has not been resumed")
        with suppress(TimeoutError):
            async with asyncio.timeout(left_s):
                await watch.wait(watch.written)

    def _check_complete(self, status: Status, tail: Tail) -> None:
        """The run has stopped. Raise `EventsUnavailable` unless the caller has its terminal event."""
        batches = tail.after(0)
        last = batches[-1].events[-1] if batches else self._reached
        if status.run_id == tail.run.run_id:
            # The terminal event comes just after the progress that is stored with it.
            end = progress_of(status.progress, f"the conversation of run {self.id}").seq + 1
        elif last is None:
            raise self._unknown()
        elif isinstance(last, RunCompleted | RunFailed) and last.run_id == tail.run.run_id:
            end = last.seq
        elif not batches:
            raise self._expired()
        else:
            raise EventsUnavailable(f"run {self.id} was interrupted, and a newer run has replaced it")
        if self._after < end:
            raise self._expired()
        if self._after > end and self._reached is None:
            raise EventsUnavailable(f"run {self.id} has no event {self._after}")

    def _unknown(self) -> EventsUnavailable:
        return EventsUnavailable(f"this tenant has no run {self.id!r}, or its events have expired")

    def _expired(self) -> EventsUnavailable:
        return EventsUnavailable(f"the events of run {self.id} after {self._after} have expired or were not kept")
