"""What a transcript holds beside messages. A layer or guard reads these with `ctx.transcript.fold`."""

from agentrt.core.approvals import ApprovalDecision, ApprovalRequest
from agentrt.core.compaction import Compacted
from agentrt.core.entries import ChildEntry, Entry, Fork, Record, RunEnd, RunStart, Spend, ToolStart, WrapUpStart
from agentrt.core.plan import Plan, Step

__all__ = [
    "ApprovalDecision",
    "ApprovalRequest",
    "ChildEntry",
    "Compacted",
    "Entry",
    "Fork",
    "Plan",
    "Record",
    "RunEnd",
    "RunStart",
    "Spend",
    "Step",
    "ToolStart",
    "WrapUpStart",
]
