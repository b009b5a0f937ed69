"""What a run tells its consumers.

A field made with `_payload` holds what a user, model or tool wrote. It is `None` for a consumer without that capture.
"""

from __future__ import annotations

from functools import cache
from typing import Any, Literal, TypeAlias, TypeVar

import attrs
from attrs import field, frozen

from agentrt.core.capture import PayloadCapture
from agentrt.core.messages import Finish, Outcome, Response
from agentrt.core.plan import Step
from agentrt.core.request import Request
from agentrt.core.usage import Usage
from agentrt.core.verdicts import StopCause


def _payload(*captures: str) -> Any:
    return field(default=None, metadata={"captures": captures})


@frozen(slots=False)  # Frozen instances are built faster without slots.
class BaseEvent:
    run_id: str
    parent_run_id: str | None
    seq: int
    time: float
    """Seconds since the epoch."""


@frozen(slots=False)
class RunStarted(BaseEvent):
    agent: str | None
    conversation_id: str
    tenant: str | None
    resumed: bool


@frozen(slots=False)
class RunCompleted(BaseEvent):
    """The run stopped without an error. `stop_cause` says whether it finished its work."""

    stop_cause: StopCause
    usage: Usage
    cost_usd: float | None
    turns: int
    text: str | None = _payload("model_io")


@frozen(slots=False)
class RunFailed(BaseEvent):
    error: str
    """The exception's class."""
    usage: Usage
    cost_usd: float | None
    turns: int
    message: str | None = _payload("model_io", "tool_io")


@frozen(slots=False)
class ModelStarted(BaseEvent):
    attempt: int
    model: str
    purpose: str
    provider: str | None
    """The host's name, such as "openai"."""
    server: str | None
    """As "host:port"."""
    max_tokens: int | None
    request: Request | None = _payload("model_io")


@frozen(slots=False)
class ModelCompleted(BaseEvent):
    """An attempt ended, with a `finish` or with an `error`."""

    attempt: int
    model: str
    purpose: str
    usage: Usage
    estimated: bool
    cost_usd: float | None
    duration_s: float
    finish: Finish | None = None
    request_id: str | None = None
    error: str | None = None
    status: int | None = None
    message: str | None = _payload("model_io")
    request: Request | None = _payload("model_io")
    response: Response | None = _payload("model_io")


@frozen(slots=False)
class ToolStarted(BaseEvent):
    call_id: str
    name: str | None
    """`None` if there is no such tool: a name that the model invented is payload."""
    arguments: dict[str, Any] | None = _payload("tool_io")
    requested_name: str | None = _payload("tool_io")


@frozen(slots=False)
class ToolCompleted(BaseEvent):
    call_id: str
    name: str | None
    outcome: Outcome
    duration_s: float
    error: str | None = None
    """The class of what the tool raised."""
    arguments: dict[str, Any] | None = _payload("tool_io")
    result: str | None = _payload("tool_io")


@frozen(slots=False)
class TextDelta(BaseEvent):
    attempt: int
    text: str


@frozen(slots=False)
class ReasoningDelta(BaseEvent):
    attempt: int
    text: str


@frozen(slots=False)
class ToolCallDelta(BaseEvent):
    attempt: int
    index: int
    name: str
    arguments: str
    """A piece of JSON text."""


@frozen(slots=False)
class AttemptDiscarded(BaseEvent):
    """Withdraw every delta of this attempt."""

    attempt: int


@frozen(slots=False)
class RetryScheduled(BaseEvent):
    model: str
    failures: int
    wait_s: float
    error: str
    status: int | None


@frozen(slots=False)
class FallbackUsed(BaseEvent):
    from_model: str
    to_model: str
    error: str | None
    """`None` if the breaker skipped the model."""
    status: int | None


@frozen(slots=False)
class CacheHit(BaseEvent):
    model: str


@frozen(slots=False)
class ReplyReissued(BaseEvent):
    """A reply is asked for again with this cap: the last was cut by its own, or had a call that could not be read."""

    model: str
    max_tokens: int | None
    reason: Literal["cap", "bad_call"] = "cap"


@frozen(slots=False)
class RequestAdapted(BaseEvent):
    """The host refused a field or form that agentrt had chosen, and the request goes again with `field` changed."""

    model: str
    field: str
    status: int | None


@frozen(slots=False)
class ContentWithheld(BaseEvent):
    """The run before was refused for its content, so this many messages are shortened or left out from now on."""

    reason: Literal["media", "length", "content", "guard"]
    messages: int


@frozen(slots=False)
class OutputRejected(BaseEvent):
    rejections: int
    reason: str | None = _payload("model_io")


@frozen(slots=False)
class RateLimited(BaseEvent):
    model: str
    waited_s: float


@frozen(slots=False)
class HistoryCompacted(BaseEvent):
    tokens_before: int
    tokens_after: int
    """Both sizes are estimates."""
    kept_turns: int
    regenerated: bool
    summary: str | None = _payload("model_io")
    lasting: bool = True
    """False if it held for one request only, to fit a fallback."""


@frozen(slots=False)
class CompactionFailed(BaseEvent):
    """No whole summary came, and nothing has changed."""


@frozen(slots=False)
class PlanUpdated(BaseEvent):
    total: int
    completed: int
    steps: tuple[Step, ...] | None = _payload("tool_io")


@frozen(slots=False)
class StepReviewed(BaseEvent):
    step_id: str
    verdict: str | None
    """`"accept"` or `"revise_plan"`; `None` if the review failed."""


@frozen(slots=False)
class ApprovalRequested(BaseEvent):
    approval_id: str
    call_id: str
    name: str
    arguments: dict[str, Any] | None = _payload("tool_io")


@frozen(slots=False)
class ApprovalAnswered(BaseEvent):
    approval_id: str
    call_id: str
    decision: Literal["approve", "deny", "answer"]
    by: str | None


@frozen(slots=False)
class NoteAdded(BaseEvent):
    source: str
    text: str | None = _payload("model_io")


@frozen(slots=False)
class WrapUpStarted(BaseEvent):
    cause: StopCause


@frozen(slots=False)
class Custom(BaseEvent):
    """From a user's tool or layer. A `stream()` reader always gets `data`."""

    name: str
    data: Any = _payload("tool_io")


@frozen(slots=False)
class EventsDropped(BaseEvent):
    """This subscriber fell behind and lost `count` events. The ids and `seq` are those of the last one lost."""

    count: int


Event: TypeAlias = (
    RunStarted
    | RunCompleted
    | RunFailed
    | ModelStarted
    | ModelCompleted
    | ToolStarted
    | ToolCompleted
    | TextDelta
    | ReasoningDelta
    | ToolCallDelta
    | AttemptDiscarded
    | RetryScheduled
    | FallbackUsed
    | CacheHit
    | ReplyReissued
    | RequestAdapted
    | ContentWithheld
    | OutputRejected
    | RateLimited
    | HistoryCompacted
    | CompactionFailed
    | PlanUpdated
    | StepReviewed
    | ApprovalRequested
    | ApprovalAnswered
    | NoteAdded
    | WrapUpStarted
    | Custom
    | EventsDropped
)

E = TypeVar("E", bound=BaseEvent)


def redacted(event: E, capture: PayloadCapture) -> E:
    """`event` without the payloads that `capture` does not allow."""
    kind: type = type(event)
    hidden = _hidden_fields(kind, capture)
    if not hidden:
        return event
    copy = object.__new__(type(event))
    vars(copy).update(vars(event), **hidden)
    return copy


@cache
def _hidden_fields(kind: type, capture: PayloadCapture) -> dict[str, None]:
    return {
        attribute.name: None
        for attribute in attrs.fields(kind)
        if not all(getattr(capture, name) for name in attribute.metadata.get("captures", ()))
    }
