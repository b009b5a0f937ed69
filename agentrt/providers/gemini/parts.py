"""One part of a message, as a part of a Gemini turn."""

from __future__ import annotations

import mimetypes

from agentrt.core.media import PDF, Media
from agentrt.providers import media
from agentrt.providers.history import Json, Target


def encode_part(part: str | Media, target: Target) -> Json:
    """Text or media as a part of a Gemini turn."""
    if isinstance(part, str):
        return {"text": part}
    if part.url is None:
        return {"inlineData": {"mimeType": part.media_type, "data": media.encoded(part)}}
    return {"fileData": {"fileUri": part.url, "mimeType": part.media_type or _type_by_url(part, part.url)}}


def _type_by_url(part: Media, url: str) -> str:
    """Gemini needs a type. For an image whose URL shows none, it is the commonest."""
    if isinstance(part, PDF):
        return "application/pdf"
    guess = mimetypes.guess_type(url.partition("?")[0])[0] or ""
    return guess if guess.startswith("image/") else "image/jpeg"
