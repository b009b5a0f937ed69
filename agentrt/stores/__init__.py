"""Conversations, run events, budgets and cached replies, kept outside the process."""

from agentrt.core.errors import EventsUnavailable
from agentrt.history.writer import DetachedRun
from agentrt.stores.budget import TenantBudget
from agentrt.stores.conversation import ConversationInfo, StoredConversation
from agentrt.stores.postgres import PostgresStore
from agentrt.stores.sqlite import SQLiteStore
from agentrt.stores.store import Store

__all__ = [
    "ConversationInfo",
    "DetachedRun",
    "EventsUnavailable",
    "PostgresStore",
    "SQLiteStore",
    "Store",
    "StoredConversation",
    "TenantBudget",
]
