"""Recording a run's end, however it came."""

from __future__ import annotations

import asyncio
import time

from attrs import evolve

from agentrt.core.entries import RunEnd
from agentrt.core.errors import ModelError
from agentrt.core.events import RunCompleted, RunFailed
from agentrt.core.messages import Response
from agentrt.core.verdicts import StopCause
from agentrt.runtime.run import Run

CLEAN_UP_TIMEOUT_S = 10


async def settle_loose_ends(run: Run, *, keep_seen_text: bool) -> None:
    run.cancelled = True
    if strays := {task for task in run.attempting if task is not None}:  # Left in the background by a layer.
        for task in strays:
            task.cancel()
        await asyncio.wait(strays, timeout=CLEAN_UP_TIMEOUT_S)
    if keep_seen_text and (seen := run.deltas.interrupted()):
        run.writer.stage(Response(seen, finish="other", model=run.blueprint.model.name, stopped_by=StopCause.CANCELLED))
    run.deltas.discard_all()
    run.take_steering()


def stage_end(run: Run, cause: StopCause, error: BaseException | None) -> None:
    elapsed = asyncio.get_running_loop().time() - run.began
    kind = None if error is None else type(error).__name__
    end = RunEnd(cause, time.time(), run.seq + 1, run.attempts, elapsed, kind)
    if isinstance(error, ModelError) and error.prompt_refused:
        end = evolve(end, prompt_refused=True, refused_for=error.refused_for)
    run.writer.stage(end)


def terminal_event(run: Run, cause: StopCause, error: BaseException | None) -> RunCompleted | RunFailed:
    state, head = run.transcript.run, (run.run_id, run.parent_run_id, run.seq + 1, time.time())
    if error is None:
        return RunCompleted(*head, cause, state.usage, state.known_cost_usd, state.turns, state.text)
    return RunFailed(*head, type(error).__name__, state.usage, state.known_cost_usd, state.turns, str(error))
