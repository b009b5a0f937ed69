"""A run's own limits and budgets as meters, and the order in which a run reserves from all of its meters."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from agentrt.context.budget import DOLLARS, OUTPUT_TOKENS, Unit, fit
from agentrt.context.meters import Claim, Meter, SharedMeter, ToolCallMeter
from agentrt.context.run import RunContext
from agentrt.core.entries import Spend
from agentrt.core.errors import ConfigError, LimitExceeded
from agentrt.history.totals import Totals
from agentrt.history.view import OpenCall
from agentrt.runtime.blueprint import Blueprint

M = TypeVar("M")


class ModelCallLimit:
    """The meter of `max_model_calls`. It counts each attempt that is sent, and raises `LimitExceeded`."""

    def __init__(self, run_id: str, most: int, used: int) -> None:
        self._run_id = run_id
        self._most = most
        self._used = used

    @property
    def left(self) -> int:
        """How many more attempts it allows."""
        return self._most - self._used

    async def reserve(self, claim: Claim) -> None:
        if self._used >= self._most:
            raise LimitExceeded("max_model_calls", self._most, self._run_id)
        self._used += 1

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        if spend is None:
            self._used -= 1


class ToolCallLimit:
    """The meter of `max_tool_calls`. It allows as many calls as are left, and then raises `LimitExceeded`."""

    def __init__(self, run_id: str, most: int, used: int) -> None:
        self._run_id = run_id
        self._most = most
        self._used = used

    @property
    def left(self) -> int:
        """How many more calls it allows."""
        return self._most - self._used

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


class Inherited(Protocol):
    """The meters that a run has from its ancestors."""

    is_fixed: bool
    """Whether they stay the same for as long as the run lasts."""

    def for_attempts(self) -> Sequence[Meter]:
        """What an attempt must reserve from now, in order."""

    def for_calls(self) -> Sequence[ToolCallMeter]:
        """The same for a reply's tool calls."""


class Meters:
    """The meters of one run, its ancestors' included.

    An ancestor's come first and shared ones last, so all runs reserve in one order and none waits in a circle.
    """

    def __init__(self, ctx: RunContext, blueprint: Blueprint, totals: Totals, parent: Inherited | None) -> None:
        """`totals` are what the run had used before this start."""
        limits = ctx.policy.limits
        own: list[Meter] = []
        if limits.max_model_calls is not None:
            own.append(ModelCallLimit(ctx.run_id, limits.max_model_calls, totals.model_calls))
        if ctx.config.max_output_tokens is not None:
            own.append(
                RunBudget(ctx, OUTPUT_TOKENS, ctx.config.max_output_tokens, lambda used: used.usage.output_tokens)
            )
        if ctx.config.max_cost_usd is not None:
            own.append(RunBudget(ctx, DOLLARS, ctx.config.max_cost_usd, lambda used: used.priced_usd or 0))
        own += blueprint.meters
        own_of_calls: list[ToolCallMeter] = list(blueprint.tool_call_meters)
        if limits.max_tool_calls is not None:
            own_of_calls.insert(0, ToolCallLimit(ctx.run_id, limits.max_tool_calls, totals.tool_calls))
        self._own = own
        self._own_of_calls = own_of_calls
        self._parent = parent
        self.is_fixed = parent is None or parent.is_fixed
        """Whether they stay the same for as long as the run lasts."""
        self._for_attempts: Sequence[Meter] | None = None if own or parent else ()

    def for_attempts(self) -> Sequence[Meter]:
        """What an attempt must reserve from now, in order."""
        if self._for_attempts is not None:
            return self._for_attempts
        inherited = () if self._parent is None else self._parent.for_attempts()
        meters = _shared_last(_once_each([*inherited, *self._own]))
        if self.is_fixed:
            self._for_attempts = meters
        return meters

    def for_calls(self) -> Sequence[ToolCallMeter]:
        """The same for a reply's tool calls."""
        if self._parent is None:
            return self._own_of_calls
        return _once_each([*self._parent.for_calls(), *self._own_of_calls])

    def leave_room(self, *, tool_calls: int, model_calls: int) -> bool:
        """Whether every `max_tool_calls` and `max_model_calls` that binds the run allows so many more."""
        for meter in map(original, (*self.for_calls(), *self.for_attempts())):
            if isinstance(meter, ToolCallLimit) and meter.left < tool_calls:
                return False
            if isinstance(meter, ModelCallLimit) and meter.left < model_calls:
                return False
        return True

    def release(self) -> None:
        """The run has ended. Its budgets refer back to it, so they are dropped."""
        self._own = []
        self._parent = None
        self._for_attempts = ()

    async def run_calls(self, calls: list[OpenCall], dispatch: Callable[[list[OpenCall]], Awaitable[None]]) -> None:
        """Dispatch as many of `calls` as the meters allow. A call counts once it has a result, so only once."""
        reservations: list[tuple[ToolCallMeter, int]] = []
        try:
            for meter in self.for_calls():
                reserved = await meter.reserve_calls(len(calls))
                if type(reserved) is not int or not 1 <= reserved <= len(calls):
                    raise ConfigError(
                        f"reserve_calls must give a number from 1 to {len(calls)}, or raise, not {reserved!r}"
                    )
                reservations.append((meter, reserved))
                calls = calls[:reserved]
            await dispatch(calls)
        finally:
            for meter, reserved in reservations:
                await meter.settle_calls(reserved, len([call for call in calls if call.result is not None]))


class StandIn:
    """A meter that passes everything on to another."""

    meter: Any
    """That other one."""


def original(meter: object) -> Any:
    """The meter behind any stand-ins."""
    while isinstance(meter, StandIn):
        meter = meter.meter
    return meter


def _once_each(meters: Iterable[M]) -> list[M]:
    first: dict[int, M] = {}
    for meter in meters:
        first.setdefault(id(original(meter)), meter)
    return list(first.values())


def _shared_last(meters: list[Meter]) -> list[Meter]:
    """Meters of one count are joined, since two reservations on it would charge twice and could wait for each other."""
    others: list[Meter] = []
    shared: dict[str, SharedMeter] = {}
    for meter in meters:
        if not isinstance(meter, SharedMeter):
            others.append(meter)
        elif meter.count in shared:
            shared[meter.count] = shared[meter.count].joined(meter)
        else:
            shared[meter.count] = meter
    return [*others, *(shared[count] for count in sorted(shared))]
