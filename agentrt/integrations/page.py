"""A stored conversation for a chat page: its view as JSON, a stream of its changes, its images, and a list."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import aclosing, suppress

from agentrt import ConfigError, Image, StoreError
from agentrt._util.jsonio import dumps_exact
from agentrt.core.fields import checked, instance, integer
from agentrt.events import AttemptDiscarded, Event, HandedOff, RunStarted, TextDelta
from agentrt.history.paging import message_at
from agentrt.integrations._chat_input import Json
from agentrt.integrations._page_json import info_json, view_json
from agentrt.integrations._response import BaseResponse
from agentrt.integrations._shown import Screen, Show
from agentrt.integrations._untrusted import raster_images
from agentrt.integrations._wire import Disconnected, Wire, frame
from agentrt.stores import ConversationInfo, StoredConversation
from agentrt.stores.overview import Overview

__all__ = ["ConversationImageResponse", "ConversationListResponse", "ConversationResponse", "ConversationStream"]

_STORED = instance(StoredConversation, "what store.conversation(...) gives")


class ConversationResponse(BaseResponse):
    """A conversation's view as JSON: its items, state, pending approvals and queued messages, all of one moment.

    ```python
    @app.get("/conversations/{name}")
    async def read(name: str, before: str | None = None) -> ConversationResponse:
        return ConversationResponse(store.conversation(name, user="ann"), before=before, show=["approvals"])
    ```

    A conversation that is not stored yet has an empty view. An `AgentError` becomes the status that `status_of` gives.

    Args:
        conversation: A handle from `store.conversation`.
        limit: The most items to send. They are the newest.
        before: Send only items from before the one with this id.
        show: What else to send, such as tools' arguments. See `Show`. No capture is needed.
        headers: Headers to add to the response.
    """

    media_type = "application/json"
    """The content type, which FastAPI reads for its OpenAPI document."""

    def __init__(
        self,
        conversation: StoredConversation,
        *,
        limit: int = 50,
        before: str | None = None,
        show: Iterable[Show] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(show=show, keep_alive_s=None, headers=headers)
        self._conversation: StoredConversation = checked("conversation", _STORED, conversation)
        self._limit: int = checked("limit", integer(1), limit)
        self._before = before

    async def _answer(self, wire: Wire, last_id: str) -> None:
        overview = await self._conversation._overview(self._limit, self._before)
        await wire.send_json(200, view_json(self._conversation.id, overview, self._screen))


class ConversationImageResponse(BaseResponse):
    """An image that the model made, for an `<img>`. A view has only its type, since views are sent again and again.

    ```python
    @app.get("/conversations/{name}/images/{item_id}/{index}")
    async def image(name: str, item_id: str, index: int) -> ConversationImageResponse:
        return ConversationImageResponse(store.conversation(name, user="ann"), item_id, index)
    ```

    The status is 404 if there is no such image, or if its message was withdrawn.

    Args:
        conversation: A handle from `store.conversation`.
        item_id: The `id` of an assistant's message in a view.
        index: The image's place in that item's `media`, from 0.
        headers: Headers to add to the response.
    """

    media_type = "image/*"
    """The content type, which FastAPI reads for its OpenAPI document."""

    def __init__(
        self, conversation: StoredConversation, item_id: str, index: int, *, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(show=(), keep_alive_s=None, headers=headers)
        self._conversation: StoredConversation = checked("conversation", _STORED, conversation)
        self._item_id: str = checked("item_id", instance(str, "text"), item_id)
        self._index: int = checked("index", instance(int, "an int"), index)

    async def _answer(self, wire: Wire, last_id: str) -> None:
        images = await self._images()
        if self._index not in range(len(images)):
            await wire.send_json(404, {"error": "NotFound", "message": None})
            return
        image = images[self._index]
        headers = {b"content-type": str(image.media_type).encode(), b"x-content-type-options": b"nosniff"}
        await wire.send_whole(200, image.data or b"", headers)

    async def _images(self) -> tuple[Image, ...]:
        if not re.fullmatch("[0-9]{1,18}", self._item_id):
            return ()
        message = await message_at(await self._conversation._source(), int(self._item_id))
        if message is None or message.role != "assistant":
            return ()
        return raster_images(message.media)


class ConversationListResponse(BaseResponse):
    """What `store.conversations` gave, as a JSON list of `id`, `title`, `state` and `updated`.

    ```python
    @app.get("/conversations")
    async def conversations() -> ConversationListResponse:
        return ConversationListResponse(await store.conversations(user="ann"))
    ```
    """

    media_type = "application/json"
    """The content type, which FastAPI reads for its OpenAPI document."""

    def __init__(self, infos: Iterable[ConversationInfo], *, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(show=(), keep_alive_s=None, headers=headers)
        if not isinstance(infos, Iterable):
            raise ConfigError(f"infos must be what `await store.conversations()` gives, not {type(infos).__name__}")
        is_info = instance(ConversationInfo, "a ConversationInfo")
        self._rows = [info_json(checked("each of infos", is_info, info)) for info in infos]

    async def _answer(self, wire: Wire, last_id: str) -> None:
        await wire.send_json(200, self._rows)


class ConversationStream(BaseResponse):
    """Server-Sent Events that keep a page up to date with a conversation, whichever tab or process changes it.

    ```python
    @app.get("/conversations/{name}/stream")
    async def stream(name: str) -> ConversationStream:
        return ConversationStream(store.conversation(name, user="ann"), show=["approvals"])
    ```

    It sends a `View` at once and after each change. Between those, `Draft` and `DraftDelta` give the reply that a
    detached run is writing. It lasts until the client leaves, and a reconnect needs no id. The keywords are those of
    `ConversationResponse` and `SSEResponse`.
    """

    media_type = "text/event-stream"
    """The content type, which FastAPI reads for its OpenAPI document."""

    def __init__(
        self,
        conversation: StoredConversation,
        *,
        limit: int = 50,
        show: Iterable[Show] = (),
        keep_alive_s: float = 15,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(show=show, keep_alive_s=keep_alive_s, headers=headers)
        self._conversation: StoredConversation = checked("conversation", _STORED, conversation)
        self._limit: int = checked("limit", integer(1), limit)
        self._ends_at_shutdown = True

    async def _answer(self, wire: Wire, last_id: str) -> None:
        feed = _Feed(self._conversation, self._screen, wire)
        async with aclosing(self._conversation.watch()) as changes, aclosing(feed):
            async for _ in changes:
                await feed.show(await self._conversation._overview(self._limit, None))


class _Feed:
    """Writes one stream. A reply's text is in the draft until a view has it as an item, and never in both."""

    def __init__(self, conversation: StoredConversation, screen: Screen, wire: Wire) -> None:
        self._conversation = conversation
        self._screen = screen
        self._wire = wire
        self._overview: Overview | None = None
        self._following: asyncio.Task[None] | None = None
        self._agent: str | None = None
        self._deltas: list[TextDelta] = []
        """Those of the draft, which is one attempt's text."""

    async def show(self, overview: Overview) -> None:
        """Send a new view, and follow its run if that is under way."""
        if not (overview.is_running and self._is_following(overview.run_id)):
            await self.aclose()
        self._overview = overview
        if self._deltas and overview.covers(self._deltas[-1]):
            self._deltas = []
        view = view_json(self._conversation.id, overview, self._screen)
        await self._send({"type": "View", **view, "draft": self._draft()})
        if overview.is_running and overview.run_id is not None and self._following is None:
            self._following = asyncio.create_task(self._follow(overview.run_id))

    async def aclose(self) -> None:
        """Stop following the run, and drop its draft."""
        following = self._following
        if following is not None:
            following.cancel()
            await asyncio.wait([following])
            self._following = None
            self._deltas = []
            if not following.cancelled():
                following.result()

    def _is_following(self, run_id: str | None) -> bool:
        if self._following is None or self._following.done():
            return False
        return self._overview is not None and self._overview.run_id == run_id

    async def _follow(self, run_id: str) -> None:
        run = self._conversation._follower()(run_id)
        # A run whose events are not kept only lacks a draft. A lost store or client ends the whole stream anyway.
        with suppress(StoreError, Disconnected):
            async with aclosing(run.follow(wait_s=math.inf)) as events:
                async for event in events:
                    if event.parent_run_id is None:
                        await self._take(event)

    async def _take(self, event: Event) -> None:
        assert self._overview is not None
        attempt = self._deltas[-1].attempt if self._deltas else None
        if isinstance(event, RunStarted):
            self._agent = event.agent
        elif isinstance(event, HandedOff):
            self._agent = event.to_agent
        elif isinstance(event, AttemptDiscarded) and event.attempt == attempt:
            self._deltas = []
            await self._send({"type": "Draft", "draft": None})
        elif isinstance(event, TextDelta) and event.attempt == attempt:
            self._deltas.append(event)
            await self._send({"type": "DraftDelta", "text": event.text})
        elif isinstance(event, TextDelta) and not self._overview.covers(event):
            self._deltas = [event]
            await self._send({"type": "Draft", "draft": self._draft()})

    def _draft(self) -> Json | None:
        if not self._deltas:
            return None
        return {"agent": self._agent, "text": "".join(delta.text for delta in self._deltas)}

    async def _send(self, data: Json) -> None:
        await self._wire.write(frame(dumps_exact(data)))
