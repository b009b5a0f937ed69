"""The events of a run, and their JSON form."""

from agentrt.core.events import (
    ApprovalAnswered,
    ApprovalRequested,
    AttemptDiscarded,
    CacheHit,
    Cited,
    CompactionFailed,
    ContentWithheld,
    Custom,
    Event,
    EventsDropped,
    FallbackUsed,
    HandedOff,
    HistoryCompacted,
    HostedToolUsed,
    MediaMade,
    ModelCompleted,
    ModelStarted,
    NoteAdded,
    OutputRejected,
    PartialOutput,
    PlanUpdated,
    PromptCacheMissed,
    RateLimited,
    ReasoningDelta,
    ReplyReissued,
    RequestAdapted,
    ResultSentWhole,
    ResultShortened,
    RetryScheduled,
    RunCompleted,
    RunFailed,
    RunStarted,
    StepReviewed,
    TextDelta,
    ToolCallDelta,
    ToolCompleted,
    ToolStarted,
    WrapUpStarted,
)

__all__ = [
    "ApprovalAnswered",
    "ApprovalRequested",
    "AttemptDiscarded",
    "CacheHit",
    "Cited",
    "CompactionFailed",
    "ContentWithheld",
    "Custom",
    "Event",
    "EventsDropped",
    "FallbackUsed",
    "HandedOff",
    "HistoryCompacted",
    "HostedToolUsed",
    "MediaMade",
    "ModelCompleted",
    "ModelStarted",
    "NoteAdded",
    "OutputRejected",
    "PartialOutput",
    "PlanUpdated",
    "PromptCacheMissed",
    "RateLimited",
    "ReasoningDelta",
    "ReplyReissued",
    "RequestAdapted",
    "ResultSentWhole",
    "ResultShortened",
    "RetryScheduled",
    "RunCompleted",
    "RunFailed",
    "RunStarted",
    "StepReviewed",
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
    from agentrt.history.codec import dump_event

    return dump_event(event)


def from_json(text: str | bytes) -> Event:
    """The event that `to_json` or an `SSEResponse` wrote. Raises `ConfigError` for anything else.

    A field that a response left out is `None`, or empty or zero if its type has no `None`.
    """
    from agentrt.history.codec import load_sent_event

    return load_sent_event(text)
