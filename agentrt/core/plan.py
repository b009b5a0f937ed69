"""The steps that the `plan` tool holds."""

from __future__ import annotations

from typing import Literal, TypeAlias

from attrs import field, frozen

Status: TypeAlias = Literal["pending", "in_progress", "completed"]


@frozen
class Step:
    id: str
    title: str = field(repr=False)
    status: Status


@frozen
class Plan:
    """The whole plan, as of this entry."""

    steps: tuple[Step, ...] = ()
    issued_ids: int = 0

    def as_text(self) -> str:
        return "\n".join(f"{step.id}. [{step.status}] {step.title}" for step in self.steps)
