"""Hosted calls, searches, citations and images in a Chat Completions reply, which has no standard form for them."""

from __future__ import annotations

from collections.abc import Iterable

from agentrt.core.hosted import HostedCall, HostedKind
from agentrt.core.media import Image
from agentrt.providers.counts import count
from agentrt.providers.decoder import Decoder
from agentrt.providers.made_images import image_from
from agentrt.providers.target import Json
from agentrt.providers.traces import Mark, annotation_mark, input_from, object_at, objects_in, reported_searches

_KINDS: dict[str, HostedKind] = {
    "search": "web_search",
    "web_search": "web_search",
    "browser_search": "web_search",
    "browser.search": "web_search",
    "visit": "web_fetch",
    "browser.open": "web_fetch",
    "browser.find": "web_fetch",
    "python": "code_execution",
    "code_interpreter": "code_execution",
    "mcp": "mcp",
}
_MOST_IMPLIED_CALLS = 1000  # So that an absurd count takes no memory.


class Traces:
    """What the deltas of one reply have said of its hosted calls, its sources and its images."""

    def __init__(self) -> None:
        self._annotations: list[Json] = []
        self._executed: dict[int, Json] = {}
        """The calls that the host says it ran, by index."""
        self.images: list[Image] = []
        """The images that the model made."""

    def read(self, delta: Json, decoder: Decoder, *, is_unstreamed: bool) -> None:
        """Take a delta's traces, and count them against the decoder's limits."""
        for annotation in objects_in(delta.get("annotations")):
            if annotation.get("type") != "file":  # That is OpenRouter's reading of a PDF.
                decoder.keep(annotation, progress=True)
                self._annotations.append(annotation)
        for tool in objects_in(delta.get("executed_tools")):
            decoder.keep(tool, progress=True)
            index = tool.get("index")
            if is_unstreamed or type(index) is not int:
                index = len(self._executed)
            self._executed.setdefault(index, {}).update(tool)  # A stream repeats a call when it has the output.
        for entry in objects_in(delta.get("images")):
            source = object_at(entry, "image_url").get("url")
            if image := image_from(source):
                decoder.content_size += len(str(source))
                self.images.append(image)

    def calls(self, usage: Json | None) -> list[HostedCall]:
        """The calls that the host listed, or else those that its counts imply."""
        return [_executed_call(tool) for tool in self._executed.values()] or _implied_calls(usage)

    def searches(self, usage: Json | None, *, has_searched: bool) -> int:
        """The billed searches of the web. `has_searched` says that there was one, though the reply may not show it."""
        if (reported := reported_searches(usage)) is not None:
            return reported
        if has_searched:
            return 1
        return sum(call.kind == "web_search" for call in self.calls(usage))

    def marks(self, text: str) -> Iterable[Mark]:
        """The citations, whose offsets count within all of the written `text`."""
        return filter(None, (annotation_mark(annotation, (0, len(text))) for annotation in self._annotations))


def _executed_call(tool: Json) -> HostedCall:
    """An entry of Groq's `executed_tools`."""
    kind = _KINDS.get(str(tool.get("name"))) or _KINDS.get(str(tool.get("type")), "other")
    arguments = tool.get("arguments")
    parsed = input_from(arguments)
    if not parsed and isinstance(arguments, str) and arguments.strip("{} "):
        parsed = {"arguments": arguments}  # Code may come bare.
    return HostedCall(kind, parsed)


def _implied_calls(usage: Json | None) -> list[HostedCall]:
    """OpenRouter shows its calls only as counts."""
    searches = min(reported_searches(usage) or 0, _MOST_IMPLIED_CALLS)
    executed = min(count(object_at(usage, "server_tool_use_details"), "tool_calls_executed"), _MOST_IMPLIED_CALLS)
    return [HostedCall("web_search")] * searches + [HostedCall("other")] * (executed - searches)
