"""The keywords of a run and of a handoff, for type checkers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict, TypeVar

from agentrt.context.run import Deps
from agentrt.context.tool import ToolContext
from agentrt.core.approvals import Approval
from agentrt.core.capture import PayloadCapture
from agentrt.core.messages import Prompt
from agentrt.core.request import Model
from agentrt.history.conversation import Conversation
from agentrt.settings.config import ConfigChanges
from agentrt.settings.policy import PolicyChanges
from agentrt.tools.toolset import ToolLike, Toolset

if TYPE_CHECKING:
    from agentrt.stores.store import Store

Item = TypeVar("Item")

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


class MapOptions(RunOptions[Deps], Generic[Item, Deps], total=False):
    """The keywords of `Agent.map`."""

    prompt: Callable[[Item], Prompt | Awaitable[Prompt]] | None
    """Gives an item's prompt. By default the item is the prompt."""
    key: Callable[[Item], object] | str | None
    """Gives an item's key, or names the field that holds it. By default the key is the item's position."""
    store: Store | None
    """Where each item's run is kept, so that the job can go on after a crash."""
    job: str | None
    """Names the job's results and its cap in the store."""
    concurrency: int
    """How many items are under way at once."""
    max_cost_usd: float | None
    """The most that the job may spend, in all of its runs on one store."""
    redo_unanswered: bool
    """Whether to start again a stored run that stopped without an answer."""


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


class HandoffOptions(TypedDict, total=False):
    """The keywords of `Agent.as_handoff`."""

    description: str
    """When to hand off to this agent, in words for the other agent's model. It is required."""
    name: str
    """The tool's name. By default `transfer_to_` and the agent's name."""
    needs_approval: bool | Callable[[dict[str, Any], ToolContext], object]
    """Whether the handoff waits for a person: `True`, or a sync or async function of its arguments and context."""
