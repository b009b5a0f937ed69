"""What makes two calls the same, for the guards that look for repetition."""

from collections.abc import Hashable

import orjson

from agentrt.extend import ToolCall, ToolResult


def signature(call: ToolCall, result: ToolResult) -> Hashable:
    """A value that is equal for two calls with the same tool, arguments and result."""
    try:
        arguments: Hashable = orjson.dumps(call.arguments, option=orjson.OPT_SORT_KEYS).decode()
    except orjson.JSONEncodeError:  # A huge integer or a lone surrogate.
        arguments = repr(call.arguments)
    return call.name, call.malformed or arguments, result.content
