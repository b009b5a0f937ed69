"""Conversations, run events, budgets and cached replies, kept outside the process."""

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

__all__ = [
    "ANY_USER",
    "ConversationInfo",
    "DetachedRun",
    "EventsUnavailable",
    "InboxFull",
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
