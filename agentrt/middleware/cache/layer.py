"""The layer. Only a whole, usable reply is stored, and a cache that fails is a miss."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from attrs import evolve

from agentrt._util import imports, log
from agentrt._util.awaiting import is_cancellation
from agentrt.context.layers import CallNext
from agentrt.context.run import RunContext
from agentrt.core.caching import ResponseCache
from agentrt.core.errors import ConfigError
from agentrt.core.events import CacheHit
from agentrt.core.fields import checked, instance
from agentrt.core.messages import Response, ToolCall, new_call_id
from agentrt.core.request import TURN, Request
from agentrt.core.usage import Usage
from agentrt.middleware.cache.key import cache_key
from agentrt.schema.validate import Invalid

CACHE_TIMEOUT_S = 5
_LONGEST_WAIT_S = 300  # The first request may be held up by its own reader, for any length of time.

# By event loop, cache and key, so that agents which share a cache share its calls too.
_in_flight: dict[tuple[object, int, str], asyncio.Event] = {}


class Cache:
    """Follows the request's `cache_policy`, or else the run's `RunPolicy.cache`."""

    def __init__(self, cache: ResponseCache) -> None:
        self._cache: ResponseCache = checked("cache", instance(ResponseCache, "a ResponseCache"), cache)
        if isinstance(cache, type) or not all(map(inspect.iscoroutinefunction, (cache.get, cache.set))):
            raise ConfigError("cache must be an object, not a class, and its get and set must be async")

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        policy = request.cache_policy or ctx.policy.cache
        if request.purpose != TURN or not policy.response_cache_enabled:
            return await call_next(request)
        key, mine = cache_key(request, ctx.tenant), asyncio.Event()
        flight = asyncio.get_running_loop(), id(self._cache), key
        try:
            if (first := _in_flight.setdefault(flight, mine)) is not mine:
                with suppress(TimeoutError):
                    await asyncio.wait_for(first.wait(), _LONGEST_WAIT_S)
            if not request.refresh_cache and (hit := await self._read(key, ctx)) is not None:
                ctx.check_deadline()
                ctx.emit(CacheHit, request.model.name)
                return hit
            response = await call_next(request)
            if await _is_worth_keeping(request, response):
                await self._write(key, response, policy.ttl_s, ctx)
            return response
        finally:
            if first is mine:
                _in_flight.pop(flight).set()

    async def _read(self, key: str, ctx: RunContext) -> Response | None:
        codec = await imports.load("agentrt.history.codec")
        with _failure_logged(ctx):
            async with asyncio.timeout(CACHE_TIMEOUT_S):
                value = await self._cache.get(key)
            if value is not None and _is_whole(stored := codec.load_entry(value)):
                calls = tuple([ToolCall(new_call_id(), call.name, call.arguments) for call in stored.tool_calls])
                hit: Response = evolve(stored, tool_calls=calls, from_cache=True)
                return hit
        return None

    async def _write(self, key: str, response: Response, ttl_s: float | None, ctx: RunContext) -> None:
        codec = await imports.load("agentrt.history.codec")
        # The prompt's size is kept, since compaction goes by it.
        stored = evolve(response, usage=Usage(input_tokens=response.usage.input_tokens), request_id=None)
        with _failure_logged(ctx):
            async with asyncio.timeout(CACHE_TIMEOUT_S):
                await self._cache.set(key, codec.dump_entry(stored).encode(), ttl_s)


@contextmanager
def _failure_logged(ctx: RunContext) -> Iterator[None]:
    try:
        yield
    except (Exception, asyncio.CancelledError) as error:
        if is_cancellation(error):
            raise
        log.warn("cache_failed", error, run_id=ctx.run_id)


def _is_whole(response: Response) -> bool:
    if response.paused or response.not_offered:
        return False
    if response.tool_calls:
        return response.finish == "tool_calls" and all(call.malformed is None for call in response.tool_calls)
    return response.finish == "stop" and bool(response.text.strip())


async def _is_worth_keeping(request: Request, response: Response) -> bool:
    if not _is_whole(response):
        return False
    if request.response_format is not None and not response.tool_calls:
        try:
            await request.response_format.parse(response.text)
        except Invalid:
            return False
    return True
