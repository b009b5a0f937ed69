"""Queueing requests, first come first served, so that a provider has no cause to refuse them."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Hashable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from attrs import define

from agentrt.context.run import CallNext, RunContext
from agentrt.core.errors import LimitExceeded, ModelError
from agentrt.core.events import RateLimited
from agentrt.core.fields import checked, integer, optional
from agentrt.core.messages import Response
from agentrt.core.request import Request
from agentrt.core.verdicts import Verdict
from agentrt.history.estimate import request_tokens
from agentrt.middleware.retry import LONGEST_WAIT_S

_WINDOW_S = 61  # A minute, and a second for requests that reach the provider late.
_ASSUMED_OUTPUT_TOKENS = 1024


class RateLimiter:
    """Limits for each model, shared by every run and agent that has this instance in its stack."""

    def __init__(
        self,
        *,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
        max_concurrency: int | None = None,
    ) -> None:
        self._requests: int | None = checked("requests_per_minute", optional(integer(1)), requests_per_minute)
        self._tokens: int | None = checked("tokens_per_minute", optional(integer(1)), tokens_per_minute)
        self._concurrency: int | None = checked("max_concurrency", optional(integer(1)), max_concurrency)
        self._lanes: dict[Hashable, _Lane] = {}

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        loop, account = asyncio.get_running_loop(), request.model.account
        lane = self._lanes.get(account) or self._lanes.setdefault(account, _Lane(self._requests, self._tokens))
        if loop not in lane.gates:
            lane.gates = {other: gate for other, gate in lane.gates.items() if not other.is_closed()}
            lane.gates[loop] = _Gate(asyncio.Semaphore(self._concurrency) if self._concurrency else nullcontext())
        gate, began = lane.gates[loop], loop.time()
        tokens = request_tokens(request) + (request.max_tokens or _ASSUMED_OUTPUT_TOKENS) if self._tokens else 0
        async with gate.slots:
            use = await gate.enter(lane, tokens)
            if (waited := loop.time() - began) > 0.001:
                ctx.emit(RateLimited, request.model.name, waited)
            used = tokens
            try:
                response = await call_next(request)
                used = response.usage.input_tokens + response.usage.output_tokens
            except ModelError as error:
                # A longer wait is not kept to: runs fail over instead of queueing behind it.
                if error.status == 429 and 0 < (error.retry_after_s or 0) <= LONGEST_WAIT_S:
                    lane.not_before = max(lane.not_before, loop.time() + (error.retry_after_s or 0))
                raise
            except (LimitExceeded, Verdict):  # It was never sent.
                used = 0
                raise
            finally:
                if self._tokens:
                    lane.correct(use, used)
                    gate.corrected.set()
            return response


@define
class _Use:
    time: float
    tokens: int
    counted: bool = True


class _Lane:
    """What one model has been sent in the last minute."""

    def __init__(self, requests: int | None, tokens: int | None) -> None:
        self._most_requests, self._most_tokens = requests, tokens
        self._uses: deque[_Use] = deque()
        self._tokens = 0
        self.not_before = -float("inf")
        self.gates: dict[asyncio.AbstractEventLoop, _Gate] = {}

    def wait_for(self, tokens: int, now: float) -> float:
        while self._uses and self._uses[0].time + _WINDOW_S <= now:
            self.correct(self._uses[0], 0)
            self._uses.popleft().counted = False
        too_many = self._most_requests is not None and len(self._uses) >= self._most_requests
        # A request that is larger than the limit goes alone.
        too_large = self._most_tokens is not None and self._tokens > 0 and self._tokens + tokens > self._most_tokens
        return max(self.not_before, self._uses[0].time + _WINDOW_S if too_many or too_large else now) - now

    def take(self, tokens: int, now: float) -> _Use:
        if self._most_requests is not None:  # Hosts may enforce the limit by the second, so bursts are that short.
            self.not_before = (
                max(self.not_before, now - (1 if self._most_requests > 60 else 0)) + 60 / self._most_requests
            )
        self._uses.append(use := _Use(now, tokens))
        self._tokens += tokens
        return use

    def correct(self, use: _Use, tokens: int) -> None:
        if use.counted:
            self._tokens += tokens - use.tokens
            use.tokens = tokens


class _Gate:
    """A lane's queue on one event loop. Only the request at its head has a timer."""

    def __init__(self, slots: AbstractAsyncContextManager[None]) -> None:
        self.slots, self.corrected = slots, asyncio.Event()
        self._head = asyncio.Lock()

    async def enter(self, lane: _Lane, tokens: int) -> _Use:
        loop = asyncio.get_running_loop()
        async with self._head:
            while (wait := lane.wait_for(tokens, loop.time())) > 0:
                self.corrected.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self.corrected.wait()
            return lane.take(tokens, loop.time())
