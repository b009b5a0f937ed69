"""Listing a store's conversations and tenants."""

from __future__ import annotations

import json

from agentrt.core.errors import ConfigError
from agentrt.stores.database import Lane, key_of, quoted
from agentrt.stores.owners import ANY_USER, User, checked_name
from agentrt.stores.rows import INFO, STATES, ConversationInfo, State

_UPDATED = "SELECT updated FROM agentrt_conversations WHERE key = :key AND user_id = :user"


async def list_conversations(
    database: Lane,
    tenant: str | None,
    user: User,
    state: State | None,
    after: str | ConversationInfo | None,
    limit: int,
) -> list[ConversationInfo]:
    """See `Store.conversations`."""
    after_id = after.id if isinstance(after, ConversationInfo) else after
    parameters: dict[str, str | float] = {
        "tenant": quoted(tenant),
        "after": "" if after_id is None else quoted(checked_name("after", after_id)),
        "limit": limit,
    }
    which = f"tenant = :tenant AND {_condition(state)}"
    page = "id > :after ORDER BY id"
    if user is not ANY_USER:
        parameters["user"] = quoted(user)
        # As an expression, the user cannot draw the planner away from the index of unfinished conversations.
        which += " AND user_id = :user" if state in (None, "idle") else " AND user_id || '' = :user"
    if isinstance(user, str):
        parameters["updated"] = await _updated(database, tenant, user, after)
        page = "(updated < :updated OR (updated = :updated AND id > :after)) ORDER BY updated DESC, id"
    query = f"SELECT {INFO} FROM agentrt_conversations WHERE {which} AND {page} LIMIT :limit"
    return [ConversationInfo.of(row) for row in await database.read(query, parameters)]


async def list_tenants(database: Lane, state: State | None) -> list[str | None]:
    """See `Store.tenants`."""
    rows = await database.read(f"SELECT DISTINCT tenant FROM agentrt_conversations WHERE {_condition(state)}", {})
    return [json.loads(tenant) for (tenant,) in sorted(map(tuple, rows))]


async def _updated(database: Lane, tenant: str | None, user: str, after: str | ConversationInfo | None) -> float:
    """The time at which a page of a user's conversations begins."""
    if after is None:
        return float("inf")
    if isinstance(after, ConversationInfo):
        return after.updated
    rows = await database.read(_UPDATED, {"key": key_of(tenant, after), "user": quoted(user)})
    if not rows:
        raise ConfigError(f"after={after!r} is not one of the user's conversations; pass its ConversationInfo")
    return float(rows[0][0])


def _condition(state: State | None) -> str:
    """The SQL condition for conversations in that state."""
    if state is None:
        return "TRUE"
    if state not in tuple(STATES):  # A tuple, since a wrong value may be unhashable.
        raise ConfigError(f"state must be one of {', '.join(STATES)}, not {state!r}")
    return STATES[state]
