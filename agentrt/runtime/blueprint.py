"""Everything that a run is made from."""

from __future__ import annotations

from abc import ABC
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Any, Protocol
from weakref import WeakSet

from attrs import field, frozen

from agentrt.context.layers import Guard, Layer, ToolLayer
from agentrt.context.meters import Meter, ToolCallMeter
from agentrt.context.run import InputValidator, OutputValidator, RunContext
from agentrt.core.entries import Ceilings
from agentrt.core.hosted import Hosted
from agentrt.core.request import Model
from agentrt.core.tool import Tool, ToolList
from agentrt.runtime.bus import Bus
from agentrt.schema.formats import ResponseFormat
from agentrt.settings.config import AgentConfig
from agentrt.settings.policy import RunPolicy
from agentrt.tools.toolset import Deferred, Toolset, ToolSource, fixed_tools, hosted_tools


class Closable(Protocol):
    """An `Agent`, which this package cannot import."""

    async def aclose(self) -> None:
        """Release its connections."""


@frozen(repr=False, eq=False, slots=False)  # With slots, `cached_property` would slow every attribute.
class Blueprint:
    """An agent's keywords, checked and assembled. A run with keywords of its own gets a changed copy."""

    name: str | None
    """The agent's name in events, if it has one."""
    model: Model
    """The model that each turn asks, unless a layer chooses another."""
    tool_sources: tuple[ToolSource, ...]
    """The tools and toolsets, in the order in which the model is shown them."""
    config: AgentConfig
    """The agent's, with a run's `config=` merged in."""
    policy: RunPolicy
    """The agent's, with a run's `policy=` merged in."""
    output_format: ResponseFormat | None
    """The format of `output_type`, if one was given."""
    output_validator: OutputValidator | None
    """The user's check of the answer, which the `OutputValidation` layer calls."""
    input_validators: tuple[InputValidator, ...]
    """The user's checks of each message: the agent's own, after those of the agents that handed off to it."""
    layers: tuple[Layer, ...]
    """The built-in layers and the user's, outermost first."""
    added_layers: tuple[Layer, ...]
    """Those of them that came from `middleware=` or `stack=`."""
    tool_layers: tuple[ToolLayer, ...]
    """The tool middleware, outermost first."""
    guards: tuple[Guard, ...]
    """The built-in guards and the user's, in the order in which they are asked."""
    added_guards: tuple[Guard, ...]
    """Those of them that came from `guards=`."""
    meters: tuple[Meter, ...]
    """The user's meters of attempts. Each run adds those of its own limits and budgets."""
    tool_call_meters: tuple[ToolCallMeter, ...]
    """The user's meters of tool calls."""
    system_prompt: str
    """The part of the system prompt that every run shares. If it is in a file, that has been read."""
    fixed_instructions: str
    """`instructions`, if they are text. They are the end of `system_prompt`."""
    context_notes: tuple[Callable[[RunContext], object], ...]
    """The agent's `context_note`, after those of the agents that handed off to it."""
    instructions: Callable[[RunContext], Awaitable[str | None]] | None
    """Gives the part of the system prompt that is a run's own, if `instructions` is a function."""
    resolve_model: Callable[[Any], Model]
    """Gives the object for a `"host:model"`, and notes each model so that the agent can close it."""
    bus: Bus
    """The agent's subscribers and observers."""
    keyless_models: tuple[Model, ...] = ()
    """The known models, sub-agents' too, that had no key when this was built. A run must not start without those."""
    used_agents: WeakSet[Closable] = field(factory=WeakSet)
    """The agents that its runs have called or handed off to since it was closed. A toolset may have given them."""

    @cached_property
    def tools(self) -> ToolList:
        """The tools that do not come from a toolset."""
        return fixed_tools(self.tool_sources)

    @cached_property
    def deferred(self) -> tuple[Deferred[Any], ...]:
        """The sources that `defer` gave."""
        return tuple(source for source in self.tool_sources if isinstance(source, Deferred))

    @cached_property
    def known_tools(self) -> tuple[Tool, ...]:
        """`tools`, and the deferred ones that do not come from a toolset."""
        return (*self.tools, *(tool for source in self.deferred for tool in source.fixed.values()))

    @cached_property
    def hosted_tools(self) -> tuple[Hosted, ...]:
        """The same for hosted tools."""
        return hosted_tools(self.tool_sources)

    @cached_property
    def ceilings(self) -> Ceilings:
        """The settings that make a run wrap up. `resume` compares them with those that the run had."""
        config = self.config
        return Ceilings(config.max_turns, config.max_output_tokens, config.max_cost_usd, config.loop_guard)

    @cached_property
    def own_layers(self) -> tuple[Layer, ...]:
        """The layers that the application wrote, outermost first."""
        return tuple(layer for layer in self.layers if not _is_built_in(layer))

    @cached_property
    def may_read_history(self) -> bool:
        """Whether a layer or a guard is the application's own. Those often read old entries, and cannot await that."""
        parts = (*self.layers, *self.tool_layers, *self.guards)
        return not all(map(_is_built_in, parts))

    @cached_property
    def has_toolsets(self) -> bool:
        """Whether the tools must be resolved again before each turn."""
        return any(isinstance(source, Toolset) for source in self.tool_sources)

    @property
    def response_format(self) -> ResponseFormat | None:
        """The form that the answer must take: that of `output_type`, or else the policy's default."""
        return self.output_format or self.policy.default_response_format

    def chain(self) -> list[Model]:
        """The models that may get a run's turns: its own, and then the fallbacks."""
        fallback = self.policy.fallback
        if fallback is None:
            return [self.model]
        return [self.model, *map(self.resolve_model, fallback.models)]


def _is_built_in(part: object) -> bool:
    if isinstance(part, partial):
        part = part.func
    return str(getattr(part, "__module__", "")).startswith("agentrt.")


class AgentFunction(ABC):
    """A tool's function that runs another agent."""

    blueprint: Blueprint
    """That agent's keywords, so that its parent can check them with its own."""
    agent: Closable
    """That agent, so that it is closed with its parent."""
