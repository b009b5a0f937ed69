"""What a run tells its consumers.

A field made with `_payload` holds what a user, model or tool wrote. It is `None` for a consumer without that capture.
"""

from __future__ import annotations

from functools import cache
from typing import Any, Literal, TypeAlias, TypeVar

import attrs
from attrs import field, frozen

from agentrt.core.capture import PayloadCapture
from agentrt.core.entries import ChangedPart
from agentrt.core.hosted import Citation, HostedKind
from agentrt.core.media import Media
from agentrt.core.messages import Finish, Outcome, Response
from agentrt.core.plan import Step
from agentrt.core.request import Request
from agentrt.core.usage import Usage
from agentrt.core.value import Value
from agentrt.core.verdicts import StopCause

E = TypeVar("E", bound="BaseEvent")


def _payload(*captures: str) -> Any:
    """A field that a consumer sees only if it has all of these fields of `PayloadCapture` on."""
    return field(default=None, metadata={"captures": captures})


# Without slots an event is built faster.
@frozen(slots=False, eq=False, repr=False)
class BaseEvent(Value):
    """The fields that every event has."""

    run_id: str
    """The run that emitted it."""
    parent_run_id: str | None
    """For a sub-agent's event, the run that called the sub-agent. Otherwise `None`."""
    seq: int
    """The event's number in its run, from 1. The count goes on when the run is resumed."""
    time: float
    """When it was emitted, in seconds since the epoch."""

    def __hash__(self) -> int:
        return hash((type(self), self.run_id, self.seq))


@frozen(slots=False, eq=False, repr=False)
class RunStarted(BaseEvent):
    """A run starts or is resumed."""

    agent: str | None
    """The `name` of the agent that is active at the start, if it has one."""
    conversation_id: str
    """The conversation that the run appends to."""
    tenant: str | None
    """Whose run it is, if it has a tenant."""
    resumed: bool
    """Whether this continues an earlier run, under the same id."""


@frozen(slots=False, eq=False, repr=False)
class RunCompleted(BaseEvent):
    """The run stopped without an error. `stop_cause` says whether it finished its work."""

    stop_cause: StopCause
    """Why it stopped. Only `COMPLETED` and `NO_OUTPUT` mean that it finished its work."""
    usage: Usage
    """The tokens of every attempt of the run, failed ones and sub-agents' too."""
    cost_usd: float | None
    """What those attempts cost in US dollars. `None` if a model that was used has no prices."""
    turns: int
    """How many turns the run has taken, across its resumptions."""
    text: str | None = _payload("model_io")
    """The answer or else the last thing that the model said. A payload: `None` without `model_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class RunFailed(BaseEvent):
    """An error ended the run. It comes in place of `RunCompleted`."""

    error: str
    """The exception's class name."""
    usage: Usage
    """The tokens of every attempt of the run, failed ones and sub-agents' too."""
    cost_usd: float | None
    """What those attempts cost in US dollars. `None` if a model that was used has no prices."""
    turns: int
    """How many turns the run has taken, across its resumptions."""
    message: str | None = _payload("model_io", "tool_io")
    """The exception's text. A payload: `None` without both `model_io` and `tool_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class ModelStarted(BaseEvent):
    """An attempt is sent to a model. A `ModelCompleted` with the same `attempt` follows."""

    attempt: int
    """The attempt's number in its run, from 1. Retries, fallbacks and side calls each have their own."""
    model: str
    """The name of the model that is asked."""
    purpose: str
    """`"turn"`, or what a side call is for, such as `"summary"`."""
    provider: str | None
    """The host's name, such as `"openai"`, if the model has one."""
    server: str | None
    """Where the request goes, as `"host:port"`, if the model says."""
    max_tokens: int | None
    """The cap on output tokens, after any budget has lowered it. `None` leaves it to the provider."""
    request: Request | None = _payload("model_io")
    """The request, with the history and so with tools' results. A payload: `None` without `model_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class ModelCompleted(BaseEvent):
    """An attempt ended, with a `finish` or with an `error`."""

    attempt: int
    """The number that its `ModelStarted` had."""
    model: str
    """The name of the model that was asked."""
    purpose: str
    """`"turn"`, or what a side call was for, such as `"summary"`."""
    usage: Usage
    """The tokens that this attempt is charged. A failed one may have some too."""
    estimated: bool
    """Whether `usage` is an estimate, because the provider did not report it."""
    cost_usd: float | None
    """The attempt's cost in US dollars, or `None` if there is no price for it."""
    duration_s: float
    """The seconds from the attempt's start to its end."""
    finish: Finish | None = None
    """Why the reply ended. `None` if there was no reply."""
    request_id: str | None = None
    """The provider's id for the request, if it gave one."""
    error: str | None = None
    """The class name of the exception, if the attempt failed."""
    status: int | None = None
    """The HTTP status of the failure, if it had one."""
    message: str | None = _payload("model_io")
    """The error's text, which may quote the provider. A payload: `None` without `model_io` capture."""
    request: Request | None = _payload("model_io")
    """The request, with the history and so with tools' results. A payload: `None` without `model_io` capture."""
    response: Response | None = _payload("model_io")
    """The reply, if there was one. A payload: `None` without `model_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class ToolStarted(BaseEvent):
    """A call runs, or is about to be rejected. A `ToolCompleted` with the same `call_id` follows."""

    call_id: str
    """The id of the `ToolCall`."""
    name: str | None
    """The tool's name. `None` if there is no such tool, since a name that the model invented is a payload."""
    arguments: dict[str, Any] | None = _payload("tool_io")
    """The call's arguments. A payload: `None` without `tool_io` capture."""
    requested_name: str | None = _payload("tool_io")
    """The name as the model wrote it, even if there is no such tool. A payload: `None` without `tool_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class ToolCompleted(BaseEvent):
    """A call ends, well or not."""

    call_id: str
    """The id that its `ToolStarted` had."""
    name: str | None
    """The tool's name. `None` if there is no such tool."""
    outcome: Outcome
    """How it ended. A `rejected` call never ran, and an `unknown` one may have had its effect."""
    duration_s: float
    """The seconds from the call's start to its end."""
    error: str | None = None
    """The class name of what the tool raised, if it raised."""
    arguments: dict[str, Any] | None = _payload("tool_io")
    """The call's arguments. A payload: `None` without `tool_io` capture."""
    result: str | None = _payload("tool_io")
    """The text of the result, without its media. A payload: `None` without `tool_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class ResultShortened(BaseEvent):
    """A result passed `max_result_chars`, so the model gets a preview and `recall`. The transcript keeps all of it."""

    call_id: str
    """The id that its `ToolCompleted` had."""
    name: str | None
    """The tool's name. `None` if there is no such tool."""
    chars: int
    """How many characters its text has."""
    limit: int
    """The limit that it passed, in characters."""


@frozen(slots=False, eq=False, repr=False)
class ResultSentWhole(BaseEvent):
    """A shortened result goes whole after all, since the first request to show it could not offer `recall`."""

    call_id: str
    """The id that its `ResultShortened` had."""


@frozen(slots=False, eq=False, repr=False)
class TextDelta(BaseEvent):
    """A piece of a reply's text. Subscribers do not get it, and the reader of `stream()` always does."""

    attempt: int
    """The attempt that wrote it. An `AttemptDiscarded` with this number withdraws the piece."""
    text: str
    """What to add to the attempt's text so far."""


@frozen(slots=False, eq=False, repr=False)
class Cited(BaseEvent):
    """The sources of a reply, after its last `TextDelta`. Like a delta, it goes to the reader of `stream()` alone."""

    attempt: int
    """The attempt whose text the offsets count in. An `AttemptDiscarded` with this number withdraws them."""
    citations: tuple[Citation, ...]
    """The sources, in order of appearance."""


@frozen(slots=False, eq=False, repr=False)
class MediaMade(BaseEvent):
    """An image that the model made for a reply. Like a delta, it goes to the reader of `stream()` alone."""

    attempt: int
    """The attempt that made it. An `AttemptDiscarded` with this number withdraws it."""
    media: Media
    """The image."""


@frozen(slots=False, eq=False, repr=False)
class HostedToolUsed(BaseEvent):
    """The host ran a tool during an attempt. It comes just before that attempt's `ModelCompleted`."""

    attempt: int
    """The attempt's number."""
    kind: HostedKind
    """What the call did, such as `"web_search"`."""
    input: dict[str, Any] | None = _payload("tool_io")
    """What the host says of the call's input. A payload: `None` without `tool_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class ReasoningDelta(BaseEvent):
    """A piece of a model's reasoning. Only the reader of `stream()` gets it, and only with `model_io` capture."""

    attempt: int
    """The attempt that wrote it. An `AttemptDiscarded` with this number withdraws the piece."""
    text: str
    """What to add to the attempt's reasoning so far."""


@frozen(slots=False, eq=False, repr=False)
class ToolCallDelta(BaseEvent):
    """A piece of a tool call. Only the reader of `stream()` gets it, and only with `tool_io` capture."""

    attempt: int
    """The attempt that wrote it. An `AttemptDiscarded` with this number withdraws the piece."""
    index: int
    """Which of the reply's calls the piece belongs to."""
    name: str
    """The tool's name as the model wrote it."""
    arguments: str
    """A piece of the arguments' JSON text, which need not be valid JSON by itself."""


@frozen(slots=False, eq=False, repr=False)
class PartialOutput(BaseEvent):
    """The answer so far. Only the reader of `stream(partial_output=True)` gets it, and it needs no capture."""

    attempt: int
    """The attempt that wrote it. An `AttemptDiscarded` with this number withdraws the value."""
    value: Any
    """Plain JSON data that has not been validated. It replaces the value before it, and is never changed later."""


@frozen(slots=False, eq=False, repr=False)
class AttemptDiscarded(BaseEvent):
    """The deltas of an attempt are withdrawn, as when it failed midway. Take back whatever you showed of them."""

    attempt: int
    """The number that those deltas have."""


@frozen(slots=False, eq=False, repr=False)
class RetryScheduled(BaseEvent):
    """An attempt failed, and its request will be sent to the same model again after a wait."""

    model: str
    """The name of the model that failed."""
    failures: int
    """How many attempts at this request have failed on this model, from 1."""
    wait_s: float
    """The seconds until the next attempt: the backoff, or the host's `Retry-After`."""
    error: str
    """The class name of the error."""
    status: int | None
    """The HTTP status of the failure, if it had one."""


@frozen(slots=False, eq=False, repr=False)
class FallbackUsed(BaseEvent):
    """A request goes to the next model of the fallback chain."""

    from_model: str
    """The name of the model that failed, was skipped or is slow."""
    to_model: str
    """The name of the model that is tried next."""
    error: str | None
    """The class name of the error. `None` if the breaker skipped the model, and for a hedge."""
    status: int | None
    """The HTTP status of the failure, if it had one."""
    hedged: bool = False
    """Whether `from_model` has only been slow to begin, and goes on beside `to_model`."""


@frozen(slots=False, eq=False, repr=False)
class CacheHit(BaseEvent):
    """A reply comes from the response cache, so no request is sent and nothing is billed."""

    model: str
    """The name of the model that would have been asked."""


@frozen(slots=False, eq=False, repr=False)
class ReplyReissued(BaseEvent):
    """A reply could not be used, and is asked for again."""

    model: str
    """The name of the model that is asked again."""
    max_tokens: int | None
    """The cap of the new request, or `None` if it has none."""
    reason: Literal["cap", "bad_call"] = "cap"
    """`"cap"` if its cap cut the reply or left it empty; `"bad_call"` if it had a call that could not be read."""


@frozen(slots=False, eq=False, repr=False)
class RequestAdapted(BaseEvent):
    """The host refused a field or form that agentrt had chosen, and the request goes again with `field` changed."""

    model: str
    """The name of the model whose request was refused."""
    field: str
    """The part of the request that changes, such as `"stream_options"`."""
    status: int | None
    """The HTTP status of the refusal, if it had one."""


@frozen(slots=False, eq=False, repr=False)
class ContentWithheld(BaseEvent):
    """The run before was refused for its content, so some messages are shortened or left out from now on."""

    reason: Literal["media", "length", "content", "guard"]
    """What the host refused (`"media"`, `"length"` or `"content"`), or `"guard"` for a guard or an input validator."""
    messages: int
    """How many messages are affected. The transcript keeps them whole."""


@frozen(slots=False, eq=False, repr=False)
class OutputRejected(BaseEvent):
    """An answer failed validation. The model is told why and asked again, until its tries run out."""

    rejections: int
    """How many answers have been rejected so far, this one included."""
    reason: str | None = _payload("model_io")
    """What is wrong with the answer. A payload: `None` without `model_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class RateLimited(BaseEvent):
    """A request has waited in the `RateLimiter`, and now goes on."""

    model: str
    """The name of the model that the request is for."""
    waited_s: float
    """The seconds that it spent in the queue."""


@frozen(slots=False, eq=False, repr=False)
class HistoryCompacted(BaseEvent):
    """The prompt was made smaller, by summarising older turns or shortening results. The transcript keeps all."""

    tokens_before: int
    """An estimate of the prompt's size before the compaction."""
    tokens_after: int
    """An estimate of its size afterwards."""
    kept_turns: int
    """How many of the newest turns stay in the prompt."""
    regenerated: bool
    """Whether the summary was written a second time, because a check found omissions."""
    summary: str | None = _payload("model_io")
    """The summary, if one was written. A payload: `None` without `model_io` capture."""
    lasting: bool = True
    """False if the compaction held for one request only, to fit a fallback's window."""


@frozen(slots=False, eq=False, repr=False)
class CompactionFailed(BaseEvent):
    """A compaction got no whole summary, so the prompt is as it was."""


@frozen(slots=False, eq=False, repr=False)
class PlanUpdated(BaseEvent):
    """The model changed its plan with the `plan` tool."""

    total: int
    """How many steps the plan now has."""
    completed: int
    """How many of them are completed."""
    steps: tuple[Step, ...] | None = _payload("tool_io")
    """Every step, with its title. A payload: `None` without `tool_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class StepReviewed(BaseEvent):
    """Step review asked a model about a completed step of the plan that looked doubtful."""

    step_id: str
    """The id of that `Step`."""
    verdict: str | None
    """What the reviewer said: `"accept"` or `"revise_plan"`. `None` if the review failed."""


@frozen(slots=False, eq=False, repr=False)
class ApprovalRequested(BaseEvent):
    """A call waits for a person. The run stops with `AWAITING_APPROVAL` once its other calls have ended."""

    approval_id: str
    """The key for the decision in `resume(approvals={...})`."""
    call_id: str
    """The id of the `ToolCall` that waits."""
    name: str
    """The name of the tool that would run."""
    arguments: dict[str, Any] | None = _payload("tool_io")
    """The arguments that it would run with. A payload: `None` without `tool_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class ApprovalAnswered(BaseEvent):
    """A run is resumed with a person's decision on a pending call."""

    approval_id: str
    """The id that its `ApprovalRequested` had."""
    call_id: str
    """The id of the `ToolCall` that waited."""
    decision: Literal["approve", "deny", "answer"]
    """Which of `Approve`, `Deny` and `Answer` was given."""
    by: str | None
    """Who decided, if the application said."""
    arguments: dict[str, Any] | None = _payload("tool_io")
    """The approver's own arguments, if they gave any. A payload: `None` without `tool_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class HandedOff(BaseEvent):
    """Another agent becomes the active one. The run's next turn is that agent's."""

    from_agent: str | None
    """The name of the agent that was active, if it has one."""
    to_agent: str | None
    """The name of the one that is active now. Only the first agent may have none."""


@frozen(slots=False, eq=False, repr=False)
class PromptCacheMissed(BaseEvent):
    """A turn's request did not begin as the conversation's last one did, so no host's cache could serve the rest."""

    attempt: int
    """The attempt that sent it."""
    part: ChangedPart
    """The first part that changed: `"model"`, `"tools"`, `"system"` or `"message"`."""
    message_index: int | None
    """For `"message"`: which of the request's messages, from 0."""


@frozen(slots=False, eq=False, repr=False)
class NoteAdded(BaseEvent):
    """The runtime, a guard or a layer left the model a `Note`."""

    source: str
    """What left it, such as `"wrap_up"`, `"boredom"` or `"date"`. For your own it is `"guard"` by default."""
    text: str | None = _payload("model_io")
    """What the model reads. A payload: `None` without `model_io` capture."""


@frozen(slots=False, eq=False, repr=False)
class WrapUpStarted(BaseEvent):
    """A ceiling was reached. The run gets one last turn, without tools, to answer from what it knows."""

    cause: StopCause
    """The ceiling, which becomes the run's stop cause."""


@frozen(slots=False, eq=False, repr=False)
class Custom(BaseEvent):
    """Your own tool, layer or guard called `ctx.emit(name, data)`."""

    name: str
    """The name that was given to `emit`. Every consumer sees it, so put no payload in it."""
    data: Any = _payload("tool_io")
    """What was given to `emit`. A payload: `None` without `tool_io` capture, but for the reader of `stream()`."""


@frozen(slots=False, eq=False, repr=False)
class EventsDropped(BaseEvent):
    """This subscriber fell behind and lost `count` events. The ids and `seq` are those of the last one lost."""

    count: int
    """How many events were lost. The oldest go first."""


Event: TypeAlias = (
    RunStarted
    | RunCompleted
    | RunFailed
    | ModelStarted
    | ModelCompleted
    | ToolStarted
    | ToolCompleted
    | ResultShortened
    | ResultSentWhole
    | TextDelta
    | Cited
    | MediaMade
    | HostedToolUsed
    | ReasoningDelta
    | ToolCallDelta
    | PartialOutput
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
    | HandedOff
    | PromptCacheMissed
    | NoteAdded
    | WrapUpStarted
    | Custom
    | EventsDropped
)
"""Any event. Tell them apart with `match` or `isinstance`."""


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
    """The fields that `capture` hides in events of this class, each with the `None` that replaces it."""
    return {
        attribute.name: None
        for attribute in attrs.fields(kind)
        if not all(getattr(capture, name) for name in attribute.metadata.get("captures", ()))
    }
