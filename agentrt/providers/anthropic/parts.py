"""One part of a message, as a content block of Messages."""

from __future__ import annotations

from agentrt.core.media import Image, Media
from agentrt.providers import media
from agentrt.providers.history import Json, Target


def encode_part(part: str | Media, target: Target) -> Json:
    """Text or media as a content block of Messages."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    media.check_common(part, target)
    source: Json = {"type": "url", "url": part.url}
    if part.url is None:
        source = {"type": "base64", "media_type": part.media_type, "data": media.encoded(part)}
    kind = "image" if isinstance(part, Image) else "document"
    return {"type": kind, "source": source}
