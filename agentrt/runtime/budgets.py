"""`max_output_tokens` and `max_cost_usd`, as meters."""

from __future__ import annotations

import asyncio

from agentrt.context.budget import Unit, fit
from agentrt.context.run import Claim, RunContext
from agentrt.core.entries import Spend


class RunBudget:
    def __init__(self, owner: RunContext, unit: Unit, total: float, spent: float) -> None:
        self._owner, self._unit, self._total, self._spent = owner, unit, total, spent
        self._open: dict[Claim, float] = {}
        self._settled = asyncio.Event()

    async def reserve(self, claim: Claim) -> None:
        while (
            amount := fit(claim, self._unit, self._total, self._spent, sum(self._open.values()), self._owner)
        ) is None:
            self._settled.clear()
            await self._settled.wait()
        self._open[claim] = amount

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        del self._open[claim]
        self._spent += 0 if spend is None else self._unit.used(spend)
        self._settled.set()
