"""Sources and images come from the web or from a model. A client or a terminal gets only what is safe of them."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from attrs import evolve

from agentrt.core.errors import ConfigError
from agentrt.core.hosted import Citation
from agentrt.core.media import Image, Media


def with_safe_links(citations: Iterable[Citation]) -> tuple[Citation, ...]:
    """The citations, each with its `link` as its URL."""
    return tuple(evolve(citation, url=citation.link) for citation in citations)


def raster_images(media: Iterable[Media]) -> tuple[Image, ...]:
    """Those whose bytes are a raster image, with the type that the bytes have. An SVG could run a script."""
    images = []
    for file in media:
        with suppress(ConfigError):
            images.append(Image(file.data or b""))
    return tuple(images)
