"""The keywords of a run, for type checkers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Generic, TypeAlias, TypedDict

from agentrt.context.run import Deps
from agentrt.core.approvals import Approval
from agentrt.core.capture import PayloadCapture
from agentrt.core.request import Model
from agentrt.history.conversation import Conversation
from agentrt.settings.config import ConfigChanges
from agentrt.settings.policy import PolicyChanges
from agentrt.tools.toolset import ToolLike, Toolset

Capture: TypeAlias = PayloadCapture | Mapping[str, bool] | None


class RunOptions(TypedDict, Generic[Deps], total=False):
    deps: Deps
    tenant: str | None
    config: ConfigChanges | None
    policy: PolicyChanges | None
    model: Model | str | None
    tools: Sequence[ToolLike | Toolset[Deps]] | None


class StartOptions(RunOptions[Deps], total=False):
    conversation: Conversation | None


class ResumeOptions(RunOptions[Deps], total=False):
    approvals: Mapping[str, Approval] | None


class _Streaming(TypedDict, total=False):
    capture: Capture
    children: bool


class StreamResumeOptions(ResumeOptions[Deps], _Streaming, total=False):
    pass


class StreamOptions(StartOptions[Deps], _Streaming, total=False):
    pass
