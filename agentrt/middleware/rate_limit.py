"""Queueing requests, first come first served, so that a provider has no cause to refuse them."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Hashable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from attrs import define

from agentrt.context.layers import CallNext
from agentrt.context.run import RunContext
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
        loop = asyncio.get_running_loop()
        lane = self._lane_of(request.model.account)
        gate = self._gate_of(lane, loop)
        began = loop.time()
        tokens = 0
        if self._tokens:
            tokens = request_tokens(request) + (request.max_tokens or _ASSUMED_OUTPUT_TOKENS)
        async with gate.slots:
            use = await gate.enter(lane, tokens)
            if (waited := loop.time() - began) > 0.001:
                ctx.emit(RateLimited, request.model.name, waited)
            try:
                response = await call_next(request)
            except ModelError as error:
                # A longer wait is not kept to: runs fail over instead of queueing behind it.
                if error.status == 429 and 0 < (error.retry_after_s or 0) <= LONGEST_WAIT_S:
                    lane.hold_until(loop.time() + (error.retry_after_s or 0))
                raise
            except (LimitExceeded, Verdict):  # A meter refused it, so it was never sent.
                lane.give_back(use)
                gate.changed.set()
                raise
            if self._tokens:
                lane.correct(use, response.usage.input_tokens + response.usage.output_tokens)
                gate.changed.set()
            return response

    def _lane_of(self, account: Hashable) -> _Lane:
        return self._lanes.get(account) or self._lanes.setdefault(account, _Lane(self._requests, self._tokens))

    def _gate_of(self, lane: _Lane, loop: asyncio.AbstractEventLoop) -> _Gate:
        if loop not in lane.gates:
            lane.gates = {other: gate for other, gate in lane.gates.items() if not other.is_closed()}
            lane.gates[loop] = _Gate(asyncio.Semaphore(self._concurrency) if self._concurrency else nullcontext())
        return lane.gates[loop]


@define(eq=False)
class _Use:
    """One request's place in a lane."""

    time: float
    tokens: int
    counted: bool = True
    """Whether it is still among the last minute's."""


class _Lane:
    """What one model has been sent in the last minute."""

    def __init__(self, requests: int | None, tokens: int | None) -> None:
        self._most_requests = requests
        self._most_tokens = tokens
        self._spacing_s = 0 if requests is None else 60 / requests
        # Hosts may enforce the limit by the second, so a burst takes at most one second's requests.
        self._burst_s = 1 if (requests or 0) > 60 else 0
        self._uses: deque[_Use] = deque()
        self._tokens = 0
        self._next_place = -float("inf")
        self._held_until = -float("inf")
        self.gates: dict[asyncio.AbstractEventLoop, _Gate] = {}

    def wait_for(self, tokens: int, now: float) -> float:
        """How long a request of this size must wait, in seconds."""
        while self._uses and self._uses[0].time + _WINDOW_S <= now:
            self._forget(self._uses[0])
        too_many = self._most_requests is not None and len(self._uses) >= self._most_requests
        # A request that is larger than the limit goes alone.
        too_large = self._most_tokens is not None and self._tokens > 0 and self._tokens + tokens > self._most_tokens
        room_at = self._uses[0].time + _WINDOW_S if too_many or too_large else now
        return max(self._next_place, self._held_until, room_at) - now

    def take(self, tokens: int, now: float) -> _Use:
        self._next_place = max(self._next_place, self._held_until, now - self._burst_s) + self._spacing_s
        use = _Use(now, tokens)
        self._uses.append(use)
        self._tokens += tokens
        return use

    def give_back(self, use: _Use) -> None:
        """Let the next request have the place of one that was not sent."""
        if use.counted:
            self._forget(use)
            self._next_place -= self._spacing_s

    def correct(self, use: _Use, tokens: int) -> None:
        """Replace a request's estimate with what it used."""
        if use.counted:
            self._tokens += tokens - use.tokens
            use.tokens = tokens

    def hold_until(self, time: float) -> None:
        """Send nothing before `time`, as the host has asked."""
        self._held_until = max(self._held_until, time)

    def _forget(self, use: _Use) -> None:
        self._uses.remove(use)
        self._tokens -= use.tokens
        use.counted = False


class _Gate:
    """A lane's queue on one event loop. Only the request at its head has a timer."""

    def __init__(self, slots: AbstractAsyncContextManager[None]) -> None:
        self.slots = slots
        self.changed = asyncio.Event()
        """Set when the lane may have room sooner than the head of the queue thought."""
        self._head = asyncio.Lock()

    async def enter(self, lane: _Lane, tokens: int) -> _Use:
        loop = asyncio.get_running_loop()
        async with self._head:
            while (wait := lane.wait_for(tokens, loop.time())) > 0:
                self.changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self.changed.wait()
            return lane.take(tokens, loop.time())
