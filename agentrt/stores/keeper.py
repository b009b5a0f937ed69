"""What the parts of one open store share, and its background work. No chore waits for another."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

from agentrt._util import log
from agentrt.core.errors import AgentError
from agentrt.history.writer import LiveRun
from agentrt.stores.database import Database
from agentrt.stores.leases import Leases
from agentrt.stores.signals import Signals
from agentrt.stores.sweeper import sweep
from agentrt.stores.watcher import Watcher

_POLL_S = 0.2
_SWEEP_EVERY_S = 300
_SUSPEND_TIMEOUT_S = 10


class Keeper:
    """Renews leases, passes signals on, and sweeps what has expired."""

    def __init__(self, database: Database, lease_s: float, retention_s: float, drain_s: float) -> None:
        self.database = database
        self.lease_s = lease_s
        self.retention_s = retention_s
        self.drain_s = drain_s
        self.poll_s = min(_POLL_S, lease_s / 8)
        """The longest pause, in seconds, between two looks for what another process has written."""
        self.closing = False
        """Whether the store has stopped taking new runs."""
        self.on_work: set[Callable[[], None]] = set()
        """Called when this process may have made work for a `Worker`, so that it need not wait for its next look."""
        self._tasks: list[asyncio.Task[None]] = []
        self._make_parts()

    def _make_parts(self) -> None:
        """They belong to one event loop, and a store may be opened again in another."""
        self.leases = Leases(self.database.urgent, self.lease_s)
        self.signals = Signals(self.database.urgent, self.leases.writers, self.lease_s)
        self.watcher = Watcher(self.database)

    def start(self, *, writes: bool) -> None:
        """The store has been opened. Without `writes`, it has no upkeep."""
        self.closing = False
        self._make_parts()
        if not writes:
            return
        sweep_every_s = min(_SWEEP_EVERY_S, self.retention_s)
        chores = (
            _repeat(self.leases.renew, partial(asyncio.sleep, self.poll_s)),
            _repeat(self.signals.exchange, partial(self.signals.pause, self.poll_s)),
            _repeat(partial(sweep, self.database), partial(asyncio.sleep, sweep_every_s)),
        )
        self._tasks = [asyncio.create_task(chore, name="agentrt store") for chore in chores]

    def announce_work(self) -> None:
        """Wake this process's workers."""
        for wake in self.on_work:
            wake()

    async def stop(self) -> None:
        """Take no new run, drain the live ones, and end the upkeep."""
        self.closing = True
        tasks = self._tasks
        self._tasks = []
        try:
            await drain((writer.live for writer in self.leases.writers.values()), self.drain_s)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self.signals.release_senders()
            await self.watcher.aclose()
        with suppress(AgentError):
            await self.signals.answer()


async def drain(runs: Iterable[LiveRun | None], seconds: float) -> None:
    """Give the runs `seconds` to end, and leave the rest interrupted."""
    live = [run for run in runs if run is not None]
    if not live:
        return
    ended = asyncio.gather(*(run.ended() for run in live))
    try:
        await asyncio.wait([ended], timeout=seconds)
    finally:
        for run in live:
            run.suspend()
        await asyncio.wait([ended], timeout=_SUSPEND_TIMEOUT_S)
        ended.cancel()
        await asyncio.wait([ended])


async def _repeat(chore: Callable[[], Awaitable[None]], pause: Callable[[], Awaitable[None]]) -> None:
    """Do the chore until cancelled. A failure of the database is logged, and the work goes on."""
    while True:
        try:
            await chore()
        except AgentError as error:
            log.warn("store_failed", error)
        await pause()
