"""JSON in and out.

orjson is tried first. It refuses lone surrogates and integers beyond 64 bits, which models and tools do produce,
so the standard library takes those.
"""

import json
import math
import re
from typing import Any

import orjson

MAX_DEPTH = 128
"""How deeply parsed JSON may be nested. Deeper values could overflow the stack of code that walks them."""
_TOO_DEEP = f"JSON is nested deeper than the limit of {MAX_DEPTH}"
_CONTAINERS = (dict, list)
_HAS_JSON = r"""\{\s*"|^"|^\[\s*[-\d"\[{]"""  # An object anywhere, or a string or an array at the start.


def loads(data: bytes) -> Any:
    """Parse quickly; an integer beyond 64 bits becomes a float. Raises `ValueError`."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        return loads_exact(data.decode(errors="replace"))
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def loads_exact(text: str, decoder: json.JSONDecoder | None = None) -> Any:
    """Parse with every integer exact. Raises `ValueError`."""
    try:
        value = (decoder or _DECODER).decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if text.count("[") + text.count("{") > MAX_DEPTH:
        _check_depth(value)
    return value


def dumps(value: object) -> bytes:
    """Encode for a provider, which would refuse a lone surrogate."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def dumps_exact(value: object) -> str:
    """Encode for storage: `json.loads` gives back exactly `value`."""
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":"))


def without_fence(text: str) -> str:
    """What stands inside a Markdown code fence that encloses all of `text`; otherwise `text`, stripped."""
    text = text.strip()
    if len(text) >= 6 and text.startswith("```") and text.endswith("```"):
        inner = text[3:-3]
        if inner[:4].lower() == "json":
            inner = inner[4:]
        return inner.strip()
    return text


def json_in(text: str) -> str:
    """The JSON in a reply: what its one code fence holds, if only prose stands round that. Otherwise all of it."""
    text = text.strip()
    start = text.find("```")
    end = text.rfind("```") + 3
    prose = text[:start] + text[end:]
    if start < 0 or end - start < 6 or re.search(_HAS_JSON, prose):
        return text
    return without_fence(text[start:end])


def well_formed(text: str) -> str:
    """Join surrogate pairs, and replace lone halves with U+FFFD."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, _CONTAINERS)]
        if not containers:
            return
        level = []
        for container in containers:
            if isinstance(container, dict):
                level.extend(container.values())
            else:
                level.extend(container)
    raise ValueError(_TOO_DEEP)


def finite(text: str) -> float:
    """The float for a number in JSON. Raises `ValueError` for one that is too large, or is not a number."""
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:30]} is not a finite number")
    return number


_DECODER = json.JSONDecoder(parse_constant=finite, parse_float=finite)
