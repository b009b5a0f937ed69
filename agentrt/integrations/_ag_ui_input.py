"""AG-UI's `RunAgentInput`. None of it is trusted, so only new prompts and answers to waiting calls reach a run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from agentrt import Answer, Approve, ConfigError, Deny
from agentrt.core.media import Media
from agentrt.core.messages import Prompt
from agentrt.integrations import _chat_input as reading
from agentrt.integrations._chat_input import Ask, Posted

_ENTRY_KEYS = ("interruptId", "status", "payload", "metadata")
_DECISION_KEYS = ("approved", "reason", "editedArgs")


@frozen
class AGUIInput:
    """What an AG-UI client posts. Make it with `parse`, and give it to `AGUIChat.respond`."""

    thread_id: str
    """The client's name for the conversation. The client chooses it, so look it up within the user's tenant."""
    run_id: str
    """The client's name for this request, not the id of an agentrt run."""
    messages: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)
    """The client's copy of the history. It never reaches the model, and is only sent back in a snapshot."""
    resume: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)
    """The client's decisions on interrupts, as it sent them. Empty if the request is a new prompt."""
    tools: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)
    """The tools that the client offers to run. The model gets only those that `browser_tools` names."""
    reconnects: bool = False
    """Whether the client only wants the newest run again, which it says with `forwardedProps: {reconnect: true}`."""

    @classmethod
    def parse(cls, body: bytes | str | Mapping[str, Any]) -> AGUIInput:
        """Read a request's body, as JSON text or parsed. Raises `ConfigError` if it is not a `RunAgentInput`."""
        data = reading.parsed(body)
        reading.require(data, "the body", "threadId", "runId")
        messages = reading.objects(data, "messages", "id", "role")
        resume = reading.objects(data, "resume", "interruptId", "status")
        tools = reading.objects(data, "tools", "name")
        props = data.get("forwardedProps")
        reconnects = isinstance(props, Mapping) and props.get("reconnect") is True
        return cls(data["threadId"], data["runId"], messages, resume, tools, reconnects)

    def prompt(self) -> Prompt:
        """The last message: its text, or a list if it has files. Raises `ConfigError` unless it is the user's."""
        return reading.last_prompt(self.messages, _parts)

    def approvals(self, *, by: str | None, allow_answers: bool = False) -> dict[str, Approve | Deny | Answer]:
        """The decisions on interrupts, as the `approvals=` of `resume`. Raises `ConfigError` for a malformed one.

        `by` is the signed-in user. `allow_answers` lets the client write the result of any pending call.
        """
        decisions = {entry["interruptId"]: _decision(entry, by, allow_answers) for entry in self.resume}
        if len(decisions) < len(self.resume):
            raise ConfigError("an interrupt is answered twice")
        return decisions

    def _ask(self, by: str | None) -> Ask:
        recent = reading.since_last_answer(self.messages)
        results = {str(message.get("toolCallId")): _result(message) for message in recent if message["role"] == "tool"}
        return Ask(
            prompts=reading.new_prompts(self.messages, _parts),
            decisions=self.approvals(by=by),
            results=results,
            declarations=self.tools,
            regenerates=True,
            request_id=self.run_id,
        )


def _decision(entry: Posted, by: str | None, allow_answers: bool) -> Approve | Deny | Answer:
    reading.refuse_unknown_keys(entry, _ENTRY_KEYS)
    match entry["status"], entry.get("payload"):
        case "cancelled", _:
            return Deny(by=by)
        case "resolved", {"result": result} if allow_answers:
            reading.refuse_unknown_keys(entry["payload"], ("result",))
            return Answer(result, by=by)
        case "resolved", {} as payload:
            reading.refuse_unknown_keys(payload, _DECISION_KEYS)
            return reading.decision(payload, by)
    raise ConfigError('an interrupt is "cancelled", or "resolved" with a payload whose "approved" is true or false')


def _result(message: Posted) -> object:
    if message.get("error"):
        return reading.failure(message["error"])
    content = message.get("content")
    return _parts(message) if isinstance(content, list) else content


def _parts(message: Posted) -> list[str | Media]:
    content = message.get("content")
    if isinstance(content, str):
        return [content]
    if not isinstance(content, list):
        raise ConfigError("the content of a user's message must be text or a list of parts")
    return [_part(part) for part in content]


def _part(part: object) -> str | Media:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "document", "source": {"type": "data", "value": value}}:
            return reading.file_from_base64(value)
        case {"type": "image" | "document", "source": {"value": url}}:
            return reading.file_from_url(url)
    raise ConfigError("a user's message may hold only text, images and PDFs")
