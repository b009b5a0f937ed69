"""Calls that wait for a person, and the answers that they can get."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from attrs import field, frozen

from agentrt.core.fields import Settings, setting, text
from agentrt.core.media import Media


@frozen
class Approve(Settings):
    by: str | None = setting(text, None)


@frozen
class Deny(Settings):
    reason: str | None = setting(text, None, payload=True)
    """The model is told this."""
    by: str | None = setting(text, None)


@frozen
class Answer(Settings):
    """The call's result, given in place of running the tool."""

    result: Any = field(repr=False)
    by: str | None = setting(text, None)


Approval: TypeAlias = Approve | Deny | Answer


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


@frozen
class ApprovalDecision:
    id: str
    decision: Literal["approve", "deny", "answer"]
    by: str | None
    time: float
    text: str | tuple[str | Media, ...] | None = field(default=None, repr=False)
    """The reason of a denial, or the result of an answer."""

    @property
    def call_id(self) -> str:
        """An approval's id is its call's, then any `#` and a count, or `/` and the id that a sub-agent gave."""
        return self.id.partition("/")[0].partition("#")[0]
