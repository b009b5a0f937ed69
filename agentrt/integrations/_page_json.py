"""What a client may see of a stored conversation. A field that this file does not name is never sent."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import asdict

from agentrt.core.media import Media
from agentrt.entries import (
    ChatApproval,
    ChatCall,
    ChatDecision,
    ChatHostedCall,
    ChatItem,
    ChatMessage,
    ChatResult,
    ChatStop,
)
from agentrt.integrations._chat_history import SUCCESSES
from agentrt.integrations._chat_input import Json
from agentrt.integrations._shown import Screen, Show
from agentrt.integrations._untrusted import raster_images, with_safe_links
from agentrt.stores import ConversationInfo, QueuedMessage
from agentrt.stores.overview import Overview

_PUBLIC: dict[type, tuple[str, ...]] = {
    ChatMessage: ("role", "agent", "text", "incomplete"),
    ChatCall: ("call_id", "name"),
    ChatHostedCall: ("name",),
    ChatResult: ("call_id", "name", "outcome"),
    ChatApproval: ("approval_id", "call_id", "name", "time"),
    ChatDecision: ("approval_id", "call_id", "decision", "time"),
    ChatStop: ("cause", "error", "time"),
}
"""The fields that go to any client, beside `kind`, `id` and `run_id`."""
_ON_REQUEST: dict[type, dict[str, Show]] = {
    ChatCall: {"arguments": "arguments", "malformed": "arguments"},
    ChatHostedCall: {"arguments": "arguments"},
    ChatApproval: {"arguments": "approvals"},
    ChatDecision: {"arguments": "approvals", "reason": "approvals", "by": "identity"},
}
"""The fields that are `null` unless `show` has their name."""


def view_json(conversation_id: str, overview: Overview, screen: Screen) -> Json:
    """The view of a conversation, with no draft."""
    shows_arguments = screen.shows("approvals")
    return {
        "id": conversation_id,
        "title": overview.title,
        "state": overview.state,
        "run_id": overview.run_id,
        "items": [_item_json(item, screen) for item in overview.items],
        "has_earlier": overview.has_earlier,
        "pending": [
            {"id": call.id, "name": call.name, "arguments": call.arguments if shows_arguments else None}
            for call in overview.pending
        ],
        "queued": [_queued_json(message) for message in overview.queued],
        "draft": None,
    }


def info_json(info: ConversationInfo) -> Json:
    """One row of a list of conversations."""
    return {"id": info.id, "title": info.title, "state": info.state, "updated": info.updated}


def _item_json(item: ChatItem, screen: Screen) -> Json:
    data = {name: getattr(item, name) for name in ("kind", "id", "run_id", *_PUBLIC[type(item)])}
    for name, needs in _ON_REQUEST.get(type(item), {}).items():
        data[name] = getattr(item, name) if screen.shows(needs) else None
    if isinstance(item, ChatMessage):
        data["media"] = _media_json(item.media if item.role == "user" else raster_images(item.media))
        data["citations"] = [asdict(citation) for citation in with_safe_links(item.citations)]
    elif isinstance(item, ChatStop) and item.cause is not None:
        data["cause"] = item.cause.value
    elif isinstance(item, ChatResult):
        is_shown = _shows_result(item, screen)
        data["text"] = item.text if is_shown else None
        data["media"] = _media_json(item.media) if is_shown else None
    return data


def _shows_result(result: ChatResult, screen: Screen) -> bool:
    if result.outcome in SUCCESSES:
        return screen.shows("results")
    # A failure may quote a provider's error, and an item does not tell which names are those of models.
    return screen.shows("errors") and screen.shows("models")


def _queued_json(message: QueuedMessage) -> Json:
    return {
        "id": message.id,
        "key": message.key,
        "text": message.text,
        "media": _media_json(message.media),
        "when_busy": message.when_busy,
        "at": message.at.timestamp(),
    }


def _media_json(media: Iterable[Media]) -> list[Json]:
    """Only the types, since a view is sent again after each change."""
    return [{"media_type": part.media_type} for part in media]
