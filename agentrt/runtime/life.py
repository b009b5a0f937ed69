"""A run's life, from its first entry to its terminal event, however it ends.

1. `begin` records the start and what came with it, and gives the run a task of its own.
2. `_live`, in that task, announces the start and drives the loop.
3. `_close` stops what is still going, records the end, and lets the conversation go.
4. `_live` then publishes the terminal event and keeps the result.

`cancel` stops a run for good. `suspend` stops it with no end on record, so that another process can resume it.
"""

from __future__ import annotations

import asyncio
import enum
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from attrs import evolve

from agentrt._util import log
from agentrt.context.calling import current_caller
from agentrt.context.result import RunResult
from agentrt.core.approvals import ApprovalDecision
from agentrt.core.entries import Entry, Refusal, RunEnd, RunStart
from agentrt.core.errors import AgentError, ModelError
from agentrt.core.events import (
    ApprovalAnswered,
    AttemptDiscarded,
    ContentWithheld,
    Event,
    NoteAdded,
    RunCompleted,
    RunFailed,
    RunStarted,
)
from agentrt.core.messages import Note, Response, UserMessage
from agentrt.core.verdicts import Refuse, StopCause, Verdict
from agentrt.history.conversation import Conversation
from agentrt.history.state import Phase
from agentrt.history.writer import Progress
from agentrt.runtime.attempt import charge_lost_attempt
from agentrt.runtime.handoff import follow_handoff
from agentrt.runtime.loop import drive
from agentrt.runtime.outcome import answer_of, result_of
from agentrt.runtime.reader import Reader
from agentrt.runtime.run import Run, not_under_way
from agentrt.runtime.stack import stack_for
from agentrt.runtime.turn import next_request
from agentrt.schema.values import to_plain

CLEAN_UP_TIMEOUT_S = 10
"""How many seconds a run that is ending waits for its tools, its attempts or its store to clean up."""


class _Stage(enum.Enum):
    STARTING = "its task has not taken a step, so cancelling that would skip its end"
    DRIVING = "the loop is running"
    CLOSING = "the loop has stopped"


class Life:
    """Starts and ends one run. To a store, it is the `LiveRun`."""

    def __init__(self, run: Run, conversation: Conversation, start: RunStart, opening: Sequence[Entry]) -> None:
        """`opening` follows the start in the transcript: a prompt, a note or the decisions on pending calls."""
        self.run = run
        self.reader: Reader | None = run.emitter.reader if run.parent is None else None
        """The run's own. A sub-agent only borrows its parent's."""
        self._conversation = conversation
        self._start = start
        self._opening = tuple(opening)
        self._lost_attempts: tuple[int, ...] = ()
        """Those whose deltas were out when an earlier process died."""
        self._died_asking = False
        """That process was due to ask the model, so a request may have been sent and not recorded."""
        self._stage = _Stage.STARTING
        self._task: asyncio.Task[None] | None = None
        self._done = asyncio.Event()
        self._suspended = False
        self._suspended_by: BaseException | None = None
        self._outcome: RunResult[Any] | BaseException | None = None
        """It stays `None` if the event loop cancels the task before that has an outcome."""

    # Starting

    async def begin(self) -> None:
        """Record the start, and leave the run to its own task."""
        run = self.run
        self._stage_start()
        run.writer.live = self
        run.writer.checks_input = bool(run.blueprint.input_validators)
        try:
            await run.writer.flush()  # In a store, this takes the lease.
        except BaseException:
            self._stage_end(StopCause.CANCELLED, None)
            with _time_to_clean_up(), suppress(AgentError):
                await run.writer.close()
            self._done.set()
            raise
        run.stack = stack_for(run)
        self._task = asyncio.create_task(self._live(), name=f"agentrt run {run.run_id}")
        self._task.add_done_callback(self._on_done)

    def _stage_start(self) -> None:
        run = self.run
        if self._start.resumed:
            state = run.transcript.run
            before = run.writer.progress
            run.emitter.seq = max(state.totals.last_seq, before.seq)
            run.emitter.attempts = max(state.totals.last_attempt, before.attempts)
            self._lost_attempts = before.shown
            was_asking = state.phase in (Phase.WORKING, Phase.WRAPPING_UP) and not run.transcript.open_calls
            self._died_asking = run.writer.after_crash and was_asking
        for entry in (self._start, *self._opening):
            run.writer.stage(entry)

    def _announce_start(self) -> None:
        run = self.run
        first = run.team[0].name
        handoff = run.transcript.handoff
        active = first if handoff is None else handoff.active(first)
        run.emit(RunStarted, active, run.conversation_id, run.tenant, self._start.resumed)
        lost = self._lost_attempts
        self._lost_attempts = ()
        for number in lost:
            run.emit(AttemptDiscarded, number)
        if (withheld := run.transcript.withheld) is not None:
            run.emit(ContentWithheld, withheld.reason, withheld.messages)
        for entry in self._opening:
            if isinstance(entry, Note):
                run.emit(NoteAdded, entry.source, entry.text)
            elif isinstance(entry, ApprovalDecision):
                run.emit(ApprovalAnswered, entry.id, entry.call_id, entry.decision, entry.by, to_plain(entry.arguments))

    # While it runs: what its handle and its store ask of it

    def cancel(self) -> None:
        """End the run with `CANCELLED`. It does nothing once the loop has stopped."""
        self._interrupt()
        if self._suspended_by is None and self._stage is not _Stage.CLOSING:
            self._suspended = False  # A cancellation wins over a shutdown.

    def suspend(self, error: BaseException | None = None) -> None:
        """Stop without recording an end. The caller gets `error`, or with none a result that is `INTERRUPTED`."""
        if self._stage is not _Stage.CLOSING and not self.run.must_stop:
            self._suspended = True
            self._suspended_by = error
            self._interrupt()

    def _interrupt(self) -> None:
        if self._stage is _Stage.DRIVING and self._task is not None and not self.run.must_stop:
            self._task.cancel()
        self.run.must_stop = True

    def steer(self, text: Any) -> None:
        """Add a user message to the next turn."""
        message = UserMessage.of(text)
        if self._stage is _Stage.CLOSING:
            raise too_late_to_steer()
        self.run.steering.append(message)

    def progress(self) -> Progress:
        """How far the run's events have got."""
        emitter = self.run.emitter
        return Progress(emitter.seq, emitter.attempts, (*self._lost_attempts, *self.run.deltas.shown()))

    def take_events(self) -> list[Event]:
        """The events that its reader has not had."""
        return [] if self.reader is None else self.reader.take()

    async def ended(self) -> None:
        """Wait until the run is over."""
        await self._done.wait()

    async def result(self) -> RunResult[Any]:
        """Wait for the result, or raise the error that ended the run."""
        if self.reader is not None:
            self.reader.drain()
        await self._done.wait()
        if self._outcome is None:
            raise asyncio.CancelledError
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    async def leave(self) -> None:
        """The caller has gone. Cancel the run if it is not over, and wait for it to clean up."""
        if not self._done.is_set():
            if self.reader is not None:
                self.reader.abandon()
            self.cancel()
            with _time_to_clean_up():
                await self._done.wait()
        if self._task is not None and not self._task.done():
            log.warn("clean_up_timed_out", run_id=self.run.run_id)
            self._task.cancel()
        elif self._stage is not _Stage.CLOSING:  # The event loop cancelled the task before its first step.
            await self.run.writer.close()

    # The run's own task

    async def _live(self) -> None:
        run = self.run
        error: BaseException | None = None
        answer: tuple[Any, ...] = ()
        if run.parent is None and run.caller is None and current_caller.get() is not None:
            current_caller.set(None)  # It has opted out of that call, and so has any run that its layers start.
        try:
            self._stage = _Stage.DRIVING
            self._announce_start()
            if self._died_asking:
                await follow_handoff(run)
                charge_lost_attempt(run, await next_request(run))
            if run.stopwatch.own_deadline is None:
                cause = self._cause_from(await drive(run))
            else:
                cause = self._cause_from(await self._drive_until_deadline())
            answer = await answer_of(run.transcript.run, cause, run.blueprint.response_format)
        except asyncio.CancelledError:
            if not run.must_stop and run.writer.is_durable:
                self._suspended = True  # Nobody asked for this, so the event loop is shutting down.
            error = self._suspended_by
            cause = self._cause_of_cancellation()
        except BaseException as failure:
            error = failure
            cause = StopCause.FAILED
        self._stage = _Stage.CLOSING
        try:
            terminal = await self._close(cause, error)
        except BaseException as failure:
            error = error or failure
            cause = StopCause.FAILED
            answer = ()
            terminal = self._terminal_event(cause, error)
        run.emitter.publish(terminal)
        self._keep_outcome(cause, error, answer)
        self._release()

    async def _drive_until_deadline(self) -> StopCause | Verdict:
        stopwatch = self.run.stopwatch
        try:
            async with asyncio.timeout_at(stopwatch.own_deadline) as timeout:
                return await drive(self.run)
        except TimeoutError:
            if timeout.expired():
                raise stopwatch.out_of_time() from None
            raise

    def _cause_from(self, reason: StopCause | Verdict) -> StopCause:
        """The stop cause for what ended the loop. A refusal's reply is given to the user here."""
        if isinstance(reason, StopCause):
            return reason
        run = self.run
        if isinstance(reason, Refuse):
            run.deltas.say(reason.reply)
            run.writer.stage(Refusal(reason.reply, run.agent))
            return reason.cause
        return run.transcript.run.wrap_up or reason.cause

    def _cause_of_cancellation(self) -> StopCause:
        if self._suspended_by is not None:
            return StopCause.FAILED
        return StopCause.INTERRUPTED if self._suspended else StopCause.CANCELLED

    # Ending

    async def _close(self, cause: StopCause, error: BaseException | None) -> Event:
        run = self.run
        is_left_for_another = self._suspended and cause in (StopCause.INTERRUPTED, StopCause.FAILED)
        stored_event = None
        try:
            await self._stop_loose_ends(keep_seen_text=cause is StopCause.CANCELLED)
            if not is_left_for_another:
                self._stage_end(cause, error)
            terminal = self._terminal_event(cause, error)
            if not is_left_for_another and self.reader is not None:
                stored_event = self.reader.visible(terminal)
        finally:
            run.emitter.closed = True
            await run.writer.close(stored_event)
        return terminal

    async def _stop_loose_ends(self, *, keep_seen_text: bool) -> None:
        run = self.run
        run.must_stop = True
        if strays := {task for task in run.attempting if task is not None}:  # A layer left them in the background.
            for task in strays:
                task.cancel()
            await asyncio.wait(strays, timeout=CLEAN_UP_TIMEOUT_S)
        if keep_seen_text and (seen := run.deltas.interrupted()):
            model = run.blueprint.model.name
            run.writer.stage(
                Response(seen, finish="other", model=model, stopped_by=StopCause.CANCELLED, agent=run.agent)
            )
        run.deltas.discard_all()
        run.take_steering()

    def _stage_end(self, cause: StopCause, error: BaseException | None) -> None:
        run = self.run
        end = RunEnd(cause, time.time(), run.emitter.seq + 1, run.emitter.attempts, run.stopwatch.elapsed_s)
        if error is not None:
            end = evolve(end, error=type(error).__name__)
        if isinstance(error, ModelError) and error.prompt_refused:
            end = evolve(end, prompt_refused=True, refused_for=error.refused_for)
        # A run that was looping is still wrapping up when it is resumed, so it keeps its note.
        if run.transcript.run.wrap_up not in (None, StopCause.LOOP) and run.transcript.ends_with_wrap_up_note:
            end = evolve(end, withdraws_note=True)
        run.writer.stage(end)

    def _terminal_event(self, cause: StopCause, error: BaseException | None) -> RunCompleted | RunFailed:
        run = self.run
        state = run.transcript.run
        totals = state.totals
        head = run.run_id, run.parent_run_id, run.emitter.seq + 1, time.time()
        if error is None:
            return RunCompleted(*head, cause, totals.usage, totals.cost_usd, totals.turns, state.text)
        return RunFailed(*head, type(error).__name__, totals.usage, totals.cost_usd, totals.turns, str(error))

    def _keep_outcome(self, cause: StopCause, error: BaseException | None, answer: tuple[Any, ...]) -> None:
        run = self.run
        result = result_of(self._conversation, run.transcript, cause, answer)
        if result.agent is None and not result.text and run.agent is not None:  # Nobody has spoken yet.
            result = evolve(result, agent=run.agent)
        self._outcome = result if error is None else error
        if isinstance(error, AgentError):
            error.partial = result
        if error is not None:
            capture = run.policy.capture
            log.warn("run_failed", error, capture=capture.model_io and capture.tool_io, run_id=run.run_id)

    def _release(self) -> None:
        """Drop the references that lead back to the run, so that it and its `deps` are freed without the collector."""
        if not self.run.attempting:
            self.run.stack = not_under_way
            self.run.meters.release()

    def _on_done(self, _: object) -> None:
        self._done.set()
        if self.reader is not None:
            self.reader.finish()


def _time_to_clean_up() -> AbstractContextManager[object]:
    """A time limit for cleaning up. It shields, or a cancel scope round the caller would cut a `finally` short."""
    import anyio  # Only a run that is cut short needs it.

    return anyio.move_on_after(CLEAN_UP_TIMEOUT_S, shield=True)


def too_late_to_steer() -> AgentError:
    """The error for a message to a run that has ended."""
    return AgentError("the run has ended; send the message as a new prompt")
