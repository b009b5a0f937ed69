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
"""Which payloads a consumer sees: a `PayloadCapture`, a mapping of its fields, or `None` for the run's own."""


class RunOptions(TypedDict, Generic[Deps], total=False):
    """The keywords that every way to start or resume a run takes."""

    deps: Deps
    """Any object, for tools, layers and `instructions`. It is never stored, so `resume` needs it again."""
    tenant: str | None
    """Whose run this is. By default the conversation's tenant; a different one is a `ConfigError`."""
    user: str | None
    """The user whom this run is for. By default the conversation's; a different one is a `WrongUser`."""
    parent: None
    """In a tool, `parent=None` keeps this run from counting towards the usage, limits and budgets of the tool's run."""
    config: ConfigChanges | None
    """The `AgentConfig` fields to change for this run. They are merged into the agent's at every depth."""
    policy: PolicyChanges | None
    """The `RunPolicy` fields to change for this run. They are merged into the agent's at every depth."""
    model: Model | str | None
    """A model for this run in place of the agent's, as an object or as `"host:model"`."""
    tools: Sequence[ToolLike[Deps] | Toolset[Deps]] | None
    """Tools and toolsets that this run has as well as the agent's."""


class StartOptions(RunOptions[Deps], total=False):
    """The keywords of `Agent.run` and `Agent.run_sync`."""

    conversation: Conversation | None
    """The conversation to go on with. Without it the run starts a new one, in memory."""


class ResumeOptions(RunOptions[Deps], total=False):
    """The keywords of `Agent.resume`."""

    approvals: Mapping[str, Approval] | None
    """A decision for some or all of the pending calls, by id. An id that is not pending is a `ConfigError`."""


class _Streaming(TypedDict, total=False):
    capture: Capture
    """Which payloads the reader sees in events, in place of `policy.capture`. It always sees the text."""
    children: bool
    """Whether the reader also gets the events of sub-agents. By default it does not."""
    partial_output: bool
    """Whether the reader gets `PartialOutput` events, with the JSON answer so far. By default it does not."""


class StreamResumeOptions(ResumeOptions[Deps], _Streaming, total=False):
    """The keywords of `Agent.stream_resume`."""


class StreamOptions(StartOptions[Deps], _Streaming, total=False):
    """The keywords of `Agent.stream`."""
