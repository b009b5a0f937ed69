"""Holding a call until a person has decided. A decision holds only for the arguments that were shown or given."""

from __future__ import annotations

import enum
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agentrt._util import digits
from agentrt._util.awaiting import awaited
from agentrt.context.run import RunContext
from agentrt.context.tool import ToolContext
from agentrt.core.approvals import ApprovalDecision, ApprovalRequest, PendingCall, taken_apart
from agentrt.core.errors import ConfigError
from agentrt.core.events import ApprovalRequested
from agentrt.core.messages import ToolCall, ToolResult
from agentrt.core.tool import Tool
from agentrt.core.verdicts import Stop, StopCause
from agentrt.history.transcript import Transcript
from agentrt.history.view import OpenCall
from agentrt.schema.validate import Invalid
from agentrt.schema.values import to_content, to_plain
from agentrt.tools.binding import binding_of
from agentrt.tools.offer import Offer


def decisions_for(approvals: object, transcript: Transcript) -> list[ApprovalDecision]:
    """The entries for the decisions in `approvals`. If any is wrong it raises `ConfigError`, so none is recorded."""
    if not isinstance(approvals, Mapping):
        raise ConfigError("approvals maps the id of each pending call to Approve, Deny or Answer")
    pending = [call.id for call in transcript.pending]
    if strays := approvals.keys() - pending:
        call_id = min(strays, key=str)
        used = call_id in transcript.decided_ids
        state = "has already been answered" if used else "is not pending"
        raise ConfigError(
            f"approval {str(call_id)[:80]!r} {state}; the pending ones are: {', '.join(pending) or 'none'}"
        )
    return [decision_entry(call_id, approval) for call_id, approval in approvals.items()]


def decision_entry(call_id: str, approval: object) -> ApprovalDecision:
    """The entry for one decision. Raises `ConfigError` unless `approval` is an `Approve`, `Deny` or `Answer`."""
    decision, by, detail = taken_apart(call_id, approval)
    if decision == "approve":
        _check_kept_whole(detail)
        return ApprovalDecision(call_id, decision, by, time.time(), arguments=to_plain(detail))
    if decision == "answer":
        detail = to_content(detail)
    return ApprovalDecision(call_id, decision, by, time.time(), detail)


def _check_kept_whole(value: object) -> None:
    """An approver's arguments are recorded as JSON, and the call runs with that. So they may hold nothing that JSON
    would change, such as a secret that prints as stars.
    """
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _check_kept_whole(item)
    elif not isinstance(value, str | int | float | None):
        import datetime
        import decimal
        import uuid

        if not isinstance(value, decimal.Decimal | datetime.date | datetime.time | uuid.UUID | enum.Enum):
            raise ConfigError(f"Approve(arguments=...) takes JSON values, not {type(value).__name__}")


def check_decisions(calls: Iterable[OpenCall], decisions: Iterable[ApprovalDecision], offer: Offer) -> None:
    """Raise `ConfigError` unless each waiting call whose tool has gone or changed is denied or left alone.

    The approval then goes on waiting, for a process that has the tool.
    """
    by_id = {decision.id: decision.decision for decision in decisions}
    for call in calls:
        given = [by_id.get(asked.id) for asked in call.pending]
        name = offer.target(call)
        if call.fingerprint is not None and by_id:
            given = [decision for decision in given if decision is not None]  # It waits while others are decided.
        if name not in offer.by_name and any(decision != "deny" for decision in given):
            raise ConfigError(
                f"a call of {name} is pending, and this agent has no tool {name}; here it can only be denied"
            )
        if offer.has_changed(call) and any(decision in ("approve", "answer") for decision in given):
            raise ConfigError(
                f"the tool {name} is not the one that the pending call was made for, so the call can only be denied"
            )


async def check_edits(calls: Iterable[OpenCall], decisions: Iterable[ApprovalDecision], offer: Offer) -> None:
    """Raise `ConfigError` if an approver's own arguments are invalid. A sub-agent checks those for its own calls."""
    own = {asked.id: asked for call in calls for asked in call.own_requests}
    for decision in decisions:
        asked = own.get(decision.id)
        if decision.arguments is None or asked is None or asked.name not in offer.by_name:
            continue
        try:
            await binding_of(offer.by_name[asked.name]).arguments(ToolCall(asked.id, asked.name, decision.arguments))
        except Invalid as error:
            raise ConfigError(f"the approved arguments for {asked.name} are invalid: {error}") from None


async def request(ctx: RunContext, call_id: str, call: PendingCall, fingerprint: str | None = None) -> None:
    """Record that the open call `call_id` waits for a decision on `call`."""
    # The event comes first, so that a store keeps it in the same commit as the entry.
    ctx.emit(ApprovalRequested, call.id, call_id, call.name, to_plain(call.arguments))
    await ctx.append(ApprovalRequest(call_id, call, time.time(), fingerprint))


def denial(call: ToolCall, decision: ApprovalDecision) -> ToolResult:
    """What the model is told of a call that was denied."""
    return ToolResult.rejected(call, f"The call was denied, and did not run. {decision.text or ''}".strip())


async def gate(
    state: OpenCall,
    call: ToolCall,
    arguments: dict[str, Any],
    tool: Tool,
    fingerprint: str,
    ctx: RunContext,
    context: Callable[[], ToolContext],
) -> ToolResult | None:
    """`None` if the tool may run, or the result to give in its place. Raises `Stop` while a decision is awaited."""
    own = state.own_requests
    if not own and not await _needs_approval(arguments, tool, context):
        return None
    shown = to_plain(digits.readable(digits.joined(call.arguments, call.digits)))
    decision = None
    if own:
        decision = state.decisions.get(own[-1].id)
        if decision is None:
            raise Stop(StopCause.AWAITING_APPROVAL)
    approval_id = f"{state.call.id}#{len(own) + 1}" if own else state.call.id
    now = PendingCall(approval_id, call.name, shown)
    if decision is None or (decision.decision == "approve" and not _is_as_asked(state, own[-1], now, fingerprint)):
        await request(ctx, state.call.id, now, fingerprint)
        raise Stop(StopCause.AWAITING_APPROVAL)
    if decision.decision == "deny":
        return denial(call, decision)
    if decision.decision == "answer":
        return ToolResult(call.id, call.name, decision.text or "")
    return None


def _is_as_asked(state: OpenCall, asked: PendingCall, now: PendingCall, fingerprint: str) -> bool:
    """Whether the tool and the arguments are still those that were approved. Tool middleware may change either."""
    is_same_tool = asked.name == now.name and state.request_fingerprints[asked.id] in (None, fingerprint)
    edited = state.decisions[asked.id].arguments
    return is_same_tool and now.arguments == (asked.arguments if edited is None else edited)


async def _needs_approval(arguments: dict[str, Any], tool: Tool, context: Callable[[], ToolContext]) -> bool:
    if not callable(rule := tool.needs_approval):
        return rule
    complete = binding_of(tool).with_defaults(arguments)
    needed = rule(to_plain(complete), context())
    return bool(await awaited(needed))
