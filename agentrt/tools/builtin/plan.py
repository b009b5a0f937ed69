"""The `plan` tool."""

from __future__ import annotations

from typing import NotRequired, TypedDict

from agentrt.context.tool import ToolContext
from agentrt.core.events import PlanUpdated
from agentrt.core.plan import Plan, Status, Step
from agentrt.core.tool import ToolError
from agentrt.tools.function import tool

MAX_STEPS = 100
"""A longer plan is refused, and the model is told why."""


# The docstring of `plan` is sent to the model, and one on this class would be too.
class PlanStep(TypedDict):
    title: str
    status: Status
    id: NotRequired[str | int | None]


@tool(sequential=True, idempotent=True)
async def plan(ctx: ToolContext, steps: list[PlanStep]) -> str:
    """Set your plan: give every step, with its id once it has one. Mark a step in_progress before you work on it."""
    if len(steps) > MAX_STEPS:
        raise ToolError(f"A plan has at most {MAX_STEPS} steps.")
    updated = _revised(ctx.run.transcript.plan, steps)
    await ctx.run.append(updated)
    completed = [step for step in updated.steps if step.status == "completed"]
    ctx.run.emit(PlanUpdated, len(updated.steps), len(completed), updated.steps)
    return updated.as_text() or "The plan is empty."


def _revised(earlier: Plan, steps: list[PlanStep]) -> Plan:
    """A step keeps its id if it gives that id, or else if it keeps its title. Any other step gets a new id."""
    unclaimed = {step.id: step for step in earlier.steps}
    claimed_by_id = [unclaimed.pop(str(step.get("id")), None) for step in steps]
    issued = earlier.issued_ids
    revised = []
    for known, step in zip(claimed_by_id, steps, strict=True):
        if known is None:
            known = next((other for other in unclaimed.values() if other.title == step["title"]), None)
        if known is None:
            issued += 1
            step_id = str(issued)
        else:
            step_id = known.id
        unclaimed.pop(step_id, None)
        revised.append(Step(step_id, step["title"], step["status"]))
    return Plan(tuple(revised), issued)
