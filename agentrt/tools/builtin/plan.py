"""The `plan` tool."""

from __future__ import annotations

from typing import NotRequired, TypedDict

from agentrt.context.tool import ToolContext
from agentrt.core.events import PlanUpdated
from agentrt.core.plan import Plan, Status, Step
from agentrt.core.tool import ToolError
from agentrt.tools.function import tool

MAX_STEPS = 100


class PlanStep(TypedDict):
    title: str
    status: Status
    id: NotRequired[str | int | None]


@tool(sequential=True, idempotent=True)
async def plan(ctx: ToolContext, steps: list[PlanStep]) -> str:
    """Set your plan: give every step, with its id once it has one. Mark a step in_progress before you work on it."""
    if len(steps) > MAX_STEPS:
        raise ToolError(f"A plan has at most {MAX_STEPS} steps.")
    earlier = ctx.run.transcript.plan
    free = {step.id: step for step in earlier.steps}
    # A step keeps its id if it gives it, or else if it keeps its title.
    ids = [known.id if (known := free.pop(str(step.get("id")), None)) else None for step in steps]
    issued, kept = earlier.issued_ids, []
    for step_id, step in zip(ids, steps, strict=True):
        step_id = step_id or next((known.id for known in free.values() if known.title == step["title"]), None)
        if step_id is None:
            step_id = str(issued := issued + 1)
        free.pop(step_id, None)
        kept.append(Step(step_id, step["title"], step["status"]))
    updated = Plan(tuple(kept), issued)
    await ctx.run.append(updated)
    ctx.run.emit(PlanUpdated, len(kept), sum(step.status == "completed" for step in kept), updated.steps)
    return updated.as_text() or "The plan is empty."
