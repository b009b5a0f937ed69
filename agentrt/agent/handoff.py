"""A handoff: the tool that makes another agent the active one, and what that agent keeps of the one before it."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from agentrt._util.awaiting import awaited
from agentrt.agent import assembly
from agentrt.agent.merging import merged_layers, nested
from agentrt.agent.options import HandoffOptions
from agentrt.context.run import OutputValidator, RunContext
from agentrt.context.tool import ToolContext
from agentrt.core.errors import ConfigError
from agentrt.core.fields import check_keys
from agentrt.core.tool import Tool, ToolError
from agentrt.runtime.blueprint import Blueprint, Closable
from agentrt.runtime.handoff import Transfer, check_transfers, record_handoff
from agentrt.runtime.run import Run
from agentrt.settings.config import AgentConfig
from agentrt.settings.policy import RunPolicy
from agentrt.tools.function import tool

T = TypeVar("T")
Number = TypeVar("Number", int, float)


class HandOver(Transfer):
    """The function of a handoff's tool."""

    def __init__(self, blueprint: Blueprint, agent: Closable) -> None:
        self.blueprint = blueprint
        self.agent = agent

    def as_tool(self, options: dict[str, Any]) -> Tool:
        """The tool that calls this function. It is sequential, so that a reply's handoffs run in order."""
        check_keys("as_handoff", options, HandoffOptions.__annotations__)
        if not options.get("description"):
            raise ConfigError("as_handoff needs a description, which tells the model when to hand off")
        if not self.blueprint.name:
            raise ConfigError("a conversation remembers its active agent by name: use Agent(..., name=...)")
        options.setdefault("name", f"transfer_to_{self.blueprint.name}")
        return tool(self, sequential=True, idempotent=True, **options)

    async def __call__(self, ctx: ToolContext) -> str:
        run = ctx.run
        assert isinstance(run, Run)
        name = self.blueprint.name
        made = run.transcript.coming_handoff
        if made is None:
            check_transfers(run.toolbox.offer.tools)
            await record_handoff(run, run.agent, name, ctx.call_id)
        elif made.call_id != ctx.call_id:
            raise ToolError("Not transferred: an earlier call of this reply has already handed the conversation off.")
        return f"Transferred to {name}. You are that agent now, so go on from here."

    def under(self, outer: Blueprint) -> Blueprint:
        inner = self.blueprint
        added_guards = _joined(outer.added_guards, inner.added_guards)
        return evolve(
            inner,
            config=_config(outer.config, inner.config),
            policy=_policy(outer.policy, inner.policy),
            output_format=outer.output_format,
            output_validator=_output_validator(outer, inner),
            input_validators=nested(outer.input_validators, inner.input_validators),
            context_notes=_joined(outer.context_notes, inner.context_notes),
            layers=merged_layers(outer, inner),
            added_layers=_joined(outer.added_layers, inner.added_layers),
            tool_layers=nested(outer.tool_layers, inner.tool_layers),
            guards=assembly.with_added_guards(outer, added_guards),
            added_guards=added_guards,
            meters=_joined(outer.meters, inner.meters),
            tool_call_meters=_joined(outer.tool_call_meters, inner.tool_call_meters),
            bus=outer.bus,
        )


def _joined(outer: tuple[T, ...], inner: tuple[T, ...]) -> tuple[T, ...]:
    """The outer agent's parts and then the inner's. One that both have works once."""
    return (*outer, *(part for part in inner if part not in outer))


def _lower(outer: Number | None, inner: Number | None) -> Number | None:
    return min((limit for limit in (outer, inner) if limit is not None), default=None)


def _config(outer: AgentConfig, inner: AgentConfig) -> AgentConfig:
    """What shapes a request is the inner agent's. What bounds the run is the outer's, unless the inner's is tighter."""
    return evolve(
        inner,
        max_turns=outer.max_turns,
        force_final_answer=outer.force_final_answer,
        loop_guard=outer.loop_guard or inner.loop_guard,
        timezone=outer.timezone,
        max_output_tokens=_lower(outer.max_output_tokens, inner.max_output_tokens),
        max_cost_usd=_lower(outer.max_cost_usd, inner.max_cost_usd),
        compact_at_tokens=inner.compact_at_tokens or outer.compact_at_tokens,
    )


def _policy(outer: RunPolicy, inner: RunPolicy) -> RunPolicy:
    limits = evolve(
        outer.limits,
        max_model_calls=_lower(outer.limits.max_model_calls, inner.limits.max_model_calls),
        max_tool_calls=_lower(outer.limits.max_tool_calls, inner.limits.max_tool_calls),
        max_tool_concurrency=min(outer.limits.max_tool_concurrency, inner.limits.max_tool_concurrency),
        max_depth=min(outer.limits.max_depth, inner.limits.max_depth),
    )
    return evolve(
        inner,
        limits=limits,
        capture=outer.capture,
        default_response_format=outer.default_response_format,
        cache=inner.cache if outer.cache.response_cache_enabled else outer.cache,
    )


def _output_validator(outer: Blueprint, inner: Blueprint) -> OutputValidator | None:
    """The inner agent's validator expects its own type of answer, so it is used only if the run has that type."""
    if inner.output_validator is None or inner.response_format != outer.response_format:
        return outer.output_validator
    if outer.output_validator in (None, inner.output_validator):
        return inner.output_validator
    return partial(_in_turn, (inner.output_validator, outer.output_validator))


async def _in_turn(validators: tuple[Any, ...], value: Any, ctx: RunContext) -> object:
    """Each validator gets what the one before it kept."""
    replacement = None
    for validator in validators:
        returned = await awaited(validator(value, ctx))
        if returned is False:
            return False
        if returned is not None and returned is not True:
            value = returned
            replacement = returned
    return replacement
