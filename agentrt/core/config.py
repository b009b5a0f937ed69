"""`AgentConfig`: what the agent tells the model, and how long it may go on."""

from __future__ import annotations

from typing import TypedDict

from attrs import frozen

from agentrt.core.fields import Settings, flag, integer, member, setting, text
from agentrt.core.request import Effort


@frozen(kw_only=True)
class AgentConfig(Settings):
    system_prompt: str | None = setting(text, None, payload=True)
    max_turns: int = setting(integer(1), 40)
    max_tokens: int | None = setting(integer(1), None)
    effort: Effort | None = setting(member(Effort), None)
    thinking: bool | None = setting(flag, None)
    cache_prompt: bool = setting(flag, True)


class ConfigChanges(TypedDict, total=False):
    """The fields of `AgentConfig` to change for one run."""

    system_prompt: str | None
    max_turns: int
    max_tokens: int | None
    effort: Effort | str | None
    thinking: bool | None
    cache_prompt: bool
