"""AG-UI's `RunAgentInput`. None of it is trusted, so only a new prompt or decisions on interrupts reach a run."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from agentrt import Answer, Approve, ConfigError, Deny


@frozen
class AGUIInput:
    """What an AG-UI client posts. Make it with `parse`, and take either `prompt()` or `approvals()` from it."""

    thread_id: str
    """The client's name for the conversation. The client chooses it, so look it up within the user's tenant."""
    run_id: str
    """The client's name for this request, not the id of an agentrt run."""
    messages: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)
    """The client's copy of the history. It never reaches the model, and is only sent back in a snapshot."""
    resume: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)
    """The client's decisions on interrupts, as it sent them. Empty if the request is a new prompt."""

    @classmethod
    def parse(cls, body: bytes | str | Mapping[str, Any]) -> AGUIInput:
        """Read a request's body, as JSON text or parsed. Raises `ConfigError` if it is not a `RunAgentInput`."""
        try:
            data = json.loads(body) if isinstance(body, bytes | str) else body
        except (ValueError, RecursionError):
            raise ConfigError("the body is not JSON") from None
        _require(data, "the body", "threadId", "runId")
        messages = _objects(data, "messages", "id", "role")
        resume = _objects(data, "resume", "interruptId", "status")
        return cls(data["threadId"], data["runId"], messages, resume)

    def prompt(self) -> str:
        """The text of the last message, which must be the user's and hold only text. Raises `ConfigError` if not."""
        if not self.messages or self.messages[-1]["role"] != "user":
            raise ConfigError("the last message must be the user's")
        content = self.messages[-1].get("content")
        texts = [_text(part) for part in content] if isinstance(content, list) else [content]
        if not all(isinstance(text, str) for text in texts):
            raise ConfigError("the user's message may hold only text")
        return "\n".join(map(str, texts))

    def approvals(self, *, by: str, allow_answers: bool = False) -> dict[str, Approve | Deny | Answer]:
        """The decisions on interrupts, as the `approvals=` of `resume`. Raises `ConfigError` for a malformed one.

        `by` is the signed-in user. `allow_answers` lets the client write the result of any pending call.
        """
        decisions = {entry["interruptId"]: _decision(entry, by, allow_answers) for entry in self.resume}
        if len(decisions) < len(self.resume):
            raise ConfigError("an interrupt is answered twice")
        return decisions


def _decision(entry: Mapping[str, Any], by: str, allow_answers: bool) -> Approve | Deny | Answer:
    match entry["status"], entry.get("payload"):
        case "resolved", {"approved": True}:
            return Approve(by=by)
        case "resolved", {"approved": False, "reason": str(reason)}:
            return Deny(reason=reason, by=by)
        case ("resolved", {"approved": False}) | ("cancelled", _):
            return Deny(by=by)
        case "resolved", {"result": result} if allow_answers:
            return Answer(result, by=by)
    raise ConfigError('an interrupt is "cancelled", or "resolved" with a payload whose "approved" is true or false')


def _text(part: object) -> object:
    return part.get("text") if isinstance(part, Mapping) and part.get("type") == "text" else None


def _objects(data: Mapping[str, Any], key: str, *names: str) -> tuple[Mapping[str, Any], ...]:
    items = [] if data.get(key) is None else data[key]
    if not isinstance(items, list):
        raise ConfigError(f"{key} must be a list")
    for position, item in enumerate(items):
        _require(item, f"{key}[{position}]", *names)
    return tuple(items)


def _require(item: object, where: str, *names: str) -> None:
    for name in names:
        if not (isinstance(item, Mapping) and isinstance(item.get(name), str) and item[name]):
            raise ConfigError(f"{where} must be an object with a string {name}")
