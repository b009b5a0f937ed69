"""A run's own limits and budgets, as meters."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from agentrt.context.budget import DOLLARS, OUTPUT_TOKENS, Unit, fit
from agentrt.context.meters import Claim, Meter, ToolCallMeter
from agentrt.context.run import RunContext
from agentrt.core.entries import Spend
from agentrt.core.errors import LimitExceeded
from agentrt.history.totals import Totals


def attempt_limits(ctx: RunContext, totals: Totals) -> list[Meter]:
    """The meters of attempts that the run's settings ask for. `totals` are what it has used so far."""
    meters: list[Meter] = []
    if (most_calls := ctx.policy.limits.max_model_calls) is not None:
        meters.append(ModelCallLimit(ctx.run_id, most_calls, totals.model_calls))
    if (most_tokens := ctx.config.max_output_tokens) is not None:
        meters.append(RunBudget(ctx, OUTPUT_TOKENS, most_tokens, lambda used: used.usage.output_tokens))
    if (most_dollars := ctx.config.max_cost_usd) is not None:
        meters.append(RunBudget(ctx, DOLLARS, most_dollars, lambda used: used.priced_usd or 0))
    return meters


def tool_call_limits(ctx: RunContext, totals: Totals) -> list[ToolCallMeter]:
    """The same for tool calls."""
    most = ctx.policy.limits.max_tool_calls
    return [] if most is None else [ToolCallLimit(ctx.run_id, most, totals.tool_calls)]


class _CallLimit:
    def __init__(self, run_id: str, most: int, used: int) -> None:
        self._run_id = run_id
        self._most = most
        self._used = used

    @property
    def left(self) -> int:
        """How many more calls it allows."""
        return self._most - self._used


class ModelCallLimit(_CallLimit):
    """The meter of `max_model_calls`. It counts each attempt that is sent, and raises `LimitExceeded`."""

    async def reserve(self, claim: Claim) -> None:
        if self.left <= 0:
            raise LimitExceeded("max_model_calls", self._most, self._run_id)
        self._used += 1

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        if spend is None:
            self._used -= 1


class ToolCallLimit(_CallLimit):
    """The meter of `max_tool_calls`. It allows as many calls as are left, and then raises `LimitExceeded`."""

    async def reserve_calls(self, wanted: int) -> int:
        reserved = min(wanted, self.left)
        if reserved <= 0:
            raise LimitExceeded("max_tool_calls", self._most, self._run_id)
        self._used += reserved
        return reserved

    async def settle_calls(self, reserved: int, used: int) -> None:
        self._used -= reserved - used


class RunBudget:
    """`max_output_tokens` or `max_cost_usd`. What has been spent is read from the transcript."""

    def __init__(self, owner: RunContext, unit: Unit, total: float, spent: Callable[[Totals], float]) -> None:
        self._owner = owner
        self._unit = unit
        self._total = total
        self._spent = spent
        self._reserved: dict[Claim, float] = {}
        self._settled = asyncio.Event()

    async def reserve(self, claim: Claim) -> None:
        while True:
            spent = self._spent(self._owner.transcript.run.totals)
            amount = fit(claim, self._unit, self._total, spent, sum(self._reserved.values()), self._owner)
            if amount is not None:
                self._reserved[claim] = amount
                return
            self._settled.clear()
            await self._settled.wait()

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        del self._reserved[claim]
        self._settled.set()
