"""The buffer between a run and its `stream()` reader. It loses nothing: when it is full, the run waits."""

from __future__ import annotations

import asyncio
from collections import deque

from agentrt.core.capture import PayloadCapture
from agentrt.core.events import Custom, Event, TextDelta, redacted

BUFFER_EVENTS = 1024
"""How many unread events make the run wait."""


class Reader:
    """One run's unread events, as an async iterator."""

    def __init__(self, capture: PayloadCapture, children: bool) -> None:
        self.capture = capture
        """Which payloads the reader sees."""
        self.children = children
        """Whether it also gets the events of sub-agents."""
        self.is_stored = False
        """Whether its events go to a store's log, as those of a detached run do."""
        self._events: deque[Event] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._room = asyncio.Event()
        self._finished = False
        self._abandoned = False
        self._draining = False
        self._iterated = False

    def push(self, event: Event) -> None:
        """Add an event. This never waits; the run does that in `room`."""
        self._events.append(event)
        if self._waiter is not None:
            self._wake()

    def visible(self, event: Event) -> Event:
        """The event without the payloads that this reader may not see. It always sees a `Custom` event's data."""
        if type(event) is Custom:
            return event
        return redacted(event, self.capture)

    def take(self) -> list[Event]:
        """Everything in the buffer, at once."""
        events = list(self._events)
        self._events.clear()
        self._iterated = True
        self._room.set()
        return events

    async def room(self) -> None:
        """Wait while the buffer is full. If only the result is wanted, a full buffer is emptied instead."""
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
        """The run is over, so iteration ends once the buffer is empty."""
        self._finished = True
        self._wake()

    def abandon(self) -> None:
        """The reader has left, and will not see what is in the buffer."""
        self._abandoned = True
        self._room.set()

    def abandoned_text(self, run_id: str, attempt: int) -> int:
        """How many characters of this attempt's text were unread when the reader left. 0 if it has not left."""
        if not self._abandoned:
            return 0
        deltas = [event for event in self._events if type(event) is TextDelta]
        return sum(len(delta.text) for delta in deltas if delta.run_id == run_id and delta.attempt == attempt)

    def _wake(self) -> None:
        waiter = self._waiter
        self._waiter = None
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
