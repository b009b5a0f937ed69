"""Queueing requests, first come first served, so that a provider has no cause to refuse them."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Hashable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from agentrt.events import RateLimited
from agentrt.extend import (
    CallNext,
    ModelError,
    Request,
    Response,
    RunContext,
    checked,
    integer,
    optional,
    request_tokens,
)
from agentrt.middleware.retry import LONGEST_WAIT_S

_WINDOW_S = 61  # A minute, and a second for requests that reach the provider late.
_ASSUMED_OUTPUT_TOKENS = 1024


class RateLimiter:
    """Makes requests wait, so that each model's stay under the given rates. A rate of `None` is not enforced.

    Every run and agent that has this instance in its stack shares the counts, which are kept for each endpoint, model
    and credential. A request counts towards `tokens_per_minute` with its estimated input and its `max_tokens` (1,024
    if unset) until its usage is known. `max_concurrency` counts for each event loop.

    Put it last, so that retries queue too:

    ```python
    limiter = RateLimiter(requests_per_minute=500, tokens_per_minute=200_000, max_concurrency=64)
    agent = Agent(model, stack=lambda layers: [*layers, limiter])
    ```
    """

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
            waited = loop.time() - began
            if waited > 0.001:
                ctx.emit(RateLimited, request.model.name, waited)
            totals = ctx.transcript.run.totals
            attempts_before = totals.model_calls
            try:
                response = await call_next(request)
            except ModelError as error:
                asked_s = error.retry_after_s or 0
                # A longer wait holds nothing, so that runs go to their fallbacks and do not queue behind it.
                if error.status == 429 and 0 < asked_s <= LONGEST_WAIT_S:
                    lane.hold_until(loop.time() + asked_s)
                raise
            finally:
                if totals.model_calls == attempts_before:  # Nothing was sent, as when a meter refuses.
                    lane.give_back(use)
                    gate.changed.set()
            if self._tokens:
                lane.correct(use, response.usage.input_tokens + response.usage.output_tokens)
                gate.changed.set()
            return response

    def _lane_of(self, account: Hashable) -> _Lane:
        lane = self._lanes.get(account)
        if lane is None:
            lane = self._lanes.setdefault(account, _Lane(self._requests, self._tokens))
        return lane

    def _gate_of(self, lane: _Lane, loop: asyncio.AbstractEventLoop) -> _Gate:
        if loop not in lane.gates:
            lane.gates = {other: gate for other, gate in lane.gates.items() if not other.is_closed()}
            lane.gates[loop] = _Gate(self._concurrency)
        return lane.gates[loop]


class _Use:
    """One request's place in a lane."""

    __slots__ = ("counted", "time", "tokens")

    def __init__(self, time: float, tokens: int) -> None:
        self.time = time
        self.tokens = tokens
        self.counted = True
        """Whether it is still among the last minute's."""


class _Lane:
    """What one model has been sent in the last minute."""

    def __init__(self, requests: int | None, tokens: int | None) -> None:
        self._most_requests = requests
        self._most_tokens = tokens
        self._spacing_s = 0 if requests is None else 60 / requests
        # Hosts may enforce the limit by the second, so a burst takes at most one second's requests.
        self._burst_s = 1 if requests is not None and requests > 60 else 0
        self._uses: deque[_Use] = deque()
        self._tokens = 0
        self._next_place = -math.inf
        """When the next request may go, if requests are spread evenly through the minute."""
        self._held_until = -math.inf
        """The end of the wait that the host asked for with a 429."""
        self.gates: dict[asyncio.AbstractEventLoop, _Gate] = {}

    def wait_for(self, tokens: int, now: float) -> float:
        """How long a request of this size must wait, in seconds."""
        while self._uses and self._uses[0].time + _WINDOW_S <= now:
            self._forget(self._uses[0])
        too_many = self._most_requests is not None and len(self._uses) >= self._most_requests
        # A request that is larger than the limit goes alone.
        too_large = self._most_tokens is not None and self._tokens > 0 and self._tokens + tokens > self._most_tokens
        room_at = now
        if too_many or too_large:
            room_at = self._uses[0].time + _WINDOW_S
        return max(self._next_place, self._held_until, room_at) - now

    def take(self, tokens: int, now: float) -> _Use:
        """Count a request that goes now."""
        place = max(self._next_place, self._held_until, now - self._burst_s)
        self._next_place = place + self._spacing_s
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

    def __init__(self, concurrency: int | None) -> None:
        self.slots: AbstractAsyncContextManager[None] = nullcontext()
        """Held by each request until its reply has come."""
        if concurrency is not None:
            self.slots = asyncio.Semaphore(concurrency)
        self.changed = asyncio.Event()
        """Set when the lane may have room sooner than the head of the queue thought."""
        self._head = asyncio.Lock()

    async def enter(self, lane: _Lane, tokens: int) -> _Use:
        """Wait behind the earlier requests, and then until the lane has room."""
        loop = asyncio.get_running_loop()
        async with self._head:
            while (wait := lane.wait_for(tokens, loop.time())) > 0:
                self.changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self.changed.wait()
            return lane.take(tokens, loop.time())
