"""What a run returns."""

from __future__ import annotations

import copy
from typing import Generic

from attrs import evolve, field, frozen
from typing_extensions import TypeVar

from agentrt.core.approvals import PendingCall
from agentrt.core.errors import IncompleteRun
from agentrt.core.hosted import Citation
from agentrt.core.media import Media
from agentrt.core.messages import ToolCall
from agentrt.core.usage import Usage
from agentrt.core.value import Value
from agentrt.core.verdicts import StopCause
from agentrt.history.conversation import Conversation

Output = TypeVar("Output", covariant=True, default=str)
"""The type of a run's answer: `str`, unless the run has an `output_type`."""


@frozen(eq=False, repr=False)
class RunResult(Value, Generic[Output]):
    """How a run stopped, what it answered, and what it used.

    ```python
    result = await agent.run("Capital of France?")
    if result.has_output:
        print(result.output)
    else:
        print("It stopped with", result.stop_cause)
    await agent.run("And of Italy?", conversation=result.conversation)
    ```
    """

    run_id: str
    """The run's id, which its events have too. It stays the same when the run is resumed."""
    stop_cause: StopCause
    """Why the run stopped. One that reached a ceiling may still have an answer: see `has_output`."""
    text: str = field(repr=False)
    """The answer or, if there is none, the last thing that the model said. It may be incomplete."""
    usage: Usage
    """The tokens of every attempt, failed ones and sub-agents' too."""
    cost_usd: float | None
    """What those attempts cost in US dollars. `None` if a model that was used has no prices."""
    conversation: Conversation
    """The conversation that the run appended to. Pass it to `run` to go on, or to `resume`."""
    pending: tuple[PendingCall, ...]
    """The calls that wait for an approval."""
    _answer: tuple[Output, ...] = field(repr=False, alias="answer")
    """The answer as its only item, or empty if there is none, since `None` can be an answer."""
    agent: str | None = None
    """The name of the agent that spoke last, which after a handoff is not the first. `None` if it has no name."""
    citations: tuple[Citation, ...] = ()
    """The sources of `text`, with offsets into it."""
    media: tuple[Media, ...] = ()
    """The images that the model made during the run."""
    _calls: tuple[ToolCall, ...] = field(default=(), repr=False, alias="calls")
    """The history's own objects, which are copied only for someone who reads them."""

    def __copy__(self) -> RunResult[Output]:
        # The conversation is the one part that changes, so even a shallow copy gets its own.
        return evolve(self, conversation=copy.copy(self.conversation))

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The calls that the model made in this run, in order and across resumptions, whether or not they ran.

        A sub-agent's own calls are not among them. Each read gives new copies, so changing them changes no history.
        """
        return tuple(call.detached() for call in self._calls)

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
