"""What a transcript holds beside messages."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from attrs import field, frozen

from agentrt.core.approvals import ApprovalDecision, ApprovalRequest
from agentrt.core.compaction import Compacted
from agentrt.core.errors import ConfigError, RefusedFor
from agentrt.core.messages import Message, transient
from agentrt.core.plan import Plan
from agentrt.core.usage import Usage
from agentrt.core.verdicts import StopCause


@frozen
class Ceilings:
    """The settings of `AgentConfig` that make a run wrap up."""

    max_turns: int
    """As in `AgentConfig`."""
    max_output_tokens: int | None
    """As in `AgentConfig`."""
    max_cost_usd: float | None
    """As in `AgentConfig`."""
    loop_guard: bool
    """As in `AgentConfig`."""


@frozen
class RunStart:
    """A run begins or, if `resumed`, goes on."""

    run_id: str
    time: float
    tenant: str | None = None
    resumed: bool = False
    overrides: dict[str, Any] = field(factory=dict, repr=False)
    """The per-run keywords as JSON. One that has no JSON form is `None`, and must be given again to resume."""
    has_deps: bool = False
    date_line: str | None = None
    ceilings: Ceilings | None = None
    """The ceilings in force. If they differ when the run is resumed, its wrap-up is lifted."""
    live: Mapping[str, Any] | None = transient()
    """The per-run keywords as they were given."""


@frozen
class RunEnd:
    cause: StopCause
    time: float
    seq: int
    """The number of the run's terminal event."""
    attempts: int
    elapsed_s: float
    """The run's working time so far, pauses aside."""
    error: str | None = None
    prompt_refused: bool = False
    refused_for: RefusedFor | None = None


@frozen
class ToolStart:
    call_id: str
    time: float


@frozen
class Spend:
    """One attempt, settled."""

    attempt: int
    model: str
    purpose: str
    usage: Usage
    time: float
    seq: int
    estimated: bool = False
    cost_usd: float | None = None


@frozen
class WrapUpStart:
    """The next reply is the run's last."""

    cause: StopCause


@frozen
class Record:
    """State that a guard or layer keeps in the transcript. The model does not see it. `data` must be JSON."""

    name: str
    data: Any = field(default=None, repr=False)

    def as_stored(self) -> Record:
        """A copy that shares nothing with its maker, and reads the same after saving."""
        if not isinstance(self.name, str):
            raise ConfigError(f"a Record's name must be text, not {type(self.name).__name__}")
        try:
            return Record(self.name, json.loads(json.dumps(self.data, allow_nan=False)))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"the data of Record {self.name!r} must be JSON: {error}") from None


@frozen
class Fork:
    """What stands before this was copied from another conversation, whose runs stay its own."""

    source: str


@frozen
class ChildEntry:
    """An entry of the sub-agent that serves the call `call_id`."""

    call_id: str
    entry: Entry


Entry: TypeAlias = (
    Message
    | RunStart
    | RunEnd
    | ToolStart
    | Spend
    | WrapUpStart
    | Record
    | Fork
    | Compacted
    | Plan
    | ApprovalRequest
    | ApprovalDecision
    | ChildEntry
)
