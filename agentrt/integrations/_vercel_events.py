"""agentrt's events become the chunks of the AI SDK's UI message stream. No I/O.

- A run is one assistant's message, under the run's id, and a replay replaces it. A reply and its calls are a step.
- `reset-step` withdraws a whole step, so this keeps the step's chunks, and sends again those that still stand.
- `providerExecuted` marks each call that the browser must not run: the server's, hosted ones, and those with a result.
"""

from __future__ import annotations

from collections.abc import Iterator

from agentrt import StopCause, events
from agentrt.integrations._chat_history import HOSTED_RESULT, SUCCESSES, is_of_sub_agent
from agentrt.integrations._chat_input import Json
from agentrt.integrations._chat_response import Translator, plain
from agentrt.integrations._vercel_history import file_part, source_part
from agentrt.integrations._vercel_input import VercelInput

_FINISH_REASONS = {
    StopCause.COMPLETED: "stop",
    StopCause.NO_OUTPUT: "stop",
    StopCause.AWAITING_APPROVAL: "tool-calls",
    StopCause.TRUNCATED: "length",
    StopCause.REFUSED: "content-filter",
}


class VercelTranslator(Translator):
    """Translates the events of one response. A new kind of part gets a case in `_translate`, through `_part`."""

    def __init__(self, request: VercelInput) -> None:
        super().__init__({part["approval"]["id"] for part in request._decided()})
        self._request = request
        self._started = False
        self._catching_up = False
        """Events from before the client's decision are being replayed, and are not sent."""
        self._step: list[tuple[int | None, Json]] | None = None
        """The chunks of the open step, each with the attempt that it goes with. `None` if no step is open."""
        self._step_has_calls = False
        self._open: dict[int, Json] = {}
        """By attempt, the chunk that will end its unfinished text or reasoning."""
        self._calls: dict[str, str] = {}
        """By id, the tool's name for each call that the client has."""
        self._denied: set[str] = set()
        """The ids of the calls that were denied."""

    def feed(self, event: events.Event) -> Iterator[Json]:
        if not self._started:
            yield from self._start(event)
        if self._catching_up and self.is_answer_of_this_request(event):
            self._catching_up = False
            self._join_last_step()
        translated = list(self._translate(event))
        if not self._catching_up:
            yield from translated

    def stop(self, cause: StopCause) -> Iterator[Json]:
        has_text = any(chunk["type"] == "text-delta" for _, chunk in self._step or ())
        # The client runs a call as soon as it gets it, so it gets only those that still wait when the log ends.
        for asked in self.waiting.values():
            if asked.call_id in self.browser_calls and cause is StopCause.AWAITING_APPROVAL:
                yield from self._call(asked.call_id, asked.name, asked.arguments, is_for_browser=True)
        yield from self._end_step()
        yield {"type": "message-metadata", "messageMetadata": {"stopCause": cause.value}}
        if cause is StopCause.CANCELLED:
            yield {"type": "abort"}
        elif cause in (StopCause.COMPLETED, StopCause.NO_OUTPUT, StopCause.AWAITING_APPROVAL) or has_text:
            yield {"type": "finish", "finishReason": _FINISH_REASONS.get(cause, "other")}
        else:
            yield from self.fail(cause.value, "The run stopped before it had an answer.")

    def fail(self, code: str, message: str | None) -> Iterator[Json]:
        if not self._catching_up:
            yield from self._close(*self._open)
        yield {"type": "error", "errorText": f"{code}: {message or 'The run failed.'}"}

    def _start(self, first: events.Event) -> Iterator[Json]:
        self._started = True
        if not self.answered:
            # Part of a run must not replace the message that has all of it.
            message_id = first.run_id if first.seq == 1 else f"{first.run_id}:{first.seq}"
            yield {"type": "start", "messageId": message_id}
            return
        self._catching_up = first.seq == 1
        self._join_last_step()
        yield {"type": "start"}

    def _join_last_step(self) -> None:
        """The client goes on with its last message, whose last step has the calls that it answered."""
        self._step = []
        self._step_has_calls = True
        self._calls = {part["toolCallId"]: part["type"].removeprefix("tool-") for part in self._request._calls()}

    def _translate(self, event: events.Event) -> Iterator[Json]:
        match event:
            case events.RunStarted() | events.HandedOff():
                yield from self._close(*self._open)
                if self.agent:
                    yield {"type": "message-metadata", "messageMetadata": {"agent": self.agent}}
            case events.ModelStarted(purpose="turn") if self._step_has_calls:
                yield from self._end_step()
            case events.TextDelta():
                yield from self._delta("text", event)
            case events.ReasoningDelta():
                yield from self._delta("reasoning", event)
            case events.HostedToolUsed() if event.attempt not in self.side_attempts:
                yield from self._hosted_call(event)
            case events.Cited():
                for index, citation in enumerate(event.citations):
                    yield from self._part(event.attempt, source_part(f"{event.seq}:{index}", citation))
            case events.MediaMade():
                yield from self._part(event.attempt, file_part(event.media))
            case events.PartialOutput():
                chunk = {"type": "data-output", "id": str(event.attempt), "data": plain(event, "value")}
                yield from self._part(event.attempt, chunk)
            case events.Custom() if event.data is not None:
                yield from self._part(None, {"type": f"data-{event.name}", "data": plain(event, "data")})
            case events.ModelCompleted():
                yield from self._close(event.attempt)
            case events.AttemptDiscarded():
                yield from self._discard(event.attempt)
            case events.ToolStarted():
                yield from self._call(event.call_id, event.name, event.arguments)
            case events.ToolCompleted() if event.outcome != "paused":
                yield from self._result(event)
            case events.ApprovalRequested() if event.call_id not in self.browser_calls:
                call_id = _part_id(event)
                yield from self._call(call_id, event.name, event.arguments)
                yield {"type": "tool-approval-request", "approvalId": event.approval_id, "toolCallId": call_id}
            case events.ApprovalAnswered() if event.decision != "answer":
                yield from self._decision(event)

    # Steps

    def _begin_step(self) -> Iterator[Json]:
        if self._step is None:
            self._step = []
            yield {"type": "start-step"}

    def _end_step(self) -> Iterator[Json]:
        yield from self._close(*self._open)
        if self._step is not None:
            yield {"type": "finish-step"}
        self._step = None
        self._step_has_calls = False

    def _part(self, attempt: int | None, chunk: Json) -> Iterator[Json]:
        """Send a chunk that is withdrawn with `attempt`. With `None`, it always stays."""
        if attempt is not None and self._step_has_calls:  # A reset must never take a call with it.
            yield from self._end_step()
        yield from self._begin_step()
        assert self._step is not None
        self._step.append((attempt, chunk))
        yield chunk

    def _discard(self, attempt: int) -> Iterator[Json]:
        self._open.pop(attempt, None)
        if self._step is None or all(owner != attempt for owner, _ in self._step):
            return
        self._step = [(owner, chunk) for owner, chunk in self._step if owner != attempt]
        yield {"type": "reset-step"}
        yield from (chunk for _, chunk in self._step)

    # Text and reasoning

    def _delta(self, kind: str, event: events.TextDelta | events.ReasoningDelta) -> Iterator[Json]:
        attempt = event.attempt
        if self._open.get(attempt, {}).get("type") != f"{kind}-end":
            yield from self._close(attempt)
            yield from self._part(attempt, {"type": f"{kind}-start", "id": str(event.seq)})
            self._open[attempt] = {"type": f"{kind}-end", "id": str(event.seq)}
        yield from self._part(attempt, {"type": f"{kind}-delta", "id": self._open[attempt]["id"], "delta": event.text})

    def _close(self, *attempts: int) -> Iterator[Json]:
        for attempt in attempts:
            if attempt in self._open:
                yield from self._part(attempt, self._open.pop(attempt))

    # Calls

    def _call(
        self, call_id: str, name: str | None, arguments: Json | None, *, is_for_browser: bool = False
    ) -> Iterator[Json]:
        """Add the call, or give it these arguments. If they are hidden, it keeps those that it has."""
        if call_id in self._calls and arguments is None:
            return
        yield from self._close(*self._open)
        yield from self._begin_step()
        self._step_has_calls = True
        self._calls[call_id] = name or "unknown"
        yield {
            "type": "tool-input-available",
            "toolCallId": call_id,
            "toolName": self._calls[call_id],
            "input": arguments or {},
            "providerExecuted": not is_for_browser,
        }

    def _hosted_call(self, event: events.HostedToolUsed) -> Iterator[Json]:
        """Unlike other calls, it is withdrawn with its attempt."""
        call = {"toolCallId": f"{event.run_id}:{event.seq}", "providerExecuted": True}
        named = {"toolName": event.kind, "input": event.input or {}}
        yield from self._part(event.attempt, {"type": "tool-input-available", **call, **named})
        yield from self._part(event.attempt, {"type": "tool-output-available", **call, "output": HOSTED_RESULT})

    def _decision(self, event: events.ApprovalAnswered) -> Iterator[Json]:
        call_id = _part_id(event)
        approved = event.decision == "approve"
        if not approved:
            self._denied.add(call_id)
        if call_id not in self._calls or call_id in self.browser_calls:
            return
        # A client refuses the answer to an approval that it does not have, as after a reload while the call ran.
        yield {"type": "tool-approval-request", "approvalId": event.approval_id, "toolCallId": call_id}
        yield {"type": "tool-approval-response", "approvalId": event.approval_id, "approved": approved}
        yield from self._call(call_id, self._calls[call_id], event.arguments)
        if not approved:
            yield {"type": "tool-output-denied", "toolCallId": call_id}
        elif is_of_sub_agent(event.approval_id):  # Its result is the sub-agent's own.
            yield {"type": "tool-output-available", "toolCallId": call_id, "output": "approved"}

    def _result(self, event: events.ToolCompleted) -> Iterator[Json]:
        if event.call_id not in self._calls:
            yield from self._call(event.call_id, event.name, event.arguments)
        call = {"toolCallId": event.call_id, "providerExecuted": True}
        text = event.outcome if event.result is None else event.result
        if event.call_id in self._denied:
            yield {"type": "tool-output-denied", "toolCallId": event.call_id}
        elif event.outcome in SUCCESSES:
            yield {"type": "tool-output-available", **call, "output": text}
        else:
            yield {"type": "tool-output-error", **call, "errorText": text}


def _part_id(event: events.ApprovalRequested | events.ApprovalAnswered) -> str:
    """A part has room for one approval, and a sub-agent may ask for several. So each of those is a part of its own."""
    return event.approval_id if is_of_sub_agent(event.approval_id) else event.call_id
