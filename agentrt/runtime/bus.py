"""Subscribers and observers. None of them can fail a run, and only an inline one can slow it."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

from agentrt._util import log
from agentrt.core.capture import PayloadCapture
from agentrt.core.events import Event, EventsDropped, redacted

BUFFER_EVENTS = 4096
"""How many events an async subscriber or a subscription may fall behind before the oldest are dropped."""
FLUSH_TIMEOUT_S = 5
"""How many seconds async subscribers get to catch up when the agent or the event loop closes."""

Consumer = Callable[[Event], Any]
"""A subscriber or an observer. A subscriber may be async."""


class Bus:
    """One agent's subscribers, observers and subscriptions, shared by all its runs."""

    def __init__(self, observers: Iterable[Consumer], subscribers: Iterable[Consumer]) -> None:
        self._subscribers = [_Subscriber(subscriber) for subscriber in subscribers]
        inline = [*observers, *(subscriber.deliver for subscriber in self._subscribers)]
        # `partial` makes a key of each, even of one that is unhashable or is given twice.
        self.listeners: dict[Consumer, PayloadCapture | None] = {partial(consumer): None for consumer in inline}
        """What is called with each event, and its own capture. With `None` it has the run's."""

    def publish(self, event: Event, capture: PayloadCapture) -> None:
        """Give the event to each listener, without the payloads that it may not see. Failures are only logged."""
        if not self.listeners:
            return
        usual = redacted(event, capture)
        for listener, own_capture in tuple(self.listeners.items()):
            try:
                if own_capture is None:
                    listener(usual)
                else:
                    listener(redacted(event, own_capture))
            except (Exception, asyncio.CancelledError) as error:
                _log_failure(error, event)

    async def flush(self) -> None:
        """Give async subscribers a bounded time to catch up."""
        loop = asyncio.get_running_loop()
        pumps = [subscriber.pumps[loop] for subscriber in self._subscribers if loop in subscriber.pumps]
        if tasks := [pump.task for pump in pumps]:
            await asyncio.wait(tasks, timeout=FLUSH_TIMEOUT_S)
            for pump in pumps:
                pump.backlog.overdue = True
                pump.task.cancel()
            await asyncio.wait(tasks, timeout=FLUSH_TIMEOUT_S)


class _Backlog:
    """Events that wait for a consumer. When it is full it drops the oldest, and says so at the next read."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.overdue = False
        """Whether `flush` has already waited for these events, so that they get no more time."""
        self._dropped = 0
        self._last_dropped: Event | None = None

    def push(self, event: Event) -> None:
        if len(self.events) >= BUFFER_EVENTS:
            self._dropped += 1
            self._last_dropped = self.events.popleft()
        self.events.append(event)

    def pop(self) -> Event:
        if (last := self._last_dropped) is None:
            return self.events.popleft()
        report = EventsDropped(last.run_id, last.parent_run_id, last.seq, last.time, self._dropped)
        self._dropped = 0
        self._last_dropped = None
        return report


class _Pump(NamedTuple):
    """The task that feeds an async subscriber on one event loop, and the events that it has yet to pass on."""

    backlog: _Backlog
    task: asyncio.Task[None]


class _Subscriber:
    """A sync function is called inline. An async one is fed by a task that lives while it has a backlog."""

    def __init__(self, fn: Consumer) -> None:
        self._fn = fn
        self._is_async = inspect.iscoroutinefunction(fn)
        self.pumps: dict[asyncio.AbstractEventLoop, _Pump] = {}

    def deliver(self, event: Event) -> None:
        first = None
        if not self._is_async:
            first = self._fn(event)
            if not inspect.iscoroutine(first):
                return
            self._is_async = True  # It returned a coroutine, as a lambda round an async function does.
        loop = asyncio.get_running_loop()
        if loop not in self.pumps or self.pumps[loop].task.done():
            backlog = _Backlog()
            # The task serves many runs, so it takes the context variables of none.
            task = loop.create_task(self._pump(backlog, first), context=contextvars.Context())
            self.pumps[loop] = _Pump(backlog, task)
        self.pumps[loop].backlog.push(event)

    async def _pump(self, backlog: _Backlog, first: Awaitable[object] | None) -> None:
        try:
            await self._feed(backlog, first)
        except asyncio.CancelledError:
            # The event loop is shutting down. What is left still gets a bounded time, unless it has had one.
            grace_s = 0 if backlog.overdue else FLUSH_TIMEOUT_S
            with suppress(TimeoutError):
                async with asyncio.timeout(grace_s):
                    await self._feed(backlog, None)
            if backlog.events:
                log.warn("subscriber_cancelled", events_lost=len(backlog.events))
        finally:
            del self.pumps[asyncio.get_running_loop()]

    async def _feed(self, backlog: _Backlog, first: Awaitable[object] | None) -> None:
        """Pass on the backlog. `first` is the coroutine for its first event, if that call has been made."""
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
        self._bus = bus
        self._capture = capture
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
