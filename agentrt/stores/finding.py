"""From a run's id to its conversation. A message in an inbox has the id of the run that it will start."""

from __future__ import annotations

import json
from typing import NamedTuple

from agentrt.stores.database import Lane, key_of, quoted
from agentrt.stores.owners import User, check_access

# A run is its conversation's newest, or was started by a message, or has events. Each gives the same conversation.
_FIND = """SELECT key, id, user_id, COALESCE(sent.run_id, :run_id), COALESCE(sent.state <> 'delivered', FALSE)
    FROM agentrt_conversations LEFT JOIN agentrt_inbox sent ON sent.message_id = :run_id
    WHERE tenant = :tenant AND key = COALESCE(
        (SELECT conversation FROM agentrt_inbox WHERE message_id = :run_id),
        (SELECT conversation FROM agentrt_events WHERE run = :run LIMIT 1),
        (SELECT key FROM agentrt_conversations WHERE run_id = :run_id AND tenant = :tenant LIMIT 1))"""


class Found(NamedTuple):
    """Where a run is."""

    key: str
    """Its conversation's key."""
    conversation_id: str
    """That conversation's id."""
    run_id: str
    """The id that was asked for or, for a message that steered another run, that run's."""
    is_queued: bool
    """Whether it is still a message in the inbox."""


async def find_run(database: Lane, run_id: str, tenant: str | None, user: User) -> Found | None:
    """The tenant's run or message of that id, or `None`. Raises `WrongUser` if it is not for `user`."""
    bare_id = quoted(run_id)[1:-1]  # The columns of ids that the store made have no quotation marks.
    rows = await database.read(_FIND, {"run_id": bare_id, "run": key_of(tenant, run_id), "tenant": quoted(tenant)})
    if not rows:
        return None
    key, name, owner, actual_id, is_queued = rows[0]
    check_access(f"run {run_id}", user, json.loads(owner))
    return Found(key, json.loads(name), actual_id, bool(is_queued))
