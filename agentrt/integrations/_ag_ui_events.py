"""agentrt's events become AG-UI's. No I/O.

- AG-UI withdraws text only by a snapshot of the whole history, so this keeps a copy of what the client holds.
- A message's id is `<run id>:<seq>`. It is the same in every replay, which first removes what it will send again.
- A log may hold several resumptions. They make one AG-UI run, and only the last ending is sent.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, TypeAlias

from attrs import field, frozen

from agentrt import StopCause, events
from agentrt.integrations._ag_ui_input import AGUIInput

Json: TypeAlias = dict[str, Any]

_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
}


@frozen
class _OpenText:
    """A message whose text is still arriving."""

    message: Json
    pieces: list[str] = field(factory=list)

    def bring_up_to_date(self) -> None:
        self.message["content"] = "".join(self.pieces)


class Translator:
    """Translates the events of one response: `feed` each of them, and then call `end` or `fail`."""

    def __init__(self, request: AGUIInput) -> None:
        self._request = request
        self._ids = {"threadId": request.thread_id, "runId": request.run_id}
        self._messages: list[Json] = [dict(message) for message in request.messages]
        """The history as the client holds it."""
        self._texts: dict[int, list[Json]] = {}
        """The messages made from each attempt, which go if it is discarded."""
        self._open: dict[int, _OpenText] = {}
        """By attempt."""
        self._parent: Json | None = None
        """The message that this turn's calls belong to."""
        self._calls: set[str] = set()
        """The ids of the calls that the client has."""
        self._interrupts: dict[str, Json] = {}
        """By approval id."""
        self._ending: events.RunCompleted | events.RunFailed | None = None
        self._started = False
        self._catching_up = False
        """Events from before the client's decision are being replayed, and only change `_messages`."""

    def feed(self, event: events.Event) -> Iterator[Json]:
        """What to send for `event`. A terminal event gives nothing yet, since a resumption may follow it."""
        if not self._started:
            yield from self._start(event)
        translated = list(self._translate(event))
        if not self._catching_up:
            yield from translated
        elif self._is_decision_of_this_request(event):
            self._catching_up = False
            yield self._snapshot()

    def _is_decision_of_this_request(self, event: events.Event) -> bool:
        if not isinstance(event, events.ApprovalAnswered):
            return False
        return any(entry["interruptId"] == event.approval_id for entry in self._request.resume)

    def end(self) -> Iterator[Json]:
        """The stream's last events. A client takes a stream that just stops for a success, so there always is one."""
        match self._ending:
            case None:
                yield from self.fail("StreamFailed", None)
            case events.RunFailed(error=error, message=message):
                yield from self.fail(error, message)
            case events.RunCompleted(stop_cause=StopCause.COMPLETED | StopCause.NO_OUTPUT):
                yield from self._finish(type="success")
            case events.RunCompleted(stop_cause=StopCause.CANCELLED):
                yield from self._finish(type="cancelled")
            case events.RunCompleted(stop_cause=StopCause.AWAITING_APPROVAL) if self._interrupts:
                yield from self._finish(type="interrupt", interrupts=list(self._interrupts.values()))
            case events.RunCompleted(stop_cause=StopCause.INTERRUPTED):
                yield from self.fail(StopCause.INTERRUPTED.value, "A shutdown interrupted the run. It can be resumed.")
            case events.RunCompleted(stop_cause=cause):
                yield from self.fail(cause.value, "The run stopped before it had finished.")

    def fail(self, code: str, message: str | None) -> Iterator[Json]:
        """The last events of a stream that ends with `RUN_ERROR`."""
        yield from self._settle()
        yield {"type": "RUN_ERROR", "code": code, "message": message or "The run failed."}

    def _finish(self, **outcome: object) -> Iterator[Json]:
        yield from self._settle()
        yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}

    def _settle(self) -> Iterator[Json]:
        """What must come before a terminal event: the start, and the end of every open message."""
        if not self._started:
            yield {"type": "RUN_STARTED", **self._ids}
        closed = list(self._close(*self._open))
        if self._catching_up:
            yield self._snapshot()
        else:
            yield from closed

    def _start(self, first: events.Event) -> Iterator[Json]:
        self._started = True
        # A client that answers an interrupt has seen what led to it, and gets that as one snapshot.
        self._catching_up = bool(self._request.resume) and first.seq == 1
        yield {"type": "RUN_STARTED", **self._ids}
        self._messages = [message for message in self._messages if not _is_from(message["id"], first)]
        for message in self._messages:
            if message["id"].startswith(f"{first.run_id}:") and isinstance(calls := message.get("toolCalls"), list):
                self._calls.update(str(call.get("id")) for call in calls if isinstance(call, dict))
        if len(self._messages) < len(self._request.messages) and not self._catching_up:
            yield self._snapshot()

    def _translate(self, event: events.Event) -> Iterator[Json]:
        match event:
            case events.TextDelta():
                yield from self._text(event)
            case events.ModelCompleted():
                yield from self._close(event.attempt)
            case events.ModelStarted(purpose="turn"):
                self._parent = None
            case events.AttemptDiscarded() if event.attempt in self._texts:
                yield from self._discard(event.attempt)
            case events.ToolStarted():
                yield from self._call(event)
            case events.ToolCompleted():
                yield from self._call(event)
                if event.outcome != "paused":
                    yield self._result(event)
            case events.ApprovalRequested():
                yield from self._call(event)
                self._interrupts[event.approval_id] = _interrupt(event)
            case events.ApprovalAnswered():
                self._interrupts.pop(event.approval_id, None)
            case events.Custom() if event.data is not None:
                yield {"type": "CUSTOM", "name": event.name, "value": json.loads(events.to_json(event))["data"]}
            case events.RunStarted():
                self._ending = None
                yield from self._close(*self._open)
            case events.RunCompleted() | events.RunFailed():
                self._ending = event

    def _text(self, event: events.TextDelta) -> Iterator[Json]:
        if event.attempt not in self._open:
            message = self._add(event, role="assistant", content="")
            self._parent = message
            self._open[event.attempt] = _OpenText(message)
            self._texts.setdefault(event.attempt, []).append(message)
            yield {"type": "TEXT_MESSAGE_START", "messageId": message["id"], "role": "assistant"}
        text = self._open[event.attempt]
        text.pieces.append(event.text)
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": text.message["id"], "delta": event.text}

    def _close(self, *attempts: int) -> Iterator[Json]:
        for attempt in attempts:
            if attempt in self._open:
                text = self._open.pop(attempt)
                text.bring_up_to_date()
                yield {"type": "TEXT_MESSAGE_END", "messageId": text.message["id"]}

    def _discard(self, attempt: int) -> Iterator[Json]:
        yield from self._close(attempt)
        for message in self._texts.pop(attempt):
            self._messages.remove(message)
            if message is self._parent:
                self._parent = None
        yield self._snapshot()

    def _call(self, event: events.ToolStarted | events.ToolCompleted | events.ApprovalRequested) -> Iterator[Json]:
        if event.call_id in self._calls:
            return
        self._calls.add(event.call_id)
        yield from self._close(*self._open)
        if self._parent is None:
            self._parent = self._add(event, role="assistant")
        parent = self._parent
        name = event.name or "unknown"
        arguments = json.dumps(event.arguments or {}, ensure_ascii=False)
        call = {"id": event.call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        parent.setdefault("toolCalls", []).append(call)
        ids = {"toolCallId": event.call_id}
        yield {"type": "TOOL_CALL_START", **ids, "toolCallName": name, "parentMessageId": parent["id"]}
        yield {"type": "TOOL_CALL_ARGS", **ids, "delta": arguments}
        yield {"type": "TOOL_CALL_END", **ids}

    def _result(self, event: events.ToolCompleted) -> Json:
        content = event.outcome if event.result is None else event.result
        fields = {"role": "tool", "toolCallId": event.call_id, "content": content}
        message = self._add(event, ":result", **fields)
        return {"type": "TOOL_CALL_RESULT", "messageId": message["id"], **fields}

    def _add(self, event: events.Event, suffix: str = "", **fields: object) -> Json:
        self._messages.append({"id": f"{event.run_id}:{event.seq}{suffix}", **fields})
        return self._messages[-1]

    def _snapshot(self) -> Json:
        for text in self._open.values():
            text.bring_up_to_date()
        return {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}


def _is_from(message_id: str, first: events.Event) -> bool:
    """Whether the message was made from `first` or a later event of its run."""
    run_id, _, seq = message_id.removesuffix(":result").rpartition(":")
    return run_id == first.run_id and seq.isdecimal() and len(seq) <= 18 and int(seq) >= first.seq


def _interrupt(event: events.ApprovalRequested) -> Json:
    # A sub-agent's request belongs to the call of that agent, so the interrupt itself says what is asked for.
    return {
        "metadata": {"name": event.name, "arguments": event.arguments or {}},
        "id": event.approval_id,
        "reason": "tool_call",
        "toolCallId": event.call_id,
        "message": f"Allow {event.name}?",
        "responseSchema": _ANSWER_SCHEMA,
    }
