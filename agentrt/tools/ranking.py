"""Ranking tools for a query, by the words of their names, descriptions and parameters."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator

from agentrt._util.word_search import Index, terms_of
from agentrt.core.tool import Tool

_MOST_INDEXES = 32
_NAME_WEIGHT = 3
_DESCRIPTION_WEIGHT = 2

_indexes: dict[tuple[str, ...], Index] = {}
"""By the fingerprints of their tools, least recently used first. An index holds no tool, and so no user's data."""
_lock = threading.Lock()


def best_names(tools: Collection[Tool], query: str, count: int) -> list[str]:
    """The names of up to `count` tools that match, best first. A query that is a tool's name gives that tool first."""
    in_order = sorted(tools, key=lambda tool: tool.name)  # Ties go by name, so every process agrees.
    wanted = query.strip()
    named = [tool.name for tool in in_order if tool.name == wanted]
    matching = [in_order[position].name for position in _index_of(in_order).ranked(query)]
    return list(dict.fromkeys(named + matching))[:count]


def _index_of(tools: list[Tool]) -> Index:
    key = tuple(tool.fingerprint for tool in tools)
    with _lock:
        index = _indexes.pop(key, None) or Index([_terms(tool) for tool in tools])
        _indexes[key] = index
        if len(_indexes) > _MOST_INDEXES:
            del _indexes[next(iter(_indexes))]
    return index


def _terms(tool: Tool) -> list[str]:
    terms = terms_of(tool.name) * _NAME_WEIGHT + terms_of(tool.description) * _DESCRIPTION_WEIGHT
    return terms + terms_of(" ".join(_texts_of(tool.schema)))


def _texts_of(schema: object) -> Iterator[str]:
    """The names, descriptions and allowed values of the parameters, at any depth."""
    if isinstance(schema, list):
        for item in schema:
            yield from _texts_of(item)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword == "properties" and isinstance(value, dict):
                yield from map(str, value)
                yield from _texts_of(list(value.values()))
            elif keyword == "enum" and isinstance(value, list):
                yield from map(str, value)
            elif keyword == "description" and isinstance(value, str):
                yield value
            else:
                yield from _texts_of(value)
