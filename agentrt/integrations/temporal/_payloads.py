"""All that enters Temporal's history. They are dataclasses, since its default converter does not read attrs classes."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from agentrt import Answer, Approve, ConfigError, Deny, StopCause
from agentrt.core.approvals import put_together, taken_apart

RESUME, CANCEL = "agentrt.resume", "agentrt.cancel"
"""The activities' names."""


@dataclass(frozen=True)
class Job:
    """A conversation whose newest run, or unanswered message, a workflow is to see through."""

    conversation_id: str
    tenant: str | None = None
    heartbeat_timeout_s: float = 10
    max_attempts: int = 20

    def __post_init__(self) -> None:
        if type(self.heartbeat_timeout_s) not in (int, float) or not 1 <= self.heartbeat_timeout_s <= 3600:
            raise ConfigError(f"heartbeat_timeout_s must be from 1 to 3600, not {self.heartbeat_timeout_s!r}")
        if type(self.max_attempts) is not int or not 1 <= self.max_attempts <= 1_000_000:
            raise ConfigError(f"max_attempts must be an integer from 1 to 1000000, not {self.max_attempts!r}")


@dataclass(frozen=True)
class Decision:
    """The answer to one pending call."""

    id: str
    kind: Literal["approve", "deny", "answer"]
    by: str | None = None
    reason: str | None = field(default=None, repr=False)
    result: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, call_id: str, approval: Approve | Deny | Answer) -> Self:
        kind, by, detail = taken_apart(call_id, approval)
        return cls(call_id, kind, by, result=detail) if kind == "answer" else cls(call_id, kind, by, reason=detail)

    def approval(self) -> Approve | Deny | Answer:
        return put_together(self.kind, self.by, self.result if self.kind == "answer" else self.reason)


@dataclass(frozen=True)
class Outcome:
    """How a run stopped. Its text is in the conversation."""

    run_id: str
    cause: str
    whole: bool
    """Whether the run has a whole answer."""

    @property
    def stop_cause(self) -> StopCause:
        return StopCause(self.cause)


@dataclass(frozen=True)
class Report:
    """What one resumption tells the workflow."""

    outcome: Outcome
    pending: list[str]
    prompts: int
    """How many user messages the conversation had when it began."""
