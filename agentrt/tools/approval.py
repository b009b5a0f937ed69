"""Holding a call until a person has answered. An answer binds to the arguments that were shown."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Mapping

from agentrt.core.approvals import Answer, Approval, ApprovalDecision, ApprovalRequest, Approve, Deny, PendingCall
from agentrt.core.context import RunContext
from agentrt.core.errors import ConfigError
from agentrt.core.events import ApprovalRequested
from agentrt.core.messages import ToolCall, ToolResult
from agentrt.core.render import to_text
from agentrt.core.tool import Tool, ToolContext
from agentrt.core.transcript import Transcript
from agentrt.core.verdicts import Stop, StopCause
from agentrt.core.view import OpenCall


def decisions_for(approvals: object, transcript: Transcript) -> list[ApprovalDecision]:
    """Every answer is checked before any is recorded."""
    if not isinstance(approvals, Mapping):
        raise ConfigError("approvals maps the id of each pending call to Approve, Deny or Answer")
    pending = [call.id for call in transcript.pending]
    for call_id in approvals.keys() - pending:
        used = any(isinstance(entry, ApprovalDecision) and entry.id == call_id for entry in transcript)
        state = "has already been answered" if used else "is not pending"
        raise ConfigError(
            f"approval {str(call_id)[:80]!r} {state}; the pending ones are: {', '.join(pending) or 'none'}"
        )
    return [_decision(call_id, approval) for call_id, approval in approvals.items()]


def _decision(call_id: str, approval: Approval) -> ApprovalDecision:
    match approval:
        case Approve():
            return ApprovalDecision(call_id, "approve", approval.by, time.time())
        case Deny():
            return ApprovalDecision(call_id, "deny", approval.by, time.time(), approval.reason)
        case Answer():
            return ApprovalDecision(call_id, "answer", approval.by, time.time(), to_text(approval.result))
    raise ConfigError(f"approval {call_id!r} must be Approve(), Deny() or Answer(...), not {type(approval).__name__}")


async def request(ctx: RunContext, call_id: str, call: PendingCall) -> None:
    await ctx.append(ApprovalRequest(call_id, call, time.time()))
    ctx.emit(ApprovalRequested, call.id, call_id, call.name, ToolCall("", "", call.arguments).detached().arguments)


async def gate(
    state: OpenCall, call: ToolCall, tool: Tool, ctx: RunContext, context: Callable[[], ToolContext]
) -> ToolResult | None:
    """`None` if the tool may run, or the result to give in its place. Raises `Stop` while an answer is awaited."""
    own = [asked for asked in state.requests if state.call.id in (asked.id, asked.id.rpartition("#")[0])]
    if not own and not await _needs_approval(call, tool, context):
        return None
    decision = state.decisions.get(own[-1].id) if own else None
    if own and decision is None:
        raise Stop(StopCause.AWAITING_APPROVAL)
    if decision is None or (
        decision.decision == "approve" and (own[-1].name, own[-1].arguments) != (call.name, call.arguments)
    ):
        approval_id = f"{state.call.id}#{len(own) + 1}" if own else state.call.id
        await request(ctx, state.call.id, PendingCall(approval_id, call.name, call.detached().arguments))
        raise Stop(StopCause.AWAITING_APPROVAL)
    if decision.decision == "deny":
        return ToolResult.rejected(call, f"The call was denied, and did not run. {decision.text or ''}".strip())
    return ToolResult(call.id, call.name, decision.text or "") if decision.decision == "answer" else None


async def _needs_approval(call: ToolCall, tool: Tool, context: Callable[[], ToolContext]) -> bool:
    if not callable(rule := tool.needs_approval):
        return rule
    defaults = {
        name: part["default"]
        for name, part in tool.schema.get("properties", {}).items()
        if isinstance(part, dict) and "default" in part
    }
    needed = rule({**defaults, **call.detached().arguments}, context())
    return bool(await needed if inspect.isawaitable(needed) else needed)
