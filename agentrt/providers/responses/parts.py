"""One part of a message, as an input part of Responses."""

from __future__ import annotations

from agentrt.core.media import Audio, Image, Media
from agentrt.providers import media
from agentrt.providers.target import Json, Target


def encode_part(part: str | Media, target: Target) -> Json:
    """Text or media as an input part of Responses."""
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    media.check(part, target.name, target.profile)
    if text := media.goes_as_text(part, target.profile):
        return encode_part(text, target)
    by_id = None if part.file_id is None else {"file_id": part.file_id}
    if isinstance(part, Image):
        return {"type": "input_image", **(by_id or {"image_url": media.as_url(part)}), "detail": "auto"}
    if isinstance(part, Audio):
        return {"type": "input_audio", **(by_id or {"audio_url": media.as_url(part)})}
    if part.data is None:
        return {"type": "input_file", **(by_id or {"file_url": part.url})}
    return {"type": "input_file", "filename": media.file_name(part), "file_data": media.as_url(part)}
