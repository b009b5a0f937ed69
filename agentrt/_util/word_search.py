"""Searching by words, with BM25. A query is only ever text, never a pattern. Imported on first use."""

from __future__ import annotations

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

import regex
import snowballstemmer  # type: ignore[import-untyped]

_LONGEST_QUERY = 2_000
_LONGEST_WORD = 40
_SHARED_START = 5
_SATURATION = 2.0  # BM25's k1.
_LENGTH_PENALTY = 0.75  # BM25's b.

# These scripts put no space between words or, in Korean, between a word and its particles.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED_RUN = regex.compile(f"[{_UNSPACED}]+")
_WHOLE_WORD_CHARACTER = regex.compile(r"[\p{Han}\p{Hangul}\p{So}]")
_WORD = regex.compile(r"[\p{L}\p{M}]+|\p{N}+")
_CAMEL_CASE_JOINT = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
_ACCENT = regex.compile("[\u0300-\u036f]")
_COMMON_STEMS = frozenset(
    _WORD.findall(
        "a an and are as at be but by can could do for from have how i if in into is it me my of on or pleas s so "
        "that the their there these they this to was we what which will with would you your"
    )
)


class Index:
    """Texts to search, each given as its `terms_of`. Repeat a part's terms to make it count for more."""

    def __init__(self, texts: Sequence[Sequence[str]]) -> None:
        self._scores: dict[str, dict[int, float]] = defaultdict(dict)
        """For each term, what it adds to the score of the text at each position."""
        texts_with = Counter(term for terms in texts for term in set(terms))
        self._by_start: dict[str, list[str]] = defaultdict(list)
        for term in sorted(texts_with):
            self._by_start[term[:_SHARED_START]].append(term)
        total_length = sum(map(len, texts))
        for position, terms in enumerate(texts):
            relative_length = len(terms) * len(texts) / max(total_length, 1)
            damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * relative_length)
            for term, count in Counter(terms).items():
                rarity = math.log(1 + (len(texts) - texts_with[term] + 0.5) / (texts_with[term] + 0.5))
                self._scores[term][position] = rarity * count / (count + damping)

    def ranked(self, query: str) -> list[int]:
        """The positions of the texts that match, best first. Ties keep their order."""
        totals: dict[int, float] = defaultdict(float)
        terms = terms_of(query[:_LONGEST_QUERY])
        # Common words count only if there are no others, as in a search for `IT` or `Will`.
        telling = [term for term in terms if term not in _COMMON_STEMS] or terms
        wanted = (known for term in telling for known in self._known_forms(term))
        for term in dict.fromkeys(wanted):
            for position, score in self._scores[term].items():
                totals[position] += score
        return sorted(totals, key=lambda position: (-totals[position], position))

    def _known_forms(self, term: str) -> list[str]:
        """A term that no text has stands for those that start as it does. That suits most languages' endings."""
        if term in self._scores:
            return [term]
        return self._by_start.get(term[:_SHARED_START], [])


def ranked(query: str, texts: Sequence[str]) -> list[int]:
    """`Index.ranked`, for texts that are searched once."""
    return Index([terms_of(text) for text in texts]).ranked(query)


def terms_of(text: str) -> list[str]:
    """The stems of the words or, where there are no spaces, pairs of characters. Case and accents are dropped."""
    plain = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    plain = plain[: 4 * len(text)]  # Normalising can turn one character into eighteen.
    terms: list[str] = _WHOLE_WORD_CHARACTER.findall(plain)
    for run in _UNSPACED_RUN.findall(plain):
        terms += (run[start : start + 2] for start in range(max(len(run) - 1, 1)))
    for word in _WORD.findall(_UNSPACED_RUN.sub(" ", plain)):
        terms += _terms_of_word(word[:_LONGEST_WORD])
    return terms


@lru_cache(maxsize=16_384)
def _terms_of_word(word: str) -> tuple[str, ...]:
    """A word in camelCase counts both whole and by its parts, so that `github` and `hub` find `GitHub`."""
    parts = dict.fromkeys(part.casefold() for part in (word, *_CAMEL_CASE_JOINT.split(word)))
    stemmer = snowballstemmer.stemmer("english")  # It has state, so threads cannot share one.
    return tuple(stemmer.stemWord(part) for part in parts)
