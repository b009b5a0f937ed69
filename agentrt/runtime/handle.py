"""A run's life: it has its own task, which leaving the block cancels and awaits.

The handle holds no cancel scope or task group in its user's task, so it is safe inside an async generator.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, Self

import anyio

from agentrt._util import log
from agentrt.context.result import Output, RunResult
from agentrt.core.errors import AgentError, ConfigError
from agentrt.core.events import Event
from agentrt.core.messages import Prompt, UserMessage
from agentrt.core.verdicts import StopCause
from agentrt.history.conversation import Conversation
from agentrt.history.writer import DetachedRun, Progress
from agentrt.runtime.answer import answer_of
from agentrt.runtime.ending import CLEAN_UP_TIMEOUT_S, settle_loose_ends, stage_end, terminal_event
from agentrt.runtime.loop import drive
from agentrt.runtime.run import Run


class RunHandle(Generic[Output]):
    """Use it as `async with agent.stream(...) as run`."""

    id: str
    conversation: Conversation

    def __init__(
        self, conversation: Conversation, prepare: Callable[[], Awaitable[Run]], *, children: bool = False
    ) -> None:
        self.conversation, self._children = conversation, children
        self._prepare: Callable[[], Awaitable[Run]] | None = prepare
        self._task: asyncio.Task[None] | None = None
        self._done = asyncio.Event()
        self._interruptible = self._closing = False
        self._suspended = False
        """The run stops with no end on record, so that another process can resume it."""
        self._suspended_by: BaseException | None = None
        self._outcome: RunResult[Output] | BaseException = asyncio.CancelledError()

    async def __aenter__(self) -> Self:
        prepare, self._prepare = self._prepare, None
        if prepare is None:
            raise ConfigError("a run can be entered only once")
        run = self._run = await prepare()
        self.id, run.writer.live = run.run_id, self
        self._reader = run.reader if run.parent_run_id is None else None  # A sub-agent only borrows its parent's.
        try:
            await run.writer.flush()  # In a store, this takes the lease.
        except BaseException:
            stage_end(run, StopCause.CANCELLED, None)
            with anyio.move_on_after(CLEAN_UP_TIMEOUT_S, shield=True), suppress(AgentError):
                await run.writer.close()
            self._done.set()
            raise
        self._task = asyncio.create_task(self._execute(), name=f"agentrt run {self.id}")
        self._task.add_done_callback(self._on_done)
        return self

    async def detach(self) -> DetachedRun:
        """In place of `async with`: start the run, and leave it to its store, which keeps its events."""
        if not self.conversation._durable:
            raise ConfigError(
                "a detached run needs a conversation from a store: pass conversation=store.conversation(...)"
            )
        if self._children:
            raise ConfigError("a detached run keeps only its own events, so it cannot have children=True")
        await self.__aenter__()
        return self._run.writer.detach()

    async def __aexit__(self, *_: object) -> None:
        run = self._live()
        if not self._done.is_set():
            if self._reader is not None:
                self._reader.abandon()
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
        self._live()
        if self._reader is not None:
            self._reader.drain()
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
        if self._suspended_by is None and not self._closing:
            self._suspended = False  # A cancellation wins over a shutdown.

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
        if self._reader is not None:
            self._reader.finish()

    def _suspend(self, error: BaseException | None = None) -> None:
        if not (self._closing or self._run.cancelled):
            self._suspended, self._suspended_by = True, error
            if self._interruptible and self._task is not None:
                self._task.cancel()
            self._run.cancelled = True

    def _progress(self) -> Progress:
        run = self._run
        return Progress(run.seq, run.attempts, (*run.lost_attempts, *run.deltas.shown()))

    def _take_events(self) -> list[Event]:
        return [] if self._run.reader is None else self._run.reader.take()

    async def _ended(self) -> None:
        await self._done.wait()

    async def _execute(self) -> None:
        run, error, answer = self._run, None, tuple[Any, ...]()
        try:
            self._interruptible = True
            run.announce_start()
            cause = await _drive_until_deadline(run)
            answer = await answer_of(run, cause)
        except asyncio.CancelledError:
            error = self._suspended_by
            cause = StopCause.CANCELLED if error is None else StopCause.FAILED
            # Nobody asked for it, so the event loop is shutting down. A stored run is left for another process.
            self._suspended |= not run.cancelled and self.conversation._durable
        except BaseException as failure:
            cause, error = StopCause.FAILED, failure
        self._interruptible, self._closing = False, True
        try:
            terminal = await self._close(cause, error)
        except BaseException as failure:
            answer, cause, error = (), StopCause.FAILED, failure if error is None else error
            terminal = terminal_event(run, cause, error)
        run.publish(terminal)
        self._keep_outcome(cause, error, answer)
        run.release()

    async def _close(self, cause: StopCause, error: BaseException | None) -> Event:
        run, recorded = self._run, None
        interrupted = self._suspended and cause in (StopCause.CANCELLED, StopCause.FAILED)
        try:
            await settle_loose_ends(run, keep_seen_text=cause is StopCause.CANCELLED and not interrupted)
            if not interrupted:
                stage_end(run, cause, error)
            terminal = terminal_event(run, cause, error)
            recorded = None if interrupted or run.reader is None else run.reader.visible(terminal)
        finally:
            run.ended = True
            await run.writer.close(recorded)
        return terminal

    def _keep_outcome(self, cause: StopCause, error: BaseException | None, answer: tuple[Any, ...]) -> None:
        run, state = self._run, self._run.transcript.run
        pending = run.transcript.pending
        result = RunResult(
            self.id, cause, state.text, state.usage, state.known_cost_usd, self.conversation, pending, answer
        )
        self._outcome = result if error is None else error
        if isinstance(error, AgentError):
            error.partial = result
        if error is not None:
            capture = run.policy.capture
            log.warn("run_failed", error, capture=capture.model_io and capture.tool_io, run_id=self.id)


async def _drive_until_deadline(run: Run) -> StopCause:
    try:
        async with asyncio.timeout_at(run.own_deadline) as timeout:
            return await drive(run)
    except TimeoutError:
        if timeout.expired():
            raise run.out_of_time() from None
        raise
