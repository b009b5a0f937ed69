"""What makes two calls the same, for the guards that look for repetition."""

from hashlib import sha256

import orjson

from agentrt.extend import ToolCall, ToolResult


def signature(call: ToolCall, result: ToolResult) -> str:
    """A digest that is equal for two calls with the same tool, arguments and result."""
    try:
        arguments = orjson.dumps(call.arguments, option=orjson.OPT_SORT_KEYS).decode()
    except orjson.JSONEncodeError:  # A huge integer or a lone surrogate.
        arguments = repr(call.arguments)
    return _digest(result, call.name, call.malformed or arguments)


def error_signature(call: ToolCall, result: ToolResult) -> str:
    """A digest that is equal for two calls with the same tool and result, whatever their arguments."""
    return _digest(result, call.name)


def _digest(result: ToolResult, *of_call: str) -> str:
    digest = sha256(ascii(of_call).encode())
    for part in result.parts():
        if isinstance(part, str):
            kind = "text"
            data = part.encode(errors="surrogatepass")
        else:
            kind = ascii((type(part).__name__, part.media_type, part.url))
            data = part.data or b""
        digest.update(f"{kind} {len(data)} ".encode())
        digest.update(data)
    return digest.hexdigest()
