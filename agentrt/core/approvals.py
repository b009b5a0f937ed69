"""Calls that wait for a person, and the decisions that they can get."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from attrs import field, frozen

from agentrt.core.errors import ConfigError
from agentrt.core.fields import Checked, setting, text
from agentrt.core.media import Media


@frozen
class Approve(Checked):
    by: str | None = setting(text, None)


@frozen
class Deny(Checked):
    reason: str | None = setting(text, None, payload=True)
    """The model is told this."""
    by: str | None = setting(text, None)


@frozen
class Answer(Checked):
    """The call's result, given in place of running the tool."""

    result: Any = field(repr=False)
    by: str | None = setting(text, None)


Approval: TypeAlias = Approve | Deny | Answer
"""What a person may say to a pending call."""
Decision: TypeAlias = Literal["approve", "deny", "answer"]


def taken_apart(call_id: str, approval: object) -> tuple[Decision, str | None, Any]:
    """An approval as plain values: the decision, who made it, and a denial's reason or an answer's result."""
    match approval:
        case Approve():
            return "approve", approval.by, None
        case Deny():
            return "deny", approval.by, approval.reason
        case Answer():
            return "answer", approval.by, approval.result
    raise ConfigError(f"approval {call_id!r} must be Approve(), Deny() or Answer(...), not {type(approval).__name__}")


def put_together(decision: Decision, by: str | None, detail: Any) -> Approval:
    """The approval that `taken_apart` gave these values for."""
    if decision == "approve":
        return Approve(by)
    if decision == "answer":
        return Answer(detail, by)
    return Deny(detail, by)


@frozen
class PendingCall:
    id: str
    name: str
    arguments: dict[str, Any] = field(repr=False)


@frozen
class ApprovalRequest:
    """The open call `call_id` cannot go on until `call` has been answered. An answer holds for these arguments only."""

    call_id: str
    call: PendingCall
    time: float
    fingerprint: str | None = None
    """That of the tool which would run. An approval holds for that tool only."""


@frozen
class ApprovalDecision:
    id: str
    decision: Decision
    by: str | None
    time: float
    text: str | tuple[str | Media, ...] | None = field(default=None, repr=False)
    """The reason of a denial, or the result of an answer."""

    @property
    def call_id(self) -> str:
        """An approval's id is its call's, then any `#` and a count, or `/` and the id that a sub-agent gave."""
        return self.id.partition("/")[0].partition("#")[0]
