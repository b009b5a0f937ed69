"""A run's life: it has its own task, which leaving the block cancels and awaits.

The handle holds no cancel scope or task group in its user's task, so it is safe inside an async generator.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Generic, Self

import anyio

from agentrt.core import log
from agentrt.core.conversation import Conversation
from agentrt.core.entries import RunEnd
from agentrt.core.errors import AgentError, ConfigError, LimitExceeded, ModelError
from agentrt.core.events import Event, RunCompleted, RunFailed, RunStarted
from agentrt.core.messages import Prompt, Response, UserMessage
from agentrt.core.result import Output, RunResult
from agentrt.core.verdicts import StopCause
from agentrt.runtime.answer import answer_of
from agentrt.runtime.loop import drive
from agentrt.runtime.run import Run

CLEAN_UP_TIMEOUT_S = 10


class RunHandle(Generic[Output]):
    """Use it as `async with agent.stream(...) as run`."""

    id: str
    conversation: Conversation

    def __init__(self, prepare: Callable[[], Awaitable[tuple[Run, Conversation]]]) -> None:
        self._prepare: Callable[[], Awaitable[tuple[Run, Conversation]]] | None = prepare
        self._task: asyncio.Task[None] | None = None
        self._done = asyncio.Event()
        self._interruptible = self._closing = False
        self._outcome: RunResult[Output] | BaseException = asyncio.CancelledError()

    async def __aenter__(self) -> Self:
        prepare, self._prepare = self._prepare, None
        if prepare is None:
            raise ConfigError("a run can be entered only once")
        self._run, self.conversation = await prepare()
        self.id = self._run.run_id
        self._task = asyncio.create_task(self._execute(), name=f"agentrt run {self.id}")
        self._task.add_done_callback(self._on_done)
        return self

    async def __aexit__(self, *_: object) -> None:
        run = self._live()
        if not self._done.is_set():
            if run.reader is not None:
                run.reader.abandon()
            self.cancel()
            # Shielded, or a cancel scope round the caller would cut a tool's `finally` short.
            with anyio.move_on_after(CLEAN_UP_TIMEOUT_S, shield=True):
                await self._done.wait()
        if self._task is not None and not self._task.done():
            log.warn("clean_up_timed_out", run_id=self.id)
            self._task.cancel()
        elif not self._closing:  # The event loop cancelled the task before its first step.
            await run.writer.close()

    def __aiter__(self) -> AsyncIterator[Event]:
        reader = self._live().reader
        assert reader is not None
        return reader.__aiter__()

    async def __anext__(self) -> Event:
        return await self.__aiter__().__anext__()

    async def result(self) -> RunResult[Output]:
        """Wait for the run to end. Raises the error that ended it, if one did."""
        if (reader := self._live().reader) is not None:
            reader.drain()
        await self._done.wait()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def cancel(self) -> None:
        """End the run with `CANCELLED`. It does nothing once the run has ended."""
        run = self._live()
        if self._interruptible and self._task is not None and not run.cancelled:
            self._task.cancel()
        run.cancelled = True

    def steer(self, text: Prompt) -> None:
        """Add a user message to the next turn. If the model is already answering, there will be one more turn."""
        run, message = self._live(), UserMessage.of(text)
        if self._closing:
            raise AgentError("the run has ended; send the message as a new prompt")
        run.steering.append(message)

    def _live(self) -> Run:
        if self._task is None:
            raise ConfigError("the run has not started: use `async with agent.stream(...) as run`")
        return self._run

    def _on_done(self, _: object) -> None:
        self._done.set()
        if self._run.reader is not None:
            self._run.reader.finish()

    async def _execute(self) -> None:
        run, error, answer = self._run, None, tuple[Any, ...]()
        try:
            self._interruptible = True
            run.emit(RunStarted, run.blueprint.name, run.conversation_id, run.tenant, run.transcript.run.start.resumed)
            cause = await _drive_until_deadline(run)
            answer = await answer_of(run, cause)
        except asyncio.CancelledError:
            cause = StopCause.CANCELLED
        except BaseException as failure:
            cause, error = StopCause.FAILED, failure
        self._interruptible, self._closing = False, True
        try:
            await self._close(cause, error)
        except BaseException as failure:
            answer, cause, error = (), StopCause.FAILED, failure if error is None else error
        self._report(cause, error, answer)

    async def _close(self, cause: StopCause, error: BaseException | None) -> None:
        run = self._run
        try:
            run.cancelled = True
            if strays := {task for task in run.attempting if task is not None}:  # Left in the background by a layer.
                for task in strays:
                    task.cancel()
                await asyncio.wait(strays, timeout=CLEAN_UP_TIMEOUT_S)
            if cause is StopCause.CANCELLED and (seen := run.deltas.interrupted()):
                run.writer.stage(Response(seen, finish="other", model=run.blueprint.model.name, stopped_by=cause))
            run.deltas.discard_all()
            run.take_steering()
            refused = isinstance(error, ModelError) and error.prompt_refused
            kind = None if error is None else type(error).__name__
            elapsed = asyncio.get_running_loop().time() - run.began
            await run.append(RunEnd(cause, time.time(), run.seq + 1, run.attempts, elapsed, kind, refused))
        finally:
            await run.writer.close()

    def _report(self, cause: StopCause, error: BaseException | None, answer: tuple[Any, ...]) -> None:
        run, state = self._run, self._run.transcript.run
        result = RunResult(self.id, cause, state.text, state.usage, state.known_cost_usd, self.conversation, answer)
        if error is None:
            run.emit(RunCompleted, cause, state.usage, state.known_cost_usd, state.turns, state.text)
        else:
            if isinstance(error, AgentError):
                error.partial = result
            run.emit(RunFailed, type(error).__name__, state.usage, state.known_cost_usd, state.turns, str(error))
            capture = run.policy.capture
            log.warn("run_failed", error, capture=capture.model_io and capture.tool_io, run_id=self.id)
        run.ended, self._outcome = True, result if error is None else error


async def _drive_until_deadline(run: Run) -> StopCause:
    try:
        async with asyncio.timeout_at(run.deadline) as timeout:
            return await drive(run)
    except TimeoutError:
        if timeout.expired():
            raise LimitExceeded("max_wall_clock_s", run.policy.limits.max_wall_clock_s or 0) from None
        raise
