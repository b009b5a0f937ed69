"""Ranking tools for a query: BM25 over the stemmed words of their names, descriptions and parameters."""

from __future__ import annotations

import heapq
import math
import threading
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache

import regex
import snowballstemmer  # type: ignore[import-untyped]

from agentrt.core.tool import Tool

LONGEST_QUERY = 2000
"""In characters. The rest of a longer query is ignored."""
_LONGEST_WORD = 40
_MOST_INDEXES = 32
_NAME_WEIGHT = 3
_DESCRIPTION_WEIGHT = 2
_SATURATION = 2.0  # BM25's k1.
_LENGTH_PENALTY = 0.75  # BM25's b.

# Scripts that have no spaces count one character as a word. Other words end where camelCase begins another.
_WORD = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]|\p{Lu}?\p{Ll}[\p{Ll}\p{M}]*|\p{Lu}+(?!\p{Ll})|\p{N}+"
    r"|[[\p{L}\p{M}]--[\p{Lu}\p{Ll}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]]+",
    regex.VERSION1,
)
_STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        "a an and are as at be but by can could do for from have how i if in into is it me my of on or please s so "
        "that the their there these they this to was we what which will with would you your",
    )
)

_indexes: dict[frozenset[str], _Index] = {}
"""By the fingerprints of their tools, least recently used first. An index holds no tool, and so no user's data."""
_lock = threading.Lock()


def best_names(tools: Collection[Tool], query: str, count: int) -> list[str]:
    """The names of up to `count` tools that match, best first. The first search of a set of tools indexes it."""
    key = frozenset(tool.fingerprint for tool in tools)
    with _lock:
        index = _indexes.pop(key, None) or _Index(tools)
        _indexes[key] = index
        if len(_indexes) > _MOST_INDEXES:
            del _indexes[next(iter(_indexes))]
    return index.best(query[:LONGEST_QUERY], count)


class _Index:
    """For each term, what it adds to the score of each tool that has it."""

    def __init__(self, tools: Collection[Tool]) -> None:
        counts = {tool.name: _term_counts(tool) for tool in tools}
        self._names = set(counts)
        self._scores: dict[str, dict[str, float]] = defaultdict(dict)
        tools_with = Counter(term for terms in counts.values() for term in terms)
        total_length = sum(terms.total() for terms in counts.values())
        for name, terms in counts.items():
            relative_length = terms.total() * len(counts) / max(total_length, 1)
            damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * relative_length)
            for term, count in terms.items():
                rarity = math.log(1 + (len(counts) - tools_with[term] + 0.5) / (tools_with[term] + 0.5))
                self._scores[term][name] = rarity * count / (count + damping)

    def best(self, query: str, count: int) -> list[str]:
        """A query that is a tool's name gives that tool first. Ties go by name, so every process agrees."""
        totals: dict[str, float] = defaultdict(float)
        for term in dict.fromkeys(_terms(query)):
            for name, score in self._scores.get(term, {}).items():
                totals[name] += score
        if query.strip() in self._names:
            totals[query.strip()] = math.inf
        return heapq.nsmallest(count, totals, key=lambda name: (-totals[name], name))


def _term_counts(tool: Tool) -> Counter[str]:
    terms = _terms(tool.name) * _NAME_WEIGHT + _terms(tool.description) * _DESCRIPTION_WEIGHT
    return Counter(terms + _terms(" ".join(_texts_of(tool.schema))))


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


def _terms(text: str) -> list[str]:
    words = (word.casefold() for word in _WORD.findall(unicodedata.normalize("NFKC", text)))
    return [_stem(word[:_LONGEST_WORD]) for word in words if word not in _STOP_WORDS]


@lru_cache(maxsize=16_384)
def _stem(word: str) -> str:
    # A stemmer has state, so threads cannot share one.
    stem: str = snowballstemmer.stemmer("english").stemWord(word)
    return stem
