"""One part of a message, as an input part of Responses."""

from __future__ import annotations

from agentrt.core.media import Image, Media
from agentrt.providers import media
from agentrt.providers.history import Json, Target


def encode_part(part: str | Media, target: Target) -> Json:
    """Text or media as an input part of Responses."""
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    media.check_common(part, target)
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": media.as_url(part), "detail": "auto"}
    if part.url is not None:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": "document.pdf", "file_data": media.as_url(part)}
