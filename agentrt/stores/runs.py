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

_EVENTS = f"""SELECT data FROM agentrt_events WHERE run = :run AND last_seq > :after AND expires > {{now}}
    ORDER BY last_seq LIMIT {_PAGE}"""
_OF_RUN = "FROM agentrt_conversations WHERE run_id = :run_id AND tenant = :tenant"
_STATUS = f"SELECT state, lease_until > {{now}}, progress {_OF_RUN}"
_LAST = "SELECT data FROM agentrt_events WHERE run = :run AND expires > {now} ORDER BY last_seq DESC LIMIT 1"
_SIGNAL = f"""INSERT INTO agentrt_signals SELECT :id, fence, :data, 'sent', {{now}} + 3600
    {_OF_RUN} AND lease_until > {{now}}
    ON CONFLICT (id) DO UPDATE SET data = :data RETURNING fence"""
_ANSWER = f"""SELECT state, EXISTS (SELECT 1 {_OF_RUN} AND fence = :fence AND lease_until > {{now}})
    FROM agentrt_signals WHERE id = :id"""
_FORGET = "DELETE FROM agentrt_signals WHERE id = :id RETURNING state"


class StoredRun:
    def __init__(self, keeper: Keeper, run_id: str, tenant: str | None) -> None:
        self.id, self._keeper, self._database = run_id, keeper, keeper.database
        self._key = key_of(tenant, run_id)
        self._which = {"run_id": quoted(run_id)[1:-1], "tenant": quoted(tenant)}

    def __repr__(self) -> str:
        return f"DetachedRun(id={self.id!r})"

    async def follow(self, after: int = 0, *, wait_s: float = 30) -> AsyncGenerator[Event, None]:
        after, pause, last_alive = min(checked("after", integer(0), after), 2**62), _QUICKEST_POLL_S, time.monotonic()
        skipped = 0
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
            state, leased, progress = status[0] if status else ("idle", False, None)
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
        return await self._signal(None)

    async def steer(self, text: str) -> bool:
        return await self._signal(UserMessage.of(checked("text", _text, text)).text)

    def _decoded(self, rows: Sequence[Row]) -> list[Event]:
        from agentrt.history.codec import load_event

        try:
            return [load_event(line) for (data,) in rows for line in data.split("\n")]
        except ConfigError as error:
            raise StoreError(f"the events of run {self.id} are damaged: {error}") from None

    async def _check_complete(self, after: int, progress: str | None) -> None:
        """The follower must have had a terminal event, and it must be the run's last."""
        last = self._decoded(await self._database.read(_LAST, {"run": self._key}))[-1:]
        if progress is None and not last:
            raise EventsUnavailable(f"this tenant has no run {self.id!r}, or its events have expired")
        if progress is None and not isinstance(last[0], RunCompleted | RunFailed):
            raise EventsUnavailable(f"run {self.id} was interrupted, and a newer run has replaced it")
        end = last[0].seq if progress is None else json.loads(progress)[0] + 1
        if after > max([end, *(event.seq for event in last)]):
            raise EventsUnavailable(f"run {self.id} has no event {after}")
        if after < end:
            raise EventsUnavailable(f"the events of run {self.id} after {after} have expired or were not kept")

    async def _signal(self, steering: str | None) -> bool:
        """Leave the signal for whoever holds the run, and wait to hear whether the run took it."""
        mine = {**self._which, "id": new_id()}
        if not (sent := await self._database.write((_SIGNAL,), {**mine, "data": quoted(steering)})):
            return False
        ended_at = None
        while ended_at is None or time.monotonic() - ended_at < POLL_S:  # A run may end before its answer is written.
            await asyncio.sleep(_QUICKEST_POLL_S)
            rows = await self._database.read(_ANSWER, {**mine, "fence": sent[0][0]})
            if not rows or rows[0][0] != "sent":
                break
            ended_at = ended_at or (None if rows[0][1] else time.monotonic())
        return any(state == "taken" for (state,) in await self._database.write((_FORGET,), {"id": mine["id"]}))
