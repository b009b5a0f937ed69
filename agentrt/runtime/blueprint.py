"""Everything that a run is made from."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from attrs import frozen

from agentrt.context.run import Guard, Layer, Meter, OutputValidator, RunContext
from agentrt.core.request import Model
from agentrt.core.tool import Tool
from agentrt.runtime.bus import Bus
from agentrt.schema.formats import ResponseFormat
from agentrt.settings.config import AgentConfig
from agentrt.settings.policy import RunPolicy


@frozen(repr=False)
class Blueprint:
    name: str | None
    model: Model
    tools: tuple[Tool, ...]
    config: AgentConfig
    policy: RunPolicy
    output_format: ResponseFormat | None
    """From `output_type`. It wins over the policy's default."""
    output_validator: OutputValidator | None
    layers: tuple[Layer, ...]
    guards: tuple[Guard, ...]
    meters: Callable[[RunContext], list[Meter]]
    system_prompt: str
    instructions: Callable[[RunContext], Awaitable[str | None]]
    dispatch: Callable[[RunContext, Mapping[str, Tool]], Awaitable[None]]
    resolve_model: Callable[[Any], Model]
    bus: Bus
