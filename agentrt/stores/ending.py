"""Ending a run that no process is working on. It needs no agent, so it starts no model and no tool."""

from __future__ import annotations

import time

from agentrt.core.entries import RunEnd, RunStart
from agentrt.core.events import AttemptDiscarded, Event, RunCompleted, RunFailed, RunStarted
from agentrt.core.messages import UserMessage
from agentrt.core.verdicts import StopCause
from agentrt.history.writer import Progress
from agentrt.stores.writer import StoredWriter


async def end_run(writer: StoredWriter, error: str | None = None) -> None:
    """End the interrupted run as cancelled or, with the name of an `error`, as failed. It closes the writer."""
    state = writer.transcript.run
    totals = state.totals
    run_id = state.start.run_id
    now = time.time()
    seq = max(totals.last_seq, writer.progress.seq)
    attempts = max(totals.last_attempt, writer.progress.attempts)
    if not seq:  # Followers begin at this event, and it was never stored.
        seq = 1
        writer.add_event(RunStarted(run_id, None, seq, now, None, writer.conversation_id, state.start.tenant, False))
    for attempt in writer.progress.shown:
        seq += 1
        writer.add_event(AttemptDiscarded(run_id, None, seq, now, attempt))
    writer.progress = Progress(seq, attempts)
    cause = StopCause.CANCELLED if error is None else StopCause.FAILED
    writer.stage(RunEnd(cause, now, seq + 1, attempts, totals.elapsed_s, error))
    terminal: Event
    if error is None:
        terminal = RunCompleted(run_id, None, seq + 1, now, cause, totals.usage, totals.cost_usd, totals.turns)
    else:
        terminal = RunFailed(run_id, None, seq + 1, now, error, totals.usage, totals.cost_usd, totals.turns)
    writer.add_event(terminal)
    await writer.close()


async def fail_to_start(writer: StoredWriter, tenant: str | None, prompt: UserMessage, error: str) -> None:
    """Record a run for a message that could not be given to an agent. `resume` can still answer it."""
    assert writer.next_run_id is not None
    writer.progress = Progress()
    writer.stage(RunStart(writer.next_run_id, time.time(), tenant))
    writer.stage(prompt)
    await end_run(writer, error)
