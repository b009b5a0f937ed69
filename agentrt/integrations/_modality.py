"""The kind of a file, in the word that both AG-UI and OpenTelemetry use."""

from __future__ import annotations

from agentrt.core.media import Audio, Image, Media, Video


def modality(file: Media) -> str:
    """`"image"`, `"audio"`, `"video"` or `"document"`."""
    if isinstance(file, Image):
        return "image"
    if isinstance(file, Audio):
        return "audio"
    if isinstance(file, Video):
        return "video"
    return "document"
