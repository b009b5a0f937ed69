"""A job: which items start when, and in what order their outcomes are given."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any, Generic, Self

import anyio

from agentrt.agent.mapping.items import Items, Keyed
from agentrt.agent.mapping.outcome import Item, MapOutcome
from agentrt.agent.mapping.runs import ItemRuns
from agentrt.agent.mapping.streak import Streak
from agentrt.context.result import Output
from agentrt.core.errors import ConfigError
from agentrt.core.fields import checked, integer
from agentrt.guards.date import Clock
from agentrt.runtime.blueprint import Blueprint


class MapJob(Generic[Item, Output]):
    """What `Agent.map` gives. Iterating it runs the items, and gives one `MapOutcome` for each as its run ends.

    ```python
    async with agent.map(["Where is my order?", "Cancel it."]) as job:
        async for outcome in job:
            print(outcome.key, outcome.error or outcome.output, job.cost_usd)
    ```

    Leaving the loop cancels the items that are under way. `async with` also waits until they have stopped.
    """

    def __init__(self, blueprint: Blueprint, clock: Clock | None, items: object, options: dict[str, Any]) -> None:
        self._items = Items(items, options.pop("key", None))
        self._concurrency: int = checked("concurrency", integer(1), options.pop("concurrency", 8))
        self._runs = ItemRuns(blueprint, clock, options)
        self._streak = Streak()
        self._has_started = False
        self._under_way: set[asyncio.Task[Any]] = set()
        """The tasks of the items whose outcomes have not been given. So a slow reader slows the job."""
        self._feeder: asyncio.Task[None] | None = None
        self._stopping: asyncio.Future[Any] | None = None
        self._ended = asyncio.Queue[asyncio.Task[Any]]()
        self._place_freed = asyncio.Event()
        self.cost_usd: float | None = 0.0
        """What the outcomes so far cost, stored ones too. `None` if a model that was used has no prices."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop()

    async def __aiter__(self) -> AsyncIterator[MapOutcome[Item, Output]]:
        if self._has_started:
            raise ConfigError("a job can be iterated only once; call map again to go on with it")
        self._has_started = True
        feeder = asyncio.create_task(self._start_items(), name="agentrt map")
        feeder.add_done_callback(self._ended.put_nowait)
        self._feeder = feeder
        try:
            while self._under_way or self._feeder is not None:
                task = await self._ended.get()
                if task is feeder:
                    self._feeder = None
                    continue
                self._under_way.remove(task)
                self._place_freed.set()
                yield task.result()
            feeder.result()  # Its error comes last, so that no outcome which was paid for is lost.
        finally:
            await self._stop()

    async def _start_items(self) -> None:
        await self._runs.open()
        async with aclosing(self._items.read()) as items:
            async for keyed in items:
                task = asyncio.create_task(self._outcome_of(keyed))
                task.add_done_callback(self._ended.put_nowait)
                self._under_way.add(task)
                await self._wait_for_place()

    async def _wait_for_place(self) -> None:
        """After many failures, wait for the items under way, since failures tend to come sooner than answers."""
        while len(self._under_way) >= self._concurrency or (self._under_way and self._streak.error):
            self._place_freed.clear()
            await self._place_freed.wait()
        self._streak.check()

    async def _outcome_of(self, keyed: Keyed) -> MapOutcome[Any, Any]:
        outcome, has_failed_before = await self._runs.run(keyed)
        self._streak.add(outcome, has_failed_before=has_failed_before)
        result = outcome.result
        if result is not None and self.cost_usd is not None:
            if result.cost_usd is not None:
                self.cost_usd += result.cost_usd
            elif result.usage.input_tokens:
                self.cost_usd = None
        return outcome

    async def _stop(self) -> None:
        """Both the loop and the block call this. The tasks are cancelled once, and each caller waits for them."""
        tasks = [*self._under_way]
        if self._feeder is not None:
            tasks.append(self._feeder)
        self._under_way.clear()
        self._feeder = None
        if tasks:
            for task in tasks:
                task.cancel()
            self._stopping = asyncio.gather(*tasks, return_exceptions=True)
        if self._stopping is not None:
            # Shielded, or a cancel scope round the caller would leave the runs to end after their store has closed.
            with anyio.CancelScope(shield=True):
                await self._stopping
