"""Everything that a run is made from."""

from __future__ import annotations

from abc import ABC
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any

from attrs import frozen

from agentrt.context.layers import Guard, Layer, ToolLayer
from agentrt.context.meters import Meter, ToolCallMeter
from agentrt.context.run import OutputValidator, RunContext
from agentrt.core.entries import Ceilings
from agentrt.core.request import Model
from agentrt.core.tool import Tool
from agentrt.runtime.bus import Bus
from agentrt.schema.formats import ResponseFormat
from agentrt.settings.config import AgentConfig
from agentrt.settings.policy import RunPolicy
from agentrt.tools.toolset import ToolSource, fixed_tools


@frozen(repr=False, eq=False)
class Blueprint:
    """An agent's keywords, checked and assembled. A run with keywords of its own gets a changed copy."""

    name: str | None
    model: Model
    tool_sources: tuple[ToolSource, ...]
    config: AgentConfig
    policy: RunPolicy
    output_format: ResponseFormat | None
    """From `output_type`."""
    output_validator: OutputValidator | None
    layers: tuple[Layer, ...]
    tool_layers: tuple[ToolLayer, ...]
    guards: tuple[Guard, ...]
    meters: tuple[Meter, ...]
    tool_call_meters: tuple[ToolCallMeter, ...]
    system_prompt: str
    instructions: Callable[[RunContext], Awaitable[str | None]]
    resolve_model: Callable[[Any], Model]
    bus: Bus

    @cached_property
    def tools(self) -> tuple[Tool, ...]:
        """Those that do not come from a toolset."""
        return fixed_tools(self.tool_sources)

    @cached_property
    def ceilings(self) -> Ceilings:
        config = self.config
        return Ceilings(config.max_turns, config.max_output_tokens, config.max_cost_usd, config.loop_guard)

    @property
    def has_toolsets(self) -> bool:
        return len(self.tools) < len(self.tool_sources)

    @property
    def response_format(self) -> ResponseFormat | None:
        return self.output_format or self.policy.default_response_format


class AgentFunction(ABC):
    """A tool's function that runs another agent."""

    blueprint: Blueprint
    aclose: Callable[[], Awaitable[None]]
    """Releases that agent's connections."""
