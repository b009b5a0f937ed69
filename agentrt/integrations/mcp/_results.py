"""From a server's result to what a tool returns."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence

import mcp_types as types

from agentrt import ConfigError, Document, ToolError
from agentrt._util.json_size import has_too_many_values
from agentrt.core.media import Media, media_from

_SHORTEST_MEDIA = 8
"""In characters of base64. Anything shorter could equal an ordinary value by chance."""


def returned(result: types.CallToolResult) -> str | list[str | Media]:
    """Text, or a list of parts if there are media. Raises `ToolError` for an error result."""
    parts = [_part(block) for block in result.content]
    structured = result.structured_content
    if structured is not None and not _repeated(structured, parts) and not _is_copy(structured, result.content):
        parts.append(json.dumps(structured, ensure_ascii=False, separators=(",", ":")))
    for encoded in map(_encoded_media, result.content):
        if len(encoded) >= _SHORTEST_MEDIA:
            parts = [_without_media(part, encoded) for part in parts]
    if result.is_error:
        raise ToolError("\n".join(part for part in parts if isinstance(part, str)))
    return _joined(parts)


def resource_returned(result: types.ReadResourceResult) -> str | list[str | Media]:
    """The contents of a resource, in the form that they would have inside a tool's result."""
    return _joined([_part(types.EmbeddedResource(resource=contents)) for contents in result.contents])


def _joined(parts: list[str | Media]) -> str | list[str | Media]:
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return "\n".join(texts)
    return [part for part in parts if part]


def _encoded_media(block: types.ContentBlock) -> str:
    """The block's base64, which is empty if it has none."""
    if isinstance(block, types.ImageContent | types.AudioContent):
        return block.data
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.BlobResourceContents):
        return block.resource.blob
    return ""


def _without_media(part: str | Media, encoded: str) -> str | Media:
    """Put a note in place of each JSON string or data URL that repeats a block's base64."""
    if not isinstance(part, str):
        return part
    note = "[the same data as in the media of this result]"
    quoted = json.dumps(encoded)
    part = part.replace(quoted, f'"{note}"')
    return part.replace(f";base64,{quoted[1:]}", f';base64,{note}"')


def _is_copy(structured: object, content: Sequence[types.ContentBlock]) -> bool:
    """Whether the structured value is just the result's own blocks again."""
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in content]
    return _holds_any(blocks, _forms(structured))


def _forms(structured: object) -> list[object]:
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()  # SDKs wrap what is not an object, as in {"result": 5}.
    return forms


def _repeated(structured: object, parts: list[str | Media]) -> bool:
    """Whether the text holds the structured value too, as the protocol asks. Some servers give only a summary."""
    texts = [part for part in parts if isinstance(part, str)]
    forms = _forms(structured)
    return _holds_any(texts, forms) or _holds_any([_parsed(text) for text in texts], forms)


def _holds_any(values: Sequence[object], forms: list[object]) -> bool:
    """Whether a form is one of the values, or is the list of them all."""
    if not values:
        return False
    return any(form in values or form == values for form in forms)


def _parsed(text: str) -> object:
    if has_too_many_values(text):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(block: types.ContentBlock) -> str | Media:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return _binary(block.data, block.mime_type)
    if isinstance(block, types.ResourceLink):
        return f"[resource {block.name}: {block.uri}] {block.description or ''}".rstrip()
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource {resource.uri}]\n{resource.text}"
    return _binary(resource.blob, resource.mime_type or "binary")


def _binary(encoded: str, media_type: str) -> str | Media:
    """The type is taken from the bytes: a wrong one would make a provider refuse every later turn."""
    try:
        data = base64.b64decode(encoded)
        if media_type.startswith("text/"):
            return data.decode(errors="replace")
        media = media_from(data, media_type)
        # Any short run of bytes may pass for text, so a text document must also be called one.
        if not isinstance(media, Document) or media.is_office or media_type.endswith(("json", "xml", "yaml")):
            return media
    except (ValueError, ConfigError):
        pass
    return f"[{media_type} content that cannot be shown]"
