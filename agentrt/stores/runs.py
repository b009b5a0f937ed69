"""The handle on a run in a store, through which any process can follow, cancel or steer it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress

from agentrt.core.errors import ConversationBusy
from agentrt.core.events import Event
from agentrt.core.fields import checked
from agentrt.core.fields import text as _text
from agentrt.core.messages import UserMessage
from agentrt.stores.ending import end_run
from agentrt.stores.finding import Found, find_run
from agentrt.stores.following import Follower
from agentrt.stores.inbox import Inbox
from agentrt.stores.keeper import Keeper
from agentrt.stores.owners import User
from agentrt.stores.rows import Head, read_head
from agentrt.stores.writer import StoredWriter


class StoredRun:
    """The `DetachedRun` that `Store.run` and `send` give."""

    def __init__(
        self,
        keeper: Keeper,
        run_id: str,
        tenant: str | None,
        user: User,
        open_writer: Callable[[str], Awaitable[StoredWriter]],
    ) -> None:
        """`open_writer` takes the id of one of the tenant's conversations."""
        self.id = run_id
        self._keeper = keeper
        self._tenant = tenant
        self._user = user
        self._open_writer = open_writer

    def __repr__(self) -> str:
        return f"DetachedRun(id={self.id!r})"

    def follow(self, after: int = 0, *, wait_s: float = 30) -> AsyncGenerator[Event, None]:
        """The events whose `seq` is above `after`, until the run has stopped. See `DetachedRun.follow`."""
        return Follower(self._keeper.watcher, self.id, self._tenant, self._user).follow(after, wait_s)

    async def cancel(self) -> bool:
        """End the run with `CANCELLED`, or withdraw the message that would start it. False if it had stopped."""
        found = await self._find()
        while found is not None and found.is_queued:
            await Inbox(self._keeper.database, found.key).withdraw(self.id)
            found = await self._find()
            if found is None:
                return True
            if found.is_queued:  # A live run is taking it at this moment.
                await asyncio.sleep(self._keeper.poll_s)
        return found is not None and await self._cancel(found)

    async def steer(self, text: str) -> bool:
        """Add a user message to the next turn. False if the run was not running, and did not get it."""
        steering = UserMessage.of(checked("text", _text, text)).text
        found = await self._find()
        head = None if found is None else await self._under_way(found)
        if found is None or head is None or not head.is_leased:
            return False
        signals = self._keeper.signals
        return await signals.forget(await signals.send(found.key, head.fence or "", steering))

    async def _cancel(self, found: Found) -> bool:
        """Signal the run's writer. If that is gone, end the run here, unless a worker does so first."""
        signals = self._keeper.signals
        while (head := await self._under_way(found)) is not None:
            signal_id = await signals.send(found.key, head.fence or "", None)
            has_ended = await signals.was_taken(signal_id) or await self._end_if_interrupted(found)
            if await signals.forget(signal_id) or has_ended:
                return True
        return False

    async def _end_if_interrupted(self, found: Found) -> bool:
        if await self._under_way(found) is None:
            return False
        with suppress(ConversationBusy):  # Someone has resumed it, and gets the next signal.
            writer = await self._open_writer(found.conversation_id)
            state = writer.transcript.run
            if state.is_under_way and state.start.run_id == found.run_id:
                await end_run(writer)
                return True
        return False

    async def _find(self) -> Found | None:
        self._keeper.database.check_usable()
        async with self._keeper.signals.turn:
            return await find_run(self._keeper.database.urgent, self.id, self._tenant, self._user)

    async def _under_way(self, found: Found) -> Head | None:
        """The conversation's head, if the run is live or interrupted."""
        async with self._keeper.signals.turn:
            head = await read_head(self._keeper.database.urgent, found.key)
        return head if head.state == "running" and head.run_id == found.run_id else None
