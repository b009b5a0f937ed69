"""The buffer between a run and its `stream()` reader. It loses nothing: when it is full, the run waits."""

from __future__ import annotations

import asyncio
from collections import deque

from agentrt.core.capture import PayloadCapture
from agentrt.core.events import Custom, Event, TextDelta, redacted

BUFFER_EVENTS = 1024


class Reader:
    def __init__(self, capture: PayloadCapture, children: bool) -> None:
        self.capture, self.children = capture, children
        self._events: deque[Event] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._room = asyncio.Event()
        self._finished = self._abandoned = self._draining = self._iterated = False

    def push(self, event: Event) -> None:
        self._events.append(event)
        if self._waiter is not None:
            self._wake()

    def visible(self, event: Event) -> Event:
        return event if type(event) is Custom else redacted(event, self.capture)

    def take(self) -> list[Event]:
        """Everything in the buffer, at once."""
        events = list(self._events)
        self._events.clear()
        self._iterated = True
        self._room.set()
        return events

    async def room(self) -> None:
        while len(self._events) >= BUFFER_EVENTS and not (self._abandoned or self._draining):
            self._room.clear()
            await self._room.wait()
        if self._draining and not self._iterated and len(self._events) >= BUFFER_EVENTS:
            await asyncio.sleep(0)  # Lets a task that is about to iterate begin.
            if not self._iterated:
                self._events.clear()

    def drain(self) -> None:
        """Someone waits for the result, so the run must not wait. Events are kept if anyone has begun to read them."""
        self._draining = True
        self._room.set()

    def finish(self) -> None:
        self._finished = True
        self._wake()

    def abandon(self) -> None:
        """The reader has left, and will not see what is in the buffer."""
        self._abandoned = True
        self._room.set()

    def abandoned_text(self, run_id: str, attempt: int) -> int:
        unread = self._events if self._abandoned else ()
        return sum(len(e.text) for e in unread if type(e) is TextDelta and (e.run_id, e.attempt) == (run_id, attempt))

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    def __aiter__(self) -> Reader:
        self._iterated = True
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self._finished:
                raise StopAsyncIteration
            self._room.set()
            if self._waiter is None or self._waiter.done():
                self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        return self._events.popleft()
