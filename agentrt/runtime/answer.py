"""A stopped run's output."""

from __future__ import annotations

from typing import Any

from agentrt.core.errors import StructuredOutputError
from agentrt.core.messages import NO_VALUE
from agentrt.core.verdicts import StopCause
from agentrt.runtime.run import Run
from agentrt.schema.validate import Invalid


async def answer_of(run: Run, cause: StopCause) -> tuple[Any, ...]:
    """The whole answer, as the only item; nothing if the run has none."""
    state, form = run.transcript.run, run.response_format
    if not state.whole or cause is not state.outcome:
        return ()
    if state.finished_by is not None and state.finished_by.value is not NO_VALUE:
        return (state.finished_by.value,)
    if form is None or form.kind == "text":
        return (state.text,)
    if cause is StopCause.NO_OUTPUT:
        return ()
    try:
        return (await form.parse(state.text),)
    except Invalid as reason:
        raise StructuredOutputError(f"the answer is invalid: {reason}") from None
