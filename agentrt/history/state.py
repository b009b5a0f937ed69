"""The state machine of a run. Everything that changes what a run is doing is in this file.

A run's phase is folded from its transcript: an entry may fire a trigger, and `TRANSITIONS` gives the next phase.
The loop, `resume` and the stores ask for the phase. None of them works it out again.
"""

from __future__ import annotations

import enum
from typing import Literal, NamedTuple

from attrs import define, field

from agentrt.core.entries import Ceilings, Entry, Fork, InputChecked, Refusal, RunEnd, RunStart, WrapUpStart
from agentrt.core.hosted import Citation
from agentrt.core.media import Media
from agentrt.core.messages import Note, Response, ToolCall, ToolResult, UserMessage
from agentrt.core.verdicts import StopCause
from agentrt.history.totals import Totals


class Phase(enum.Enum):
    """What a run is doing."""

    NO_RUN = "the conversation has had no run"
    WORKING = "it asks the model and runs tools"
    WRAPPING_UP = "it has reached a ceiling, and its next reply is its last"
    ANSWERED = "there is nothing more to ask the model, and its end is not yet on record"
    WAITING = "it has stopped, and a call waits for an approval"
    INTERRUPTED = "its process went away before it had stopped"
    STOPPED = "it has stopped short: it was cancelled, it failed, or its answer is incomplete"
    ENDED = "it has stopped with a complete answer"
    FORKED = "it belongs to the conversation that this one was copied from"


class Trigger(enum.Enum):
    """What happens to a run."""

    START = "a new run starts"
    WRAP_UP = "a ceiling is reached"
    CONCLUDE = "the model gives its last reply, or a tool finishes the run"
    GO_ON = "there is more to ask the model, as after a user's message"
    PAUSE = "it stops with an approval pending"
    STOP = "it stops short"
    END = "it stops with a complete answer"
    LOSE_PROCESS = "its process is found to have gone"
    FORK = "the conversation is copied"


_STOPPING = {
    Trigger.PAUSE: Phase.WAITING,
    Trigger.STOP: Phase.STOPPED,
    Trigger.END: Phase.ENDED,
    Trigger.LOSE_PROCESS: Phase.INTERRUPTED,
    Trigger.FORK: Phase.FORKED,
}
# A resumed run is working at first. If it keeps its wrap-up or its answer, those triggers then fire again.
_STOPPED = {Trigger.START: Phase.WORKING, Trigger.FORK: Phase.FORKED}

TRANSITIONS: dict[Phase, dict[Trigger, Phase]] = {
    Phase.NO_RUN: {Trigger.START: Phase.WORKING},
    Phase.WORKING: {Trigger.WRAP_UP: Phase.WRAPPING_UP, Trigger.CONCLUDE: Phase.ANSWERED, **_STOPPING},
    Phase.WRAPPING_UP: {Trigger.CONCLUDE: Phase.ANSWERED, **_STOPPING},
    Phase.ANSWERED: {Trigger.GO_ON: Phase.WORKING, **_STOPPING},
    Phase.WAITING: _STOPPED,
    Phase.INTERRUPTED: _STOPPED,
    Phase.STOPPED: _STOPPED,
    Phase.ENDED: _STOPPED,
    Phase.FORKED: {},
}
"""The next phase, by phase and trigger. A trigger that is not listed leaves the phase as it is."""


class Resumption(enum.Enum):
    """What `resume` does."""

    CONTINUE = "it goes on with the run, under the same id"
    READ = "it gives the run's result, and changes nothing"
    START_ANOTHER = "it starts a new run, if a message is unanswered"


class Conclusion(NamedTuple):
    """Why there is nothing more to ask the model."""

    cause: StopCause
    """What the run will stop with."""
    is_complete: bool
    """Whether the run's `text` is a complete answer."""
    finished_by: ToolResult | None = None
    """The result of the tool that raised `FinishRun`, if one did."""


@define(eq=False, repr=False)
class RunState:
    """The newest run of a conversation, across its resumptions. It is `transcript.run`."""

    start: RunStart = field(factory=lambda: RunStart("", 0.0))
    """Its start, or its newest resumption."""
    phase: Phase = Phase.NO_RUN
    """What the run is doing."""
    end: RunEnd | None = None
    """How it stopped, if it has since then."""
    totals: Totals = field(factory=Totals)
    """What it has used."""
    wrap_up: StopCause | None = None
    """The ceiling that made it wrap up."""
    conclusion: Conclusion | None = None
    """Set once there is nothing more to ask the model."""
    reply: Response | None = None
    """The newest reply."""
    text: str = ""
    """The answer or, until there is one, the last thing that the model said."""
    agent: str | None = None
    """The name of the agent that said it."""
    citations: tuple[Citation, ...] = ()
    """The sources of `text`."""
    media: tuple[Media, ...] = ()
    """The images that the model has made."""
    calls: list[ToolCall] = field(factory=list)
    """The calls that the model has made, in order."""
    paused_text: str = ""
    """The start of an answer whose turn the provider paused."""
    refused_input: bool = False
    """Whether an input validator refused a message. That message has left the prompt, so no other need be withheld."""
    _late_message: Literal["steered", "appended"] | None = None
    """How a message came that was too late for this run to answer."""

    @classmethod
    def started(cls, start: RunStart) -> RunState:
        """The state of a run that has just begun."""
        state = cls(start)
        state.totals.add(start)
        state._fire(Trigger.START)
        return state

    # What others ask

    @property
    def turns(self) -> int:
        """The replies so far."""
        return self.totals.turns

    @property
    def is_under_way(self) -> bool:
        """Whether a process should be working on it. If none is, the run is interrupted."""
        return Trigger.LOSE_PROCESS in TRANSITIONS[self.phase]

    @property
    def belongs_here(self) -> bool:
        """Whether there is a run, and it is this conversation's own."""
        return self.phase not in (Phase.NO_RUN, Phase.FORKED)

    @property
    def takes_messages(self) -> bool:
        """Whether it would still answer a message. One that wraps up, or that a tool has finished, would not."""
        return self.wrap_up is None and (self.conclusion is None or self.conclusion.finished_by is None)

    def hands_on_overrides(self, *, has_open_calls: bool) -> bool:
        """Whether `resume` keeps this run's per-run keywords. A message that was appended after it starts afresh."""
        return self.phase is not Phase.NO_RUN and (self._late_message != "appended" or has_open_calls)

    def resumption(self, ceilings: Ceilings, *, has_open_calls: bool) -> Resumption:
        """What `resume` does under these ceilings."""
        was_refused = self.refused_input and self.end is not None and self.end.cause is StopCause.REFUSED
        if not self.belongs_here or was_refused or (self._late_message and not has_open_calls):
            return Resumption.START_ANOTHER
        if self.phase is Phase.ENDED and not self._lifts_wrap_up(ceilings):
            return Resumption.READ
        return Resumption.CONTINUE

    # Entries become triggers

    def add(self, entry: Entry) -> None:
        """Take any entry of the run but its start and its end."""
        self.totals.add(entry)
        if isinstance(entry, Response):
            if entry.model:  # Otherwise the application added it, outside any run.
                self._add_reply(entry)
        elif isinstance(entry, ToolResult):
            if entry.outcome == "finished" and not (self.conclusion and self.conclusion.finished_by):
                self.text = entry.text
                self.citations = ()
                self._conclude(Conclusion(StopCause.COMPLETED, is_complete=True, finished_by=entry))
        elif isinstance(entry, UserMessage):
            self._add_message()
        elif isinstance(entry, Note):
            self.paused_text = ""
        elif isinstance(entry, WrapUpStart):
            self.wrap_up = entry.cause
            self._fire(Trigger.WRAP_UP)
        elif isinstance(entry, InputChecked):
            self.refused_input |= entry.refused and not entry.is_stale
        elif isinstance(entry, Refusal):
            self.text = entry.text
            self.citations = ()
            self.media = ()
            self.agent = entry.agent
        elif isinstance(entry, Fork):
            self._fire(Trigger.FORK)

    def stop(self, end: RunEnd, *, has_pending: bool) -> None:
        """Take the run's end. `has_pending` says that a call waits for an approval."""
        self.totals.add(end)
        self.end = end
        conclusion = self.conclusion
        if has_pending:
            self._fire(Trigger.PAUSE)
        elif conclusion is not None and conclusion.is_complete and conclusion.cause is end.cause:
            self._fire(Trigger.END)
        else:
            self._fire(Trigger.STOP)

    def resume(self, start: RunStart) -> None:
        """Take a resumption of the run."""
        self._fire(Trigger.LOSE_PROCESS)  # This changes only a run that has no end on record.
        if self._lifts_wrap_up(start.ceilings):
            self.wrap_up = None
            self.conclusion = None
        if self.conclusion is None or not self.conclusion.is_complete:
            self.conclusion = None
            self.reply = None
        self.totals.add(start)
        self.start = start
        self.end = None
        self.refused_input = False
        self._fire(Trigger.START)
        if self.wrap_up is not None:
            self._fire(Trigger.WRAP_UP)
        if self.conclusion is not None:
            self._fire(Trigger.CONCLUDE)

    def _fire(self, trigger: Trigger) -> None:
        self.phase = TRANSITIONS[self.phase].get(trigger, self.phase)

    def _conclude(self, conclusion: Conclusion | None) -> None:
        self.conclusion = conclusion
        self._fire(Trigger.GO_ON if conclusion is None else Trigger.CONCLUDE)

    def _lifts_wrap_up(self, ceilings: Ceilings | None) -> bool:
        """The guards decide again if a ceiling has changed, or if the wrap-up gave no answer and may do better."""
        if self.wrap_up is None:
            return False
        has_answer = self.conclusion is not None and self.conclusion.is_complete
        gave_up = self.end is not None and not has_answer and self.wrap_up is not StopCause.LOOP
        return gave_up or ceilings != self.start.ceilings

    def _add_message(self) -> None:
        conclusion = self.conclusion
        if self.end is not None and (conclusion is not None or self.end.cause is StopCause.REFUSED):
            self._late_message = self._late_message or "appended"
        elif conclusion is not None and not self.takes_messages:
            self._late_message = "steered"
        elif self.takes_messages:
            self.paused_text = ""
            self._conclude(None)

    def _add_reply(self, reply: Response) -> None:
        self.reply = reply
        self.agent = reply.agent
        text = self.paused_text + reply.text
        self.media += reply.media
        self.calls += reply.tool_calls
        if reply.citations or self.citations:
            self._cite(reply, text)
        if reply.stopped_by is not StopCause.CANCELLED:
            self.paused_text = text if reply.paused else ""
            conclusion = self._conclusion_from(reply, text)
            if conclusion is not self.conclusion:
                self._conclude(conclusion)
        if text.strip():
            self.text = text
        elif self.conclusion is not None and self.wrap_up is None:
            self.text = ""
            self.citations = ()

    def _cite(self, reply: Response, text: str) -> None:
        """Keep the citations in step with `text`, which this reply replaces or, after a pause, adds to."""
        if text.strip():
            before = self.citations if self.paused_text else ()
            self.citations = (*before, *(citation.shifted(len(self.paused_text)) for citation in reply.citations))

    def _conclusion_from(self, reply: Response, text: str) -> Conclusion | None:
        cause = _cause_from(reply, text)
        if self.wrap_up is not None:
            return Conclusion(self.wrap_up, is_complete=cause is StopCause.COMPLETED)
        if cause is None:
            return None
        return Conclusion(cause, is_complete=cause in (StopCause.COMPLETED, StopCause.NO_OUTPUT))


def _cause_from(reply: Response, text: str) -> StopCause | None:
    """What this reply makes the run stop with. `None` if the run goes on."""
    if reply.finish == "content_filter":
        return StopCause.REFUSED
    if reply.tool_calls or reply.paused or reply.stopped_by is not None:
        return None
    if reply.finish != "stop":
        return StopCause.TRUNCATED
    return StopCause.COMPLETED if text.strip() or reply.media else StopCause.NO_OUTPUT
