"""Numbering a run's events and attempts, and handing each event to its reader and its subscribers."""

from __future__ import annotations

import time
from typing import Any

from agentrt.core.capture import PayloadCapture
from agentrt.core.events import Custom, Event
from agentrt.runtime.bus import Bus
from agentrt.runtime.reader import Reader


class Emitter:
    """One run's source of events. A sub-agent's events also go to its ancestors' subscribers."""

    def __init__(
        self, run_id: str, reader: Reader | None, bus: Bus, capture: PayloadCapture, parent: Emitter | None
    ) -> None:
        self.run_id = run_id
        self.parent_run_id = None if parent is None else parent.run_id
        self.reader = reader
        self.seq = 0
        """The number of the newest event."""
        self.attempts = 0
        """The number of the newest attempt."""
        self.closed = False
        """The run has ended, and only its terminal event may follow."""
        self._bus = bus
        self._captures: dict[Bus, PayloadCapture] = {bus: capture}
        if parent is not None:
            self._captures |= parent._captures
            if parent.reader is not None and parent.reader.children:
                self.reader = parent.reader

    def next_attempt(self) -> int:
        """A number for an attempt, or for a reply that is replayed as one."""
        self.attempts += 1
        return self.attempts

    def emit(self, event: Any, /, *args: Any, **kwargs: Any) -> None:
        """As `RunContext.emit`. An event that nobody would get takes its number, and is not built."""
        if self.closed:
            return
        self.seq += 1
        if self.reader is None and self.parent_run_id is None and not self._bus.listeners:
            return
        if isinstance(event, str):
            args = (event, *args)
            event = Custom
        self.publish(event(self.run_id, self.parent_run_id, self.seq, time.time(), *args, **kwargs))

    def publish(self, event: Event) -> None:
        """Hand on an event that already has its number."""
        if self.reader is not None:
            self.reader.push(self.reader.visible(event))
        for bus, capture in self._captures.items():
            bus.publish(event, capture)
