"""One part of a message, as a content part of Chat Completions."""

from __future__ import annotations

from agentrt.core.media import Image, Media
from agentrt.providers import media
from agentrt.providers.history import Json, Target


def encode_part(part: str | Media, target: Target) -> Json:
    """Text or media as a content part of Chat Completions."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    media.check_common(part, target)
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": media.as_url(part)}}
    if target.profile.pdf == "document_url":
        return {"type": "document_url", "document_url": media.as_url(part)}
    if target.profile.pdf == "never":
        media.refuse(target, "a PDF")
    if part.url is not None and target.profile.pdf == "file":
        media.refuse(target, "a PDF by URL in Chat Completions (pass its bytes, or use OpenAIResponses)")
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": media.as_url(part)}}
