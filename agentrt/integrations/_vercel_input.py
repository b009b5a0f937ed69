"""What the AI SDK's `useChat` posts. None of it is trusted, so only new prompts and answers reach a run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from agentrt import Approve, ConfigError, Deny
from agentrt.core.media import Media
from agentrt.core.messages import Prompt
from agentrt.integrations import _chat_input as reading
from agentrt.integrations._chat_input import Ask, Posted

_APPROVAL_KEYS = ("id", "approved", "reason", "editedArgs")
_SUBMIT = "submit-message"
_REGENERATE = "regenerate-message"


@frozen
class VercelInput:
    """What `useChat` posts. Make it with `parse`, and give it to `VercelChat.respond`."""

    thread_id: str
    """The chat's `id`. The client chooses it, so look it up within the user's tenant."""
    messages: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)
    """The client's copy of the history. It never reaches the model."""
    regenerates: bool = False
    """Whether the client wants another answer to its last message, which it may have edited."""

    @classmethod
    def parse(cls, body: bytes | str | Mapping[str, Any]) -> VercelInput:
        """Read a request's body, as JSON text or parsed. Raises `ConfigError` if it is not a chat's request."""
        data = reading.parsed(body)
        reading.require(data, "the body", "id")
        messages = reading.objects(data, "messages", "id", "role")
        trigger = data.get("trigger", _SUBMIT)
        if trigger not in (_SUBMIT, _REGENERATE):
            raise ConfigError(f"the trigger must be {_SUBMIT} or {_REGENERATE}")
        if "editedArgs" in data:
            raise ConfigError("editedArgs belongs in the approval of the tool's part, not in the body")
        edits = any(message["role"] == "user" and message["id"] == data.get("messageId") for message in messages[-1:])
        return cls(data["id"], messages, trigger == _REGENERATE or edits)

    def prompt(self) -> Prompt:
        """The last message: its text, or a list if it has files. Raises `ConfigError` unless it is the user's."""
        return reading.last_prompt(self.messages, _parts)

    def approvals(self, *, by: str | None) -> dict[str, Approve | Deny]:
        """The decisions in the last message, as the `approvals=` of `resume`. It is empty for a new prompt.

        `by` is the signed-in user. Raises `ConfigError` for a malformed decision.
        """
        decisions = {}
        for part in self._decided():
            approval = part["approval"]
            reading.refuse_unknown_keys(approval, _APPROVAL_KEYS)
            if approval["id"] in decisions:
                raise ConfigError("an approval is answered twice")
            decisions[approval["id"]] = reading.decision(approval, by)
        return decisions

    def _ask(self, by: str | None) -> Ask:
        return Ask(
            prompts=reading.new_prompts(self.messages, _parts),
            decisions=self.approvals(by=by),
            seen_arguments={part["approval"]["id"]: part.get("input") for part in self._decided()},
            results=self._results(),
            regenerates=self.regenerates,
        )

    def _calls(self) -> list[Posted]:
        """The tool parts of the last message, if that is the assistant's."""
        if not self.messages or self.messages[-1]["role"] != "assistant":
            return []
        parts = reading.objects(self.messages[-1], "parts", "type")
        return [part for part in parts if isinstance(part.get("toolCallId"), str)]

    def _decided(self) -> list[Posted]:
        parts = [part for part in self._calls() if part.get("state") == "approval-responded"]
        for part in parts:
            reading.require(part.get("approval"), "an approval", "id")
        return parts

    def _results(self) -> dict[str, object]:
        results = {}
        for part in self._calls():
            if part.get("providerExecuted"):  # The server has sent this result.
                continue
            if part.get("state") == "output-available":
                results[part["toolCallId"]] = part.get("output")
            elif part.get("state") == "output-error":
                results[part["toolCallId"]] = reading.failure(part.get("errorText"))
        return results


def _parts(message: Posted) -> list[str | Media]:
    return [_part(part) for part in reading.objects(message, "parts", "type")]


def _part(part: Posted) -> str | Media:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "file", "url": url}:
            return reading.file_from_url(url)
    raise ConfigError("a user's message may hold only text, images and PDFs")
