"""Subscribers and observers. None of them can fail a run, and only an inline one can slow it."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self

from agentrt._util import log
from agentrt.core.capture import PayloadCapture
from agentrt.core.events import Event, EventsDropped, redacted

BUFFER_EVENTS = 4096
FLUSH_TIMEOUT_S = 5

Consumer = Callable[[Event], Any]


class Bus:
    def __init__(self, observers: Iterable[Consumer], subscribers: Iterable[Consumer]) -> None:
        self._subscribers = [_Subscriber(subscriber) for subscriber in subscribers]
        inline = [*observers, *(subscriber.deliver for subscriber in self._subscribers)]
        # `partial` makes a key of each, even of one that is unhashable or is given twice.
        self.listeners: dict[Consumer, PayloadCapture | None] = {partial(consumer): None for consumer in inline}

    def publish(self, event: Event, capture: PayloadCapture) -> None:
        if not self.listeners:
            return
        usual = redacted(event, capture)
        for listener, own_capture in tuple(self.listeners.items()):
            try:
                listener(usual if own_capture is None else redacted(event, own_capture))
            except (Exception, asyncio.CancelledError) as error:
                _log_failure(error, event)

    async def flush(self) -> None:
        """Give async subscribers a bounded time to catch up."""
        loop = asyncio.get_running_loop()
        pumps = [subscriber.pumps[loop] for subscriber in self._subscribers if loop in subscriber.pumps]
        if tasks := [task for _, task in pumps]:
            await asyncio.wait(tasks, timeout=FLUSH_TIMEOUT_S)
            for backlog, task in pumps:
                backlog.overdue = True
                task.cancel()
            await asyncio.wait(tasks, timeout=FLUSH_TIMEOUT_S)


class _Backlog:
    """When full it drops its oldest event, and says so at the next read."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.overdue = False
        self._dropped = 0
        self._last_dropped: Event | None = None

    def push(self, event: Event) -> None:
        if len(self.events) >= BUFFER_EVENTS:
            self._dropped, self._last_dropped = self._dropped + 1, self.events.popleft()
        self.events.append(event)

    def pop(self) -> Event:
        if (last := self._last_dropped) is None:
            return self.events.popleft()
        report = EventsDropped(last.run_id, last.parent_run_id, last.seq, last.time, self._dropped)
        self._dropped, self._last_dropped = 0, None
        return report


class _Subscriber:
    """A sync function is called inline. An async one is fed by a task that lives while it has a backlog."""

    def __init__(self, fn: Consumer) -> None:
        self._fn, self._is_async = fn, inspect.iscoroutinefunction(fn)
        self.pumps: dict[asyncio.AbstractEventLoop, tuple[_Backlog, asyncio.Task[None]]] = {}

    def deliver(self, event: Event) -> None:
        first = None
        if not self._is_async:
            if not inspect.iscoroutine(first := self._fn(event)):
                return
            self._is_async = True  # An async callable in disguise.
        loop = asyncio.get_running_loop()
        if loop not in self.pumps or self.pumps[loop][1].done():
            backlog = _Backlog()
            # The task serves many runs, so it takes the context variables of none.
            self.pumps[loop] = backlog, loop.create_task(self._pump(backlog, first), context=contextvars.Context())
        self.pumps[loop][0].push(event)

    async def _pump(self, backlog: _Backlog, first: Awaitable[object] | None) -> None:
        try:
            await self._feed(backlog, first)
        except asyncio.CancelledError:
            # The event loop is shutting down. What is left still gets a bounded time, unless it has had one.
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if backlog.overdue else FLUSH_TIMEOUT_S):
                    await self._feed(backlog, None)
            if backlog.events:
                log.warn("subscriber_cancelled", events_lost=len(backlog.events))
        finally:
            del self.pumps[asyncio.get_running_loop()]

    async def _feed(self, backlog: _Backlog, first: Awaitable[object] | None) -> None:
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        while backlog.events:
            event = backlog.pop()
            try:
                await (first or self._fn(event))
            except (Exception, asyncio.CancelledError) as error:
                if task.cancelling() > cancellations:
                    backlog.events.appendleft(event)
                    raise asyncio.CancelledError from None
                _log_failure(error, event)
            first = None


class Subscription:
    """What `Agent.subscribe` gives: enter it, then iterate it. Iteration ends once the block is left."""

    def __init__(self, bus: Bus, capture: PayloadCapture | None) -> None:
        self._bus, self._capture = bus, capture
        self._backlog = _Backlog()
        self._ready = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._bus.listeners[self._push] = self._capture
        return self

    async def __aexit__(self, *_: object) -> None:
        del self._bus.listeners[self._push]
        self._ready.set()

    def _push(self, event: Event) -> None:
        if asyncio.get_running_loop() is not self._loop:
            self._loop.call_soon_threadsafe(self._push, event)
            return
        self._backlog.push(event)
        self._ready.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._backlog.events:
            if self._push not in self._bus.listeners:
                raise StopAsyncIteration
            self._ready.clear()
            await self._ready.wait()
        return self._backlog.pop()


def _log_failure(error: BaseException, event: Event) -> None:
    log.warn("subscriber_failed", error, run_id=event.run_id, on=type(event).__name__)
