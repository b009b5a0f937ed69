"""What a transcript holds beside messages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from attrs import field, frozen

from agentrt.core.messages import Message, transient
from agentrt.core.usage import Usage
from agentrt.core.verdicts import StopCause


@frozen
class RunStart:
    """A run begins or, if `resumed`, goes on."""

    run_id: str
    time: float
    tenant: str | None = None
    resumed: bool = False
    overrides: dict[str, Any] = field(factory=dict, repr=False)
    """The per-run keywords as JSON. One that has no JSON form is `None`, and must be given again to resume."""
    live: Mapping[str, Any] | None = transient()
    """The same keywords as they were given."""


@frozen
class RunEnd:
    cause: StopCause
    time: float
    seq: int
    """The number of the run's terminal event."""
    attempts: int
    error: str | None = None
    prompt_refused: bool = False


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


@frozen
class WrapUpStart:
    """The next reply is the run's last."""

    cause: StopCause


@frozen
class Record:
    """State that a guard or layer keeps in the transcript. The model does not see it. `data` must be JSON."""

    name: str
    data: Any = field(default=None, repr=False)


Entry: TypeAlias = Message | RunStart | RunEnd | ToolStart | Spend | WrapUpStart | Record
