"""What a run returns."""

from __future__ import annotations

from typing import Generic

from attrs import field, frozen
from typing_extensions import TypeVar

from agentrt.core.approvals import PendingCall
from agentrt.core.errors import IncompleteRun
from agentrt.core.usage import Usage
from agentrt.core.verdicts import StopCause
from agentrt.history.conversation import Conversation

Output = TypeVar("Output", covariant=True, default=str)


@frozen
class RunResult(Generic[Output]):
    run_id: str
    stop_cause: StopCause
    text: str = field(repr=False)
    """The answer or, if there is none, the last thing that the model said. It may be incomplete."""
    usage: Usage
    cost_usd: float | None
    """`None` if a model that was used has no prices."""
    conversation: Conversation
    pending: tuple[PendingCall, ...]
    """The calls that wait for an approval."""
    _answer: tuple[Output, ...] = field(repr=False, alias="answer")

    @property
    def has_output(self) -> bool:
        """Whether the run has a whole answer, so that `output` can be read."""
        return bool(self._answer)

    @property
    def output(self) -> Output:
        """The whole answer. Raises `IncompleteRun` if the run has none."""
        if not self.has_output:
            error = IncompleteRun(f"the run stopped with {self.stop_cause.name} and has no whole answer")
            error.partial = self
            raise error
        return self._answer[0]
