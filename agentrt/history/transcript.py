"""The transcript: frozen entries, only ever appended to, and the only state that a run has.

Everything derived from it is folded as entries arrive, so a turn's work does not grow with the history. A store keeps
that state as a checkpoint, and may give a transcript that has only the entries after it. The earlier ones are read when
something asks for them.

To fold more state, add a typed field to `Transcript`, or write a `checkpointed` fold. A checkpoint holds every field
that is not transient, and one that other code wrote is not used, so nothing else needs to change.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Protocol, TypeVar, overload

import attrs
from attrs import define, field

from agentrt.core.approvals import ApprovalDecision, PendingCall
from agentrt.core.compaction import Compacted
from agentrt.core.entries import Entry, Handoff, Rewind, RunEnd, RunStart, Spend, ToolStart
from agentrt.core.errors import ConfigError
from agentrt.core.messages import DATE, Message, Note, Response, ToolResult, UserMessage
from agentrt.core.plan import Plan
from agentrt.core.usage import Usage
from agentrt.history.prefix import LastPrompt
from agentrt.history.state import Phase, RunState
from agentrt.history.view import OpenCall, View
from agentrt.history.withholding import SinceLastReply, Withheld, was_refused, withhold


class Fold(Protocol):
    """State that is worked out from a transcript, one entry at a time. See `Transcript.fold`."""

    def add(self, entry: Entry, /) -> None:
        """Take the next entry. Each is given once, in order."""


F = TypeVar("F", bound=Fold)
CHECKPOINTED: dict[str, tuple[Any, bool]] = {}
"""By name, each class that `checkpointed` has marked, and its `whole`."""
_GOING_ON = Note("The run goes on, and tools can be used again. Finish the task.", "resumed")
_NO_PLAN = Plan()
_TRANSIENT = {"transient": True}


def checkpointed(*, whole: bool = False) -> Callable[[type[F]], type[F]]:
    """Mark a class for `Transcript.fold`, so that stores keep its state and it needs no old entries.

    It must be made with `attrs.define`, and its fields need types that JSON can hold: scalars, lists, sets, dicts with
    text keys, entries, and other such classes. `whole` is the one that `fold` is called with.
    """

    def mark(kind: type[F]) -> type[F]:
        _check_fields(kind)
        CHECKPOINTED[f"{kind.__module__}.{kind.__qualname__}"] = kind, whole
        return kind

    return mark


def _check_fields(kind: Any) -> None:
    if not attrs.has(kind) or hasattr(kind(), "__dict__"):
        raise ConfigError(f"{kind.__name__} must be made with attrs.define, so that all its state is in fields")
    if any(each.type is None for each in attrs.fields(kind)):
        raise ConfigError(f"every field of {kind.__name__} needs a type, or it would not be read back as it was")


class Earlier(Protocol):
    """The entries before a checkpoint, which are still in their store."""

    async def read(self) -> Transcript | Earlier:
        """A transcript of just those entries, or something that can give one without the store."""

    def read_blocking(self) -> Transcript:
        """That transcript, for code that cannot await."""


class _KeptFold:
    """A fold's state, and the position of the first entry that it has not seen."""

    __slots__ = ("position", "state")

    def __init__(self, state: Any, position: int) -> None:
        self.state = state
        self.position = position


@define(init=False, eq=False, repr=False, getstate_setstate=False)
class Transcript(Sequence[Entry]):
    """A conversation's entries, and what is folded from them. To add an entry, use `RunContext.append`.

    In a long stored conversation, the old entries are read on first use. `await transcript.load()` reads them without
    blocking the event loop.
    """

    run: RunState = field(factory=RunState)
    """The state of the newest run."""
    plan: Plan = _NO_PLAN
    """The newest plan, which is empty until the model makes one."""
    reported_usage: Usage | None = None
    """The usage of the newest reply, unless it used a hosted tool or a compaction has come since."""
    date_line: str | None = None
    """The date in the system prompt. It never changes, since providers cache by prefix."""
    date_told: str | None = None
    """That line, or the newest note with a later date."""
    withheld: Withheld | None = None
    """What the newest start left out of the prompt, because the run before was refused for it."""
    call_ids: set[str] = field(factory=set)
    """The id of every call so far, so that none is used twice."""
    decided_ids: set[str] = field(factory=set)
    """The id of every approval that has been answered."""
    prompt_count: int = 0
    """How many user messages it has, in the prompt or not."""
    keyed_prompts: dict[str, int] = field(factory=dict)
    """By its `key`, the position of each user message that has one and is not withdrawn."""
    last_prompt: LastPrompt = field(factory=LastPrompt)
    """Checksums of the newest request, by which a miss of the host's cache is explained."""
    _handoff: Handoff | None = None
    _handoff_before: Handoff | None = None
    _view: View = field(factory=View)
    _since_last_reply: SinceLastReply = field(factory=SinceLastReply)
    _run_position: int = 0

    _entries: list[Entry] = field(factory=list, metadata=_TRANSIENT)
    """All the entries or, if the transcript was made from a checkpoint, those after it."""
    _offset: int = field(default=0, metadata=_TRANSIENT)
    """How many entries come before those."""
    _earlier: Earlier | Transcript | None = field(default=None, metadata=_TRANSIENT)
    """Where the earlier entries are, until they have been read. Only this changes then, so a thread may do it."""
    _checkpointed: int = field(default=0, metadata=_TRANSIENT)
    """How many entries the newest checkpoint stands for."""
    _run_folds: dict[object, _KeptFold] = field(factory=dict, metadata=_TRANSIENT)
    _conversation_folds: dict[object, _KeptFold] = field(factory=dict, metadata=_TRANSIENT)

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.__attrs_init__()  # type: ignore[attr-defined,unused-ignore]
        for entry in entries:
            self._add(entry)

    @property
    def messages(self) -> tuple[Message, ...]:
        """The prompt for the next turn."""
        return self._view.messages()

    @property
    def hidden_messages(self) -> list[Message]:
        """Large results, and what compactions have taken out of the prompt or shortened, in the order of hiding."""
        if not self._offset:
            return self._view.hidden
        return self._read_earlier().hidden_messages + self._view.hidden

    @property
    def hidden_count(self) -> int:
        """The length of `hidden_messages`, which is known without reading old entries."""
        return self._view.hidden_count

    @property
    def is_compacted(self) -> bool:
        """Whether a compaction has hidden or shortened a message."""
        return self._view.is_compacted

    @property
    def has_previews(self) -> bool:
        """Whether a large result has been given a preview, so that the model needs `recall`."""
        return bool(self._view.previewed)

    def is_previewed(self, message: Message) -> bool:
        """Whether this is a large result for which a preview stands. One that was sent whole after all is not."""
        if not isinstance(message, ToolResult) or message.preview is None:
            return False
        return message.call_id in self._view.previewed

    @property
    def unseen_previews(self) -> tuple[str, ...]:
        """The call ids of the previews that no model has replied to."""
        return tuple(self._view.unseen)

    def open_call(self, call_id: str) -> OpenCall | None:
        """The one of `open_calls` that has this id, if there is one."""
        call = self._view.calls.get(call_id)
        return call if call is not None and call.result is None else None

    @property
    def awaits_answer(self) -> bool:
        """Whether the model has something to reply to: open calls, or a message after its last reply."""
        return self._view.awaits_answer()

    @property
    def ends_with_wrap_up_note(self) -> bool:
        """Whether the prompt ends with the note that asks for a wrap-up, so that no model has replied to it."""
        return self._view.ends_with_wrap_up_note()

    @property
    def open_calls(self) -> list[OpenCall]:
        """The newest reply's calls that have no result yet."""
        calls = self._view.calls
        return [call for call in calls.values() if call.result is None] if calls else []

    @property
    def pending(self) -> tuple[PendingCall, ...]:
        """The calls that wait for an approval. A fork has none: an approval is used once."""
        if not self.run.belongs_here:
            return ()
        return tuple(copy.deepcopy(request) for call in self.open_calls for request in call.pending)

    @property
    def unchecked(self) -> list[UserMessage]:
        """The user's messages that no model has replied to and no `input_validator` has passed, oldest first."""
        return self._view.unchecked()

    @property
    def handoff(self) -> Handoff | None:
        """The newest handoff that is in force. Open calls stay with the agent that made them."""
        return self._handoff if self.coming_handoff is None else self._handoff_before

    @property
    def coming_handoff(self) -> Handoff | None:
        """A handoff by one of the newest reply's calls, while some of those have no result."""
        if self._handoff is not None and self._handoff.call_id in self._view.calls:
            return self._handoff
        return None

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
        for entry in self._since(kept.position):
            state.add(entry)
        kept.position = self._offset + len(self._entries)
        folds[factory] = kept
        return state

    async def load(self) -> None:
        """Read the entries that are still in the store, so that no later use blocks the event loop."""
        if not isinstance(self._earlier, Transcript | None):
            self._earlier = await self._earlier.read()

    def _read_earlier(self) -> Transcript:
        earlier = self._earlier
        assert earlier is not None
        if not isinstance(earlier, Transcript):
            earlier = earlier.read_blocking()
            self._earlier = earlier
        return earlier

    def _since(self, position: int) -> list[Entry]:
        if position < self._offset:
            return self._read_earlier()[position:] + self._entries
        return self._entries[position - self._offset :]

    def _follow_checkpoint(self, count: int, earlier: Earlier, folds: dict[str, Any]) -> None:
        """Stand for the `count` entries that this state, and these `checkpointed` folds, were made from."""
        self._offset = count
        self._checkpointed = count
        self._earlier = earlier
        for name, state in folds.items():
            kind, whole = CHECKPOINTED[name]
            kept = self._conversation_folds if whole else self._run_folds
            kept[kind] = _KeptFold(state, count)

    def _add(self, entry: Entry) -> None:
        self._entries.append(entry)
        if type(entry) is Spend:  # Every attempt has one, and it changes no message.
            self.run.totals.add(entry)
            if entry.prompt is not None:
                self.last_prompt.add(entry)
            return
        self._view.add(entry)
        if type(entry) is ToolStart:  # The same goes for these, once the view has them.
            self.run.totals.add(entry)
            return
        if isinstance(entry, RunStart):
            self._add_start(entry)
        elif isinstance(entry, RunEnd):
            self.run.stop(entry, has_pending=any(call.pending for call in self.open_calls))
        else:
            self.run.add(entry)
        if type(entry) is ToolResult:  # These are frequent too, and change nothing below.
            return
        self._since_last_reply.add(entry)
        if isinstance(entry, Response):
            if entry.hosted_calls:  # The host counts the prompt again after each call, so the sum is not its size.
                self.reported_usage = None
            elif entry.usage.input_tokens:
                self.reported_usage = entry.usage
            self.call_ids.update([call.id for call in entry.tool_calls])
            if entry.tool_calls and self.run.phase is Phase.ANSWERED:
                self._view.close_calls()  # The calls of a refused reply, or of a wrap-up, never run.
        elif isinstance(entry, UserMessage):
            self.prompt_count += 1
            if entry.key is not None:
                self.keyed_prompts[entry.key] = len(self) - 1
        elif isinstance(entry, Compacted):
            self.reported_usage = None
        elif isinstance(entry, Plan):
            self.plan = entry
        elif isinstance(entry, Note) and entry.source == DATE:
            self.date_told = entry.text
        elif isinstance(entry, ApprovalDecision):
            self.decided_ids.add(entry.id)
        elif isinstance(entry, Handoff):
            self._handoff_before = self._handoff
            self._handoff = entry
        elif isinstance(entry, Rewind):
            self._add_rewind(entry)

    def _add_rewind(self, rewind: Rewind) -> None:
        """The run is withdrawn. What its tools did, such as a plan or a handoff, stands."""
        self.run = RunState()
        self.reported_usage = None
        self._since_last_reply = SinceLastReply()
        self.keyed_prompts = {key: at for key, at in self.keyed_prompts.items() if at < rewind.position}

    def _add_start(self, start: RunStart) -> None:
        self.withheld = None
        if start.resumed:
            was_told_to_wrap_up = self.run.wrap_up is not None and not (self.run.end and self.run.end.withdraws_note)
            self.run.resume(start)
            if was_told_to_wrap_up and self.run.wrap_up is None:
                self._view.add(_GOING_ON)
            return
        end = self.run.end
        if end is not None and was_refused(end) and not self.run.refused_input:
            messages, self.withheld = withhold(self._view.messages(), end, self._since_last_reply)
            self._view.replace(messages)
        self.run = RunState.started(start)
        self._run_position = len(self) - 1
        self._run_folds = {}
        if start.date_line not in (None, self.date_line):
            self.date_line = start.date_line
            self.date_told = start.date_line

    def __len__(self) -> int:
        return self._offset + len(self._entries)

    def __iter__(self) -> Iterator[Entry]:
        if not self._offset:
            return iter(self._entries)
        return chain(self._read_earlier(), self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is made from the entries alone, so it holds neither the store nor anyone's folds."""
        return Transcript, (list(self),)

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> list[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | list[Entry]:
        if not self._offset:
            return self._entries[index]
        wanted = range(len(self))[index]
        if isinstance(wanted, range):
            return [self[position] for position in wanted]
        if wanted < self._offset:
            return self._read_earlier()[wanted]
        return self._entries[wanted - self._offset]
