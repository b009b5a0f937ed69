"""Pieces of a long text: the preview of a large result, a page, and what stands around the matches of a query."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from agentrt.core.messages import ToolResult

_HEAD = 800
"""How many characters a preview shows. It has none of the end, from which a small model would answer at once."""
_AROUND = 120
"""How many characters an excerpt has on each side of its match."""
_SEPARATORS = ("\n", '",', ", ", ". ", ",", " ")
"""What a text is cut after, the best first."""
_REACH = 100
"""How far a cut moves to find one of those."""
_LONGEST_QUERY = 200
_MOST_WORDS = 12
_BETWEEN_WORDS = re.compile(r"[\s|]+|\.[*+]|,(?!\d)")
"""Models write `error|warn` and `payment.*declined`, as for grep. No pattern is run, but the words in one count."""
_AROUND_WORDS = "\"'?,.:;()^$*"
_MOST_CANDIDATES = 200
"""How many of a word's occurrences are scored."""


class Span(NamedTuple):
    """A stretch of a text, by its offsets in characters."""

    start: int
    end: int


def cut_before(text: str, position: int, reach: int = _REACH) -> int:
    """The best place to cut at or shortly before `position`.

    A layer that redacts sees each piece alone, and would not recognise an address or a key that was cut in two.
    """
    if position >= len(text):
        return len(text)
    if position <= 0:
        return 0
    for separator in _SEPARATORS:
        found = text.rfind(separator, max(0, position - reach), position)
        if found >= 0:
            return found + len(separator)
    return 0 if position <= reach else position


def preview_of(result: ToolResult, number: int, limit: int) -> str:
    """What the model reads in place of the result's text, which `recall` knows as message `number`."""
    text = result.text
    head = text[: cut_before(text, min(_HEAD, limit // 2))]
    # A small model copies a call that is spelled as JSON, and ignores one that is described.
    call = f'{{"name": "recall", "arguments": {{"message": {number}, "query": "<words to find>"}}}}'
    return (
        f"{head}[...]\n"
        f"[Incomplete: most of its {len(text):,} characters are not shown. "
        f"Next step: call the tool {call}. Leave out query to read it all.]"
    )


def page_of(text: str, offset: int, size: int) -> Span:
    """At most `size` characters from `offset`. If that is inside a word, the page starts with the whole word."""
    reach = min(_REACH, size // 4)
    start = max(0, offset)
    if not text.endswith(_SEPARATORS, 0, start):
        start = cut_before(text, start, reach)
    return Span(start, cut_before(text, start + size, reach))


def terms_of(query: str) -> list[str]:
    """The whole phrase and then its words, folded. What a query has beyond the bounds is ignored."""
    phrase = folded(query.strip()[:_LONGEST_QUERY])
    pieces = [piece for piece in _BETWEEN_WORDS.split(phrase) if piece]
    words = (piece.strip(_AROUND_WORDS) or piece for piece in pieces[:_MOST_WORDS])
    return list(dict.fromkeys([phrase, *words]))


def folded(text: str) -> str:
    """The text in lower case, with every character at the offset that it had.

    Plain search in this takes linear time, which a pattern that ignores case does not.
    """
    return text.replace("İ", "i").lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")


def matches_in(text: str, terms: list[str], offset: int, most: int) -> list[Span]:
    """Where a folded text has the phrase, from `offset` on. Without the phrase, where it has the rarest words."""
    phrase, *words = terms
    if spans := list(islice(_spans(text, phrase, offset), most)):
        return spans
    weights = {word: 1 / count for word in words if (count := text.count(word))}
    candidates = [span for word in weights for span in islice(_spans(text, word, offset), _MOST_CANDIDATES)]

    def score(span: Span) -> float:
        excerpt = text[span.start : span.end]
        return sum(weight for word, weight in weights.items() if word in excerpt)

    for span in sorted(candidates, key=score, reverse=True):
        if len(spans) < most and all(span.end <= other.start or other.end <= span.start for other in spans):
            spans.append(span)
    return spans


def _spans(text: str, term: str, offset: int) -> Iterator[Span]:
    """What stands around each occurrence of `term`. One that the span before holds whole gets none of its own."""
    while (position := text.find(term, offset)) >= 0:
        end = cut_before(text, position + len(term) + _AROUND + _REACH // 2)
        yield Span(cut_before(text, position - _AROUND + _REACH // 2), end)
        offset = max(position + 1, end - len(term) + 1)
