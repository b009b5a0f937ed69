"""What hosted tools leave in a reply, in the terms that every dialect shares.

None of it is needed to read the reply, so whatever is malformed is passed over and never raises.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from agentrt._util.jsonio import well_formed
from agentrt.core.hosted import Citation
from agentrt.core.messages import ToolCall
from agentrt.providers.counts import count
from agentrt.providers.target import Json

Span: TypeAlias = tuple[int, int]
"""A start and an end, in characters."""

_MOST_CITED = 32 * 2**20  # Characters of URLs and titles. A small reply can name one long source very many times.


class Mark(NamedTuple):
    """A citation as the host gave it."""

    url: str | None
    """Where the source is."""
    title: str | None
    """What it is called."""
    span: Span | None
    """The stretch of the written text that it belongs to."""


class WrittenText:
    """A reply's text as the host wrote it, with any reasoning tags. The host's offsets count in this."""

    def __init__(self, pieces: Sequence[str]) -> None:
        self.text = well_formed("".join(pieces))
        """All of it."""
        self.starts = [0]
        """Where each piece begins, and then where the last one ends."""
        last = ""
        for piece in pieces:
            ends_a_pair = "\ud800" <= last <= "\udbff" and "\udc00" <= piece[:1] <= "\udfff"
            self.starts.append(self.starts[-1] + len(well_formed(piece)) - ends_a_pair)
            last = piece[-1:] or last

    def citations(self, marks: Iterable[Mark], text: str) -> list[Citation]:
        """The marks, with offsets into the reply's `text`. They have none unless that is how the written text ends."""
        split_off = len(self.text) - len(text) if self.text.endswith(text) else None
        citations = []
        room = _MOST_CITED
        for url, title, span in marks:
            room -= len(url or "") + len(title or "")
            if room < 0:
                break
            if span is None or split_off is None:
                citations.append(Citation(url, title))
            else:
                citations.append(Citation(url, title, span[0] - split_off, span[1] - split_off))
        return citations


def object_at(value: Any, *path: str) -> Json:
    """The object that these keys lead to, or an empty one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def items_in(value: Any) -> list[Any]:
    """The value if it is a list, or else an empty one."""
    return value if isinstance(value, list) else []


def objects_in(value: Any) -> list[Json]:
    """The objects in a list."""
    return [item for item in items_in(value) if isinstance(item, dict)]


def first_text(fields: Json, *keys: str) -> str | None:
    """The first of these fields that is text and is not empty."""
    for key in keys:
        if isinstance(value := fields.get(key), str) and value:
            return well_formed(value)
    return None


def input_from(arguments: Any) -> Json:
    """A hosted call's input, from an object or from JSON text."""
    if isinstance(arguments, str):
        return ToolCall.parse("", "", well_formed(arguments)).arguments
    return dict(object_at(arguments))


def annotation_mark(annotation: Json, within: Span | None) -> Mark | None:
    """An annotation of either OpenAI dialect, if it is a citation. Its offsets count from the start of `within`."""
    kind = annotation.get("type")
    if kind not in ("url_citation", "file_citation", "container_file_citation"):
        return None
    fields = object_at(annotation, kind) or annotation  # Chat Completions nests them.
    url = first_text(fields, "url")
    title = first_text(fields, "title", "filename")
    if kind == "url_citation" and not (url or title):
        return None
    start = fields.get("start_index")
    end = fields.get("end_index")
    if within is None or type(start) is not int or type(end) is not int:
        return Mark(url, title, None)
    fits = 0 <= start < end <= within[1] - within[0]
    return Mark(url, title, (within[0] + start, within[0] + end) if fits else None)


def reported_searches(usage: Json | None) -> int | None:
    """The web searches that Anthropic's or OpenRouter's counts give, or `None` if they do not say."""
    for name in ("server_tool_use", "server_tool_use_details"):
        uses = object_at(usage, name)
        if uses.get("web_search_requests") is not None:
            return count(uses, "web_search_requests")
    return None
