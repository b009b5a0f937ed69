"""The events of a run, and their JSON form."""

from agentrt.core.events import (
    AttemptDiscarded,
    Custom,
    Event,
    EventsDropped,
    ModelCompleted,
    ModelStarted,
    NoteAdded,
    ReasoningDelta,
    RunCompleted,
    RunFailed,
    RunStarted,
    TextDelta,
    ToolCallDelta,
    ToolCompleted,
    ToolStarted,
    WrapUpStarted,
)

__all__ = [
    "AttemptDiscarded",
    "Custom",
    "Event",
    "EventsDropped",
    "ModelCompleted",
    "ModelStarted",
    "NoteAdded",
    "ReasoningDelta",
    "RunCompleted",
    "RunFailed",
    "RunStarted",
    "TextDelta",
    "ToolCallDelta",
    "ToolCompleted",
    "ToolStarted",
    "WrapUpStarted",
    "from_json",
    "to_json",
]


def to_json(event: Event) -> str:
    """One line of JSON, whose `type` is the name of the event's class."""
    from agentrt.core.codec import dump_event

    return dump_event(event)


def from_json(text: str | bytes) -> Event:
    """The event that `to_json` wrote. Raises `ConfigError` for anything else."""
    from agentrt.core.codec import load_event

    return load_event(text)
