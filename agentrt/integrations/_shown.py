"""What a client may see of an event. The run's capture is for the app's own logs, so it is no permission here.

An event or a field that the tables below do not name is never sent.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, TypeAlias, get_args

import attrs

from agentrt import ConfigError, ContextOverflow, ModelError, events
from agentrt._util.jsonio import dumps_exact
from agentrt.integrations._chat_history import SUCCESSES
from agentrt.integrations._untrusted import raster_images, with_safe_links

Show: TypeAlias = Literal[
    "approvals", "arguments", "results", "errors", "reasoning", "plans", "custom", "usage", "cost", "models", "identity"
]
"""Something that a response may send to its client. These are payloads, which the run must capture too:

- `"approvals"`: the arguments of calls that await approval
- `"arguments"`: the arguments of every call, the input of hosted calls, and `ToolCallDelta`
- `"results"`: the results of calls that succeeded
- `"errors"`: the text of exceptions, and the results of calls that did not succeed
- `"reasoning"`: `ReasoningDelta`
- `"plans"`: the steps of `PlanUpdated`

These need no capture:

- `"custom"`: `Custom.data`
- `"usage"`: counts of tokens, and caps on them
- `"cost"`: `cost_usd`
- `"models"`: the names of models and their hosts, and with `"errors"` the texts that have those names
- `"identity"`: the tenant, the user, and who decided on an approval
"""

_EVERY_EVENT = ("run_id", "parent_run_id", "seq", "time")
PUBLIC: dict[type, tuple[str, ...]] = {
    events.RunStarted: ("agent", "conversation_id", "resumed"),
    events.RunCompleted: ("stop_cause", "turns"),
    events.RunFailed: ("error", "turns"),
    events.ModelStarted: ("attempt", "purpose"),
    events.ModelCompleted: ("attempt", "purpose", "duration_s", "finish", "error", "status"),
    events.ToolStarted: ("call_id", "name"),
    events.ToolCompleted: ("call_id", "name", "outcome", "duration_s", "error"),
    events.TextDelta: ("attempt", "text"),
    events.ReasoningDelta: ("attempt", "text"),
    events.ToolCallDelta: ("attempt", "index", "name", "arguments"),
    events.PartialOutput: ("attempt", "value"),
    events.AttemptDiscarded: ("attempt",),
    events.RetryScheduled: ("failures", "wait_s", "error", "status"),
    events.FallbackUsed: ("error", "status", "hedged"),
    events.CacheHit: (),
    events.ReplyReissued: ("reason",),
    events.RequestAdapted: ("status",),
    events.ContentWithheld: ("reason", "messages"),
    events.OutputRejected: ("rejections",),
    events.RateLimited: ("waited_s",),
    events.HistoryCompacted: ("kept_turns", "regenerated", "lasting"),
    events.CompactionFailed: (),
    events.PlanUpdated: ("total", "completed"),
    events.StepReviewed: ("step_id", "verdict"),
    events.ApprovalRequested: ("approval_id", "call_id", "name"),
    events.ApprovalAnswered: ("approval_id", "call_id", "decision"),
    events.HandedOff: ("from_agent", "to_agent"),
    events.Cited: ("attempt", "citations"),
    events.MediaMade: ("attempt", "media"),
    events.HostedToolUsed: ("attempt", "kind"),
    events.PromptCacheMissed: ("attempt", "part", "message_index"),
    events.ResultShortened: ("call_id", "name", "chars", "limit"),
    events.ResultSentWhole: ("call_id",),
    events.NoteAdded: ("source",),
    events.WrapUpStarted: ("cause",),
    events.Custom: ("name",),
    events.EventsDropped: ("count",),
}
"""The plain fields that go to any client that gets the event."""
PRIVATE: dict[Show, tuple[str, ...]] = {
    "usage": ("usage", "estimated", "max_tokens", "tokens_before", "tokens_after"),
    "cost": ("cost_usd",),
    # The form of a request's id, or the name of an adapted field, tells which host it is.
    "models": ("model", "from_model", "to_model", "provider", "server", "request_id", "field"),
    "identity": ("tenant", "user", "by"),
}
"""The plain fields, of any event, that are left out unless `show` has their name."""
_PAYLOADS: dict[tuple[type, str], Show] = {
    (events.ApprovalRequested, "arguments"): "approvals",
    (events.ApprovalAnswered, "arguments"): "approvals",
    (events.HostedToolUsed, "input"): "arguments",
    (events.ToolStarted, "arguments"): "arguments",
    (events.ToolCompleted, "arguments"): "arguments",
    (events.ToolCompleted, "result"): "results",
    (events.RunFailed, "message"): "errors",
    (events.ModelCompleted, "message"): "errors",
    (events.PlanUpdated, "steps"): "plans",
    (events.Custom, "data"): "custom",
}
_DELTAS: dict[type, Show] = {events.ReasoningDelta: "reasoning", events.ToolCallDelta: "arguments"}
_MODEL_ERRORS = (ModelError.__name__, ContextOverflow.__name__)


class Screen:
    """Holds back, from the events of one response, what `show` does not name.

    Raises `ConfigError` for an unknown name.
    """

    def __init__(self, show: Iterable[Show]) -> None:
        self._show = frozenset(show)
        if not self._show <= set(get_args(Show)):
            raise ConfigError(f"show takes a list of these names: {', '.join(get_args(Show))}")
        if "arguments" in self._show:
            self._show |= {"approvals"}
        self._models: set[str] = set()
        """The names of the models and servers in the events so far."""

    def shows(self, name: Show) -> bool:
        """Whether the client may see what `name` stands for."""
        return name in self._show

    def shown(self, event: events.Event) -> events.Event | None:
        """`event` without the payloads that may not be sent, or `None` if none of it may be.

        It still has its private fields, so pick fields from it by name, or encode it with `to_json`.
        """
        kind: type = type(event)
        if kind not in PUBLIC:
            return None
        if kind in _DELTAS:
            return event if _DELTAS[kind] in self._show else None
        if isinstance(event, events.Cited):
            return attrs.evolve(event, citations=with_safe_links(event.citations))
        if isinstance(event, events.MediaMade):
            images = raster_images([event.media])
            return attrs.evolve(event, media=images[0]) if images else None
        self._note_models(event)
        hidden = _hidden_payloads(kind, self._show)
        if isinstance(event, events.ToolCompleted) and event.outcome not in SUCCESSES:
            # The result of a failed call may quote an exception.
            hidden = {**hidden, "result": self.error_text(event.error, event.result)}
        elif isinstance(event, events.RunFailed | events.ModelCompleted):
            hidden = {**hidden, "message": self.error_text(event.error, event.message)}
        return attrs.evolve(event, **hidden) if hidden else event

    def to_json(self, event: events.Event) -> str:
        """The JSON of an event that `shown` gave, without the private fields that may not be sent."""
        text = events.to_json(event)
        kind: type = type(event)
        if not (left_out := _left_out(kind, self._show)):
            return text
        return dumps_exact({name: value for name, value in json.loads(text).items() if name not in left_out})

    def error_text(self, error: str | None, text: str | None) -> str | None:
        """The `text` of an exception whose class is named `error`, or `None` if it may not be sent."""
        if text is None or "errors" not in self._show:
            return None
        if "models" in self._show:
            return text
        if not self._models and error in _MODEL_ERRORS:  # A client that reconnects may start after every name.
            return None
        return None if any(name in text for name in self._models) else text

    def _note_models(self, event: events.Event) -> None:
        if isinstance(event, events.ModelStarted) and event.server:
            self._models.add(event.server)
        if isinstance(event, events.ModelStarted | events.ModelCompleted):
            self._models.add(event.model)
        elif isinstance(event, events.FallbackUsed):
            self._models |= {event.from_model, event.to_model}


@cache
def _hidden_payloads(kind: type, show: frozenset[Show]) -> dict[str, Any]:
    payloads = (field.name for field in attrs.fields(kind) if field.metadata.get("captures"))
    return {name: None for name in payloads if _PAYLOADS.get((kind, name)) not in show}


@cache
def _left_out(kind: type, show: frozenset[Show]) -> frozenset[str]:
    plain = frozenset(field.name for field in attrs.fields(kind) if not field.metadata.get("captures"))
    asked_for = (PRIVATE.get(name, ()) for name in show)
    return plain.difference(_EVERY_EVENT, PUBLIC[kind], *asked_for)
