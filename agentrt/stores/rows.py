"""A conversation's row. Every write to anything of a conversation begins by changing it.

On PostgreSQL a write sees the other tables as they were when it began, even if it then waited for the row. So a write
that depends on those tables asks for `UNCHANGED`, and is tried again if another got in first.
"""

from __future__ import annotations

import json
from typing import Any, Literal, NamedTuple, TypeAlias

from attrs import field, frozen

from agentrt.core.errors import StoreError
from agentrt.history.writer import Progress
from agentrt.stores.database import Lane, Row

State: TypeAlias = Literal["idle", "live", "waiting", "interrupted"]
"""What a stored conversation is doing. `ConversationInfo.state` gives the meanings."""

# The first test of each lets the partial index serve.
STATES = {
    "idle": "state = 'idle'",
    "live": "state <> 'idle' AND lease_until > {now}",
    "waiting": "state <> 'idle' AND state = 'waiting'",
    "interrupted": "state <> 'idle' AND state = 'running' AND lease_until <= {now}",
}
"""The SQL condition for each state."""
INFO = "id, tenant, state, lease_until > {now}, run_id, updated, user_id, title, metadata"
"""The columns that `ConversationInfo.of` reads."""
UNTOUCHED = "agentrt_conversations.touches = (SELECT touches FROM agentrt_conversations seen WHERE seen.key = :key)"
"""The condition that nobody but its writer has changed the conversation since this write began."""
UNCHANGED = "(fence, writes, touches) = (SELECT fence, writes, touches FROM agentrt_conversations WHERE key = :key)"
"""The condition that nobody has changed the conversation since this write began."""
TOUCH = "UPDATE agentrt_conversations SET touches = touches + 1 WHERE key = :key RETURNING 1"
"""The first statement of a write by anyone but the writer. It gives no row if the conversation has been deleted."""
NO_PROGRESS = "[0, 0, []]"
"""The `progress` of a conversation that has had no run."""

_HEAD = """SELECT entries, fence, progress, state, run_id, lease_until, lease_until > {now}, user_id, title, metadata
    FROM agentrt_conversations WHERE key = :key"""


class Head(NamedTuple):
    """What a reader or a new writer needs of the row. The defaults are those of a conversation that is not stored."""

    entries: int = 0
    """How many entries are committed."""
    fence: str | None = None
    """The fencing token of the newest writer."""
    progress: str = NO_PROGRESS
    """How far the newest run's events had got, as JSON."""
    state: str = "idle"
    """`"idle"`, `"waiting"` or `"running"`. The lease tells whether a running one is live or interrupted."""
    run_id: str = ""
    """The newest run's id, or nothing."""
    lease_until: float = 0
    """When the lease lapses, on the database's clock. It is 0 once the writer has let go."""
    is_leased: bool = False
    """Whether that time is still to come."""
    user: str = "null"
    """The user, as JSON."""
    title: str = "null"
    """The title, as JSON."""
    metadata: str = "{}"
    """The metadata, as JSON."""

    @property
    def exists(self) -> bool:
        """Whether the conversation is stored."""
        return self.fence is not None


async def read_head(database: Lane, key: str) -> Head:
    """The head of the conversation with that key."""
    rows = await database.read(_HEAD, {"key": key})
    return Head(*rows[0]) if rows else Head()


def progress_of(column: str, what: str) -> Progress:
    """Read the `progress` column. If it is damaged, the `StoreError` calls the conversation `what`."""
    try:
        seq, attempts, shown = json.loads(column)
        return Progress(int(seq), attempts, tuple(shown))
    except (ValueError, TypeError):
        raise StoreError(f"{what} is damaged, and was left untouched") from None


def state_of(column: str, is_leased: bool) -> State:
    """What a conversation is doing, from its `state` column and its lease."""
    if column == "running":
        return "live" if is_leased else "interrupted"
    return "waiting" if column == "waiting" else "idle"


@frozen
class ConversationInfo:
    """A stored conversation in brief, as `Store.conversations` and `StoredConversation.info` give it."""

    id: str
    """What `Store.conversation` takes. It is unique within its tenant."""
    tenant: str | None
    """Whose it is, or `None` if it has no tenant."""
    state: State
    """`"live"` while a process runs it, `"waiting"` for an approval, `"interrupted"` if its process left the run
    unfinished, and otherwise `"idle"`."""
    run_id: str | None
    """The id of its newest run, or `None` if it has had none."""
    updated: float
    """When it was last written to, in seconds since the epoch."""
    user: str | None = None
    """The one user for whom it opens, or `None` if it has no user."""
    title: str | None = field(default=None, repr=False)
    """What `update` was given, or else the start of its first prompt. `None` until it has either."""
    metadata: dict[str, Any] = field(factory=dict, repr=False, hash=False)
    """The application's own JSON data."""

    @classmethod
    def of(cls, row: Row) -> ConversationInfo:
        """Read a row of the store's own query. Applications have no need of it."""
        name, tenant, state, leased, run_id, updated, *details = row
        state = state_of(state, leased)
        return cls(json.loads(name), json.loads(tenant), state, run_id or None, updated, *map(json.loads, details))
