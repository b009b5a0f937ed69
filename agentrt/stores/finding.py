"""From a run's id to its conversation. A message in an inbox has the id of the run that it will start."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from agentrt.core.errors import StoreError
from agentrt.stores.database import Lane, escaped, key_of, quoted
from agentrt.stores.owners import User, check_access

# A run is its conversation's newest, or has events, or was started by a message. Each gives the same conversation.
_FIND = """SELECT 'newest', run_id, tenant, key, id, user_id, run_id, FALSE
        FROM agentrt_conversations WHERE run_id IN {each:ids}
    UNION ALL SELECT 'logged', log, tenant, key, id, user_id, '', FALSE
        FROM (WITH wanted (log) AS {each:logs} SELECT log FROM wanted) logs
        JOIN agentrt_conversations ON key = (SELECT conversation FROM agentrt_events WHERE run = log LIMIT 1)
    UNION ALL SELECT 'sent', message_id, tenant, key, id, user_id, sent.run_id, sent.state <> 'delivered'
        FROM agentrt_inbox sent JOIN agentrt_conversations ON key = conversation WHERE message_id IN {each:ids}"""


class RunName(NamedTuple):
    """What tells one run from all others."""

    tenant: str | None
    """Whose it is."""
    run_id: str
    """Its id, or that of a message."""


class Found(NamedTuple):
    """Where a run is."""

    key: str
    """Its conversation's key."""
    quoted_id: str
    """That conversation's id, as it is stored."""
    run_id: str
    """The id that was asked for or, for a message that steered another run, that run's."""
    is_queued: bool
    """Whether it is still a message in the inbox."""
    quoted_user: str
    """Its conversation's user, as it is stored."""

    @property
    def conversation_id(self) -> str:
        """Its conversation's id."""
        return str(self._unquoted(self.quoted_id))

    @property
    def user(self) -> str | None:
        """Its conversation's user."""
        return self._unquoted(self.quoted_user)

    def _unquoted(self, column: str) -> str | None:
        """Each caller decodes its own row, so that a damaged one fails none of those who share the query."""
        try:
            name: str | None = json.loads(column)
        except ValueError:
            raise StoreError(f"the conversation of run {self.run_id} is damaged") from None
        return name


async def find_run(database: Lane, run_id: str, tenant: str | None, user: User) -> Found | None:
    """The tenant's run or message of that id, or `None`. Raises `WrongUser` if it is not for `user`."""
    [found] = await find_runs(database, [RunName(tenant, run_id)])
    if found is not None:
        check_access(f"run {run_id}", user, found.user)
    return found


async def find_runs(database: Lane, names: Sequence[RunName]) -> list[Found | None]:
    """Where each of the runs is, in one query. The caller must check the user."""
    ids = [escaped(name.run_id) for name in names]
    logs = [key_of(*name) for name in names]
    rows = await database.read(_FIND, {"ids": json.dumps(ids), "logs": json.dumps(logs)})
    places = {(way, asked, tenant): place for way, asked, tenant, *place in rows}
    results: list[Found | None] = []
    for name, bare_id, log in zip(names, ids, logs, strict=True):
        tenant = quoted(name.tenant)
        ways = (("sent", bare_id, tenant), ("logged", log, tenant), ("newest", bare_id, tenant))
        place = next((places[way] for way in ways if way in places), None)
        if place is None:
            results.append(None)
            continue
        key, conversation_id, user, run_id, is_queued = place
        results.append(Found(key, conversation_id, run_id or bare_id, bool(is_queued), user))
    return results
