"""A consumer that keeps what it is given."""

from __future__ import annotations

from collections.abc import AsyncIterable
from typing import Self, TypeVar

from agentrt.events import AttemptDiscarded, Event, TextDelta

E = TypeVar("E", bound=Event)


class EventRecorder:
    """Keeps events, for a test to look at. Pass it as a subscriber or an observer, or give it a run to `read`.

    ```python
    async with Agent(ScriptedModel(["Hello."])).stream("Hi") as run:
        seen = await EventRecorder().read(run)
    assert seen.text == "Hello."
    assert seen.names[-1] == "RunCompleted"
    ```
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        """Every event so far, oldest first. There are deltas only if they came through `read`."""

    def __call__(self, event: Event) -> None:
        self.events.append(event)

    async def read(self, events: AsyncIterable[Event]) -> Self:
        """Keep the events of a run or a subscription until it ends, and return this recorder."""
        async for event in events:
            self.events.append(event)
        return self

    def of(self, kind: type[E]) -> list[E]:
        """The events of this class or its subclasses, oldest first."""
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def names(self) -> list[str]:
        """The class name of each event, oldest first, such as `"RunStarted"`."""
        return [type(event).__name__ for event in self.events]

    @property
    def text(self) -> str:
        """What a reader is left with: every text delta but those of discarded attempts."""
        discarded = {(event.run_id, event.attempt) for event in self.of(AttemptDiscarded)}
        return "".join(delta.text for delta in self.of(TextDelta) if (delta.run_id, delta.attempt) not in discarded)
