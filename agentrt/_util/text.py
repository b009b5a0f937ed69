"""Shortening text, and finding the name that a misspelt one was meant to be."""

from collections.abc import Iterable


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
