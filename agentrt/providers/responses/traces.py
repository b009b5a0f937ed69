"""Hosted calls, searches, citations and images in a Responses reply."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from agentrt.core.hosted import HostedCall, HostedKind
from agentrt.core.media import Image
from agentrt.providers.made_images import take_image
from agentrt.providers.target import Json
from agentrt.providers.traces import (
    Mark,
    Span,
    annotation_mark,
    first_text,
    input_from,
    items_in,
    object_at,
    objects_in,
)

_CALLS: dict[str, tuple[HostedKind, tuple[str, ...]]] = {
    "web_search_call": ("web_search", ()),
    "openrouter:web_search": ("web_search", ()),
    "openrouter:web_fetch": ("web_fetch", ("url",)),
    "file_search_call": ("file_search", ("queries",)),
    "code_interpreter_call": ("code_execution", ("code",)),
    "image_generation_call": ("image_generation", ("revised_prompt",)),
    "mcp_call": ("mcp", ("server_label", "name", "arguments")),
    "tool_search_call": ("tool_search", ()),
}
"""By an item's type: its kind, and the fields that are its input. With none, that is its action or its arguments."""
_RUN_BY_CLIENT = ("function_call", "custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call")


def hosted_call(item: Json) -> HostedCall | None:
    """The call that an output item stands for, if the host ran one."""
    name = str(item.get("type"))
    if not (name.endswith("_call") or name.startswith("openrouter:")):
        return None
    if name in _RUN_BY_CLIENT or item.get("execution") == "client":
        return None
    kind, fields = _CALLS.get(name, ("other", ()))
    if name == "shell_call":
        if object_at(item, "environment").get("type") in (None, "local"):
            return None
        kind = "code_execution"
    if fields:
        return HostedCall(kind, {key: item[key] for key in fields if item.get(key) is not None})
    action = input_from(item.get("action") or item.get("arguments"))
    if kind == "web_search" and action.get("type") in ("open_page", "find_in_page", "find"):
        kind = "web_fetch"
    return HostedCall(kind, {key: value for key, value in action.items() if key != "sources" and value is not None})


def searches_seen(items: Iterable[Json]) -> tuple[int, int]:
    """The searches of the web and of files. A call is billed once however many queries it has, and not if it fails."""
    calls = [hosted_call(item) for item in items if item.get("status") != "failed"]
    kinds = [call.kind for call in calls if call is not None]
    return kinds.count("web_search"), kinds.count("file_search")


def take_images(item: Json, images: list[Image]) -> None:
    """Move the images that this item holds to `images`."""
    if item.get("type") == "image_generation_call":
        take_image(item, ("result",), images)
    elif item.get("type") == "code_interpreter_call":
        for position, output in enumerate(items_in(item.get("outputs"))):
            if object_at(output).get("type") == "image":
                take_image(item, ("outputs", position, "url"), images)


def marks(contents: list[Json], streamed: dict[int, list[Json]], message: Span | None) -> Iterator[Mark]:
    """A message's citations, whose offsets count within one of its `contents`.

    `streamed` has those that came as events, by content index. They count where the finished message has none.
    """
    start, limit = message or (0, 0)
    for position, content in enumerate(contents or [{}]):
        text = first_text(content, "text", "refusal") or ""
        end = start + len(text) if contents else limit
        within = (start, end) if end <= limit else None
        for annotation in objects_in(content.get("annotations")) or streamed.get(position, []):
            if mark := annotation_mark(annotation, within):
                yield mark
        start = end
