"""Calls that wait for a person, and the decisions that they can get."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from attrs import field, frozen

from agentrt.core.errors import ConfigError
from agentrt.core.fields import Checked, instance, setting, text
from agentrt.core.media import Media
from agentrt.core.value import Value


@frozen(eq=False, repr=False)
class Approve(Checked):
    """The decision to let a pending call run, once, with the arguments that were shown or with the approver's own."""

    by: str | None = setting(text, None)
    """Who decided, for the transcript and events. Checking that they may is the application's job."""
    arguments: Mapping[str, Any] | None = setting(instance(Mapping, "a mapping"), None, payload=True)
    """All the arguments to run it with, in place of those shown. They are validated, and the model is told."""


@frozen(eq=False, repr=False)
class Deny(Checked):
    """The decision that a pending call does not run. The model is told that it was denied."""

    reason: str | None = setting(text, None, payload=True)
    """Why it was denied. The model is told this."""
    by: str | None = setting(text, None)
    """Who decided, for the transcript and events. Checking that they may is the application's job."""


@frozen(eq=False, repr=False)
class Answer(Checked):
    """The decision to give a pending call its result, in place of running the tool."""

    result: Any = field(repr=False)
    """What the model gets, as if the tool had returned it. It may hold images."""
    by: str | None = setting(text, None)
    """Who decided, for the transcript and events. Checking that they may is the application's job."""


Approval: TypeAlias = Approve | Deny | Answer
"""A decision: what a person may say to a pending call."""
Decision: TypeAlias = Literal["approve", "deny", "answer"]
"""Which of `Approve`, `Deny` and `Answer` a decision is, as entries and events name it."""


def taken_apart(call_id: str, approval: object) -> tuple[Decision, str | None, Any]:
    """An approval as plain values: the decision, who made it, and any arguments, reason or result."""
    match approval:
        case Approve():
            return "approve", approval.by, approval.arguments
        case Deny():
            return "deny", approval.by, approval.reason
        case Answer():
            return "answer", approval.by, approval.result
    raise ConfigError(f"approval {call_id!r} must be Approve(), Deny() or Answer(...), not {type(approval).__name__}")


def put_together(decision: Decision, by: str | None, detail: Any) -> Approval:
    """The approval that `taken_apart` gave these values for."""
    if decision == "approve":
        return Approve(by, detail)
    if decision == "answer":
        return Answer(detail, by)
    return Deny(detail, by)


@frozen(eq=False, repr=False)
class PendingCall(Value):
    """A call that waits for a person's decision."""

    id: str
    """The key for its decision in `resume(approvals={...})`. It can be used once."""
    name: str
    """The name of the tool that would run."""
    arguments: dict[str, Any] = field(repr=False)
    """The arguments that it would run with, as JSON values."""


@frozen(eq=False, repr=False)
class ApprovalRequest(Value):
    """A call begins to wait for a decision, which will hold for these arguments only."""

    call_id: str
    """The id of the open call that cannot go on. If a sub-agent asks, it is the call of that sub-agent."""
    call: PendingCall
    """What the person is asked about."""
    time: float
    """When it was asked, in seconds since the epoch."""
    fingerprint: str | None = None
    """The fingerprint of the tool that would run. An approval holds for that tool only."""


@frozen(eq=False, repr=False)
class ApprovalDecision(Value):
    """A person's decision on a pending call, as the transcript keeps it."""

    id: str
    """The id of the `PendingCall`."""
    decision: Decision
    """Which of `Approve`, `Deny` and `Answer` was given."""
    by: str | None
    """Who decided, if the application said."""
    time: float
    """When it was recorded, in seconds since the epoch."""
    text: str | tuple[str | Media, ...] | None = field(default=None, repr=False)
    """The reason of a `Deny`, or the result of an `Answer`."""
    arguments: dict[str, Any] | None = field(default=None, repr=False, hash=False)
    """The approver's own arguments as JSON values, if an `Approve` had any."""

    def approval(self) -> Approval:
        """The decision in the form that `resume` takes."""
        return put_together(self.decision, self.by, self.arguments if self.decision == "approve" else self.text)

    @property
    def call_id(self) -> str:
        """The id of the open call that this decision lets go on.

        It is the start of `id`. After it may come `#` and a count, if the call was asked about again, or `/` and the id
        that a sub-agent gave to its own pending call.
        """
        return self.id.partition("/")[0].partition("#")[0]
