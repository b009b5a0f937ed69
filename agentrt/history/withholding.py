"""What is left out of later prompts after a run's content was refused, so that the conversation can go on.

Only messages that no model has answered are touched, and as little of them as may do. The transcript keeps everything.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from attrs import evolve

from agentrt.core.entries import RunEnd
from agentrt.core.messages import Message, Note, Response, ToolResult, UserMessage
from agentrt.schema.values import clip

Unanswered: TypeAlias = UserMessage | ToolResult | Note
Reason: TypeAlias = Literal["media", "length", "content", "guard"]

_LONGEST_TEXT = 8000
_WITHHELD = "[Left out: the provider refused a request that held this.]"


class Withheld(NamedTuple):
    """Why content was left out, and of how many messages."""

    reason: Reason
    messages: int


def withhold(
    prompt: Sequence[Message], end: RunEnd, own_prompts: Sequence[UserMessage], refusals: int
) -> tuple[list[Message], Withheld | None]:
    """`prompt` without what the run that had this `end` was refused for.

    `own_prompts` are what the user sent in that run. `refusals` counts the host's since it last answered.
    """
    start = len(prompt)
    while start and not isinstance(prompt[start - 1], Response):
        start -= 1
    unanswered = [message for message in prompt[start:] if not isinstance(message, Response)]
    reason: Reason = (end.refused_for or "content") if end.prompt_refused else "guard"
    own = {id(message) for message in own_prompts}
    if reason == "guard":
        kept = [message for message in unanswered if id(message) not in own]
    elif reason == "media":
        kept = [_without_media(message) for message in unanswered]
    else:
        kept = _less(unanswered, own, refusals)
    unchanged = {id(message) for message in kept}
    changed = sum(id(message) not in unchanged for message in unanswered)
    return [*prompt[:start], *kept], Withheld(reason, changed) if changed else None


def _less(messages: list[Unanswered], own: set[int], refusals: int) -> list[Unanswered]:
    """First the bulk goes, or if there is none the run's own prompt. Tool results go only after a second refusal."""
    kept = [_shortened(_without_media(message)) for message in messages]
    if kept != messages:
        return kept
    kept = [message for message in messages if id(message) not in own]
    if refusals > 1:
        return [evolve(m, content=f"The call has ended. {_WITHHELD}") if m.role == "tool" else m for m in kept]
    return kept


def _without_media(message: Unanswered) -> Unanswered:
    if not message.media:
        return message
    return evolve(message, content="\n".join(part if isinstance(part, str) else _WITHHELD for part in message.parts()))


def _shortened(message: Unanswered) -> Unanswered:
    if len(message.text) <= _LONGEST_TEXT:
        return message
    return evolve(message, content=clip(message.text, _LONGEST_TEXT // 2))
