"""Ranking a user's notes by the words that they share with a query. A query is only ever text, never a pattern."""

from __future__ import annotations

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence

import regex

_LONGEST_QUERY = 1_000
_LONGEST_FOLDED = 4_000  # Normalising can turn one character into eighteen.
_STEM = 5

# These scripts put no space between words or, in Korean, between a word and its particles.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED_RUN = regex.compile(f"[{_UNSPACED}]+")
_WHOLE_WORD_CHARACTER = regex.compile(r"[\p{Han}\p{Hangul}\p{So}]")
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_ACCENT = regex.compile("[\u0300-\u036f]")


def ranked(query: str, texts: Sequence[str]) -> list[int]:
    """The positions of the texts that match, best first. A rare term counts for more, and ties keep their order."""
    wanted = _terms(query[:_LONGEST_QUERY])
    shared = [wanted & _terms(text) for text in texts]
    counts = Counter(term for terms in shared for term in terms)
    scores = [math.fsum(math.log(1 + len(texts) / counts[term]) for term in terms) for terms in shared]
    matching = [position for position, score in enumerate(scores) if score]
    return sorted(matching, key=lambda position: -scores[position])


def _terms(text: str) -> set[str]:
    """Words and their stems or, where there are no spaces, pairs of characters. Case and accents are dropped."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    folded = unicodedata.normalize("NFC", plain)[:_LONGEST_FOLDED]
    terms = set(_WHOLE_WORD_CHARACTER.findall(folded))
    for run in _UNSPACED_RUN.findall(folded):
        terms.update(run[start : start + 2] for start in range(max(len(run) - 1, 1)))
    for word in _WORD.findall(_UNSPACED_RUN.sub(" ", folded)):
        terms.add(word)
        terms.add(word.removesuffix("s")[:_STEM] or word)
    return terms
