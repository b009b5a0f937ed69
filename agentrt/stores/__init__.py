"""Conversations, run events, budgets and cached replies, kept outside the process."""

from typing import TYPE_CHECKING

from agentrt._util.imports import on_first_use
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
else:
    __getattr__ = on_first_use(__name__, {"agentrt.stores.memory": ["Memory", "MemoryNote"]})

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
