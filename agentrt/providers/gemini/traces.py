"""Hosted calls, searches and citations in a Gemini reply."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from agentrt.core.hosted import HostedCall, HostedKind
from agentrt.core.messages import Message, Response
from agentrt.providers.target import Json
from agentrt.providers.traces import Mark, Span, first_text, input_from, items_in, object_at, objects_in

_KINDS: dict[str, HostedKind] = {
    "GOOGLE_SEARCH_WEB": "web_search",
    "GOOGLE_SEARCH_IMAGE": "web_search",
    "URL_CONTEXT": "web_fetch",
    "FILE_SEARCH": "file_search",
}


def hosted_call(part: Json) -> HostedCall | None:
    """The call that a part stands for, if the host ran one."""
    if code := object_at(part, "executableCode"):
        kind: HostedKind = "file_search" if "file_search.query(" in str(code.get("code")) else "code_execution"
        return HostedCall(kind, {key: code[key] for key in ("code", "language") if key in code})
    if call := object_at(part, "toolCall"):
        return HostedCall(_KINDS.get(str(call.get("toolType")), "other"), input_from(call.get("args")))
    return None


class Grounding:
    """What the chunks of one reply have said of its calls and its sources. `history` is what the reply follows."""

    def __init__(self, history: Sequence[Message]) -> None:
        self._history = history
        self.shown_calls: list[HostedCall] = []
        """The calls that came as parts. Others leave only metadata."""
        self._queries: list[str] = []
        self._urls: list[str] = []
        self._sources: list[Any] = []
        self._supports: list[Any] = []

    def read(self, candidate: Json) -> None:
        """Take a chunk's metadata."""
        metadata = object_at(candidate, "groundingMetadata")
        self._queries += _texts(metadata.get("webSearchQueries")) + _texts(metadata.get("imageSearchQueries"))
        _extend(self._sources, items_in(metadata.get("groundingChunks")))
        _extend(self._supports, items_in(metadata.get("groundingSupports")))
        pages = objects_in(object_at(candidate, "urlContextMetadata").get("urlMetadata"))
        self._urls += [first_text(page, "retrievedUrl") or "" for page in pages]

    def calls(self) -> list[HostedCall]:
        """The calls that were shown, and then one of each other kind that the metadata implies."""
        implied = []
        if queries := self._new_queries():
            implied.append(HostedCall("web_search", {"queries": queries}))
        if self._urls:
            implied.append(HostedCall("web_fetch", {"urls": _texts(self._urls)}))
        if self._has_source("retrievedContext"):
            implied.append(HostedCall("file_search"))
        shown = {call.kind for call in self.shown_calls}
        return self.shown_calls + [call for call in implied if call.kind not in shown]

    def searches(self, model: str, *, is_whole: bool) -> int:
        """From Gemini 3 each distinct query is billed. Before that a reply is, if its search found something."""
        queries = self._new_queries() or _queries_of(self.shown_calls)
        if "gemini-1" in model or "gemini-2" in model:
            return int(bool(queries) and (self._has_source("web") or not is_whole))
        return len(queries)

    def marks(self, text: str, part_starts: dict[int, int]) -> Iterator[Mark]:
        """A citation for each source of each supported segment. `part_starts` says where parts begin, in bytes."""
        encoded = text.encode()
        supports = objects_in(self._supports)
        spans = [_byte_span(object_at(support, "segment"), encoded, part_starts) for support in supports]
        characters = _in_characters({offset for span in spans for offset in span or ()}, encoded)
        sources = [_source(source) for source in self._sources]
        for support, span in zip(supports, spans, strict=True):
            placed = None
            if span is not None and span[0] in characters and span[1] in characters:
                placed = characters[span[0]], characters[span[1]]
            for index in items_in(support.get("groundingChunkIndices")):
                if type(index) is int and 0 <= index < len(sources) and (source := sources[index]):
                    yield Mark(*source, placed)

    def _has_source(self, kind: str) -> bool:
        return any(kind in source for source in objects_in(self._sources))

    def _new_queries(self) -> list[str]:
        """The reported queries, without those that come late for a search which an earlier reply showed and counted."""
        counted: set[str] = set()
        for message in reversed(self._history):
            if isinstance(message, Response):
                if not (message.tool_calls or message.paused):
                    break
                shown = [hosted_call(block.data) for block in message.echo.blocks] if message.echo else []
                counted.update(_queries_of([call for call in shown if call]))
        counted.difference_update(_queries_of(self.shown_calls))
        return [query for query in _texts(self._queries) if query not in counted]


def _texts(value: Any) -> list[str]:
    """The distinct texts in a list that are not empty."""
    return list(dict.fromkeys(item for item in items_in(value) if isinstance(item, str) and item))


def _queries_of(calls: list[HostedCall]) -> list[str]:
    searches = [call for call in calls if call.kind == "web_search"]
    return _texts([query for call in searches for query in items_in(call.input.get("queries"))])


def _extend(known: list[Any], more: list[Any]) -> None:
    """A chunk brings either what is new, or everything so far."""
    repeats = more[: len(known)] == known
    known += more[len(known) :] if repeats else more


def _source(chunk: Any) -> tuple[str | None, str | None] | None:
    """A source's URL and title. A document has a URL only if it is on the web."""
    for kind in ("web", "maps", "image", "retrievedContext"):
        if isinstance(fields := object_at(chunk).get(kind), dict):
            url = first_text(fields, "uri", "sourceUri")
            if kind == "retrievedContext" and url and not url.startswith(("https://", "http://")):
                url = None
            return url, first_text(fields, "title")
    return None


def _byte_span(segment: Json, encoded: bytes, part_starts: dict[int, int]) -> Span | None:
    """Offsets count from the start of the text or, as the API's reference has it, of a part. The quote says which."""
    start = segment.get("startIndex") or 0
    end = segment.get("endIndex")
    part = segment.get("partIndex")
    if type(start) is not int or type(end) is not int or not 0 <= start < end:
        return None
    quote = (first_text(segment, "text") or "").encode()
    for base in (0, part_starts.get(part, 0) if type(part) is int else 0):
        is_quoted = len(quote) == end - start and encoded.startswith(quote, base + start)
        if base + end <= len(encoded) and (is_quoted or not quote):
            return base + start, base + end
    return None


def _in_characters(offsets: set[int], encoded: bytes) -> dict[int, int]:
    """Each offset in bytes as one in characters, in one pass. One that falls inside a character is left out."""
    characters = {0: 0}
    last = 0
    for offset in sorted(offsets):
        if offset == len(encoded) or encoded[offset] & 0xC0 != 0x80:  # Bytes of the form 10xxxxxx go on a character.
            characters[offset] = characters[last] + len(encoded[last:offset].decode())
            last = offset
    return characters
