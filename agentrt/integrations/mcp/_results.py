"""From a server's result to what a tool returns."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence

import mcp_types as types

from agentrt import PDF, ConfigError, Image, ToolError


def returned(result: types.CallToolResult) -> str | list[str | Image | PDF]:
    """Text, or a list of parts if there is an image or PDF. Raises `ToolError` for an error result."""
    parts = [_part(block) for block in result.content]
    if result.structured_content is not None and not _repeated(result.structured_content, parts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False, separators=(",", ":")))
    texts = [part for part in parts if isinstance(part, str)]
    if result.is_error:
        raise ToolError("\n".join(texts))
    if len(texts) == len(parts):
        return "\n".join(texts)
    return [part for part in parts if part]


def _repeated(structured: object, parts: list[str | Image | PDF]) -> bool:
    """Whether the text holds the structured value too, as the protocol asks. Some servers give only a summary."""
    texts = [part for part in parts if isinstance(part, str)]
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()  # SDKs wrap what is not an object, as in {"result": 5}.
    return _holds_any(texts, forms) or _holds_any([_parsed(text) for text in texts], forms)


def _holds_any(values: Sequence[object], forms: list[object]) -> bool:
    """Whether a form is one of the values, or is the list of them all."""
    if not values:
        return False
    return any(form in values or form == values for form in forms)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(block: types.ContentBlock) -> str | Image | PDF:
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


def _binary(encoded: str, media_type: str) -> str | Image | PDF:
    """The type is taken from the bytes: a wrong one would make a provider refuse every later turn."""
    try:
        data = base64.b64decode(encoded)
        if media_type.startswith("text/"):
            return data.decode(errors="replace")
        return PDF(data) if data.startswith(b"%PDF") else Image(data)
    except (ValueError, ConfigError):
        return f"[{media_type} content that cannot be shown]"
