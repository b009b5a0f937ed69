"""A call's arguments, from the pieces that a host sent."""

from __future__ import annotations

import json
import re
from itertools import pairwise

from agentrt.core.messages import ToolCall

_BLANKS = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
_NOTHING: tuple[object, ...] = ({}, "", None)


def without_repeats(pieces: list[str]) -> str:
    """The JSON text of the arguments, for pieces that are no JSON object once they are joined.

    Some gateways send the object twice, or `{}` and then the object, or all that there is so far in each piece.
    Where more than one reading is possible, the text stays as it came and the model is told that it is malformed.
    """
    text = "".join(pieces)
    if (only := _only_value(text)) is not None:
        return only
    filled = [piece for piece in pieces if piece]
    if not filled:
        return text
    last = filled[-1]
    is_cumulative = all(later.startswith(earlier) for earlier, later in pairwise(filled))
    if is_cumulative and ToolCall.parse("", "", last).malformed is None:
        return last
    return text


def _only_value(text: str) -> str | None:
    """The one object in a row of JSON values, if the others are empty or the same."""
    found = "{}"
    found_value = None
    start = 0
    while (start := _BLANKS.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            return None
        if value not in _NOTHING:
            if not isinstance(value, dict) or found_value not in (None, value):
                return None
            found = text[start:end]
            found_value = value
        start = end
    return found
