"""One part of a message, as a content block of Messages."""

from __future__ import annotations

from agentrt.core.media import Document, Image, Media
from agentrt.providers import media
from agentrt.providers.target import Json, Target


def encode_part(part: str | Media, target: Target) -> Json:
    """Text or media as a content block of Messages."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    media.check(part, target.name, target.profile)
    if text := media.goes_as_text(part, target.profile):
        return encode_part(text, target)
    block: Json = {"type": "image" if isinstance(part, Image) else "document", "source": _source(part)}
    if isinstance(part, Document) and part.name:
        block["title"] = part.name
    return block


def _source(part: Media) -> Json:
    if part.file_id is not None:
        return {"type": "file", "file_id": part.file_id}
    if part.url is not None:
        return {"type": "url", "url": part.url}
    if isinstance(part, Document):
        return {"type": "text", "media_type": "text/plain", "data": part.text}
    return {"type": "base64", "media_type": part.media_type, "data": media.encoded(part)}
