"""What a transcript holds beside messages, and the `Chat` items that `Conversation.messages` makes of it.

A layer or guard reads entries with `ctx.transcript.fold`.
"""

from typing import TYPE_CHECKING

from agentrt._util.imports import on_first_use
from agentrt.core.approvals import ApprovalDecision, ApprovalRequest
from agentrt.core.compaction import Compacted
from agentrt.core.entries import (
    Charge,
    ChildEntry,
    Entry,
    Fork,
    Handoff,
    InputChecked,
    Record,
    Refusal,
    Rewind,
    RunEnd,
    RunStart,
    SentWhole,
    Spend,
    ToolStart,
    WrapUpStart,
)
from agentrt.core.plan import Plan, Step

if TYPE_CHECKING:
    from agentrt.history.chat import (
        ChatApproval,
        ChatCall,
        ChatDecision,
        ChatHostedCall,
        ChatItem,
        ChatMessage,
        ChatResult,
        ChatStop,
    )
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "agentrt.history.chat": [
                "ChatApproval",
                "ChatCall",
                "ChatDecision",
                "ChatHostedCall",
                "ChatItem",
                "ChatMessage",
                "ChatResult",
                "ChatStop",
            ]
        },
    )

__all__ = [
    "ApprovalDecision",
    "ApprovalRequest",
    "Charge",
    "ChatApproval",
    "ChatCall",
    "ChatDecision",
    "ChatHostedCall",
    "ChatItem",
    "ChatMessage",
    "ChatResult",
    "ChatStop",
    "ChildEntry",
    "Compacted",
    "Entry",
    "Fork",
    "Handoff",
    "InputChecked",
    "Plan",
    "Record",
    "Refusal",
    "Rewind",
    "RunEnd",
    "RunStart",
    "SentWhole",
    "Spend",
    "Step",
    "ToolStart",
    "WrapUpStart",
]
