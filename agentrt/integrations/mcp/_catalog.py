"""One connection's copy of the server's list of tools, and the rule for how long it counts as current.

| The connection                                                        | The copy is current              |
|-----------------------------------------------------------------------|----------------------------------|
| 2026-07-28, with a subscription to changes that the server accepted   | until a notification, or its end |
| an earlier revision over stdio, whose server declares `listChanged`   | until a notification             |
| any other, if the list has a `ttlMs`                                  | for that long                    |
| any other                                                             | never                            |

Over HTTP the earlier revisions send notifications on an optional stream, and the SDK does not say if that is open.
A subscription over HTTP is a stream of its own too, so there a call also outdates the copy: see `on_call_ended`.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from attrs import frozen
from mcp import Client
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from agentrt.integrations.mcp._listing import Listing
from agentrt.integrations.mcp._tools import Entry

T = TypeVar("T")

# A stream can die without a sign, and a server can declare notifications and then send none.
_LONGEST_TRUST_S = 60.0
_ACKNOWLEDGEMENT_WAIT_S = 1.0


@frozen
class _Copy:
    entries: list[Entry]
    expires_at: float
    """On the event loop's clock."""


class Catalog:
    """Gives the server's current list, and asks for it only when it may have changed."""

    def __init__(
        self,
        ready: Callable[[], Awaitable[Client]],
        list_tools: Callable[[], Awaitable[Listing]],
        *,
        carries_notifications: bool,
    ) -> None:
        self._ready = ready
        self._list_tools = list_tools
        self._carries_notifications = carries_notifications
        self._copy: _Copy | None = None
        self._in_flight: asyncio.Task[list[Entry]] | None = None
        """The listing that callers share. One that began before the last change is not shared, nor kept."""
        self._calls_outdate_list = True
        self._may_subscribe = True
        self._is_subscribed = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self._subscription: asyncio.Task[None] | None = None

    async def current(self, must_ask: bool) -> list[Entry]:
        """The list, which is the same object for as long as the server is not asked again. Raises `Fault`."""
        copy = self._copy
        if not must_ask and copy is not None and asyncio.get_running_loop().time() < copy.expires_at:
            return copy.entries
        if self._in_flight is None:
            self._in_flight = self._spawn(self._ask())
        return await asyncio.shield(self._in_flight)  # A run that is cancelled must not fail the others.

    def on_notification(self, message: Any) -> Any:
        """The SDK's filter of notifications. It runs in the order of the wire, so before any later result."""
        if message.method == "notifications/tools/list_changed":
            self._forget()
        return message

    def on_call_ended(self) -> None:
        """A call may have changed the list, and the next turn of its run must see that.

        Over HTTP the notification often arrives after the call's result. And with neither notifications nor a TTL,
        a listing that is in flight may have been answered before the call.
        """
        if self._calls_outdate_list:
            self._forget()

    async def close(self) -> None:
        """Wait for the catalog's tasks. Call it once the connection has closed, which fails any listing."""
        self._may_subscribe = False
        if self._subscription is not None:
            self._subscription.cancel()
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _forget(self) -> None:
        self._copy = None
        self._in_flight = None

    async def _ask(self) -> list[Entry]:
        this_listing = asyncio.current_task()
        try:
            # In this order, so that no change can fall between the list and the first notification.
            is_notified = await self._arrange_notifications()
            asked_at = asyncio.get_running_loop().time()
            listing = await self._list_tools()
            if is_notified:
                trust_s = _LONGEST_TRUST_S
                self._calls_outdate_list = not self._carries_notifications
            else:
                trust_s = min(listing.ttl_s, _LONGEST_TRUST_S)
                self._calls_outdate_list = trust_s == 0
            if self._in_flight is this_listing:
                self._copy = _Copy(listing.entries, asked_at + trust_s)
            return listing.entries
        finally:
            if self._in_flight is this_listing:
                self._in_flight = None

    async def _arrange_notifications(self) -> bool:
        """Subscribe to changes if the revision needs that, and say whether a change will now be notified."""
        client = await self._ready()
        declared = client.server_capabilities.tools
        if declared is None or not declared.list_changed:
            return False
        if client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            return self._carries_notifications
        if self._may_subscribe:
            self._may_subscribe = False
            answered = asyncio.Event()
            self._subscription = self._spawn(self._subscribe(client, answered))
            with suppress(TimeoutError):
                await asyncio.wait_for(answered.wait(), _ACKNOWLEDGEMENT_WAIT_S)
        return self._is_subscribed

    async def _subscribe(self, client: Client, answered: asyncio.Event) -> None:
        """Hold a subscription open. One that ends is opened again by the next listing, and a refused one is not."""
        with suppress(Exception):  # Without a subscription, the list is just asked for more often.
            async with client.listen(tools_list_changed=True) as subscription:
                self._is_subscribed = bool(subscription.honored.tools_list_changed)
                answered.set()
                if self._is_subscribed:
                    async for _ in subscription:
                        pass  # `on_notification` has had it already.
        answered.set()
        if self._is_subscribed:
            self._is_subscribed = False
            self._may_subscribe = True
            self._forget()

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        # An empty context, since the work belongs to no one run.
        task = asyncio.create_task(work, name="agentrt-mcp-list", context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Every caller may have left, and asyncio logs an error that nobody has read.
