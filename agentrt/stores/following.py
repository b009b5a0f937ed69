"""Following a run through its store, from any process."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Sequence

from agentrt.core.errors import ConfigError, EventsUnavailable, StoreError
from agentrt.core.events import Event, RunCompleted, RunFailed, RunStarted
from agentrt.core.fields import checked, integer
from agentrt.stores.database import Row, key_of, quoted
from agentrt.stores.finding import find_run
from agentrt.stores.owners import User
from agentrt.stores.watcher import Watcher

POLL_S = 0.2
_QUICKEST_POLL_S = 0.025
_PAGE = 64
_LARGEST_SEQ = 2**62  # It fits a database's integer.

_EVENTS = f"""SELECT data FROM agentrt_events WHERE run = :run AND last_seq > :after AND expires > {{now}}
    ORDER BY last_seq LIMIT {_PAGE}"""
_OF_RUN = "FROM agentrt_conversations WHERE run_id = :run_id AND tenant = :tenant"
_STATUS = f"SELECT state, lease_until > {{now}}, progress {_OF_RUN}"
_LAST = "SELECT data FROM agentrt_events WHERE run = :run AND expires > {now} ORDER BY last_seq DESC LIMIT 1"


class Follower:
    """Reads one run's events."""

    def __init__(self, watcher: Watcher, run_id: str, tenant: str | None, user: User) -> None:
        self.id = run_id
        self._database = watcher.database
        self._tenant = tenant
        self._user = user

    async def follow(self, after: int, wait_s: float) -> AsyncGenerator[Event, None]:
        """See `DetachedRun.follow`."""
        while (found := await find_run(self._database, self.id, self._tenant, self._user)) and found.is_queued:  # noqa: ASYNC110
            await asyncio.sleep(_QUICKEST_POLL_S)
        if found is None:
            raise EventsUnavailable(f"this tenant has no run {self.id!r}, or its events have expired")
        self._key = key_of(self._tenant, found.run_id)
        self._which = {"run_id": found.run_id, "tenant": quoted(self._tenant)}
        after = min(checked("after", integer(0), after), _LARGEST_SEQ)
        pause = _QUICKEST_POLL_S
        last_alive = time.monotonic()
        skipped = 0  # The last event that was passed over in the search for a `RunStarted`.
        while True:
            # The status is read first: a run lets its lease go in the commit that holds its last event.
            status = await self._database.read(_STATUS, self._which)
            rows = await self._database.read(_EVENTS, {"run": self._key, "after": after or skipped})
            for event in self._decoded(rows):
                if event.seq > after + 1 and after:
                    raise EventsUnavailable(
                        f"events {after + 1} to {event.seq - 1} of run {self.id} have expired or were not kept"
                    )
                if not after and not isinstance(event, RunStarted):
                    # The start has expired, as it may while an approval waits: begin at a resumption.
                    skipped = event.seq
                    continue
                if event.seq > after:
                    after = event.seq
                    yield event
            if len(rows) == _PAGE:
                continue
            if not status:
                await self._check_complete(after, None)
                return
            state, leased, progress = status[0]
            if state != "running":
                await self._check_complete(after, progress)
                return
            if leased:
                last_alive = time.monotonic()
            elif time.monotonic() - last_alive >= wait_s:
                raise StoreError(f"run {self.id} was interrupted, and has not been resumed")
            pause = _QUICKEST_POLL_S if rows else min(2 * pause, POLL_S)
            await asyncio.sleep(pause)

    def _decoded(self, rows: Sequence[Row]) -> list[Event]:
        from agentrt.history.codec import load_event

        try:
            return [load_event(line) for (data,) in rows for line in data.split("\n")]
        except ConfigError as error:
            raise StoreError(f"the events of run {self.id} are damaged: {error}") from None

    async def _check_complete(self, after: int, progress: str | None) -> None:
        """Raise `EventsUnavailable` unless the event `after` is the run's terminal event.

        `progress` is the conversation's column, or `None` if this is not the newest run of any conversation.
        """
        last = self._decoded(await self._database.read(_LAST, {"run": self._key}))[-1:]
        if progress is None and not last:
            raise EventsUnavailable(f"this tenant has no run {self.id!r}, or its events have expired")
        if progress is None and not isinstance(last[0], RunCompleted | RunFailed):
            raise EventsUnavailable(f"run {self.id} was interrupted, and a newer run has replaced it")
        if progress is None:
            end = last[0].seq
        else:
            seq_before_end, *_ = json.loads(progress)
            end = seq_before_end + 1
        if after > max([end, *(event.seq for event in last)]):
            raise EventsUnavailable(f"run {self.id} has no event {after}")
        if after < end:
            raise EventsUnavailable(f"the events of run {self.id} after {after} have expired or were not kept")
