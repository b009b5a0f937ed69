"""Holding a call until a person has answered. An answer binds to the arguments that were shown."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from agentrt._util.awaiting import awaited
from agentrt.context.run import RunContext
from agentrt.core.approvals import Answer, Approval, ApprovalDecision, ApprovalRequest, Approve, Deny, PendingCall
from agentrt.core.errors import ConfigError
from agentrt.core.events import ApprovalRequested
from agentrt.core.messages import ToolCall, ToolResult
from agentrt.core.tool import Tool, ToolContext
from agentrt.core.verdicts import Stop, StopCause
from agentrt.history.transcript import Transcript
from agentrt.history.view import OpenCall
from agentrt.schema.values import to_content, to_plain
from agentrt.tools.binding import binding_of


def decisions_for(approvals: object, transcript: Transcript, tools: Collection[str] | None) -> list[ApprovalDecision]:
    """Every answer is checked before any is recorded. `tools` are the names that can run; `None` for any."""
    if not isinstance(approvals, Mapping):
        raise ConfigError("approvals maps the id of each pending call to Approve, Deny or Answer")
    pending = [call.id for call in transcript.pending]
    if strays := approvals.keys() - pending:
        call_id = min(strays, key=str)
        used = any(isinstance(entry, ApprovalDecision) and entry.id == call_id for entry in transcript)
        state = "has already been answered" if used else "is not pending"
        raise ConfigError(
            f"approval {str(call_id)[:80]!r} {state}; the pending ones are: {', '.join(pending) or 'none'}"
        )
    for call in transcript.open_calls if tools is not None else ():
        if call.call.name not in (tools or ()) and not all(
            isinstance(approvals.get(asked.id), Deny) for asked in call.pending
        ):
            raise ConfigError(f"a call of {call.call.name} is pending, and this agent has no tool {call.call.name}")
    return [_decision(call_id, approval) for call_id, approval in approvals.items()]


def _decision(call_id: str, approval: Approval) -> ApprovalDecision:
    match approval:
        case Approve():
            return ApprovalDecision(call_id, "approve", approval.by, time.time())
        case Deny():
            return ApprovalDecision(call_id, "deny", approval.by, time.time(), approval.reason)
        case Answer():
            return ApprovalDecision(call_id, "answer", approval.by, time.time(), to_content(approval.result))
    raise ConfigError(f"approval {call_id!r} must be Approve(), Deny() or Answer(...), not {type(approval).__name__}")


async def request(ctx: RunContext, call_id: str, call: PendingCall) -> None:
    ctx.emit(ApprovalRequested, call.id, call_id, call.name, to_plain(call.arguments))  # First, to share the commit.
    await ctx.append(ApprovalRequest(call_id, call, time.time()))


async def gate(
    state: OpenCall,
    call: ToolCall,
    arguments: dict[str, Any],
    tool: Tool,
    ctx: RunContext,
    context: Callable[[], ToolContext],
) -> ToolResult | None:
    """`None` if the tool may run, or the result to give in its place. Raises `Stop` while an answer is awaited."""
    own = [asked for asked in state.requests if state.call.id in (asked.id, asked.id.rpartition("#")[0])]
    if not own and not await _needs_approval(arguments, tool, context):
        return None
    shown = to_plain(call.arguments)
    decision = state.decisions.get(own[-1].id) if own else None
    if own and decision is None:
        raise Stop(StopCause.AWAITING_APPROVAL)
    if decision is None or (decision.decision == "approve" and (own[-1].name, own[-1].arguments) != (call.name, shown)):
        approval_id = f"{state.call.id}#{len(own) + 1}" if own else state.call.id
        await request(ctx, state.call.id, PendingCall(approval_id, call.name, shown))
        raise Stop(StopCause.AWAITING_APPROVAL)
    if decision.decision == "deny":
        return ToolResult.rejected(call, f"The call was denied, and did not run. {decision.text or ''}".strip())
    return ToolResult(call.id, call.name, decision.text or "") if decision.decision == "answer" else None


async def _needs_approval(arguments: dict[str, Any], tool: Tool, context: Callable[[], ToolContext]) -> bool:
    if not callable(rule := tool.needs_approval):
        return rule
    needed = rule(to_plain(binding_of(tool).with_defaults(arguments)), context())
    return bool(await awaited(needed))
