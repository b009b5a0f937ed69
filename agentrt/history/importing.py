"""An application's own history, in the format of OpenAI's Chat Completions, as messages.

Content is imported or it is an error. Every call gets a result, so none is left open to run.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from attrs import define

from agentrt.core.errors import ConfigError
from agentrt.core.media import Audio, Image, Media, Video, media_from
from agentrt.core.messages import Message, Note, Response, ToolCall, ToolResult, UserMessage, new_call_id

_NO_RESULT = "The history has no result for this call. Its outcome is unknown: it may or may not have taken effect."


def imported(messages: Iterable[object]) -> list[Message]:
    """The messages, with each call's result straight after its reply. A `ConfigError` names the one at fault."""
    history = _History()
    for position, message in enumerate(messages):
        try:
            history.add(_fields("a message", message))
        except ConfigError as error:
            raise ConfigError(f"message {position}: {error}") from None
    return history.messages


@define
class _Unanswered:
    """A call whose result has not come yet."""

    call: ToolCall
    reply_position: int
    result_position: int


class _History:
    """The messages so far. A stand-in holds the place of each result until it comes."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._ids: set[str] = set()
        self._unanswered: dict[str, list[_Unanswered]] = {}
        """By the id that the application gave them, which may repeat."""

    def add(self, message: Mapping[str, Any]) -> None:
        role = message.get("role")
        if role not in ("system", "developer", "user", "assistant", "tool", "function"):
            raise ConfigError(f"the role must be system, developer, user, assistant or tool, not {str(role)[:40]!r}")
        parts = _parts(message.get("content"))
        if role == "assistant":
            self._add_reply(message, parts)
        elif message.get("tool_calls") or message.get("function_call"):
            raise ConfigError("only an assistant's message can hold tool calls")
        elif "content" not in message:
            raise ConfigError("it has no content")
        elif role == "tool":
            self._add_result(_given_id(message.get("tool_call_id")), parts)
        elif role == "function":
            self._add_result(_given_id(message.get("name")), parts)
        elif parts and role == "user":
            self.messages.append(UserMessage(_content(parts)))
        elif parts:
            self.messages.append(Note(_only_text(role, parts), role))

    def _add_reply(self, message: Mapping[str, Any], parts: list[str | Media]) -> None:
        if message.get("audio"):
            raise ConfigError("audio cannot be imported; give its transcript as the content")
        text = _only_text("assistant", parts + _parts(message.get("refusal")))
        given_calls = _calls(message)
        if not text and not given_calls:
            if "content" not in message:
                raise ConfigError("it has no content and no tool calls")
            return
        calls = [_call(self._unique(given_id), function) for given_id, function in given_calls]
        reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
        reply_position = len(self.messages)
        self.messages.append(Response(text, reasoning, tuple(calls), "tool_calls" if calls else "stop"))
        for (given_id, _), call in zip(given_calls, calls, strict=True):
            waiting = _Unanswered(call, reply_position, len(self.messages))
            self._unanswered.setdefault(given_id, []).append(waiting)
            self.messages.append(ToolResult(call.id, call.name, _NO_RESULT, "unknown"))

    def _add_result(self, given_id: str, parts: list[str | Media]) -> None:
        candidates = self._unanswered.get(given_id)
        if not candidates:
            raise ConfigError(f"it is a result for {given_id[:80]!r}, and no earlier call with that id lacks one")
        # Where an id repeats, the result is for the newest reply, and for the first such call in it.
        waiting = max(candidates, key=lambda each: each.reply_position)
        candidates.remove(waiting)
        self.messages[waiting.result_position] = ToolResult(waiting.call.id, waiting.call.name, _content(parts))

    def _unique(self, given_id: str) -> str:
        """The id, or a new one if it is blank or taken. A history always gets the same ids, for the prompt cache."""
        call_id = given_id
        while not call_id.strip() or call_id in self._ids:
            call_id = new_call_id(sha256(f"{len(self._ids)} {call_id!a}".encode()).digest())
        self._ids.add(call_id)
        return call_id


def _fields(what: str, value: object) -> Mapping[str, Any]:
    """A mapping as it is, or the fields of one of the SDK's Pydantic models."""
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "model_dump") and isinstance(value, Iterable):
        return dict(value)
    raise ConfigError(f"{what} must be a dict or an object of the openai SDK, not {type(value).__name__}")


def _given_id(value: object) -> str:
    return "" if value is None else str(value)


def _calls(message: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """Each call's id, with its name and arguments. The older `function_call` has no id, so its name serves."""
    listed = message.get("tool_calls") or []
    if not isinstance(listed, list | tuple):
        raise ConfigError(f"tool_calls must be a list, not {type(listed).__name__}")
    calls = []
    for item in listed:
        call = _fields("a tool call", item)
        if call.get("type") == "custom":
            custom = _fields("a custom call", call.get("custom"))
            function: Mapping[str, Any] = {"name": custom.get("name"), "arguments": {"input": custom.get("input")}}
        else:
            function = _fields("a tool call's function", call.get("function"))
        calls.append((_given_id(call.get("id")), function))
    if message.get("function_call"):
        function = _fields("function_call", message["function_call"])
        calls.append((_given_id(function.get("name")), function))
    return calls


def _call(call_id: str, function: Mapping[str, Any]) -> ToolCall:
    name = function.get("name")
    if not isinstance(name, str) or not name.strip():
        raise ConfigError("a tool call has no name")
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        try:
            arguments = json.dumps(arguments, allow_nan=False)
        except (TypeError, ValueError):
            raise ConfigError(f"the arguments of {name[:80]!r} are not JSON") from None
    return ToolCall.parse(call_id, name, arguments)


def _parts(content: object) -> list[str | Media]:
    """The content's text and media, without blank text."""
    if content is None:
        return []
    if isinstance(content, str):
        content = [content]
    if not isinstance(content, list | tuple):
        raise ConfigError(f"the content must be text, a list of parts or null, not {type(content).__name__}")
    parts = [_part(part) for part in content]
    return [part for part in parts if not isinstance(part, str) or part.strip()]


def _part(given: object) -> str | Media:
    if isinstance(given, str | Media):
        return given
    part = _fields("a part of the content", given)
    kind = part.get("type", "text")
    if kind in ("text", "refusal"):
        return _string(kind, part.get(kind))
    if kind == "image_url":
        return _at_url(Image, "an image's url", kind, part.get(kind))
    if kind == "video_url":
        return _at_url(Video, "a video's url", kind, part.get(kind))
    if kind == "input_audio":
        return Audio(_decoded(_string("the data of input_audio", _fields(kind, part.get(kind)).get("data"))))
    if kind == "file":
        file = _fields("file", part.get("file"))
        if not file.get("file_data"):
            raise ConfigError("a file needs its file_data, since only the host that gave a file_id can read it")
        return media_from(_decoded(_string("file_data", file["file_data"])), name=file.get("filename"))
    raise ConfigError(
        f"a part of type {str(kind)[:40]!r} cannot be imported; text, image_url, input_audio, video_url and file can"
    )


def _at_url(kind: type[Image | Video], what: str, field: str, given: object) -> Media:
    if not isinstance(given, str):
        given = _fields(field, given).get("url")
    url = _string(what, given)
    return kind(_decoded(url)) if url.startswith("data:") else kind.from_url(url)


def _string(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"{what} must be a string, not {type(value).__name__}")
    return value


def _decoded(data: str) -> bytes:
    """The bytes of a `data:` URL, or of bare base64."""
    encoded = "".join(data.rpartition(",")[2].split())
    try:
        return base64.b64decode(encoded, validate=True)
    except ValueError:
        raise ConfigError("the data of an image or a file is not base64") from None


def _content(parts: list[str | Media]) -> str | tuple[str | Media, ...]:
    if not parts:
        return ""
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]
    return tuple(parts)


def _only_text(role: str, parts: list[str | Media]) -> str:
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        raise ConfigError(f"a message with the role {role} holds only text")
    return "\n".join(texts)
