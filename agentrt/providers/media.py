"""Images and PDFs on the wire."""

from __future__ import annotations

import base64
from typing import NoReturn

from agentrt.core.errors import ModelError
from agentrt.core.media import Image, Media
from agentrt.providers.history import Target

_COMMON_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


def refuse(target: Target, what: str) -> NoReturn:
    """Raise the `ModelError` which says that the target cannot take `what`, such as "an image"."""
    raise ModelError(f"{target.name} cannot be sent {what}; nothing was sent", prompt_refused=True, refused_for="media")


def check_common(media: Media, target: Target) -> None:
    """Refuse an image for a model that reads only text, and what only Gemini takes."""
    if isinstance(media, Image) and not target.profile.images:
        refuse(target, "an image")
    if media.url is not None and media.url.lower().startswith("gs:"):
        refuse(target, "a gs:// URL")
    if media.data is not None and media.media_type not in _COMMON_TYPES:
        refuse(target, f"{media.media_type} content")


def encoded(media: Media) -> str:
    """The media's bytes in base64."""
    return base64.b64encode(media.data or b"").decode()


def as_url(media: Media) -> str:
    """The media's own URL, or else its bytes as a `data:` URL."""
    return media.url or f"data:{media.media_type};base64,{encoded(media)}"
