"""The prompt, as a view of the transcript.

It is valid to send at any point: every call is followed by its result, in call order, with nothing in between.
"""

from __future__ import annotations

from typing import Any, TypeGuard

from attrs import define, evolve, field

from agentrt._util.jsonio import dumps
from agentrt.core.approvals import ApprovalDecision, ApprovalRequest, PendingCall
from agentrt.core.compaction import Compacted
from agentrt.core.entries import (
    ChildEntry,
    Entry,
    InputChecked,
    Refusal,
    Rewind,
    RunEnd,
    RunStart,
    SentWhole,
    ToolStart,
    WrapUpStart,
)
from agentrt.core.messages import WRAP_UP, Message, Note, Response, ToolCall, ToolResult, UserMessage

_INTERRUPTED = Note("The answer above was interrupted, and is incomplete.", "interrupted")


@define
class OpenCall:
    """A call of the newest reply, until all of that reply's calls have results."""

    call: ToolCall
    """The call as the model made it."""
    cut: bool
    """Whether the reply may have ended in the middle of this call. Such a call never runs."""
    offered: bool
    """Whether the request offered the tool that is called."""
    fingerprint: str | None
    """That of the tool which the call is bound to. A call of an unknown tool, or from stored format 1, has none."""
    started: bool = False
    """Whether a `ToolStart` is on record, so that the tool may have had its effect."""
    result: ToolResult | None = None
    """The call's result, once it has one."""
    requests: list[PendingCall] = field(factory=list)
    """Every approval that was asked for on this call's behalf, decided or not."""
    request_fingerprints: dict[str, str | None] = field(factory=dict)
    """By approval id, the fingerprint of the tool that the approval was asked for."""
    child_entries: list[Entry] = field(factory=list)
    """The transcript of the sub-agent that serves this call, if one does."""
    decisions: dict[str, ApprovalDecision] = field(factory=dict)
    """By approval id, the decisions so far."""

    @property
    def pending(self) -> list[PendingCall]:
        """The requests that have no decision yet."""
        return [request for request in self.requests if request.id not in self.decisions]

    @property
    def own_requests(self) -> list[PendingCall]:
        """Those for this call itself, which have its id, then `id#2` and so on. Any others are a sub-agent's."""
        return [asked for asked in self.requests if self.call.id in (asked.id, asked.id.rpartition("#")[0])]

    @property
    def edited_arguments(self) -> dict[str, Any] | None:
        """The newest arguments that an approver gave in place of the model's."""
        decisions = (self.decisions.get(asked.id) for asked in reversed(self.own_requests))
        return next((each.arguments for each in decisions if each is not None and each.arguments is not None), None)

    def add_request(self, request: ApprovalRequest) -> None:
        """Note a request for approval. One that is made again voids its decision, so that the call waits once more."""
        asked = request.call
        if asked.id not in self.request_fingerprints:
            self.requests.append(asked)
        self.request_fingerprints[asked.id] = request.fingerprint
        self.decisions.pop(asked.id, None)

    def as_told(self, *, whole: bool = False) -> ToolResult:
        """`result_so_far` as the model gets it, which says so if an approver edited the call.

        A large result has its preview in place of its text, unless it is wanted `whole`.
        """
        result = self.result_so_far()
        if result.preview is not None:
            text = result.preview.text
            shortened = (text, *result.media) if result.media else text
            result = evolve(result, content=result.content if whole else shortened, preview=None)
        if not self.decisions or self.edited_arguments is None or not (edit := self._edit()):
            return result
        line = f"[The person who approved this call {edit}]\n"
        return evolve(result, content=(line, *result.content) if result.media else line + result.text)

    def _edit(self) -> str:
        """How the approved arguments differ from those first shown. The others may be middleware's secrets."""
        first = self.own_requests[0]
        last = self.own_requests[-1]
        decision = self.decisions.get(last.id)
        if decision is None or decision.decision != "approve":
            return ""
        approved = last.arguments if decision.arguments is None else decision.arguments
        changed = {key: value for key, value in approved.items() if first.arguments.get(key, ...) != value}
        edits = []
        if changed:
            edits.append(f"changed these arguments: {dumps(changed).decode()}")
        if removed := [key for key in first.arguments if key not in approved]:
            edits.append(f"left these out: {dumps(removed).decode()}")
        return ", and ".join(edits)

    def result_so_far(self) -> ToolResult:
        """The call's result or, if it has none, what the model is told when the conversation goes on without one."""
        if self.result is not None:
            return self.result
        if self.started and self.pending:
            names = ", ".join(request.name for request in self.pending)
            return ToolResult.unknown(self.call, f"stopped at {names}, which the user did not approve and did not run")
        if self.started:
            return ToolResult.unknown(self.call)
        why = "the run ended first"
        if self.pending:
            why = "it was denied, as the user went on without approving it"
        return ToolResult.rejected(self.call, f"The tool was not run: {why}.")


@define(eq=False, repr=False)
class View:
    """Folds entries into the messages that a model is sent."""

    calls: dict[str, OpenCall] = field(factory=dict)
    """By id, the newest reply's calls. It is emptied once they all have results."""
    hidden: list[Message] = field(factory=list, metadata={"transient": True})
    """Large results, and what compactions have hidden or shortened. It starts anew at a checkpoint."""
    hidden_count: int = 0
    """How many messages have been hidden, those before a checkpoint included."""
    is_compacted: bool = False
    """Whether a compaction has hidden any."""
    previewed: set[str] = field(factory=set)
    """The call ids of the large results that were given a preview, and were not sent whole after all."""
    unseen: dict[str, ToolResult] = field(factory=dict)
    """By call id, the whole form of each result with a preview that no model has replied to."""
    _messages: list[Message] = field(factory=list)
    _after_calls: list[Message] = field(factory=list)
    """Messages that came while calls were open. They go after the results."""
    _unfinished: int = 0
    """How many of `calls` have no result yet."""
    _last_checked: int | None = None
    """Within a series of checks, the position that the next one starts from, so that the series takes linear time."""

    def awaits_answer(self) -> bool:
        """Whether the model has something to reply to: open calls, or a message after its last reply."""
        if self.calls:
            return True
        if not self._messages:
            return False
        last = self._messages[-1]
        return not isinstance(last, Response) and last != _INTERRUPTED

    def messages(self) -> tuple[Message, ...]:
        """The prompt as it stands. A call that has no result yet is given one that says so."""
        if not self.calls:
            return tuple(self._messages)
        return (*self._messages, *(call.as_told() for call in self.calls.values()), *self._after_calls)

    def add(self, entry: Entry) -> None:
        """Take the transcript's next entry."""
        if type(entry) is InputChecked:
            self._add_check(entry)
            return
        self._last_checked = None
        if isinstance(entry, Response):
            self._add_reply(entry)
        elif isinstance(entry, ToolResult):
            self._add_result(entry)
        elif isinstance(entry, ToolStart):
            if entry.call_id in self.calls:
                self.calls[entry.call_id].started = True
        elif isinstance(entry, UserMessage | Note):
            self._end_pause()
            if self.calls:
                self._after_calls.append(entry)
            else:
                self._messages.append(entry)
        elif isinstance(entry, ChildEntry):
            if entry.call_id in self.calls:
                self.calls[entry.call_id].child_entries.append(entry.entry)
        elif isinstance(entry, ApprovalRequest):
            if entry.call_id in self.calls:
                self.calls[entry.call_id].add_request(entry)
        elif isinstance(entry, ApprovalDecision):
            if entry.call_id in self.calls:
                self.calls[entry.call_id].decisions[entry.id] = entry
        elif isinstance(entry, Compacted):
            self._compact(entry)
        elif isinstance(entry, Rewind):
            self.close_calls()
            self._messages[entry.kept :] = entry.added
        elif isinstance(entry, SentWhole):
            self._send_whole(entry.call_ids)
        elif isinstance(entry, WrapUpStart | Refusal):
            self.close_calls()
        elif isinstance(entry, RunStart) and entry.resumed:
            self._forget_unfinished_answer()
        elif isinstance(entry, RunStart):
            self.close_calls()
        elif isinstance(entry, RunEnd) and entry.withdraws_note and self.ends_with_wrap_up_note():
            self._messages.pop()

    def ends_with_wrap_up_note(self) -> bool:
        """Whether the model has been told to wrap up, and has not replied."""
        last = self._messages[-1] if self._messages else None
        return isinstance(last, Note) and last.source == WRAP_UP

    def unchecked(self) -> list[UserMessage]:
        """The user's messages that no model has replied to and no input validator has passed, oldest first."""
        return [message for message in self._messages[self._after_model() :] if _is_unchecked(message)]

    def _after_model(self) -> int:
        """The position just after the newest reply that a model gave."""
        for position in reversed(range(len(self._messages))):
            message = self._messages[position]
            if isinstance(message, Response) and message.model:
                return position + 1
        return 0

    def replace(self, messages: list[Message]) -> None:
        """Put these in place of the prompt. There must be no open calls."""
        kept = set(map(id, messages))
        for message in self._messages:
            if isinstance(message, ToolResult) and id(message) not in kept:
                self.unseen.pop(message.call_id, None)  # Its whole form would bring back what was left out.
        self._messages = messages

    def close_calls(self) -> None:
        """Put the open calls' results into the prompt for good, with a stand-in for each that is missing."""
        self._messages += map(OpenCall.as_told, self.calls.values())
        self._messages += self._after_calls
        self.calls = {}
        self._after_calls = []

    def _add_check(self, check: InputChecked) -> None:
        if check.position is not None:
            self._pass(check, check.position)
            return
        start = self._after_model() if self._last_checked is None else self._last_checked
        for position in range(start, len(self._messages)):
            message = self._messages[position]
            if _is_unchecked(message):
                if check.refused:
                    del self._messages[position]
                else:
                    self._pass(check, position)
                self._last_checked = position
                return

    def _pass(self, check: InputChecked, position: int) -> None:
        """Mark the message at `position` as checked, and give it the validators' replacement, if there is one."""
        message = self._messages[position]
        assert isinstance(message, UserMessage)
        agents = (*message.checked_by, *check.agents)
        self._messages[position] = UserMessage(check.replacement or message.content, is_checked=True, checked_by=agents)

    def _compact(self, compacted: Compacted) -> None:
        before = self._messages
        self._messages = compacted.apply(before)
        shown = set(map(id, self._messages))
        for message in before:
            if id(message) not in shown and not isinstance(message, Note):
                self.hidden.append(message)
                self.hidden_count += 1
                self.is_compacted = True
                message.memo.clear()  # Its wire form will not be needed again.

    def _end_pause(self) -> None:
        """A paused turn that will not be continued keeps only its text, since hosts refuse its unfinished blocks."""
        texts = []
        while self._messages:
            last = self._messages[-1]
            if not isinstance(last, Response) or not last.paused or last.tool_calls:
                break
            texts.append(last.text)
            self._messages.pop()
        text = "".join(reversed(texts))
        if text.strip():
            self._messages.append(Response(text))

    def _add_reply(self, reply: Response) -> None:
        if self.calls:
            self.close_calls()
        if reply.is_blank:
            return  # Hosts refuse a blank message.
        if self.unseen:
            self.unseen = {}
        self._messages.append(reply)
        if reply.stopped_by is not None and not reply.tool_calls:
            self._messages.append(_INTERRUPTED)
        # A call that was cut can look whole. So if the reply ended early, its last call counts as cut, and so does any
        # call without arguments.
        ended_early = reply.finish in ("length", "other") and not reply.paused
        for call in reply.tool_calls:
            cut = ended_early and (call is reply.tool_calls[-1] or not call.arguments)
            offered = call.id not in reply.not_offered
            self.calls[call.id] = OpenCall(call, cut, offered, reply.fingerprints.get(call.id))
        self._unfinished = len(self.calls)

    def _add_result(self, result: ToolResult) -> None:
        call = self.calls.get(result.call_id)
        if call is not None and call.result is None:
            call.result = result
            if result.preview is not None:
                self.hidden.append(result)
                self.hidden_count += 1
                self.previewed.add(result.call_id)
                self.unseen[result.call_id] = call.as_told(whole=True)
            self._unfinished -= 1
            if not self._unfinished:
                self.close_calls()

    def _send_whole(self, call_ids: tuple[str, ...]) -> None:
        wholes = {call_id: self.unseen.pop(call_id) for call_id in call_ids if call_id in self.unseen}
        self.previewed -= wholes.keys()
        for position, message in enumerate(self._messages):
            if isinstance(message, ToolResult) and message.call_id in wholes:
                self._messages[position] = wholes[message.call_id]

    def _forget_unfinished_answer(self) -> None:
        """A resumed run answers afresh, so that its answer is whole."""
        if self._messages and self._messages[-1] == _INTERRUPTED:
            self._messages.pop()
        last = self._messages[-1] if self._messages else None
        if isinstance(last, Response) and last.finish != "stop" and not (last.tool_calls or last.paused):
            self._messages.pop()


def _is_unchecked(message: Message) -> TypeGuard[UserMessage]:
    return isinstance(message, UserMessage) and not message.is_checked
