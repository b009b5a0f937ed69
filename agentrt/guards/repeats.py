"""What makes two calls the same, for the guards that look for repetition."""

from hashlib import sha256
from typing import Any

import orjson

from agentrt.extend import ToolCall, ToolResult

_LONGEST_KEPT = 500  # Characters. A checkpoint holds signatures, so a longer one is replaced by its digest.


def signature(call: ToolCall, result: ToolResult) -> str:
    """A text that is equal for two calls with the same tool, arguments and result."""
    try:
        arguments = orjson.dumps(call.arguments, option=orjson.OPT_SORT_KEYS).decode()
    except orjson.JSONEncodeError:  # A huge integer or a lone surrogate.
        arguments = repr(call.arguments)
    return _joined(call.name, call.malformed or arguments, result)


def error_signature(call: ToolCall, result: ToolResult) -> str:
    """A text that is equal for two calls with the same tool and result, whatever their arguments."""
    return _joined(call.name, "", result)


def _joined(name: str, arguments: str, result: ToolResult) -> str:
    content = result.content
    if not isinstance(content, str):
        content = repr([part if isinstance(part, str) else _media_key(part) for part in content])
    joined = f"{len(name)} {len(arguments)} {name}{arguments}{content}"
    if len(joined) <= _LONGEST_KEPT:
        return joined
    return sha256(joined.encode(errors="surrogatepass")).hexdigest()


def _media_key(media: Any) -> tuple[str | None, ...]:
    return media.media_type, media.url, sha256(media.data or b"").hexdigest()
