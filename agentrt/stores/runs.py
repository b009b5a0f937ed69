"""Following, cancelling and steering a run through its store, from any process."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Sequence

from agentrt.core.errors import ConfigError, EventsUnavailable, StoreError
from agentrt.core.events import Event, RunCompleted, RunFailed, RunStarted
from agentrt.core.fields import checked, integer
from agentrt.core.fields import text as _text
from agentrt.core.messages import UserMessage
from agentrt.history.conversation import new_id
from agentrt.stores.database import Row, key_of, quoted
from agentrt.stores.keeper import POLL_S, Keeper

_QUICKEST_POLL_S = 0.025
_PAGE = 64
_LARGEST_SEQ = 2**62  # It fits a database's integer.

_EVENTS = f"""SELECT data FROM agentrt_events WHERE run = :run AND last_seq > :after AND expires > {{now}}
    ORDER BY last_seq LIMIT {_PAGE}"""
_OF_RUN = "FROM agentrt_conversations WHERE run_id = :run_id AND tenant = :tenant"
_STATUS = f"SELECT state, lease_until > {{now}}, progress {_OF_RUN}"
_LAST = "SELECT data FROM agentrt_events WHERE run = :run AND expires > {now} ORDER BY last_seq DESC LIMIT 1"
_SIGNAL = f"""INSERT INTO agentrt_signals SELECT :id, fence, :data, 'sent', {{now}} + 3600
    {_OF_RUN} AND lease_until > {{now}}
    ON CONFLICT (id) DO UPDATE SET data = :data RETURNING fence"""
_ACKNOWLEDGEMENT = f"""SELECT state, EXISTS (SELECT 1 {_OF_RUN} AND fence = :fence AND lease_until > {{now}})
    FROM agentrt_signals WHERE id = :id"""
_FORGET = "DELETE FROM agentrt_signals WHERE id = :id RETURNING state"


class StoredRun:
    """The `DetachedRun` that `Store.run` gives. It polls the store, so the run may be in any process."""

    def __init__(self, keeper: Keeper, run_id: str, tenant: str | None) -> None:
        self.id = run_id
        self._database = keeper.database
        self._key = key_of(tenant, run_id)
        stored_id = quoted(run_id)[1:-1]  # The `run_id` column has no quotation marks.
        self._which = {"run_id": stored_id, "tenant": quoted(tenant)}

    def __repr__(self) -> str:
        return f"DetachedRun(id={self.id!r})"

    async def follow(self, after: int = 0, *, wait_s: float = 30) -> AsyncGenerator[Event, None]:
        """The events whose `seq` is above `after`, until the run has stopped. See `DetachedRun.follow`."""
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

    async def cancel(self) -> bool:
        """End the run with `CANCELLED`. False if it was not running."""
        return await self._signal(None)

    async def steer(self, text: str) -> bool:
        """Add a user message to the next turn. False if the run was not running, and did not get it."""
        return await self._signal(UserMessage.of(checked("text", _text, text)).text)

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

    async def _signal(self, steering: str | None) -> bool:
        """Leave the signal for whoever holds the run, and wait to hear whether the run took it."""
        mine = {**self._which, "id": new_id()}
        sent = await self._database.write((_SIGNAL,), {**mine, "data": quoted(steering)})
        if not sent:
            return False
        (fence,) = sent[0]
        ended_at = None
        # A run may end before its acknowledgement is written, so the wait goes on a little longer than the run.
        while ended_at is None or time.monotonic() - ended_at < POLL_S:
            await asyncio.sleep(_QUICKEST_POLL_S)
            rows = await self._database.read(_ACKNOWLEDGEMENT, {**mine, "fence": fence})
            if not rows:
                break
            state, is_live = rows[0]
            if state != "sent":
                break
            if ended_at is None and not is_live:
                ended_at = time.monotonic()
        forgotten = await self._database.write((_FORGET,), {"id": mine["id"]})
        return any(state == "taken" for (state,) in forgotten)
