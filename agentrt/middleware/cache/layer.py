"""The layer. Only a whole, usable reply is stored, and a cache that fails is a miss."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from attrs import evolve

from agentrt.events import CacheHit
from agentrt.extend import (
    TURN,
    CachePolicy,
    CallNext,
    ConfigError,
    Invalid,
    OwnedCache,
    Request,
    Response,
    ResponseCache,
    RunContext,
    Usage,
    checked,
    dump_reply,
    instance,
    load_reply,
    log_warning,
    new_call_id,
)
from agentrt.middleware.cache.key import cache_key

CACHE_TIMEOUT_S = 5
"""How many seconds a cache's `get` or `set` may take before it counts as failed."""
_LONGEST_WAIT_S = 300
"""How long a request waits for an identical one, which a slow reader of its stream could hold up for ever."""

_in_flight: dict[tuple[object, int, str], tuple[str, asyncio.Event]] = {}
"""The run of the first of several identical requests, and what is set when it ends, by loop, cache and key.

It is not kept on the layer, so that agents which share a cache also wait for each other.
"""


class Cache:
    """Answers a turn from `cache` if the same request was made before. `Agent(cache=...)` adds this layer.

    It follows the request's `cache_policy`, or else the run's `RunPolicy.cache`. Identical concurrent requests wait
    for the first. A cache that raises, takes over 5 seconds or gives what cannot be read is logged, and is a miss.
    """

    def __init__(self, cache: ResponseCache) -> None:
        self._cache: ResponseCache = checked("cache", instance(ResponseCache, "a ResponseCache"), cache)
        if isinstance(cache, type) or not all(map(inspect.iscoroutinefunction, (cache.get, cache.set))):
            raise ConfigError("cache must be an object, not a class, and its get and set must be async")

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        policy = request.cache_policy or ctx.policy.cache
        if request.purpose != TURN or not policy.response_cache_enabled:
            return await call_next(request)
        key = cache_key(request, ctx.tenant, ctx.user)
        flight = (asyncio.get_running_loop(), id(self._cache), key)
        ended = asyncio.Event()
        first_run_id, first_ended = _in_flight.setdefault(flight, (ctx.run_id, ended))
        is_first = first_ended is ended
        try:
            if first_run_id != ctx.run_id:  # A run that asks twice at once, as a hedge does, does not want to wait.
                with suppress(TimeoutError):
                    await asyncio.wait_for(first_ended.wait(), _LONGEST_WAIT_S)
            if not request.refresh_cache:
                hit = await self._read(key, ctx)
                if hit is not None and _may_be_cached(request, hit, policy):
                    ctx.check_deadline()
                    ctx.emit(CacheHit, request.model.name)
                    return hit
            response = await call_next(request)
            if _may_be_cached(request, response, policy) and await _is_worth_keeping(request, response):
                await self._write(key, response, policy.ttl_s, ctx)
            return response
        finally:
            if is_first:
                del _in_flight[flight]
                ended.set()

    async def _read(self, key: str, ctx: RunContext) -> Response | None:
        with _failure_logged(ctx):
            async with asyncio.timeout(CACHE_TIMEOUT_S):
                value = await self._cache.get(key)
            if value is None:
                return None
            stored = await load_reply(value)
            if _is_whole(stored):
                calls = tuple([evolve(call, id=new_call_id()) for call in stored.tool_calls])
                return evolve(stored, tool_calls=calls, from_cache=True)
        return None

    async def _write(self, key: str, response: Response, ttl_s: float | None, ctx: RunContext) -> None:
        # The prompt's size is kept, since compaction goes by it.
        stored = evolve(response, usage=Usage(input_tokens=response.usage.input_tokens), request_id=None)
        with _failure_logged(ctx):
            value = await dump_reply(stored)
            async with asyncio.timeout(CACHE_TIMEOUT_S):
                if isinstance(self._cache, OwnedCache):
                    await self._cache.set_for(ctx.conversation, key, value, ttl_s)
                else:
                    await self._cache.set(key, value, ttl_s)


@contextmanager
def _failure_logged(ctx: RunContext) -> Iterator[None]:
    """Log a failure of the cache and go on. Only the cancellation of this task passes through."""
    try:
        yield
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task is not None and task.cancelling():
            raise
        log_warning("cache_failed", error, run_id=ctx.run_id)  # The cache awaited something that was cancelled.
    except Exception as error:
        log_warning("cache_failed", error, run_id=ctx.run_id)


def _may_be_cached(request: Request, response: Response, policy: CachePolicy) -> bool:
    return policy.hosted_replies or not _used_a_hosted_tool(request, response)


def _used_a_hosted_tool(request: Request, response: Response) -> bool:
    """Some hosts show a search only by its citations or its fee, and `ImageGeneration` only by the image."""
    if response.hosted_calls or response.has_hosted_blocks or response.usage.searches:
        return True
    if response.media and any(tool.kind == "image_generation" for tool in request.hosted_tools):
        return True
    return any(citation.url for citation in response.citations)


def _is_whole(response: Response) -> bool:
    if response.paused or response.not_offered:
        return False
    if response.tool_calls:
        return response.finish == "tool_calls" and all(call.malformed is None for call in response.tool_calls)
    return response.finish == "stop" and not response.is_blank


async def _is_worth_keeping(request: Request, response: Response) -> bool:
    if not _is_whole(response):
        return False
    if request.response_format is not None and not response.tool_calls:
        try:
            await request.response_format.parse(response.text)
        except Invalid:
            return False
    return True
