"""One part of a message, as a part of a Gemini turn."""

from __future__ import annotations

import mimetypes
from collections.abc import Iterable

from agentrt.core.media import PDF, Audio, Document, Image, Media, Video
from agentrt.providers import media
from agentrt.providers.target import Json, Target

_FILES = "https://generativelanguage.googleapis.com/v1beta/"
_COMMONEST_TYPES = {Image: "image/jpeg", Audio: "audio/mpeg", Video: "video/mp4", Document: "text/plain"}


def encode_parts(parts: Iterable[str | Media], target: Target) -> list[Json]:
    """The parts that are not empty. Gemini has no field for a document's name, so that goes before it as text."""
    encoded: list[Json] = []
    for part in filter(None, parts):
        form = encode_part(part, target)
        if isinstance(part, Document) and part.name and "text" not in form:
            encoded.append({"text": f"The document {part.name}:"})
        encoded.append(form)
    return encoded


def encode_part(part: str | Media, target: Target) -> Json:
    """Text or media as a part of a Gemini turn."""
    if isinstance(part, str):
        return {"text": part}
    media.check(part, target.name, target.profile)
    if text := media.goes_as_text(part, target.profile):
        return encode_part(text, target)
    if part.data is not None:
        return {"inlineData": {"mimeType": media.type_sent(part), "data": media.encoded(part)}}
    uri = part.url or part.file_id or ""
    if uri.startswith("files/"):
        uri = _FILES + uri
    return {"fileData": {"fileUri": uri, "mimeType": part.media_type or _type_by_url(part, uri)}}


def _type_by_url(part: Media, url: str) -> str:
    """Gemini needs a type. If the URL shows none of the right kind, it is that kind's commonest."""
    if isinstance(part, PDF):
        return "application/pdf"
    commonest = next(media_type for kind, media_type in _COMMONEST_TYPES.items() if isinstance(part, kind))
    guess = mimetypes.guess_type(url.partition("?")[0])[0] or ""
    if guess.partition("/")[0] != commonest.partition("/")[0]:
        return commonest
    return "audio/wav" if guess == "audio/x-wav" else guess
