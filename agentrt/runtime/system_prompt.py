"""Where the part of the system prompt that every run shares ends, after a layer has edited the prompt.

Providers cache up to that point. If it lay too far on, each user's own instructions would get a cache entry.
"""

_PARAGRAPH = "\n\n"


def shared_length(edited: str, original: str, length: int) -> int:
    """The length of what stands in `edited` for the first `length` characters of `original`."""
    shared = original[:length]
    rest = original[length:]
    if (start := edited.find(shared)) >= 0:
        return start + length
    if rest and (start := edited.rfind(rest)) >= 0:
        return start
    # Both parts were edited. If no paragraph was lost, the shared part has as many as it had.
    if edited.count(_PARAGRAPH) >= original.count(_PARAGRAPH):
        paragraphs = edited.split(_PARAGRAPH)[: shared.count(_PARAGRAPH) + 1]
        return len(_PARAGRAPH.join(paragraphs))
    differences = (position for position, (new, old) in enumerate(zip(edited, shared, strict=False)) if new != old)
    return next(differences, min(len(edited), length))
