"""A stored conversation as AG-UI's messages. No I/O."""

from __future__ import annotations

import json

from attrs import asdict, evolve

from agentrt.core.media import Media
from agentrt.entries import ChatMessage
from agentrt.integrations._chat_history import (
    UNKNOWN_TYPE,
    History,
    ShownCall,
    ShownReply,
    client_id,
    in_base64,
    is_of_sub_agent,
)
from agentrt.integrations._chat_input import Json
from agentrt.integrations._modality import modality


def ag_ui_messages(history: History) -> list[Json]:
    """The messages that a client would hold if it had followed every run."""
    messages: list[Json] = []
    for message in history.messages:
        if isinstance(message, ChatMessage):
            messages.append(_prompt(message))
        else:
            messages += _reply(message)
    return messages


def hosted_name(kind: str) -> str:
    """A hosted call's name. No tool's name has a colon, so a client cannot take it for a tool of its own."""
    return f"hosted:{kind}"


def _prompt(message: ChatMessage) -> Json:
    content: str | list[Json] = message.text
    if message.media:
        texts = [{"type": "text", "text": message.text}] if message.text else []
        content = [*texts, *map(file_part, message.media)]
    return {"id": client_id(message), "role": "user", "content": content}


def file_part(file: Media) -> Json:
    """A file as a part of a message's content."""
    source = {"type": "url", "value": file.url}
    if file.url is None:
        source = {"type": "data", "value": in_base64(file), "mimeType": file.media_type or UNKNOWN_TYPE}
    return {"type": modality(file), "source": source}


def _reply(reply: ShownReply) -> list[Json]:
    """The assistant's message and its results. Their ids name the run, so that a replay of it replaces them."""
    message_id = f"{reply.run_id or ''}:{reply.id}"
    message: Json = {"id": message_id, "role": "assistant"}
    if reply.text:
        message["content"] = reply.text
    if reply.agent:
        message["name"] = reply.agent
    if reply.citations:
        message["metadata"] = {"citations": [asdict(citation) for citation in reply.citations]}
    if reply.images:
        message.setdefault("metadata", {})["media"] = [file_part(image) for image in reply.images]
    calls = [evolve(call, name=hosted_name(call.name)) for call in reply.hosted_calls]
    calls += [call for call in reply.calls if not is_of_sub_agent(call.id)]
    if calls:
        message["toolCalls"] = [_call(call) for call in calls]
    results = [
        {"id": f"{message_id}:{call.id}", "role": "tool", "toolCallId": call.id, "content": call.result}
        for call in calls
        if call.outcome is not None
    ]
    return [message, *results]


def _call(call: ShownCall) -> Json:
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
