"""agentrt's events become AG-UI's. No I/O.

- AG-UI withdraws text only by a snapshot of the whole history, so this keeps a copy of what the client holds.
- A message's id is `<run id>:<seq>`. It is the same in every replay, which first removes what it will send again.
- AG-UI has no event for sources or images. They go in their message's `metadata`, by a snapshot.
- A log may hold several resumptions. They make one AG-UI run, and only the last ending is sent.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from attrs import asdict, field, frozen

from agentrt import StopCause, events
from agentrt.integrations._ag_ui_history import file_part, hosted_name
from agentrt.integrations._ag_ui_input import AGUIInput
from agentrt.integrations._chat_history import HOSTED_RESULT, is_of_sub_agent
from agentrt.integrations._chat_input import Json
from agentrt.integrations._chat_response import Translator, plain

_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
    "additionalProperties": False,
}


@frozen
class _OpenText:
    """A message whose text is still arriving."""

    message: Json
    pieces: list[str] = field(factory=list)

    def bring_up_to_date(self) -> None:
        self.message["content"] = "".join(self.pieces)


class AGUITranslator(Translator):
    """Translates the events of one response. A new kind of event gets a case in `_translate`."""

    def __init__(self, request: AGUIInput) -> None:
        super().__init__({entry["interruptId"] for entry in request.resume})
        self._request = request
        self._ids = {"threadId": request.thread_id, "runId": request.run_id}
        self._messages: list[Json] = [_own_copy(message) for message in request.messages]
        """The history as the client holds it."""
        self._later: list[Json] = []
        """The user's messages that came within the run that is replayed. They go back in where it was resumed."""
        self._texts: dict[int, list[Json]] = {}
        """The messages made from each attempt, which go if it is discarded."""
        self._open: dict[int, _OpenText] = {}
        """By attempt."""
        self._parent: Json | None = None
        """The message that this turn's calls belong to."""
        self._calls: set[str] = set()
        """The ids of the calls that the client has."""
        self._has_new_metadata = False
        """A message has sources or images that the client lacks. One snapshot sends all those of a reply."""
        self._started = False
        self._catching_up = False
        """Events from before the client's decision are being replayed, and only change `_messages`."""

    def feed(self, event: events.Event) -> Iterator[Json]:
        if not self._started:
            yield from self._start(event)
        translated = list(self._translate(event))
        if not self._catching_up:
            yield from translated
        elif self.is_answer_of_this_request(event):
            self._catching_up = False
            yield self._snapshot()
            yield from self._restore_later()

    def stop(self, cause: StopCause) -> Iterator[Json]:
        match cause:
            case StopCause.COMPLETED | StopCause.NO_OUTPUT:
                return self._finish(type="success")
            case StopCause.CANCELLED:
                return self._finish(type="cancelled")
            case StopCause.AWAITING_APPROVAL if self.waiting:
                return self._pause()
            case StopCause.REFUSED if self.has_own_reply:
                return self._finish(type="success")
        return self.fail(cause.value, "The run stopped before it had finished.")

    def fail(self, code: str, message: str | None) -> Iterator[Json]:
        yield from self._settle()
        yield {"type": "RUN_ERROR", "code": code, "message": message or "The run failed."}

    def _pause(self) -> Iterator[Json]:
        """A person answers an interrupt. A browser tool's call is just left without a result."""
        asked = self.waiting.values()
        interrupts = [_interrupt(event) for event in asked if event.call_id not in self.browser_calls]
        if interrupts:
            yield from self._finish(type="interrupt", interrupts=interrupts)
        else:
            yield from self._finish(type="success", pendingToolCallIds=[event.call_id for event in asked])

    def _finish(self, **outcome: object) -> Iterator[Json]:
        yield from self._settle()
        yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}

    def _settle(self) -> Iterator[Json]:
        """What must come before a terminal event: the start, and the end of every open message."""
        if not self._started:
            yield {"type": "RUN_STARTED", **self._ids}
        closed = [*self._close(*self._open), *self._send_metadata()]
        if self._catching_up:
            yield self._snapshot()
        else:
            yield from closed
        yield from self._restore_later()

    def _start(self, first: events.Event) -> Iterator[Json]:
        self._started = True
        # A client that answers an interrupt has seen what led to it, and gets that as one snapshot.
        self._catching_up = bool(self.answered) and first.seq == 1
        yield {"type": "RUN_STARTED", **self._ids}
        replayed = (position for position, message in enumerate(self._messages) if _is_from(message["id"], first))
        start = next(replayed, len(self._messages))
        # The replay also has the results that the browser gave.
        others = (message for message in self._messages[start:] if not _is_from(message["id"], first))
        self._later = [message for message in others if message["role"] != "tool"]
        del self._messages[start:]
        for message in self._messages:
            if message["id"].startswith(f"{first.run_id}:"):
                self._calls.update(str(call.get("id")) for call in _calls_of(message))
        if len(self._messages) < len(self._request.messages) and not self._catching_up:
            yield self._snapshot()

    def _restore_later(self) -> Iterator[Json]:
        """A snapshot cannot move a message that the client has, so one took these away and this adds them again."""
        if self._later:
            self._messages += self._later
            self._later = []
            yield self._snapshot()

    def _translate(self, event: events.Event) -> Iterator[Json]:
        if not isinstance(event, events.Cited | events.MediaMade):
            yield from self._send_metadata()
        match event:
            case events.TextDelta():
                yield from self._text(event)
            case events.Cited():
                self._metadata(event)["citations"] = [asdict(citation) for citation in event.citations]
            case events.MediaMade():
                self._metadata(event).setdefault("media", []).append(file_part(event.media))
            case events.HostedToolUsed() if event.attempt not in self.side_attempts:
                yield from self._hosted_call(event)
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
                if event.outcome != "paused" and not self._has_own_result(event):
                    yield self._result(event, event.call_id, event.outcome if event.result is None else event.result)
            case events.ApprovalRequested():
                yield from self._call(event)
            case events.ApprovalAnswered() if event.arguments is not None and not is_of_sub_agent(event.approval_id):
                yield from self._edit(event)
            case events.Custom() if event.data is not None:
                yield {"type": "CUSTOM", "name": event.name, "value": plain(event, "data")}
            case events.RunStarted():
                yield from self._close(*self._open)
                if event.resumed and not self._catching_up:
                    yield from self._restore_later()

    def _text(self, event: events.TextDelta) -> Iterator[Json]:
        if event.attempt not in self._open:
            speaker = {"role": "assistant", "name": self.agent} if self.agent else {"role": "assistant"}
            message = self._add(event, content="", **speaker)
            self._parent = message
            self._open[event.attempt] = _OpenText(message)
            self._texts.setdefault(event.attempt, []).append(message)
            yield {"type": "TEXT_MESSAGE_START", "messageId": message["id"], **speaker}
        text = self._open[event.attempt]
        text.pieces.append(event.text)
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": text.message["id"], "delta": event.text}

    def _close(self, *attempts: int) -> Iterator[Json]:
        for attempt in attempts:
            if attempt in self._open:
                text = self._open.pop(attempt)
                text.bring_up_to_date()
                yield {"type": "TEXT_MESSAGE_END", "messageId": text.message["id"]}

    def _message_of(self, event: events.Cited | events.MediaMade | events.HostedToolUsed) -> Json:
        """The attempt's newest message from the assistant, which is made now if it has had no text."""
        made = self._texts.setdefault(event.attempt, [])
        for message in reversed(made):
            if message["role"] == "assistant":
                return message
        self._parent = self._add(event, role="assistant")
        made.append(self._parent)
        return self._parent

    def _metadata(self, event: events.Cited | events.MediaMade) -> Json:
        self._has_new_metadata = True
        metadata: Json = self._message_of(event).setdefault("metadata", {})
        return metadata

    def _send_metadata(self) -> Iterator[Json]:
        if self._has_new_metadata:
            self._has_new_metadata = False
            yield from self._close(*self._open)
            yield self._snapshot()

    def _hosted_call(self, event: events.HostedToolUsed) -> Iterator[Json]:
        """A call with its result at once. Unlike other calls, it is withdrawn with its attempt."""
        call_id = f"{event.run_id}:{event.seq}:call"
        yield from self._close(event.attempt)
        yield from _add_call(self._message_of(event), call_id, hosted_name(event.kind), event.input)
        yield self._result(event, call_id, HOSTED_RESULT)
        self._texts[event.attempt].append(self._messages[-1])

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
        yield from _add_call(self._parent, event.call_id, event.name or "unknown", event.arguments)

    def _edit(self, event: events.ApprovalAnswered) -> Iterator[Json]:
        """Show the call with the arguments that it runs with."""
        arguments = json.dumps(event.arguments, ensure_ascii=False)
        for message in self._messages:
            for call in _calls_of(message):
                if call.get("id") == event.call_id and isinstance(call.get("function"), dict):
                    call["function"] = {**call["function"], "arguments": arguments}
        yield self._snapshot()

    def _has_own_result(self, event: events.ToolCompleted) -> bool:
        """Whether the client ran the call, and has a message with its result."""
        if event.call_id not in self.browser_calls:
            return False
        return any(message.get("toolCallId") == event.call_id for message in self._messages)

    def _result(self, event: events.Event, call_id: str, content: str) -> Json:
        fields = {"role": "tool", "toolCallId": call_id, "content": content}
        message = self._add(event, ":result", **fields)
        return {"type": "TOOL_CALL_RESULT", "messageId": message["id"], **fields}

    def _add(self, event: events.Event, suffix: str = "", **fields: object) -> Json:
        self._messages.append({"id": f"{event.run_id}:{event.seq}{suffix}", **fields})
        return self._messages[-1]

    def _snapshot(self) -> Json:
        for text in self._open.values():
            text.bring_up_to_date()
        return {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}


def _add_call(parent: Json, call_id: str, name: str, arguments: Json | None) -> Iterator[Json]:
    text = json.dumps(arguments or {}, ensure_ascii=False)
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}
    parent.setdefault("toolCalls", []).append(call)
    ids = {"toolCallId": call_id}
    yield {"type": "TOOL_CALL_START", **ids, "toolCallName": name, "parentMessageId": parent["id"]}
    yield {"type": "TOOL_CALL_ARGS", **ids, "delta": text}
    yield {"type": "TOOL_CALL_END", **ids}


def _own_copy(message: Mapping[str, Any]) -> Json:
    """A copy whose calls can be changed without changing the request."""
    copy = dict(message)
    if calls := _calls_of(copy):
        copy["toolCalls"] = [dict(call) for call in calls]
    return copy


def _calls_of(message: Json) -> list[Json]:
    calls = message.get("toolCalls")
    return [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []


def _is_from(message_id: str, first: events.Event) -> bool:
    """Whether the message was made from `first` or a later event of its run."""
    if message_id.startswith(f"{first.run_id}:stored-"):  # It came from `messages`, and only a whole replay has it.
        return first.seq == 1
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
