"""The public handle on a run.

It holds no cancel scope or task group in its user's task, so it is safe inside an async generator.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Generic, Self

from agentrt.context.result import Output, RunResult
from agentrt.core.errors import ConfigError, EventsUnavailable
from agentrt.core.events import Event, RunCompleted
from agentrt.core.messages import Prompt
from agentrt.history.conversation import Conversation
from agentrt.history.writer import DetachedRun
from agentrt.runtime.life import Life, too_late_to_steer
from agentrt.runtime.outcome import Ended


class RunHandle(Generic[Output]):
    """A run's events, its result, and ways to cancel or steer it. `Agent.stream` gives one.

    ```python
    async with agent.stream("Where is my order?") as run:
        async for event in run:
            ...
        result = await run.result()
    ```

    Leaving the block cancels a run that has not ended. On a run that had ended before, there are no events.
    """

    id: str
    """The run's id, once the block has been entered."""
    conversation: Conversation
    """The conversation that the run is in."""

    def __init__(self, conversation: Conversation, prepare: Callable[..., Awaitable[Life | Ended]]) -> None:
        self.conversation = conversation
        self._prepare: Callable[..., Awaitable[Life | Ended]] | None = prepare
        self._entered: Life | Ended | None = None

    async def __aenter__(self) -> Self:
        await self._enter(self._take_preparation()())
        return self

    def _take_preparation(self) -> Callable[..., Awaitable[Life | Ended]]:
        prepare = self._prepare
        self._prepare = None
        if prepare is None:
            raise ConfigError("a run can be entered only once")
        return prepare

    async def _enter(self, preparing: Awaitable[Life | Ended]) -> None:
        prepared = await preparing
        if isinstance(prepared, Life):
            self.id = prepared.run.run_id
            await prepared.begin()
        else:
            self.id = prepared.result.run_id
        self._entered = prepared

    async def __aexit__(self, *_: object) -> None:
        if isinstance(run := self._run(), Life):
            await run.leave()

    def __aiter__(self) -> AsyncIterator[Event]:
        run = self._run()
        if isinstance(run, Life) and run.reader is not None:
            return aiter(run.reader)
        return self

    async def __anext__(self) -> Event:
        if (events := self.__aiter__()) is self:
            raise StopAsyncIteration
        return await anext(events)

    @property
    def earlier_ending(self) -> RunCompleted | None:
        """For a run that had ended before it was resumed, and so has no events: the `RunCompleted` that it had."""
        run = self._run()
        return run.event if isinstance(run, Ended) else None

    async def result(self) -> RunResult[Output]:
        """Wait for the run to end. Raises the error that ended it, if one did."""
        run = self._run()
        return await run.result() if isinstance(run, Life) else run.result

    def cancel(self) -> None:
        """End the run with `CANCELLED`. It does nothing once the run has ended."""
        if isinstance(run := self._run(), Life):
            run.cancel()

    def steer(self, text: Prompt) -> None:
        """Add a user message to the next turn. If the model is already answering, there will be one more turn."""
        if not isinstance(run := self._run(), Life):
            raise too_late_to_steer()
        run.steer(text)

    async def detach(self) -> DetachedRun:
        """In place of `async with`: start the run, and leave it to its store, which keeps its events."""
        follower = self.conversation._follower()
        await self._enter(self._take_preparation()(detached=True))
        run = self._run()
        if isinstance(run, Ended):
            return _EndedRun(follower(self.id), run.event)
        if run.reader is not None:
            run.reader.is_stored = True
        run.run.writer.keep_events()
        return follower(self.id)

    def _run(self) -> Life | Ended:
        if self._entered is None:
            raise ConfigError("the run has not started: use `async with agent.stream(...) as run`")
        return self._entered


class _EndedRun:
    """The `DetachedRun` of a run that had ended before. If its events were not kept, it has only its last."""

    def __init__(self, stored: DetachedRun, ending: Event) -> None:
        self.id = stored.id
        self._stored = stored
        self._ending = ending

    async def follow(self, after: int = 0, *, wait_s: float = 30) -> AsyncGenerator[Event, None]:
        try:
            async with aclosing(self._stored.follow(after, wait_s=wait_s)) as events:
                async for event in events:
                    yield event
        except EventsUnavailable:
            if after >= self._ending.seq:
                raise
            yield self._ending

    async def cancel(self) -> bool:
        return False

    async def steer(self, text: str) -> bool:
        return False
