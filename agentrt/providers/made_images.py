"""Images that a model made. Each is stored once, in `media`, and put back in its block when that is sent."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from agentrt.core.errors import ConfigError
from agentrt.core.media import Image, Media
from agentrt.providers.blocks import TAKEN_IMAGES


def image_from(source: object) -> Image | None:
    """The image in base64, in a `data:` URL or at a web address. `None` if it is not one."""
    if not isinstance(source, str):
        return None
    try:
        if source.startswith(("https://", "http://")):
            return Image.from_url(source)
        encoded = source.rpartition(",")[2]
        return Image.from_bytes(base64.urlsafe_b64decode(encoded + "=="))  # It reads both alphabets.
    except (ValueError, ConfigError):
        return None


def take_image(block: dict[str, Any], path: Sequence[str | int], images: list[Image]) -> None:
    """Move the image at `path` in the block, if there is one, to `images`."""
    holder = _holder(block, path)
    source = holder.get(path[-1])
    image = image_from(source)
    if image is None:
        return
    images.append(image)
    if image.data is None:
        return
    encoded = base64.b64encode(image.data).decode()
    if source.endswith(encoded):  # Any other spelling stays, since the block must go back unchanged.
        holder[path[-1]] = source.removesuffix(encoded)
        block.setdefault(TAKEN_IMAGES, []).append({"path": list(path), "index": len(images) - 1})


def with_images(block: dict[str, Any], media: Sequence[Media]) -> dict[str, Any] | None:
    """The block as the host sent it, or `None` if a layer has removed one of its images from the reply."""
    whole = deepcopy(block)
    for taken in whole.pop(TAKEN_IMAGES):
        index = taken["index"]
        data = media[index].data if index < len(media) else None
        if data is None:
            return None
        path = taken["path"]
        _holder(whole, path)[path[-1]] += base64.b64encode(data).decode()
    return whole


def _holder(block: Any, path: Sequence[str | int]) -> Any:
    for step in path[:-1]:
        block = block[step]
    return block
