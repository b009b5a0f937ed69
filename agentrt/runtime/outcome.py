"""A run's result and its answer, read from the transcript."""

from __future__ import annotations

from typing import Any, NamedTuple

from attrs import evolve

from agentrt.context.result import RunResult
from agentrt.core.errors import StructuredOutputError
from agentrt.core.events import RunCompleted
from agentrt.core.messages import NO_VALUE, Response
from agentrt.core.verdicts import StopCause
from agentrt.history.conversation import Conversation
from agentrt.history.state import RunState
from agentrt.history.transcript import Transcript
from agentrt.runtime.reader import Reader
from agentrt.schema.formats import ResponseFormat
from agentrt.schema.validate import Invalid


class Ended(NamedTuple):
    """What `resume` finds of a run that has ended."""

    result: RunResult[Any]
    event: RunCompleted
    """Its terminal event, with the payloads that the reader may see."""


async def read_ended(
    conversation: Conversation, transcript: Transcript, form: ResponseFormat | None, reader: Reader | None
) -> Ended:
    """Read a run that has ended from its transcript. Nothing is appended or emitted."""
    state = transcript.run
    end = state.end
    assert end is not None
    try:
        answer = await answer_of(state, end.cause, form)
    except StructuredOutputError as error:
        error.partial = result_of(conversation, transcript, end.cause, ())
        raise
    totals = state.totals
    event = RunCompleted(
        state.start.run_id, None, end.seq, end.time, end.cause, totals.usage, totals.cost_usd, totals.turns
    )
    if reader is not None and reader.capture.model_io:
        event = evolve(event, text=state.text)
    return Ended(result_of(conversation, transcript, end.cause, answer), event)


def result_of(
    conversation: Conversation, transcript: Transcript, cause: StopCause, answer: tuple[Any, ...]
) -> RunResult[Any]:
    """The result of the newest run. `answer` is what `answer_of` gave."""
    state = transcript.run
    return RunResult(
        state.start.run_id,
        cause,
        state.text,
        state.totals.usage,
        state.totals.cost_usd,
        conversation,
        transcript.pending,
        answer,
        state.agent,
        state.citations,
        state.media,
        tuple(state.calls),
    )


async def answer_of(state: RunState, cause: StopCause, form: ResponseFormat | None) -> tuple[Any, ...]:
    """The complete answer as the only item, or nothing if the run has none. `None` could be an answer."""
    conclusion = state.conclusion
    if conclusion is None or not conclusion.is_complete or conclusion.cause is not cause:
        return ()
    if conclusion.finished_by is not None and conclusion.finished_by.value is not NO_VALUE:
        return (conclusion.finished_by.value,)
    if form is None or form.kind == "text":
        return (state.text,)
    if cause is StopCause.NO_OUTPUT:
        return ()
    source = conclusion.finished_by or state.reply
    if isinstance(source, Response) and source.output is not None and source.output.text == state.text:
        return (source.output.value,)
    if source is not None and source.is_lossy:
        raise StructuredOutputError(
            "the output was a value that its JSON does not hold whole, such as one with a secret, so only the process "
            "that made it has it; the JSON is in this error's partial.text"
        )
    try:
        return (await form.parse(state.text),)
    except Invalid as reason:
        raise StructuredOutputError(f"the answer is invalid: {reason}") from None
