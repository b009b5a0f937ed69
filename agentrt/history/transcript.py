"""The transcript: frozen entries, only ever appended to, and the only state that a run has.

Everything derived from it is folded as entries arrive, so a turn's work does not grow with the history.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar, overload

from attrs import define

from agentrt.core.approvals import PendingCall
from agentrt.core.compaction import Compacted
from agentrt.core.entries import ChildEntry, Entry, Fork, RunEnd, RunStart, Spend, ToolStart, WrapUpStart
from agentrt.core.messages import DATE, Message, Note, Response, ToolResult, UserMessage
from agentrt.core.plan import Plan
from agentrt.core.usage import NO_USAGE, Usage
from agentrt.core.verdicts import StopCause
from agentrt.history.view import OpenCall, View
from agentrt.history.withholding import Withheld


class Fold(Protocol):
    def add(self, entry: Entry, /) -> None: ...


F = TypeVar("F", bound=Fold)
_GOING_ON = Note("The run goes on, and tools can be used again. Finish the task.", "resumed")


@define(repr=False)
class RunState:
    """The totals of the newest run, across its resumptions."""

    start: RunStart
    position: int = 0
    """Where the run starts in the transcript."""
    cost_usd: float | None = None
    unpriced: bool = False
    end: RunEnd | None = None
    forked: bool = False
    superseded: bool = False
    """A message came after the run had its answer, so going on means a new run."""
    steered_late: bool = False
    """That message was meant for this run, so the new one keeps its overrides."""
    turns: int = 0
    attempts: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    elapsed_s: float = 0
    """Working time before the newest start."""
    last_seen: float = 0
    seq: int = 0
    usage: Usage = NO_USAGE
    reply: Response | None = None
    text: str = ""
    """The answer or, until there is one, the last thing that the model said."""
    paused_text: str = ""
    """The start of an answer whose turn the provider paused."""
    outcome: StopCause | None = None
    """Set once there is nothing more to ask the model."""
    whole: bool = False
    """Whether `text` is a whole answer."""
    wrap_up: StopCause | None = None
    finished_by: ToolResult | None = None

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Spend):
            self._add_spend(entry)
            self.attempts, self.seq = max(self.attempts, entry.attempt), entry.seq
        elif isinstance(entry, Response):
            if entry.model:  # Otherwise the application added it, outside any run.
                self._add_reply(entry)
        elif isinstance(entry, ToolResult):
            self.tool_calls += 1
            if entry.outcome == "finished" and self.finished_by is None:
                self.finished_by, self.text = entry, entry.text
                self.outcome, self.whole = StopCause.COMPLETED, True
        elif isinstance(entry, ToolStart):
            self.last_seen = entry.time
        elif isinstance(entry, UserMessage):
            takes_no_more = self.finished_by is not None or self.wrap_up is not None
            if self.outcome is not None and (self.end is not None or takes_no_more):
                self.superseded, self.steered_late = True, self.steered_late or self.end is None
            elif not takes_no_more:
                self.outcome, self.whole, self.paused_text = None, False, ""
        elif isinstance(entry, Note):
            self.paused_text = ""
        elif isinstance(entry, WrapUpStart):
            self.wrap_up = entry.cause
        elif isinstance(entry, RunEnd):
            self.end, self.seq, self.attempts = entry, entry.seq, entry.attempts
        elif isinstance(entry, RunStart):
            self._resume(entry)
        elif isinstance(entry, ChildEntry):
            while isinstance(entry, ChildEntry):
                entry = entry.entry
            self.tool_calls += isinstance(entry, ToolResult)
            if isinstance(entry, Spend):
                self._add_spend(entry)
        elif isinstance(entry, Fork):
            self.forked = True

    def _add_spend(self, spend: Spend) -> None:
        self.usage += spend.usage
        self.model_calls, self.last_seen = self.model_calls + 1, spend.time
        if spend.cost_usd is None:
            self.unpriced |= spend.usage != NO_USAGE
        else:
            self.cost_usd = (self.cost_usd or 0) + spend.cost_usd

    @property
    def known_cost_usd(self) -> float | None:
        """`None` unless every attempt that used tokens had a price."""
        return None if self.unpriced else self.cost_usd

    def _resume(self, start: RunStart) -> None:
        gave_up = self.end is not None and not self.whole and self.wrap_up is not StopCause.LOOP
        if self.wrap_up is not None and (start.ceilings != self.start.ceilings or gave_up):
            self.wrap_up, self.whole = None, False  # The limit may have been raised, so the guards decide again.
        if not self.whole:
            self.outcome = self.reply = None
        if self.end is None:  # It crashed, so the last time on record stands for its end.
            self.elapsed_s += max(0, self.last_seen - self.start.time)
        else:
            self.elapsed_s = self.end.elapsed_s
        self.start, self.end = start, None

    def _add_reply(self, reply: Response) -> None:
        self.reply = reply
        text = self.paused_text + reply.text
        self.turns += reply.stopped_by is not StopCause.CANCELLED
        if reply.stopped_by is not StopCause.CANCELLED:
            self.paused_text = text if reply.paused else ""
            ending = _ending(reply, text)
            if self.wrap_up is not None:
                self.outcome, self.whole = self.wrap_up, ending is StopCause.COMPLETED
            else:
                self.outcome, self.whole = ending, ending in (StopCause.COMPLETED, StopCause.NO_OUTPUT)
        if text.strip():
            self.text = text
        elif self.outcome is not None and self.wrap_up is None:
            self.text = ""


def _ending(reply: Response, text: str) -> StopCause | None:
    """What this reply makes of the run; `None` if the run goes on."""
    if reply.finish == "content_filter":
        return StopCause.REFUSED
    if reply.tool_calls or reply.paused or reply.stopped_by is not None:
        return None
    if reply.finish != "stop":
        return StopCause.TRUNCATED
    return StopCause.COMPLETED if text.strip() else StopCause.NO_OUTPUT


class Transcript(Sequence[Entry]):
    """Read it as a sequence of entries. To add one, use `RunContext.append`."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.run = RunState(RunStart("", 0.0))
        self.plan = Plan()
        self.reported_usage: Usage | None = None
        """The usage of the newest reply, unless a compaction has come since."""
        self.date_line: str | None = None
        """The date in the system prompt. It never changes, since providers cache by prefix."""
        self.date_told: str | None = None
        """That line, or the newest note with a later date."""
        self.call_ids: set[str] = set()
        self._entries: list[Entry] = []
        self._view = View()
        self._folds: dict[object, tuple[Any, int]] = {}
        self._whole_folds: dict[object, tuple[Any, int]] = {}
        for entry in entries:
            self._add(entry)

    @property
    def messages(self) -> tuple[Message, ...]:
        """The prompt for the next turn."""
        return self._view.messages()

    @property
    def hidden_messages(self) -> list[Message]:
        """What compactions have taken out of the prompt or shortened, oldest first."""
        return self._view.hidden

    @property
    def withheld(self) -> Withheld | None:
        """What the newest run's start left out of the prompt, because the run before was refused for it."""
        return self._view.withheld

    @property
    def awaits_answer(self) -> bool:
        return self._view.awaits_answer()

    @property
    def open_calls(self) -> list[OpenCall]:
        """The newest reply's calls that have no result yet."""
        return [call for call in self._view.calls.values() if call.result is None]

    @property
    def pending(self) -> tuple[PendingCall, ...]:
        """The calls that wait for an approval. A fork has none: an approval is used once."""
        calls = () if self.run.forked else self.open_calls
        return tuple(copy.deepcopy(request) for call in calls for request in call.pending)

    def fold(self, factory: Callable[[], F], *, whole: bool = False) -> F:
        """The object made by `factory`, after its `add` has seen each entry of the newest run once.

        With `whole`, it sees those of the whole conversation.
        """
        folds = self._whole_folds if whole else self._folds
        state, seen = folds.get(factory) or (factory(), 0 if whole else self.run.position)
        for entry in self._entries[seen:]:
            state.add(entry)
        folds[factory] = state, len(self._entries)
        return state

    def _add(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._view.add(entry)
        if isinstance(entry, RunStart) and not entry.resumed:
            self.run, self._folds = RunState(entry, len(self._entries) - 1), {}
            if entry.date_line not in (None, self.date_line):
                self.date_line = self.date_told = entry.date_line
            return
        wrapping = self.run.wrap_up
        self.run.add(entry)
        if wrapping is not None and self.run.wrap_up is None:
            self._view.add(_GOING_ON)
        if isinstance(entry, Response):
            self.reported_usage = entry.usage if entry.usage.input_tokens else self.reported_usage
            self.call_ids.update([call.id for call in entry.tool_calls])
            if entry.tool_calls and self.run.outcome is not None:
                self._view.close_calls()  # The calls of a refused reply, or of a wrap-up, never run.
        elif isinstance(entry, Compacted):
            self.reported_usage = None
        elif isinstance(entry, Plan):
            self.plan = entry
        elif isinstance(entry, Note) and entry.source == DATE:
            self.date_told = entry.text

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> list[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | list[Entry]:
        return self._entries[index]
