"""What a chat page shows of each entry. No later entry changes an item or adds one before it, but a `Rewind` hides."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Literal, TypeAlias

from attrs import define, field, frozen

from agentrt.core.approvals import ApprovalDecision, ApprovalRequest, Decision
from agentrt.core.compaction import Compacted
from agentrt.core.entries import Entry, Fork, Refusal, RunEnd, RunStart, WrapUpStart
from agentrt.core.hosted import Citation, HostedCall, HostedKind
from agentrt.core.media import Media
from agentrt.core.messages import Outcome, Response, ToolCall, ToolResult, UserMessage
from agentrt.core.verdicts import StopCause
from agentrt.history.view import View

Role = Literal["user", "assistant"]
"""Who a message on a chat page is from."""


@frozen
class _Item:
    id: str
    """Names the item for `before=` and `after=`. It never changes, even in a fork or after saving."""
    run_id: str | None = field(default=None, kw_only=True, eq=False)
    """The run that it belongs to, as that run's events name it. `None` if it was added between runs."""


@frozen
class ChatMessage(_Item):
    """One bubble of a chat page. Its `id` also serves `fork(before=...)`."""

    kind: ClassVar[Literal["message"]] = "message"
    """Tells the kinds of `ChatItem` apart."""
    role: Role
    """Who it is from: `"user"` or `"assistant"`."""
    text: str = field(repr=False)
    """What the bubble shows."""
    media: tuple[Media, ...] = ()
    """A prompt's files, or the images that the model made."""
    incomplete: bool = False
    """The answer was cut short or cancelled."""
    agent: str | None = field(default=None, eq=False)
    """The name of the agent that said it, if it has one."""
    key: str | None = field(default=None, eq=False, repr=False)
    """The id that an AG-UI or AI SDK client gave a prompt."""
    citations: tuple[Citation, ...] = ()
    """An answer's sources, with offsets into `text`."""


@frozen
class ChatCall(_Item):
    """The model calls a tool. A `ChatResult` follows once the call has ended, or can no longer run."""

    kind: ClassVar[Literal["call"]] = "call"
    """Tells the kinds of `ChatItem` apart."""
    call_id: str
    """What the call's result, approvals and events know it by."""
    name: str = field(repr=False)
    """The tool's name as the model wrote it. There may be no such tool."""
    arguments: dict[str, Any] = field(repr=False, hash=False)
    """The arguments as JSON values."""
    malformed: str | None = field(default=None, repr=False)
    """What the model wrote, if that was not a JSON object."""
    agent: str | None = field(default=None, eq=False)
    """The name of the agent that made the call, if it has one."""


@frozen
class ChatHostedCall(_Item):
    """The model's host ran a tool for a reply. It follows that reply's message, if any, and has no `ChatResult`."""

    kind: ClassVar[Literal["hosted"]] = "hosted"
    """Tells the kinds of `ChatItem` apart."""
    name: HostedKind
    """What the call did, such as `"web_search"`."""
    arguments: dict[str, Any] = field(repr=False, hash=False)
    """What the host says of its input."""


@frozen
class ChatResult(_Item):
    """A tool call has ended, or the conversation has gone on without it. None of its approvals waits any more."""

    kind: ClassVar[Literal["result"]] = "result"
    """Tells the kinds of `ChatItem` apart."""
    call_id: str
    """That of the `ChatCall`."""
    name: str = field(repr=False)
    """The name of the tool that was called."""
    outcome: Outcome
    """How the call ended. One that was left open is `"rejected"`, or `"unknown"` if it had started."""
    text: str = field(repr=False)
    """What the model was told."""
    media: tuple[Media, ...] = ()
    """The files that it was given."""


@frozen
class ChatApproval(_Item):
    """A person is asked to approve a call. If they decide, a `ChatDecision` follows."""

    kind: ClassVar[Literal["approval"]] = "approval"
    """Tells the kinds of `ChatItem` apart."""
    approval_id: str
    """The id of the `PendingCall`."""
    call_id: str
    """The `ChatCall` that waits. If a sub-agent asks, it is the call of that sub-agent."""
    name: str
    """The name of the tool that would run."""
    arguments: dict[str, Any] = field(repr=False, hash=False)
    """The arguments that it would run with."""
    time: float
    """When it was asked, in seconds since the epoch."""


@frozen
class ChatDecision(_Item):
    """A person has decided on an approval."""

    kind: ClassVar[Literal["decision"]] = "decision"
    """Tells the kinds of `ChatItem` apart."""
    approval_id: str
    """That of the `ChatApproval`."""
    call_id: str
    """The `ChatCall` that waited."""
    decision: Decision
    """`"approve"`, `"deny"` or `"answer"`. An answer is in the call's result."""
    by: str | None
    """Who decided, if the application said."""
    reason: str | None = field(repr=False)
    """Why it was denied, if they said."""
    time: float
    """When it was recorded, in seconds since the epoch."""
    arguments: dict[str, Any] | None = field(default=None, repr=False, hash=False)
    """The approver's own arguments, if they gave any."""


@frozen
class ChatStop(_Item):
    """A run has failed, been cancelled or stopped short. If it is resumed, more items with its id follow."""

    kind: ClassVar[Literal["stop"]] = "stop"
    """Tells the kinds of `ChatItem` apart."""
    cause: StopCause
    """Why it stopped. It is never `COMPLETED` or `AWAITING_APPROVAL`."""
    error: str | None
    """The class name of the exception that ended it, if one did."""
    time: float
    """When it stopped, in seconds since the epoch."""


ChatItem: TypeAlias = ChatMessage | ChatCall | ChatHostedCall | ChatResult | ChatApproval | ChatDecision | ChatStop
"""Anything that `messages(activity=True)` gives."""


def chat_message(position: int, entry: Entry, run_id: str | None) -> ChatMessage | None:
    """The bubble for the entry at `position`, if it has one."""
    if isinstance(entry, UserMessage):
        return ChatMessage(str(position), "user", entry.text, entry.media, key=entry.key, run_id=run_id)
    if isinstance(entry, Response) and (entry.text.strip() or entry.media):
        return ChatMessage(
            str(position),
            "assistant",
            entry.text,
            entry.media,
            entry.is_incomplete,
            entry.agent,
            citations=entry.citations,
            run_id=run_id,
        )
    if isinstance(entry, Refusal):
        return ChatMessage(str(position), "assistant", entry.text, agent=entry.agent, run_id=run_id)
    return None


@define(eq=False, repr=False)
class _Calls(View):
    """A view that also tells which calls it has closed without a result."""

    stand_ins: list[ToolResult] = field(factory=list)

    def close_calls(self) -> None:
        self.stand_ins += [call.result_so_far() for call in self.calls.values() if call.result is None]
        super().close_calls()


class Activity:
    """Turns entries into items, in order. It must first be given the entries since the last two replies."""

    def __init__(self) -> None:
        self._calls = _Calls()
        self._is_wrapping_up = False

    def items(self, position: int, entry: Entry, run_id: str | None) -> list[ChatItem]:
        """All that a page shows of the next entry. The ids of its calls and stand-in results end in `.1`, `.2` etc."""
        item = chat_message(position, entry, run_id) or _activity(str(position), entry, run_id)
        items: list[ChatItem] = [] if item is None else [item]
        agent = entry.agent if isinstance(entry, Response) else None
        for number, part in enumerate(self._parts(entry), 1):
            items.append(_part(f"{position}.{number}", part, run_id, agent))
        return items

    def _parts(self, entry: Entry) -> list[HostedCall | ToolCall | ToolResult]:
        """The entry's calls, and the results that stand in for the calls which it closes."""
        if isinstance(entry, Fork):
            self._calls.close_calls()
        elif not isinstance(entry, Compacted):  # That needs the whole prompt, and changes no call.
            self._calls.add(entry)
        parts: list[HostedCall | ToolCall | ToolResult] = [*self._take_stand_ins()]
        if isinstance(entry, Response):
            is_last = self._is_wrapping_up or entry.finish == "content_filter"
            if is_last and entry.stopped_by is not StopCause.CANCELLED:
                self._calls.close_calls()
            parts += [*entry.hosted_calls, *entry.tool_calls, *self._take_stand_ins()]
        # Only the whole run tells whether a resumption lifts a wrap-up, so the next prompt closes its calls.
        if isinstance(entry, Response | RunStart | WrapUpStart):
            self._is_wrapping_up = isinstance(entry, WrapUpStart)
        return parts

    def _take_stand_ins(self) -> list[ToolResult]:
        stand_ins = self._calls.stand_ins
        self._calls.stand_ins = []
        return stand_ins


def _part(
    item_id: str, part: HostedCall | ToolCall | ToolResult, run_id: str | None, agent: str | None = None
) -> ChatItem:
    if isinstance(part, HostedCall):
        return ChatHostedCall(item_id, part.kind, copy.deepcopy(part.input), run_id=run_id)
    if isinstance(part, ToolResult):
        return ChatResult(item_id, part.call_id, part.name, part.outcome, part.text, part.media, run_id=run_id)
    return ChatCall(item_id, part.id, part.name, part.detached().arguments, part.malformed, agent, run_id=run_id)


def _activity(item_id: str, entry: Entry, run_id: str | None) -> ChatItem | None:
    if isinstance(entry, ToolResult):
        return _part(item_id, entry, run_id)
    if isinstance(entry, ApprovalRequest):
        asked = copy.deepcopy(entry.call)
        return ChatApproval(item_id, asked.id, entry.call_id, asked.name, asked.arguments, entry.time, run_id=run_id)
    if isinstance(entry, ApprovalDecision):
        reason = entry.text if entry.decision == "deny" and isinstance(entry.text, str) else None
        return ChatDecision(
            item_id,
            entry.id,
            entry.call_id,
            entry.decision,
            entry.by,
            reason,
            entry.time,
            copy.deepcopy(entry.arguments),
            run_id=run_id,
        )
    if isinstance(entry, RunEnd) and entry.cause not in (StopCause.COMPLETED, StopCause.AWAITING_APPROVAL):
        return ChatStop(item_id, entry.cause, entry.error, entry.time, run_id=run_id)
    return None
