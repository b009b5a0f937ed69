"""Numbers in JSON that a float would not write the same, such as 19.90 or 12345678901234567.89.

Such a number is parsed as a `Written`, so that a `Decimal` can get its digits. No `Written` reaches a user's code.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import orjson

from agentrt._util.jsonio import MAX_DEPTH, dumps, finite, loads_exact


class Written(float):
    """A float that remembers how it was written. `str` gives that."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def is_rounded(number: float) -> bool:
    """Whether the nearest float prints as another number than this `Written` or integer."""
    from decimal import Decimal, InvalidOperation

    try:
        return Decimal(repr(float(number))) != Decimal(repr(number))
    except InvalidOperation:  # Its exponent is too long even for a `Decimal`.
        return True


def _number(text: str) -> float:
    number = finite(text)
    return number if repr(number) == text else Written(text)


class _HasWritten(Exception):
    pass


def _plain_number(text: str) -> float:
    if type(number := _number(text)) is Written:
        raise _HasWritten
    return number


_MAY_LOSE_DIGITS = re.compile(r"[0-9][.eE]|[0-9]{19}|-0")  # A fraction, an exponent, a long integer or minus zero.
_LENIENT = json.JSONDecoder(parse_constant=finite, parse_float=_number, strict=False)
_PLAIN = json.JSONDecoder(parse_constant=finite, parse_float=_plain_number)
_STRICT = json.JSONDecoder(parse_constant=finite, parse_float=_number)


def loads_written(text: str) -> Any:
    """Parse with every digit kept. A string may hold a raw newline or tab. Raises `ValueError`."""
    return loads_exact(text, _LENIENT)


def loads_apart(text: str) -> tuple[Any, dict[str, str]]:
    """Parse as plain data, with the digits apart as `split` gives them. Raises `ValueError`."""
    # The quick parser will do for a text that is too short to be nested too deeply, and has only small integers.
    if len(text) < 2 * MAX_DEPTH and not _MAY_LOSE_DIGITS.search(text):
        try:
            return orjson.loads(text), {}
        except orjson.JSONDecodeError:
            pass
    try:
        return loads_exact(text, _PLAIN), {}
    except _HasWritten:
        return split(loads_exact(text, _STRICT))


def dumps_written(value: Any) -> bytes:
    """Encode with every digit kept."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return _encoded(value).encode()


def _encoded(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_encoded(key)}:{_encoded(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_encoded, value)) + "]"
    return repr(value) if type(value) is Written else dumps(value).decode()


def split(value: Any) -> tuple[Any, dict[str, str]]:
    """A copy with plain floats, and the text of each `Written` by its path, such as `/lines/0/price`."""
    digits = {}

    def take(number: float, path: str) -> float:
        if type(number) is Written:
            digits[path] = repr(number)
        return float(number)

    return _map_floats(value, take), digits


def joined(value: Any, digits: Mapping[str, str]) -> Any:
    """The value with what `split` took put back, wherever the number is still the same. `value` is not changed."""
    if not digits:
        return value

    def restore(number: float, path: str) -> float:
        text = digits.get(path)
        return Written(text) if text is not None and float(text) == number else number

    return _map_floats(value, restore)


def plain(value: Any) -> Any:
    """A copy with plain floats."""
    # Every untyped argument comes through here, so it does without the paths that `_map_floats` builds.
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return float(value) if isinstance(value, float) else value


def readable(value: Any) -> Any:
    """A copy with plain floats, in which a number that a float would round is text."""
    return _map_floats(value, lambda number, _: repr(number) if is_rounded(number) else float(number))


def _escaped(key: str) -> str:
    """As in a JSON Pointer."""
    return str(key).replace("~", "~0").replace("/", "~1")


def _map_floats(value: Any, change: Callable[[float, str], Any], path: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _map_floats(item, change, f"{path}/{_escaped(key)}") for key, item in value.items()}
    if isinstance(value, list):
        return [_map_floats(item, change, f"{path}/{index}") for index, item in enumerate(value)]
    return change(value, path) if isinstance(value, float) else value
