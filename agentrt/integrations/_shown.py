"""What a client may see of an event. The run's capture is for the app's own logs, so it is no permission here."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, TypeAlias, get_args

import attrs

from agentrt import ConfigError
from agentrt.events import (
    ApprovalRequested,
    Custom,
    Event,
    ModelCompleted,
    PlanUpdated,
    ReasoningDelta,
    RunFailed,
    ToolCallDelta,
    ToolCompleted,
    ToolStarted,
)

Show: TypeAlias = Literal["approvals", "arguments", "results", "errors", "reasoning", "plans", "custom"]
"""A kind of payload that a response may send to its client, if the run captures it too.

- `"approvals"`: the arguments of calls that await approval
- `"arguments"`: the arguments of every call, and `ToolCallDelta`
- `"results"`: the results of calls that succeeded
- `"errors"`: the text of exceptions, and the results of calls that did not succeed
- `"reasoning"`: `ReasoningDelta`
- `"plans"`: the steps of `PlanUpdated`
- `"custom"`: `Custom.data`, which needs no capture
"""

# A payload that is not listed, such as a request with its system prompt, is never sent.
_FIELDS: dict[tuple[type, str], Show] = {
    (ApprovalRequested, "arguments"): "approvals",
    (ToolStarted, "arguments"): "arguments",
    (ToolCompleted, "arguments"): "arguments",
    (ToolCompleted, "result"): "results",
    (RunFailed, "message"): "errors",
    (ModelCompleted, "message"): "errors",
    (PlanUpdated, "steps"): "plans",
    (Custom, "data"): "custom",
}
_DELTAS: dict[type, Show] = {ReasoningDelta: "reasoning", ToolCallDelta: "arguments"}


def checked(show: Iterable[Show]) -> frozenset[Show]:
    """These names, and those that they imply. Raises `ConfigError` for an unknown one."""
    names = frozenset(show)
    if not names <= set(get_args(Show)):
        raise ConfigError(f"show takes a list of these names: {', '.join(get_args(Show))}")
    if "arguments" in names:
        return names | {"approvals"}
    return names


def shown(event: Event, show: frozenset[Show]) -> Event | None:
    """`event` without the payloads that `show` does not name, or `None` if it is nothing but payload."""
    kind: type = type(event)
    if kind in _DELTAS:
        return event if _DELTAS[kind] in show else None
    hidden = _hidden(kind, show)
    if isinstance(event, ToolCompleted) and event.outcome not in ("ok", "finished"):
        # The result of a failed call may quote an exception.
        result = event.result if "errors" in show else None
        hidden = {**hidden, "result": result}
    return attrs.evolve(event, **hidden) if hidden else event


@cache
def _hidden(kind: type, show: frozenset[Show]) -> dict[str, Any]:
    payloads = (field.name for field in attrs.fields(kind) if field.metadata.get("captures"))
    return {name: None for name in payloads if _FIELDS.get((kind, name)) not in show}
