"""What a chat page shows of a stored conversation, all as it was at one moment."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable

from attrs import frozen

from agentrt.core.approvals import PendingCall
from agentrt.core.compaction import Compacted
from agentrt.core.events import TextDelta
from agentrt.core.fields import checked, integer
from agentrt.history.chat import ChatItem
from agentrt.history.paging import Paging, back_to_replies
from agentrt.history.view import View
from agentrt.history.writer import Progress
from agentrt.stores.inbox import Inbox, QueuedMessage
from agentrt.stores.rows import Head, State, progress_of, state_of
from agentrt.stores.transcripts import StoredEntries


@frozen(repr=False)
class Overview:
    """One page of items, with the state and the inbox that go with them. A message is queued or an item, never both."""

    title: str | None
    state: State
    run_id: str | None
    items: list[ChatItem]
    has_earlier: bool
    pending: tuple[PendingCall, ...]
    queued: list[QueuedMessage]
    progress: Progress

    @property
    def is_running(self) -> bool:
        """Whether its newest run is live or interrupted."""
        return self.state in ("live", "interrupted")

    def covers(self, delta: TextDelta) -> bool:
        """Whether the delta's attempt was over by this moment, so that its text is an item or was withdrawn."""
        if delta.run_id != self.run_id or not self.is_running:
            return True
        return delta.seq <= self.progress.seq and delta.attempt not in self.progress.shown


async def read_overview(
    read_head: Callable[[], Awaitable[Head]],
    entries_of: Callable[[Head], StoredEntries],
    inbox: Inbox,
    limit: int,
    before: str | None,
) -> Overview:
    """The newest `limit` items, or those before an item. It reads only that page and the newest reply's entries."""
    paging = Paging(checked("limit", integer(1), limit) + 1, before, None, activity=True)
    head = await read_head()
    queued: list[QueuedMessage] = []
    while head.exists:
        # A message leaves the inbox in the commit that adds its entry, so with no new entry none has moved.
        earlier = head
        queued = await inbox.all()
        head = await read_head()
        if head.entries == earlier.entries:
            break
    entries = entries_of(head)
    items = await paging.page_of(entries)
    state = state_of(head.state, head.is_leased)
    return Overview(
        title=json.loads(head.title),
        state=state,
        run_id=head.run_id or None,
        items=items[-limit:],
        has_earlier=len(items) > limit,
        pending=await _pending(entries) if state == "waiting" else (),
        queued=queued if head.exists else [],
        progress=progress_of(head.progress, "the conversation"),
    )


async def _pending(entries: StoredEntries) -> tuple[PendingCall, ...]:
    """The calls of a run that waits. They are the newest reply's, so nothing before that is needed."""
    view = View()
    for entry in await back_to_replies(entries, entries.count, replies=1):
        if not isinstance(entry, Compacted):  # That needs the whole prompt, and changes no call.
            view.add(entry)
    return tuple(request for call in view.calls.values() if call.result is None for request in call.pending)
