"""Holding a call until a person has answered. An answer binds to the arguments that were shown."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agentrt._util.awaiting import awaited
from agentrt.context.run import RunContext
from agentrt.context.tool import ToolContext
from agentrt.core.approvals import (
    ApprovalDecision,
    ApprovalRequest,
    PendingCall,
    taken_apart,
)
from agentrt.core.errors import ConfigError
from agentrt.core.events import ApprovalRequested
from agentrt.core.messages import ToolCall, ToolResult
from agentrt.core.tool import Tool
from agentrt.core.verdicts import Stop, StopCause
from agentrt.history.transcript import Transcript
from agentrt.history.view import OpenCall
from agentrt.schema.values import to_content, to_plain
from agentrt.tools.binding import binding_of
from agentrt.tools.offer import Offer


def decisions_for(approvals: object, transcript: Transcript) -> list[ApprovalDecision]:
    """The entries for these answers. Every answer is checked before any is recorded."""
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
    return [_decision(call_id, approval) for call_id, approval in approvals.items()]


def _decision(call_id: str, approval: object) -> ApprovalDecision:
    decision, by, detail = taken_apart(call_id, approval)
    return ApprovalDecision(call_id, decision, by, time.time(), to_content(detail) if decision == "answer" else detail)


def check_answerable(calls: Iterable[OpenCall], decisions: Iterable[ApprovalDecision], offer: Offer) -> None:
    """Raise `ConfigError` unless each waiting call whose tool has gone or changed is denied or left alone.

    The approval then goes on waiting, for a process that has the tool.
    """
    answers = {decision.id: decision.decision for decision in decisions}
    for call in calls:
        given = [answers.get(asked.id) for asked in call.pending]
        name = offer.target(call)
        if name not in offer.by_name and any(answer != "deny" for answer in given):
            raise ConfigError(
                f"a call of {name} is pending, and this agent has no tool {name}; here it can only be denied"
            )
        if offer.has_changed(call) and any(answer in ("approve", "answer") for answer in given):
            raise ConfigError(
                f"the tool {name} is not the one that the pending call was made for, so the call can only be denied"
            )


async def request(ctx: RunContext, call_id: str, call: PendingCall, fingerprint: str | None = None) -> None:
    """Record that the open call `call_id` waits for an answer to `call`."""
    ctx.emit(ApprovalRequested, call.id, call_id, call.name, to_plain(call.arguments))  # First, to share the commit.
    await ctx.append(ApprovalRequest(call_id, call, time.time(), fingerprint))


def denial(call: ToolCall, decision: ApprovalDecision) -> ToolResult:
    """What the model is told of a call that was denied."""
    return ToolResult.rejected(call, f"The call was denied, and did not run. {decision.text or ''}".strip())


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
    if decision is None or (decision.decision == "approve" and not _is_as_asked(state, own[-1], tool, shown)):
        approval_id = f"{state.call.id}#{len(own) + 1}" if own else state.call.id
        await request(ctx, state.call.id, PendingCall(approval_id, call.name, shown), tool.fingerprint)
        raise Stop(StopCause.AWAITING_APPROVAL)
    if decision.decision == "deny":
        return denial(call, decision)
    return ToolResult(call.id, call.name, decision.text or "") if decision.decision == "answer" else None


def _is_as_asked(state: OpenCall, asked: PendingCall, tool: Tool, arguments: dict[str, Any]) -> bool:
    """Tool middleware may have changed the call, or the tool that it sends the call to, since the approval."""
    is_same_tool = asked.name == tool.name and state.request_fingerprints[asked.id] in (None, tool.fingerprint)
    return is_same_tool and asked.arguments == arguments


async def _needs_approval(arguments: dict[str, Any], tool: Tool, context: Callable[[], ToolContext]) -> bool:
    if not callable(rule := tool.needs_approval):
        return rule
    needed = rule(to_plain(binding_of(tool).with_defaults(arguments)), context())
    return bool(await awaited(needed))
