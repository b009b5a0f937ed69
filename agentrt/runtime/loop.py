"""The loop. Each step is chosen from the transcript, so starting and resuming are the same thing."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable
from functools import partial

from agentrt.core.entries import WrapUpStart
from agentrt.core.errors import ConfigError, EmptyResponse, ModelError, StructuredOutputError
from agentrt.core.events import WrapUpStarted
from agentrt.core.messages import WRAP_UP, Note
from agentrt.core.verdicts import StopCause, Verdict, WrapUp
from agentrt.history.state import Phase
from agentrt.history.view import OpenCall
from agentrt.runtime.run import Run
from agentrt.runtime.turn import prepare_turn, take_turn
from agentrt.tools.dispatch import dispatch

_WRAP_UP = Note(
    "This run has reached its limit, and no more tools can be used. "
    "Answer now from what you already know, and say what is missing.",
    WRAP_UP,
)


async def drive(run: Run) -> StopCause | Verdict:
    """Take steps until the run has a reason to stop: its own, or a verdict."""
    state = run.transcript.run
    while True:
        try:
            if (cause := await _step(run)) is not None:
                return cause
        except Verdict as verdict:
            if state.wrap_up is not None or not isinstance(verdict, WrapUp):
                return verdict.with_traceback(None)
            run.emit(WrapUpStarted, verdict.cause)
            await run.append(WrapUpStart(verdict.cause), _WRAP_UP)
        except (ModelError, EmptyResponse, StructuredOutputError):
            if state.wrap_up is None:
                raise
            return state.wrap_up


async def _step(run: Run) -> StopCause | None:
    await run.checkpoint()
    if calls := run.transcript.open_calls:
        await run.meters.run_calls(calls, partial(_dispatch, run))
        return None
    await run.take_messages()
    state = run.transcript.run
    if state.conclusion is not None:
        return state.conclusion.cause
    await prepare_turn(run)
    if state.phase is Phase.WORKING:
        await _ask_guards(run)
    await take_turn(run)
    return None


def _dispatch(run: Run, calls: list[OpenCall]) -> Awaitable[None]:
    return dispatch(calls, run.blueprint.tool_layers, run, run.toolbox.offer)


async def _ask_guards(run: Run) -> None:
    for guard in run.blueprint.guards:
        returned: object = guard(run)
        if returned is not None and inspect.isawaitable(returned):
            returned = await returned
        if returned is None:
            continue
        if isinstance(returned, Verdict):
            raise returned
        if not isinstance(returned, Note):
            raise ConfigError(f"guard {guard!r} returned {type(returned).__name__}, not a Note, WrapUp, Stop or None")
        await run.append(returned)
