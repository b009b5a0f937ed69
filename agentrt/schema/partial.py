"""Reading an answer that is still being written, as plain data. Nothing is validated here."""

import re
from typing import Any

import jiter

from agentrt._util import digits
from agentrt._util.json_size import has_too_many_values
from agentrt._util.jsonio import json_in, well_formed
from agentrt.schema.formats import WRAPPER

NOTHING = object()
"""Stands for a text that has no value yet, since `None` is a value."""

_BARE_START = re.compile(r"\s*(?=[{\[])")
_FENCED_START = re.compile(r"```(?:json)?\s*(?=[{\[])", re.IGNORECASE)
_NUMBER_CHARACTERS = "0123456789+-.eE"
# The first two branches take the escapes that are in order, so that the last finds only lone surrogates.
_ESCAPES = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_ESCAPED_CONTROLS = {code: f"\\u{code:04x}" for code in range(32)}


def value_so_far(text: str, *, is_wrapped: bool) -> Any:
    """The object or array that `text` has begun, or `NOTHING`. Its last string may be unfinished, but no number."""
    for start in _starts(text):
        if has_too_many_values(text[start:]):
            return NOTHING  # The reply will be refused when it ends.
        try:
            value = _parse_unfinished(text[start:])
        except ValueError:
            continue
        if is_wrapped and value == {}:
            return NOTHING  # This may be the wrapper.
        return _unwrapped(value, is_wrapped)
    return NOTHING


def final_value(text: str, *, is_wrapped: bool) -> Any:
    """The plain data of an answer that has been accepted, or `NOTHING`."""
    # A type such as `Invoice | str` is wrapped, and accepts an answer that is not JSON as its `str`. Had it taken the
    # JSON in a fence, the output layer would have removed the prose.
    try:
        return _unwrapped(digits.plain(digits.loads_written(text if is_wrapped else json_in(text))), is_wrapped)
    except ValueError:
        return text if is_wrapped and text.strip() else NOTHING


def _starts(text: str) -> list[int]:
    """Where the JSON may start: at the beginning, or in a Markdown fence."""
    matches = _BARE_START.match(text), _FENCED_START.search(text)
    return [match.end() for match in matches if match is not None]


def _unwrapped(value: Any, is_wrapped: bool) -> Any:
    """The value inside the wrapper. A model may have left the wrapper out."""
    if is_wrapped and isinstance(value, dict) and value.keys() == {WRAPPER}:
        return value[WRAPPER]
    return value


def _parse_unfinished(text: str) -> Any:
    """Parse JSON that may break off anywhere, and ignore what follows its end. Raises `ValueError`."""
    text = _without_last_number(text)
    try:
        return _parse(text)
    except ValueError:
        # jiter refuses lone surrogates and raw newlines, which would stop the updates for the rest of the answer.
        text = _STRING.sub(lambda match: match[0].translate(_ESCAPED_CONTROLS), text)
        return _parse(_ESCAPES.sub(lambda match: match[1] or "\ufffd", well_formed(text)))


def _parse(text: str) -> Any:
    return jiter.from_json(text.encode(), partial_mode="trailing-strings", allow_inf_nan=False, cache_mode="keys")


def _without_last_number(text: str) -> str:
    """Drop a number at the very end, where more digits may follow. jiter would give 12 for the start of 1250."""
    shortened = text.rstrip(_NUMBER_CHARACTERS)
    if len(shortened) == len(text) or text.endswith(("true", "false")):
        return text
    quotes = text.replace("\\\\", "").replace('\\"', "").count('"')
    is_in_string = quotes % 2 == 1
    return text if is_in_string else shortened
