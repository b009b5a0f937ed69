"""A request's body. It stays in pieces, so that a large history is never copied whole."""

from __future__ import annotations

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterator, Mapping
from itertools import accumulate
from typing import Any, TypeAlias

import httpx

from agentrt.core.jsonio import dumps

Body: TypeAlias = list[bytes]

_MOST_AT_ONCE = 2**20  # aiohttp warns of more.
_SLICE = 2**18


def json_object(settings: dict[str, Any], extra: Mapping[str, Any], arrays: Mapping[str, Body]) -> Body:
    """`settings`, the user's `extra_body`, and `arrays` given as pieces of JSON text."""
    pieces = [dumps(_merged(settings, extra) if extra else settings)[:-1]]
    for name, items in arrays.items():
        pieces.append(b'"%b":[' % name.encode() if pieces == [b"{"] else b',"%b":[' % name.encode())
        pieces += items
        pieces.append(b"]")
    pieces.append(b"}")
    return pieces


def _merged(settings: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(settings)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        else:
            both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = _merged(merged[key], value) if both else value
    return merged


def post(url: httpx.URL, headers: httpx.Headers, body: Body, extensions: dict[str, Any]) -> httpx.Request:
    if (size := sum(map(len, body))) > _MOST_AT_ONCE:
        request = httpx.Request("POST", url, headers=headers, stream=_Slices(body), extensions=extensions)
        request.headers["content-length"] = str(size)
    else:
        whole = httpx.ByteStream(b"".join(body))
        request = httpx.Request("POST", url, headers=headers, stream=whole, extensions=extensions)
        request.read()
    return request


class _Slices(httpx.AsyncByteStream):
    """Other runs go on between slices."""

    def __init__(self, body: Body) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        starts, first = list(accumulate(map(len, self._body), initial=0)), 0
        while first < len(self._body):
            after = max(first + 1, bisect_right(starts, starts[first] + _SLICE) - 1)
            data = self._body[first] if after == first + 1 else b"".join(self._body[first:after])
            for start in range(0, len(data), _SLICE):
                yield data[start : start + _SLICE]
                await asyncio.sleep(0)
            first = after
