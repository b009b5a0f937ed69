"""The steps that the `plan` tool holds."""

from __future__ import annotations

from typing import Literal, TypeAlias

from attrs import field, frozen

from agentrt.core.value import Value

Status: TypeAlias = Literal["pending", "in_progress", "completed"]
"""How far the model says that it has got with a step."""


@frozen(eq=False, repr=False)
class Step(Value):
    """One step of the model's plan."""

    id: str
    """Given by the `plan` tool. It stays the same when the plan is rewritten."""
    title: str = field(repr=False)
    """What is to be done, in the model's words."""
    status: Status
    """How far the model says that it has got."""


@frozen(eq=False, repr=False)
class Plan(Value):
    """The whole plan, as of this entry."""

    steps: tuple[Step, ...] = ()
    """Every step, in the model's order."""
    issued_ids: int = 0
    """How many step ids have been given out, so that none is used twice."""

    def as_text(self) -> str:
        """The plan as the model reads it: a line such as `1. [pending] Read the file` for each step."""
        return "\n".join(f"{step.id}. [{step.status}] {step.title}" for step in self.steps)
