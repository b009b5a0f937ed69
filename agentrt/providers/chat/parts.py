"""One part of a message, as a content part of Chat Completions."""

from __future__ import annotations

from agentrt.core.media import Audio, Image, Media, Video
from agentrt.providers import media
from agentrt.providers.target import Json, Target


def encode_part(part: str | Media, target: Target) -> Json:
    """Text or media as a content part of Chat Completions."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    media.check(part, target.name, target.profile)
    if text := media.goes_as_text(part, target.profile):
        return encode_part(text, target)
    if part.file_id is not None:
        return {"type": "file", "file": {"file_id": part.file_id}}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": media.as_url(part)}}
    if isinstance(part, Video):
        return {"type": "video_url", "video_url": {"url": media.as_url(part)}}
    if isinstance(part, Audio):
        audio_format = media.CHAT_AUDIO_FORMATS[part.media_type or ""]
        return {"type": "input_audio", "input_audio": {"data": media.encoded(part), "format": audio_format}}
    if target.profile.pdf == "document_url":
        return {"type": "document_url", "document_url": media.as_url(part)}
    return {"type": "file", "file": {"filename": media.file_name(part), "file_data": media.as_url(part)}}
