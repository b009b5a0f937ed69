"""What became of one item of a job."""

from __future__ import annotations

from typing import Any, Generic

from attrs import field, frozen
from typing_extensions import TypeVar

from agentrt.context.result import Output, RunResult

Item = TypeVar("Item", covariant=True, default=Any)
"""The type of a job's items."""


@frozen
class MapOutcome(Generic[Item, Output]):
    """What became of one item of `Agent.map`. It has either an `output` or an `error`."""

    key: Any
    """What `key=` gave for the item, or else its position, counted from 0."""
    item: Item = field(repr=False)
    """The item itself."""
    result: RunResult[Output] | None = None
    """The run's result, or its result so far if it failed. `None` if no run began."""
    error: Exception | None = None
    """Why there is no output: what the run or `prompt=` raised, `IncompleteRun`, or `CapReached`."""
    from_store: bool = False
    """Whether the run had ended before, so that nothing was sent this time."""

    @property
    def output(self) -> Output:
        """The run's answer. Raises `error` if there is none."""
        if self.error is not None:
            raise self.error
        assert self.result is not None
        return self.result.output
