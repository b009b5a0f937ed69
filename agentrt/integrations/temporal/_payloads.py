"""All that enters Temporal's history. They are dataclasses, since its default converter does not read attrs classes."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from agentrt import Answer, Approve, ConfigError, Deny, StopCause
from agentrt.core.approvals import put_together, taken_apart

RESUME = "agentrt.resume"
"""The name of the activity that resumes a run."""
CANCEL = "agentrt.cancel"
"""The name of the activity that ends a dead worker's run."""


@dataclass(frozen=True)
class Job:
    """The argument of `AgentWorkflow.run`: a conversation whose newest run, or unanswered message, is to be finished.

    Raises `ConfigError` for a value out of range.
    """

    conversation_id: str
    """The conversation's id in the workers' store."""
    tenant: str | None = None
    """The tenant that the conversation belongs to."""
    heartbeat_timeout_s: float = 10
    """How long a worker may be silent before another gets its run, from 1 to 3600."""
    max_attempts: int = 20
    """How often Temporal tries one resumption before the workflow fails, from 1 to 1,000,000."""

    def __post_init__(self) -> None:
        if type(self.heartbeat_timeout_s) not in (int, float) or not 1 <= self.heartbeat_timeout_s <= 3600:
            raise ConfigError(f"heartbeat_timeout_s must be from 1 to 3600, not {self.heartbeat_timeout_s!r}")
        if type(self.max_attempts) is not int or not 1 <= self.max_attempts <= 1_000_000:
            raise ConfigError(f"max_attempts must be an integer from 1 to 1000000, not {self.max_attempts!r}")


@dataclass(frozen=True)
class Decision:
    """The decision on one pending call, as the workflow gets it. All of it enters Temporal's history.

    So `TemporalRun.answer` puts the real decision in the store, and sends one of the kind `"stored"`.
    """

    id: str
    """The pending call's id."""
    kind: Literal["approve", "deny", "answer", "stored"]
    """Whether the call runs, is refused, gets `result` without running, or has its decision in the store."""
    by: str | None = None
    """Who decided, for the record."""
    reason: str | None = field(default=None, repr=False)
    """What the model is told of a denial."""
    result: Any = field(default=None, repr=False)
    """The result of an `"answer"`, or any new arguments of an `"approve"`. Temporal must be able to encode it."""
    ticket: str = ""
    """What finds the decision in the store if `kind` is `"stored"`."""

    @classmethod
    def of(cls, call_id: str, approval: Approve | Deny | Answer) -> Self:
        """The decision for this call. Raises `ConfigError` if `approval` is none of the three."""
        kind, by, detail = taken_apart(call_id, approval)
        if kind == "deny":
            return cls(call_id, kind, by, reason=detail)
        return cls(call_id, kind, by, result=detail)

    def approval(self) -> Approve | Deny | Answer:
        """The decision in the form that `resume` takes. Raises `ConfigError` for a stored one."""
        if self.kind == "stored":
            raise ConfigError(f"the decision on {self.id!r} is in the store")
        detail = self.reason if self.kind == "deny" else self.result
        return put_together(self.kind, self.by, detail)


@dataclass(frozen=True)
class Outcome:
    """How a run stopped. Its text is in the conversation."""

    run_id: str
    """The id of the agentrt run, not of the workflow's."""
    cause: str
    """The value of `stop_cause`, as text."""
    whole: bool
    """Whether the run has an answer with nothing cut off, as `RunResult.has_output` says."""

    @property
    def stop_cause(self) -> StopCause:
        """Why the run stopped. A workflow goes on after `AWAITING_APPROVAL` and `INTERRUPTED`, so it is neither."""
        return StopCause(self.cause)


@dataclass(frozen=True)
class Report:
    """What one resumption tells the workflow."""

    outcome: Outcome
    pending: list[str]
    """The ids of the calls that wait for a decision."""
    prompts: int
    """How many user messages the conversation had when it began."""
