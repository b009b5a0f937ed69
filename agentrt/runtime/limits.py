"""`max_model_calls`, as a meter."""

from __future__ import annotations

from agentrt.context.run import Claim
from agentrt.core.entries import Spend
from agentrt.core.errors import LimitExceeded


class CallLimit:
    def __init__(self, run_id: str, most: int, used: int) -> None:
        self._run_id, self._most, self._used = run_id, most, used

    async def reserve(self, claim: Claim) -> None:
        if self._used >= self._most:
            raise LimitExceeded("max_model_calls", self._most, self._run_id)
        self._used += 1

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        self._used -= spend is None
