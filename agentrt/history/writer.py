"""What passes between a run and the place where its conversation is kept."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple, Protocol

from agentrt.core.entries import Entry
from agentrt.core.events import Event
from agentrt.history.transcript import Transcript


class Progress(NamedTuple):
    """How far a run's events had got, so that numbers are not used twice after a crash."""

    seq: int = 0
    """The number of the newest event."""
    attempts: int = 0
    """The number of the newest attempt."""
    shown: tuple[int, ...] = ()
    """Attempts whose deltas are out, and which have not become a reply."""


class LiveRun(Protocol):
    """A run in this process, as its store sees it."""

    def cancel(self) -> None:
        """End the run with `CANCELLED`."""

    def steer(self, text: str) -> None:
        """Add a user message to the run's next turn."""

    def suspend(self, error: BaseException | None = None) -> None:
        """Stop without recording an end, so that the run counts as interrupted."""

    def progress(self) -> Progress:
        """How far the run's events have got, for the store to record."""

    def take_events(self) -> list[Event]:
        """The events that the run's reader has not had. Each is given once."""

    async def ended(self) -> None:
        """Wait until the run has stopped."""


class DetachedRun(Protocol):
    """A run that any process on its store can follow, cancel or steer."""

    id: str
    """The run's id, by which another process finds it."""

    def follow(self, after: int = 0, *, wait_s: float = 30) -> AsyncGenerator[Event, None]:
        """The events whose `seq` is above `after`, until the run has stopped and all are given.

        For a message that was sent, it first waits until a run has taken it.
        If the run is interrupted, it waits `wait_s` for someone to resume it, and then raises `StoreError`.
        """

    async def cancel(self) -> bool:
        """End the run with `CANCELLED`, even if it is interrupted, or withdraw the message that would start it.

        False if the run had stopped.
        """

    async def steer(self, text: str) -> bool:
        """Add a user message to the next turn. False if the run was not running, and did not get it."""


class Writer:
    """The right to append to a conversation, until `close`. This one keeps entries in memory only."""

    is_durable = False
    """Whether another process could resume a run that this one leaves."""

    def __init__(self, transcript: Transcript, release: Callable[[], None] = lambda: None) -> None:
        self.transcript = transcript
        """The conversation's entries, those that are only staged included."""
        self._release = release
        self.progress = Progress()
        """How far the newest run's events had got, as the store last recorded it."""
        self.live: LiveRun | None = None
        """The run that is writing, through which the store passes on a cancellation or a message."""
        self.after_crash = False
        """The writer before this one died, so a request of its run may have gone unrecorded."""
        self.next_run_id: str | None = None
        """The id that a new run must take, if it is for a message that was sent."""
        self.checks_input = False
        """Whether the run has an input validator, so that a title must wait for a message that it has passed."""
        self.has_arrivals = False
        """Whether messages that should steer the run wait in the conversation's inbox."""

    def stage(self, entry: Entry) -> None:
        """Add an entry now. The next `flush` makes it durable."""
        self.transcript._add(entry)

    async def flush(self) -> None:
        """Return once everything staged is durable."""

    async def close(self, terminal: Event | None = None) -> None:
        """Flush, with the run's terminal event if it has one, and let the conversation go."""
        self.live = None
        self._release()

    async def take_arrivals(self, *, only_one: bool) -> None:
        """Append those messages, or the first of them. Only a store's writer has any."""
        raise NotImplementedError

    def keep_events(self) -> None:
        """Keep the run's events from now on, for its followers. Only a store's writer can."""
        raise NotImplementedError
