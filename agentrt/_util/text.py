"""Shortening text, and finding the name that a misspelt one was meant to be."""

from bisect import bisect
from collections.abc import Iterable

_FEW_NAMES = 20
_NEIGHBOURS = 3


def clip(text: str, limit: int) -> str:
    """`text` if it fits `limit` characters. Otherwise its head and tail, that long together, round a marker."""
    if len(text) <= limit:
        return text
    half = limit // 2
    head = text[:half]
    tail = text[len(text) - half :]
    return f"{head}\n[... {len(text) - 2 * half:,} characters left out ...]\n{tail}"


def likeness(wrong: object, name: str) -> float:
    """How alike the two are, from 0 to 1, whatever their letter case."""
    from difflib import SequenceMatcher

    return SequenceMatcher(None, str(wrong)[:100].lower(), name.lower()).ratio()


def nearest_first(wrong: object, names: Iterable[str]) -> list[str]:
    """`names`, starting with the one that is most like `wrong`. Those that tie are in alphabetical order."""
    return sorted(names, key=lambda name: (-likeness(wrong, name), name))


class Names:
    """Suggests names for misspelt ones, at a cost that does not grow with their number.

    A typo usually leaves the start or the end of a name intact. So the names are sorted forwards and backwards, and
    only the wrong name's neighbours in those two lists are compared with it.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._by_start = sorted(names, key=str.lower)
        self._by_end = sorted(self._by_start, key=_from_end)
        self.are_few = len(self._by_start) <= _FEW_NAMES
        """Whether `near` gives them all."""

    def near(self, wrong: str) -> list[str]:
        """The names that may be meant, nearest first. `wrong` is never one of them."""
        if self.are_few:
            return nearest_first(wrong, set(self._by_start) - {wrong})
        neighbours: set[str] = set()
        for names, key in ((self._by_start, str.lower), (self._by_end, _from_end)):
            position = bisect(names, key(wrong), key=key)
            neighbours.update(names[max(0, position - _NEIGHBOURS) : position + _NEIGHBOURS])
        return nearest_first(wrong, neighbours - {wrong})


def _from_end(name: str) -> str:
    return name.lower()[::-1]
