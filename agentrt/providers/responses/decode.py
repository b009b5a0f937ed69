"""A Responses reply, streamed or unstreamed. An item's own fields are taken from its `done` event.

A message in the `commentary` phase is never the answer. Before a call it is the reply's text, as narration is in the
other dialects. In a reply with no call it is reasoning. So it is held back until that is known.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from agentrt.core.hosted import HostedCall
from agentrt.core.media import Image
from agentrt.core.messages import Finish
from agentrt.core.usage import Usage
from agentrt.providers.blocks import Part
from agentrt.providers.counts import count, openai_usage
from agentrt.providers.decoder import Decoder, text_of
from agentrt.providers.failures import ReportedError
from agentrt.providers.responses import traces
from agentrt.providers.target import Json
from agentrt.providers.traces import Mark, WrittenText, object_at, objects_in, reported_searches

_INCOMPLETE: dict[str | None, Finish] = {"max_output_tokens": "length", "content_filter": "content_filter"}
_CALL_FIELDS = ("type", "call_id", "name", "arguments")


class ResponsesDecoder(Decoder):
    """Reads a reply's output items. Each is known by its index or, where a server sends none, by its id."""

    def setup(self) -> None:
        self._open: dict[Any, Part] = {}
        self._streamed: set[Any] = set()
        self._done: list[Any] = []
        """The ids and places of the items that are complete."""
        self._kinds: dict[Any, Any] = {}
        self._has_cut_item = False
        self._commentary: dict[Part, list[str]] = {}
        """The messages that are held back, and their text so far."""
        self._has_answer = False
        self._hosted: dict[Part, Json] = {}
        """The latest item of each hosted call."""
        self._running: set[Part] = set()
        self._billed_searches: int | None = None
        self._contents: dict[Part, list[Json]] = {}
        """The content of each finished message."""
        self._annotations: dict[Part, dict[int, list[Json]]] = {}
        """Those that came as events, by message and content index."""

    def read_unstreamed(self, body: Json) -> None:
        if "output" not in body and not body.get("error"):
            raise ValueError("it has no output; check base_url and the model's class")
        self._read_response(body)

    def read_event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            if piece := text_of(event["delta"]):
                key = _key(event)
                self._streamed.add(key)
                if self._commentary and (part := self._open.get(key)) in self._commentary:
                    self._hold(part, piece)
                else:
                    self.text(piece)
        elif kind == "response.function_call_arguments.delta":
            if (call := self._open.get(_key(event))) is not None and call.is_call:
                self.arguments(call, event["delta"])
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self._streamed.add(_key(event))
            self.reasoning(text_of(event["delta"]))
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self.reasoning("\n\n")
        elif kind == "response.output_item.added":
            self._open[_key(event)] = self._begin(event["item"])
        elif kind == "response.output_item.done":
            self._end(_key(event), event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._read_response({"status": kind.removeprefix("response."), **event["response"]})
        elif kind == "error" or (kind is None and event.get("error")):
            raise ReportedError(event)
        elif kind == "response.output_text.annotation.added":
            self._read_annotation(event)
        elif self._running and ("output_index" in event or "item_id" in event):
            self.content_size += 1  # A hosted call's progress, such as a piece of its code or a partial image.

    def _read_annotation(self, event: Json) -> None:
        if (part := self._open.get(_key(event))) is not None:
            self.has_traces = True
            self.keep(event.get("annotation"), progress=True)
            annotations = self._annotations.setdefault(part, {})
            annotations.setdefault(count(event, "content_index"), []).append(object_at(event, "annotation"))

    def _track_hosted(self, part: Part, item: Json, *, is_running: bool) -> None:
        if traces.hosted_call(item) is not None:
            self.has_traces = True
            self.content_size += 1
            self._hosted[part] = item
        else:
            self._hosted.pop(part, None)
        if is_running and part in self._hosted:
            self._running.add(part)
        else:
            self._running.discard(part)
        self.awaits_host = bool(self._running)

    def _read_billed_searches(self, response: Json) -> None:
        of_web = object_at(response, "tool_usage", "web_search")
        if of_web.get("num_requests") is not None:
            self._billed_searches = count(of_web, "num_requests")
        else:
            self._billed_searches = reported_searches(self.raw_usage)
        if self._billed_searches:
            self.has_traces = True

    def _read_response(self, response: Json) -> None:
        status = response.get("status")
        self.reply_id = response.get("id")
        self.service_tier = response.get("service_tier")
        self.read_usage(response.get("usage"))
        if "tool_usage" in response or self._request.hosted_tools or self.has_traces:
            self._read_billed_searches(response)
        if response.get("error") or status in ("failed", "cancelled"):
            if not self._hosted:  # It was not streamed, and its searches are billed all the same.
                for item in objects_in(response.get("output")):
                    self._track_hosted(self.open_opaque({}), item, is_running=False)
            raise ReportedError(response.get("error") or f"the response's status is {status}")
        self._read_missing(response.get("output") or ())
        self.ended = True
        self.finish = "length" if self._has_cut_item else "stop"
        if status not in (None, "completed"):
            reason = (response.get("incomplete_details") or {}).get("reason")
            for_unknown_reason: Finish = "length" if self.calls else "other"
            self.finish = _INCOMPLETE.get(reason, for_unknown_reason)

    def _read_missing(self, output: Iterable[Json]) -> None:
        """Read the items that the stream did not bring. Some hosts give several items one id, so ids are counted."""
        brought = Counter(self._done) if self._done else None
        for position, item in enumerate(output):
            names = [name for name in (item.get("id"), item.get("call_id")) if name]
            if brought is not None:
                by_place = position in brought and self._kinds.get(position) == item.get("type")
                if by_place or any(brought[name] > 0 for name in names):
                    brought.subtract(set(names))
                    continue
            begun = [key for key in (*names, position) if key in self._streamed or key in self._open]
            self._end(begun[0] if begun else position, item)

    def _begin(self, item: Json) -> Part:
        if item.get("type") == "function_call":
            self._release_commentary()
            return self.open_call(item.get("call_id"), item.get("name"), {})
        if item.get("type") != "message":
            part = self.open_opaque({})
            if item.get("type") != "reasoning":
                self.keep(item)
            self._track_hosted(part, item, is_running=True)
            return part
        if item.get("phase") == "commentary" and not self.calls:
            part = self.open_opaque({})
            self._commentary[part] = []
            return part
        self._set_commentary_aside()
        return self.open_text({})

    def _hold(self, part: Part, piece: str) -> None:
        self.content_size += len(piece)
        self._commentary[part].append(piece)

    def _release_commentary(self) -> None:
        """A call follows, so the commentary is the text before it."""
        for part, pieces in self._commentary.items():
            self.reopen_as_text(part)
            self.text("".join(pieces))
        self._commentary = {}

    def _set_commentary_aside(self) -> None:
        """It is read as reasoning, and goes back to the model as the message that it was."""
        for part, pieces in self._commentary.items():
            text = "".join(pieces)
            separator = "\n\n" if self._reasoning else ""
            self.reasoning(separator + text)
            part.data = {**part.data, "type": "message", "phase": "commentary", "content": text}
        self._commentary = {}

    def _end_message(self, part: Part, item: Json, streamed: bool) -> None:
        if item.get("phase") == "commentary" and part.kind == "text" and not self.calls:
            self._commentary[part] = [self.take_back_block(part)]  # The stream did not say so at first.
        part.data = {name: item[name] for name in ("id", "status", "phase") if item.get(name)}
        if part not in self._commentary:
            self._has_answer = True
        self._contents[part] = item.get("content") or []
        self.keep([{**content, "text": None} for content in self._contents[part]])  # The text counts when it is read.
        for content in self._contents[part]:
            if content.get("annotations"):
                self.has_traces = True
            if content.get("type") == "refusal":
                self.refused = True
                self.text(text_of(content.get("refusal")))
            elif not streamed and content.get("type") == "output_text":
                if part in self._commentary:
                    self._hold(part, text_of(content.get("text")))
                else:
                    self.text(text_of(content.get("text")))

    def _end(self, key: Any, item: Json) -> None:
        self._done += {key, item.get("id"), item.get("call_id")} - {None}
        self._kinds[key] = item.get("type")
        if item.get("status") == "incomplete" and item.get("type") in ("function_call", "message"):
            self._has_cut_item = True
        if key not in self._open:  # llama.cpp names a call by its `call_id` in one event and its `id` in another.
            for open_key, open_part in self._open.items():
                if open_part.call_id and open_part.call_id == item.get("call_id"):
                    key = open_key
                    break
        part = self._open.pop(key, None) or self._begin(item)
        streamed = key in self._streamed
        if item.get("type") == "function_call":
            if part.kind == "call":
                part.data = {name: value for name, value in item.items() if name not in _CALL_FIELDS and value}
                self.keep(part.data)
            if not part.pieces and item.get("arguments"):
                self.arguments(part, item["arguments"])
            elif isinstance(item.get("arguments"), str) and item["arguments"]:
                part.pieces = [item["arguments"]]
        elif item.get("type") == "message":
            self._end_message(part, item, streamed)
        else:
            self.fill_opaque(part, {name: value for name, value in item.items() if value is not None})
            self._track_hosted(part, item, is_running=False)
            if item.get("type") == "reasoning" and not streamed:
                readable = item.get("summary") or item.get("content") or ()
                self.reasoning("\n\n".join(text_of(piece.get("text")) for piece in readable))

    def conclude(self) -> None:
        if self._commentary and self.finish == "stop" and not (self._has_answer or self.refused):
            self.paused = True  # The model has only said what it will do, so the next request lets it go on.
        self._set_commentary_aside()
        # Nothing is stored on the server, so a reasoning item with no content of its own would be refused if it
        # were sent back. Once it is left out, the ids of the calls and messages that followed it are refused too.
        hollow = [
            part
            for part in self.parts
            if part.data.get("type") == "reasoning"
            and not (part.data.get("encrypted_content") or part.data.get("content"))
        ]
        if hollow or self.answer is not None:
            for part in self.parts:
                if part.kind != "opaque" or part.data.get("type") == "message":
                    part.data.pop("id", None)
                    part.data.pop("status", None)
        for part in hollow:
            part.data = {}

    def hosted_calls(self) -> Iterable[HostedCall]:
        return filter(None, map(traces.hosted_call, self._hosted.values()))

    def searches(self) -> tuple[int, int]:
        of_web, of_files = traces.searches_seen(self._hosted.values())
        if self.ended and self._billed_searches is not None:
            return self._billed_searches, of_files
        return max(of_web, self._billed_searches or 0), of_files

    def marks(self, written: WrittenText) -> Iterator[Mark]:
        spans = self.text_spans(written)  # Commentary that was set aside has none.
        for part in self.parts:
            yield from traces.marks(self._contents.get(part, []), self._annotations.get(part, {}), spans.get(part))

    def take_images(self) -> list[Image]:
        images: list[Image] = []
        for part in self._hosted:
            traces.take_images(part.data, images)
        return images

    def usage_from(self, usage: Json) -> Usage:
        details = usage.get("input_tokens_details")
        return openai_usage(usage, count(usage, "input_tokens"), details, count(usage, "output_tokens"))


def _key(event: Json) -> Any:
    index = event.get("output_index")
    if index is not None:
        return index
    item = event.get("item") or {}
    return event.get("item_id") or item.get("id") or item.get("call_id")
