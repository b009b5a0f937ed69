"""A stored conversation as the AI SDK's `UIMessage`s. No I/O."""

from __future__ import annotations

from collections.abc import Collection

from agentrt.core.hosted import Citation
from agentrt.core.media import Media
from agentrt.entries import ChatMessage
from agentrt.integrations._chat_history import (
    SUCCESSES,
    UNKNOWN_TYPE,
    History,
    ShownCall,
    ShownReply,
    client_id,
    in_base64,
)
from agentrt.integrations._chat_input import Json


def ui_messages(history: History) -> list[Json]:
    """The messages that a client would hold if it had followed every run. A run is one message, under its id."""
    messages: list[Json] = []
    answers: dict[str, Json] = {}
    for message in history.messages:
        if isinstance(message, ChatMessage):
            messages.append(_prompt(message))
            continue
        answer_id = message.run_id or message.id
        if answer_id not in answers:
            answers[answer_id] = {"id": answer_id, "role": "assistant", "parts": []}
            messages.append(answers[answer_id])
        answers[answer_id]["parts"] += _step(message, history.browser_calls)
        if message.agent:
            answers[answer_id]["metadata"] = {"agent": message.agent}
    return messages


def _prompt(message: ChatMessage) -> Json:
    parts = [file_part(file) for file in message.media]
    if message.text:
        parts.append({"type": "text", "text": message.text})
    return {"id": client_id(message), "role": "user", "parts": parts}


def file_part(file: Media) -> Json:
    """A file as a part, which is also its chunk in a stream."""
    media_type = file.media_type or UNKNOWN_TYPE
    url = file.url or f"data:{media_type};base64,{in_base64(file)}"
    return {"type": "file", "mediaType": media_type, "url": url}


def source_part(source_id: str, citation: Citation) -> Json:
    """A citation as a part, which is also its chunk in a stream. One with no link is a document."""
    part: Json = {"sourceId": source_id}
    if citation.start is not None:
        part["providerMetadata"] = {"agentrt": {"start": citation.start, "end": citation.end}}
    if citation.link is None:
        return {"type": "source-document", **part, "mediaType": UNKNOWN_TYPE, "title": citation.title or "Untitled"}
    if citation.title:
        part["title"] = citation.title
    return {"type": "source-url", **part, "url": citation.link}


def _step(reply: ShownReply, browser_calls: Collection[str]) -> list[Json]:
    parts: list[Json] = [{"type": "step-start"}]
    if reply.text:
        parts.append({"type": "text", "text": reply.text, "state": "done"})
    parts += [{**_tool_part(call), "providerExecuted": True, **_state(call)} for call in reply.hosted_calls]
    parts += [source_part(f"{reply.id}:{index}", citation) for index, citation in enumerate(reply.citations)]
    parts += map(file_part, reply.images)
    for call in reply.calls:
        part = _tool_part(call)
        if call.id in browser_calls and call.outcome is None:
            parts.append({**part, "state": "input-available"})
        elif call.id in browser_calls or call.approval_id is None:
            parts.append({**part, "providerExecuted": True, **_state(call)})
        else:
            parts.append({**part, "providerExecuted": True, **_state_with_approval(call)})
    return parts


def _tool_part(call: ShownCall) -> Json:
    return {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.arguments}


def _state(call: ShownCall) -> Json:
    if call.outcome is None:
        return {"state": "input-available"}
    if call.outcome in SUCCESSES:
        return {"state": "output-available", "output": call.result}
    return {"state": "output-error", "errorText": call.result}


def _state_with_approval(call: ShownCall) -> Json:
    if call.outcome is None and call.approved is None:
        return {"state": "approval-requested", "approval": {"id": call.approval_id}}
    if not call.approved:  # A new prompt denies a call that waits.
        return {"state": "output-denied", "approval": {"id": call.approval_id, "approved": False}}
    if call.outcome is None:
        return _state(call)
    return {**_state(call), "approval": {"id": call.approval_id, "approved": True}}
