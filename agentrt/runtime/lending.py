"""A run that a tool starts by itself spends from its caller's meters, and adds to its usage, while the call lasts."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol, Self, TypeVar, cast

from agentrt.context.calling import Caller
from agentrt.context.meters import Claim, Meter, SharedMeter, ToolCallMeter
from agentrt.context.run import RunContext
from agentrt.core.entries import Charge, Spend
from agentrt.core.verdicts import Stop, StopCause
from agentrt.runtime.meters import Meters, StandIn, original

T = TypeVar("T")


class Lender(Protocol):
    """What is needed of the calling run."""

    meters: Meters
    """Its own, and its ancestors'."""

    def charge(self, charge: Charge) -> None:
        """Add to its totals, unless it has ended."""

    async def flush(self) -> None:
        """Make its charges durable, unless it has ended."""


class Loan:
    """The calling run's meters, as the called run's `Meters` inherit them."""

    is_fixed = False
    """They end with the call."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def for_attempts(self) -> Sequence[Meter]:
        """What an attempt must reserve from now, in order."""
        return self._lent(Meters.for_attempts)

    def for_calls(self) -> Sequence[ToolCallMeter]:
        """The same for tool calls."""
        return self._lent(Meters.for_calls)

    def _lent(self, which: Callable[[Meters], Sequence[object]]) -> list[Any]:
        caller = self._caller.nearest()
        if caller is None:
            return []
        run = caller.run
        if run is None:
            return [_Abandoned()]
        lender = cast(Lender, run)
        # The charge comes first, so that it is on record before a budget frees its reservation.
        meters = (_Charger(caller.call_id, lender), *which(lender.meters))
        return [(_LentShared if isinstance(each, SharedMeter) else _Lent)(each, caller.loop, run) for each in meters]


class _Abandoned:
    """The meter of a run whose caller was cancelled. Nobody waits for its answer, and no budget would bound it."""

    async def reserve(self, claim: Claim) -> None:
        raise Stop(StopCause.CANCELLED)

    async def reserve_calls(self, wanted: int) -> int:
        raise Stop(StopCause.CANCELLED)


class _Charger:
    """The meter that adds what was used to the calling run's totals."""

    def __init__(self, call_id: str, lender: Lender) -> None:
        self._call_id = call_id
        self._lender = lender

    async def reserve(self, claim: Claim) -> None:
        await self._lender.flush()  # So a crash in a long tool forgets at most the attempts in flight.

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        if spend is not None:
            self._lender.charge(Charge(self._call_id, spend))

    async def reserve_calls(self, wanted: int) -> int:
        return wanted

    async def settle_calls(self, reserved: int, used: int) -> None:
        if used:
            self._lender.charge(Charge(self._call_id, tool_calls=used))


class _Lent(StandIn):
    """An ancestor's meter. It works on that run's event loop, and for that run's tenant and user."""

    def __init__(self, meter: Any, loop: asyncio.AbstractEventLoop, owner: RunContext) -> None:
        self.meter = meter
        self._loop = loop
        self._owner = owner

    async def reserve(self, claim: Claim) -> None:
        payer = claim.payer
        claim.payer = self._owner
        try:
            await self._there(self.meter.reserve(claim))
        finally:
            claim.payer = payer

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        await self._there(self.meter.settle(claim, spend))

    async def reserve_calls(self, wanted: int) -> int:
        reserved: int = await self._there(self.meter.reserve_calls(wanted))
        return reserved

    async def settle_calls(self, reserved: int, used: int) -> None:
        await self._there(self.meter.settle_calls(reserved, used))

    async def _there(self, work: Coroutine[Any, Any, T]) -> T:
        if asyncio.get_running_loop() is self._loop or not self._loop.is_running():
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))


class _LentShared(_Lent, SharedMeter):
    """The same for a `SharedMeter`."""

    def __init__(self, meter: Any, loop: asyncio.AbstractEventLoop, owner: RunContext) -> None:
        super().__init__(meter, loop, owner)
        self.count = meter.count

    def joined(self, other: SharedMeter) -> Self:
        return type(self)(self.meter.joined(original(other)), self._loop, self._owner)
