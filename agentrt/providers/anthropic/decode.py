"""A Messages reply, streamed or unstreamed. Blocks are known by their index, since some servers overlap them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from agentrt.core.hosted import HostedCall
from agentrt.core.messages import ToolCall
from agentrt.core.usage import Usage
from agentrt.providers.anthropic import traces
from agentrt.providers.blocks import Part
from agentrt.providers.counts import count
from agentrt.providers.decoder import Decoder, text_of
from agentrt.providers.failures import ReportedError
from agentrt.providers.finishes import finish_of
from agentrt.providers.listed_prices import FAST_MODE
from agentrt.providers.target import Json
from agentrt.providers.traces import Mark, WrittenText, reported_searches


class AnthropicDecoder(Decoder):
    """Reads Anthropic's content blocks. Any but text and `tool_use` is kept opaque, to be sent back."""

    OBJECT_ARGUMENTS = re.compile(rb'"input"\s*:\s*\{')

    def setup(self) -> None:
        self._open: dict[Any, Part] = {}
        self._growing: dict[Any, dict[str, list[str]]] = {}
        """The pieces of each opaque block's text fields."""
        self._hosted: list[Json] = []
        """The blocks of hosted calls and of their results."""
        self._running: set[str] = set()

    def read_unstreamed(self, body: Json) -> None:
        if body.get("error"):
            raise ReportedError(body)
        if "content" not in body:
            raise ValueError("it has no content; check base_url and the model's class")
        self._read_message(body)

    def read_event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._read_delta(event.get("index"), event["delta"])
        elif kind == "content_block_start":
            self._close(event.get("index"))
            self._open[event.get("index")] = self._begin(event["content_block"])
        elif kind == "content_block_stop":
            part = self._close(event.get("index"))
            if part is not None and event.get("incomplete"):
                self.drop(part)
        elif kind == "message_start":
            self._read_message(event["message"])
        elif kind == "message_delta":
            self.read_usage(event.get("usage"))
            self._read_stop((event.get("delta") or {}).get("stop_reason"))
            self._keep_container(event.get("delta") or {})
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error" or (kind is None and event.get("error")):
            raise ReportedError(event)

    def _read_message(self, message: Json) -> None:
        self.reply_id = message.get("id")
        self.read_usage(message.get("usage"))
        for block in message.get("content") or ():
            self._begin(block)
        self._read_stop(message.get("stop_reason"))
        self._keep_container(message)

    def _keep_container(self, message: Json) -> None:
        """A paused turn goes on in the sandbox where its code began."""
        if self.paused and isinstance(container := message.get("container"), dict):
            self.open_opaque({"type": "container", "id": container.get("id")})

    def _read_stop(self, reason: str | None) -> None:
        if reason:
            self.paused = reason in ("pause_turn", "compaction")
            self.finish = finish_of(reason)
            if self.finish == "other" and self.calls and not self.paused:
                self.finish = "length"

    def _begin(self, block: Json) -> Part:
        kind = block.get("type")
        if kind == "text":
            if block.get("citations"):
                self.has_traces = True
            part = self.open_text({key: value for key, value in block.items() if key not in ("type", "text") and value})
            self.text(text_of(block.get("text")))
        elif kind == "tool_use":
            extra = {key: value for key, value in block.items() if key not in ("type", "id", "name", "input") and value}
            part = self.open_call(block.get("id"), block.get("name"), extra)
            if block.get("input"):
                self.arguments(part, block["input"])
        else:
            part = self.open_opaque({})
            self.fill_opaque(part, block, progress=False)
            if kind == "thinking":
                self.reasoning(text_of(block.get("thinking")))
            elif isinstance(kind, str) and kind.endswith(("_tool_use", "_tool_result")):
                self._begin_hosted(block)
        return part

    def _begin_hosted(self, block: Json) -> None:
        self.has_traces = True
        self.content_size += 1
        self._hosted.append(block)
        if block["type"].endswith("_tool_use"):
            self._running.add(str(block.get("id")))
        else:
            self._running.discard(str(block.get("tool_use_id")))
        self.awaits_host = bool(self._running)

    def _read_delta(self, index: Any, delta: Json) -> None:
        kind = delta.get("type")
        if kind == "text_delta":
            self.text(text_of(delta["text"]))
        elif (part := self._open.get(index)) is None:
            if kind == "input_json_delta":
                raise ValueError("it has arguments for a call that never began")
        elif part.is_call:
            if kind == "input_json_delta":
                self.arguments(part, delta["partial_json"])
        elif kind == "citations_delta":
            self.keep(delta, progress=True)
            self.has_traces = True
            citations = part.data.setdefault("citations", [])
            if isinstance(citations, list) and isinstance(delta.get("citation"), dict):
                citations.append(delta["citation"])
        elif part.kind == "opaque":
            if kind == "thinking_delta":
                self.reasoning(text_of(delta["thinking"]))
            for key, value in delta.items():
                if key != "type" and isinstance(value, str):
                    if key != "thinking":  # `reasoning` has counted that.
                        self.content_size += len(value)
                    self._growing.setdefault(index, {}).setdefault(key, []).append(value)

    def _close(self, index: Any) -> Part | None:
        part = self._open.pop(index, None)
        for key, pieces in self._growing.pop(index, {}).items():
            assert part is not None
            if key == "partial_json":
                part.data["input"] = ToolCall.parse("", "", "".join(pieces)).arguments or part.data.get("input") or {}
                self.keep(part.data["input"])
            else:
                part.data[key] = (part.data.get(key) or "") + "".join(pieces)
        return part

    def conclude(self) -> None:
        for index in list(self._open):
            self._close(index)
        if self.raw_usage and "server_tool_use" in self.raw_usage and reported_searches(self.raw_usage):
            self.has_traces = True
        if self.finish in ("length", "content_filter", "other") and not self.paused:
            # Hosts refuse what a cut leaves unfinished: thinking with no signature, a server's call with no result.
            with_result = {str(part.data.get("tool_use_id")) for part in self.parts}
            for part in self.parts:
                kind = str(part.data.get("type"))
                unsigned = kind == "thinking" and not part.data.get("signature")
                lacks_result = kind.endswith("tool_use") and str(part.data.get("id")) not in with_result
                if unsigned or lacks_result:
                    part.data = {}

    def hosted_calls(self) -> Iterable[HostedCall]:
        return traces.hosted_calls(self._hosted)

    def searches(self) -> tuple[int, int]:
        is_whole = self.finish is not None or self.ended
        reported = reported_searches(self.raw_usage)
        if is_whole and reported is not None:
            return reported, 0
        return max(reported or 0, traces.searches_seen(self._hosted, is_whole=is_whole)), 0

    def marks(self, written: WrittenText) -> Iterator[Mark]:
        spans = self.text_spans(written)
        for part in self.parts:
            if part in spans:
                yield from traces.marks(part.data, spans[part])

    def usage_from(self, usage: Json) -> Usage:
        speed = usage.get("speed")
        self.service_tier = FAST_MODE if speed == "fast" else speed
        cached = count(usage, "cache_read_input_tokens")
        written = count(usage, "cache_creation_input_tokens")
        prompt = count(usage, "input_tokens") + cached + written
        return Usage(prompt, cached, written, count(usage, "output_tokens"))
