"""`Worker`: answers the messages that were sent, and resumes the runs that were interrupted."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Protocol, Self, runtime_checkable

from agentrt._util import log
from agentrt.core.errors import AgentError, ConfigError
from agentrt.core.fields import checked, function, instance, integer, number, optional
from agentrt.stores.claims import Claims, Work
from agentrt.stores.database import Access
from agentrt.stores.job import AgentFor, Job, OnError, OptionsFor, Orders, Runner
from agentrt.stores.keeper import drain
from agentrt.stores.store import Store

_CLEAN_UP_TIMEOUT_S = 10


@runtime_checkable
class _NeedsKeys(Protocol):
    """An `Agent`, as opposed to a function that gives one."""

    def _check_model_keys(self) -> None:
        """Raise `ConfigError` if one of its models has no API key."""


class Worker:
    """Runs a store's due messages and interrupted runs, detached, while its block lasts. Every replica may have one.

    ```python
    async with SQLiteStore("agents.db") as store, Worker(store, agent, options=lambda info: {"deps": info.user}):
        run = await store.conversation("support-17", user="ann").send("Where is my order?")
        async for event in run.follow():
            ...
    ```

    Any worker on a store may get any of its conversations. Tenants take turns, and one conversation's messages are
    answered one at a time, in order.

    Args:
        store: An open store.
        agent: An `Agent`, or a sync or async function of the `ConversationInfo` that gives one.
        options: A sync or async function of the `ConversationInfo` that gives the keywords of `stream` and
            `stream_resume`, such as `deps` and `capture`.
        concurrency: The most runs that this worker has at once.
        max_tries: A run is marked failed once its process has died this often, or this many errors have kept it
            from starting.
        drain_s: Seconds for which leaving the block waits for its runs; by default the store's `drain_s`. The rest are
            left interrupted, for another worker.
        on_error: A sync or async `fn(error, info)` that gets each error that ends a run or keeps it from starting.
    """

    def __init__(
        self,
        store: Store,
        agent: Runner | AgentFor,
        *,
        options: OptionsFor | None = None,
        concurrency: int = 100,
        max_tries: int = 5,
        drain_s: float | None = None,
        on_error: OnError | None = None,
    ) -> None:
        self._store: Store = checked("store", instance(Store, "a store"), store)
        if isinstance(agent, type) or not (isinstance(agent, Runner) or callable(agent)):
            raise ConfigError(f"agent must be an Agent, or a function that gives one, not {type(agent).__name__}")
        if options is not None and not callable(options):
            raise ConfigError("options must be a function of the conversation's info, such as lambda info: {...}")
        on_error = checked("on_error", optional(function), on_error)
        self._orders = Orders(agent, options, on_error, checked("max_tries", integer(1), max_tries))
        self._concurrency: int = checked("concurrency", integer(1), concurrency)
        self._keeper = store._keeper
        self._drain_s = self._keeper.drain_s if drain_s is None else checked("drain_s", number(0), drain_s)
        self._claims = Claims(self._keeper.database, self._keeper.lease_s)
        self._jobs: dict[asyncio.Task[None], Job] = {}
        self._looking: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self._looking is not None:
            raise ConfigError("the worker is already running")
        if self._store._access is Access.READ_ONLY:
            raise ConfigError("a worker cannot use a store that was opened with read_only=True")
        self._keeper.database.check_usable()
        if isinstance(self._orders.agent, _NeedsKeys):  # With no key, it would claim every message and mark it failed.
            self._orders.agent._check_model_keys()
        self._may_have_work = asyncio.Event()
        self._keeper.on_work.add(self._may_have_work.set)
        self._looking = asyncio.create_task(self._look(), name="agentrt worker")
        return self

    async def __aexit__(self, *_: object) -> None:
        """Claim nothing more, and give the runs `drain_s` to finish."""
        looking = self._looking
        assert looking is not None
        self._looking = None
        self._keeper.on_work.discard(self._may_have_work.set)
        looking.cancel()
        jobs = dict(self._jobs)
        for task, job in jobs.items():
            if job.live is None and not job.has_started:
                task.cancel()
        try:
            await drain((job.live for job in jobs.values()), self._drain_s)
            await asyncio.wait([looking, *jobs], timeout=_CLEAN_UP_TIMEOUT_S)
        finally:
            for task in jobs:
                task.cancel()

    async def _look(self) -> None:
        """Fill the free places, and wait until there may be more to do."""
        loop = asyncio.get_running_loop()
        next_poll = loop.time()
        while True:
            self._may_have_work.clear()
            try:
                if loop.time() >= next_poll and not self._keeper.closing:
                    await self._claims.wake_due()
                    while work := await self._find(interrupted=True):
                        self._take(work)
                    if len(self._jobs) < self._concurrency:
                        next_poll = loop.time() + self._keeper.poll_s
                while work := await self._find(interrupted=False):
                    self._take(work)
            except AgentError as error:
                log.warn("store_failed", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._keeper.poll_s):
                    await self._may_have_work.wait()

    async def _find(self, *, interrupted: bool) -> Work | None:
        """The next conversation to work on, if there is room for one.

        A run that kills its process kills its neighbours too. So that they are not marked failed with it, a worker has
        at most one run whose process has died twice.
        """
        if len(self._jobs) >= self._concurrency or self._keeper.closing:
            return None
        in_hand = [job.work for job in self._jobs.values()]
        find = self._claims.find_interrupted if interrupted else self._claims.find_due
        return await find([work.key for work in in_hand], takes_suspect=not any(work.is_suspect for work in in_hand))

    def _take(self, work: Work) -> None:
        job = Job(self._keeper, self._claims, self._orders, work)
        task = asyncio.create_task(self._do(job), name="agentrt job")
        self._jobs[task] = job
        task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        del self._jobs[task]
        self._may_have_work.set()

    async def _do(self, job: Job) -> None:
        try:
            await job.do()
        except AgentError as error:
            log.warn("store_failed", error)
            await asyncio.sleep(self._keeper.poll_s)  # The same conversation may be found again at once.
