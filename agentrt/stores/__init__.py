"""Conversations, run events, budgets and cached replies, kept outside the process."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentrt.core.errors import EventsUnavailable, InboxFull, ProcessDied, WrongUser
from agentrt.history.conversation import WhenBusy
from agentrt.history.writer import DetachedRun
from agentrt.stores.budget import TenantBudget
from agentrt.stores.conversation import StoredConversation
from agentrt.stores.inbox import QueuedMessage
from agentrt.stores.owners import ANY_USER
from agentrt.stores.postgres import PostgresStore
from agentrt.stores.rows import ConversationInfo, State
from agentrt.stores.sqlite import SQLiteStore
from agentrt.stores.store import Store
from agentrt.stores.worker import Worker

if TYPE_CHECKING:
    from agentrt.stores.memory import Memory, MemoryNote

__all__ = [
    "ANY_USER",
    "ConversationInfo",
    "DetachedRun",
    "EventsUnavailable",
    "InboxFull",
    "Memory",
    "MemoryNote",
    "PostgresStore",
    "ProcessDied",
    "QueuedMessage",
    "SQLiteStore",
    "State",
    "Store",
    "StoredConversation",
    "TenantBudget",
    "WhenBusy",
    "Worker",
    "WrongUser",
]


def __getattr__(name: str) -> Any:
    """`Memory` and `MemoryNote` are imported on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("agentrt.stores.memory"), name)
