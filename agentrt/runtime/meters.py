"""The order in which a run reserves from its meters: its ancestors', its own limits, and the application's."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from agentrt.context.meters import Meter, SharedMeter, ToolCallMeter
from agentrt.context.run import RunContext
from agentrt.core.errors import ConfigError
from agentrt.history.totals import Totals
from agentrt.history.view import OpenCall
from agentrt.runtime.blueprint import Blueprint
from agentrt.runtime.limits import ModelCallLimit, ToolCallLimit, attempt_limits, tool_call_limits

M = TypeVar("M")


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
        self._own = (*attempt_limits(ctx, totals), *blueprint.meters)
        self._own_of_calls = (*tool_call_limits(ctx, totals), *blueprint.tool_call_meters)
        self._parent = parent
        self.is_fixed = parent is None or parent.is_fixed
        """Whether they stay the same for as long as the run lasts."""
        self._for_attempts: Sequence[Meter] | None = None if self._own or parent else ()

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
        self._own = ()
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
