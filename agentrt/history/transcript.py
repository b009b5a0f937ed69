"""The transcript: frozen entries, only ever appended to, and the only state that a run has.

Everything derived from it is folded as entries arrive, so a turn's work does not grow with the history.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar, overload

from agentrt.core.approvals import PendingCall
from agentrt.core.compaction import Compacted
from agentrt.core.entries import Entry, RunEnd, RunStart, Spend
from agentrt.core.messages import DATE, Message, Note, Response
from agentrt.core.plan import Plan
from agentrt.core.usage import Usage
from agentrt.history.state import Phase, RunState
from agentrt.history.view import OpenCall, View
from agentrt.history.withholding import Withheld, was_refused, withhold


class Fold(Protocol):
    """State that is worked out from a transcript, one entry at a time. See `Transcript.fold`."""

    def add(self, entry: Entry, /) -> None:
        """Take the next entry. Each is given once, in order."""


F = TypeVar("F", bound=Fold)
_GOING_ON = Note("The run goes on, and tools can be used again. Finish the task.", "resumed")


class _KeptFold:
    """A fold's state, and the position of the first entry that it has not seen."""

    __slots__ = ("position", "state")

    def __init__(self, state: Any, position: int) -> None:
        self.state = state
        self.position = position


class Transcript(Sequence[Entry]):
    """A conversation's entries, and what is folded from them. To add an entry, use `RunContext.append`."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.run = RunState()
        """The state of the newest run."""
        self.plan = Plan()
        """The newest plan, which is empty until the model makes one."""
        self.reported_usage: Usage | None = None
        """The usage of the newest reply, unless a compaction has come since."""
        self.date_line: str | None = None
        """The date in the system prompt. It never changes, since providers cache by prefix."""
        self.date_told: str | None = None
        """That line, or the newest note with a later date."""
        self.withheld: Withheld | None = None
        """What the newest start left out of the prompt, because the run before was refused for it."""
        self.call_ids: set[str] = set()
        """The id of every call so far, so that none is used twice."""
        self._entries: list[Entry] = []
        self._view = View()
        self._run_position = 0
        self._run_folds: dict[object, _KeptFold] = {}
        self._conversation_folds: dict[object, _KeptFold] = {}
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
    def awaits_answer(self) -> bool:
        """Whether the model has something to reply to: open calls, or a message after its last reply."""
        return self._view.awaits_answer()

    @property
    def open_calls(self) -> list[OpenCall]:
        """The newest reply's calls that have no result yet."""
        return [call for call in self._view.calls.values() if call.result is None]

    @property
    def pending(self) -> tuple[PendingCall, ...]:
        """The calls that wait for an approval. A fork has none: an approval is used once."""
        if not self.run.belongs_here:
            return ()
        return tuple(copy.deepcopy(request) for call in self.open_calls for request in call.pending)

    def fold(self, factory: Callable[[], F], *, whole: bool = False) -> F:
        """The object made by `factory`, after its `add` has seen each entry of the newest run once.

        With `whole`, it sees those of every run. The object is kept under `factory`, so pass the same one each time.
        """
        folds = self._conversation_folds if whole else self._run_folds
        kept = folds.get(factory)
        if kept is None:
            first = 0 if whole else self._run_position
            kept = _KeptFold(factory(), first)
        state: F = kept.state
        for entry in self._entries[kept.position :]:
            state.add(entry)
        kept.position = len(self._entries)
        folds[factory] = kept
        return state

    def _add(self, entry: Entry) -> None:
        self._entries.append(entry)
        if type(entry) is Spend:  # Every attempt has one, and it changes only the totals.
            self.run.totals.add(entry)
            return
        self._view.add(entry)
        if isinstance(entry, RunStart):
            self._add_start(entry)
        elif isinstance(entry, RunEnd):
            self.run.stop(entry, has_pending=any(call.pending for call in self.open_calls))
        else:
            self.run.add(entry)
        if isinstance(entry, Response):
            if entry.usage.input_tokens:
                self.reported_usage = entry.usage
            self.call_ids.update([call.id for call in entry.tool_calls])
            if entry.tool_calls and self.run.phase is Phase.ANSWERED:
                self._view.close_calls()  # The calls of a refused reply, or of a wrap-up, never run.
        elif isinstance(entry, Compacted):
            self.reported_usage = None
        elif isinstance(entry, Plan):
            self.plan = entry
        elif isinstance(entry, Note) and entry.source == DATE:
            self.date_told = entry.text

    def _add_start(self, start: RunStart) -> None:
        self.withheld = None
        if start.resumed:
            was_wrapping_up = self.run.wrap_up is not None
            self.run.resume(start)
            if was_wrapping_up and self.run.wrap_up is None:
                self._view.add(_GOING_ON)
            return
        end = self.run.end
        if end is not None and was_refused(end):
            messages, self.withheld = withhold(self._view.messages(), end, self._entries[:-1])
            self._view.replace(messages)
        self.run = RunState(start)
        self._run_position = len(self._entries) - 1
        self._run_folds = {}
        if start.date_line not in (None, self.date_line):
            self.date_line = start.date_line
            self.date_told = start.date_line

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
