"""The kind of a file, in the word that both AG-UI and OpenTelemetry use."""

from __future__ import annotations

from agentrt.core.media import Media

_MODALITIES = {"Image": "image", "Audio": "audio", "Video": "video"}


def modality(file: Media) -> str:
    """`"image"`, `"audio"`, `"video"` or `"document"`."""
    return _MODALITIES.get(type(file).__name__, "document")
