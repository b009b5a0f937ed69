"""A request's body. It stays in pieces, so that a large history is never copied into one buffer."""

from __future__ import annotations

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator, Mapping
from itertools import accumulate
from typing import Any, TypeAlias

from agentrt._util.jsonio import dumps

Body: TypeAlias = list[bytes]
"""Pieces of JSON text, which are sent one after another."""
Content: TypeAlias = bytes | AsyncIterator[bytes] | None
"""A body as HTTP clients take it."""

_SLICE = 2**20  # aiohttp warns of more at once.
_PAUSE_S = 0.001


def json_object(settings: dict[str, Any], extra: Mapping[str, Any], arrays: Mapping[str, Body]) -> Body:
    """`settings`, the user's `extra_body`, and `arrays` given as pieces of JSON text."""
    if extra:
        settings = _merged(settings, extra)
    pieces = [dumps(settings)[:-1]]  # Without its closing brace.
    for name, items in arrays.items():
        is_first_field = pieces == [b"{"]
        opening = b'"%b":[' if is_first_field else b',"%b":['
        pieces.append(opening % name.encode())
        pieces += items
        pieces.append(b"]")
    pieces.append(b"}")
    return pieces


def _merged(settings: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(settings)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = _merged(merged[key], value)
        else:
            merged[key] = value
    return merged


def content_of(headers: Mapping[str, str], body: Body) -> tuple[Mapping[str, str], Content]:
    """The headers and the content to give to an HTTP client. A body over 1 MiB is written in slices."""
    size = sum(map(len, body))
    if size > _SLICE:
        return {**headers, "content-length": str(size)}, _paced(body)
    return headers, b"".join(body) or None


async def _paced(body: Body) -> AsyncIterator[bytes]:
    """A large body, a slice at a time.

    The pause between slices lets other runs go on. It also lets an early refusal be read, before the next write
    fails on a closed connection.
    """
    for number, data in enumerate(_slices(body)):
        if number:
            await asyncio.sleep(_PAUSE_S)
        yield data


def _slices(body: Body) -> Iterator[bytes]:
    starts = list(accumulate(map(len, body), initial=0))
    first = 0
    while first < len(body):
        # Take as many pieces as fit in a slice, and at least one.
        after = max(first + 1, bisect_right(starts, starts[first] + _SLICE) - 1)
        if after == first + 1:
            data = body[first]
        else:
            data = b"".join(body[first:after])
        yield from (data[start : start + _SLICE] for start in range(0, len(data), _SLICE))
        first = after
