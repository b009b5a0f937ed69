"""A Responses reply, streamed or whole. An item's own fields are taken from its `done` event."""

from __future__ import annotations

from typing import Any

from agentrt.core.messages import Finish
from agentrt.core.usage import Usage
from agentrt.providers.decoder import Decoder, Part, count, text_of
from agentrt.providers.failures import ReportedError
from agentrt.providers.history import Json

_INCOMPLETE: dict[str | None, Finish] = {"max_output_tokens": "length", "content_filter": "content_filter"}
_CALL_FIELDS = ("type", "call_id", "name", "arguments")


class ResponsesDecoder(Decoder):
    def setup(self) -> None:
        self._open: dict[Any, Part] = {}
        self._streamed: set[Any] = set()
        self._done: set[Any] = set()
        """The ids and places of the items that are complete."""
        self._kinds: dict[Any, Any] = {}
        self._has_cut_item = False

    def read_whole(self, body: Json) -> None:
        if "output" not in body and not body.get("error"):
            raise ValueError("it has no output; check base_url and the model's class")
        self._read_response(body)

    def read_event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            if piece := text_of(event["delta"]):
                self._streamed.add(_key(event))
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

    def _read_response(self, response: Json) -> None:
        self.reply_id, self.raw_usage, status = response.get("id"), response.get("usage"), response.get("status")
        if response.get("error") or status in ("failed", "cancelled"):
            raise ReportedError(response.get("error") or f"the response's status is {status}")
        for position, item in enumerate(response.get("output") or ()):
            names = [name for name in (item.get("id"), item.get("call_id")) if name]
            by_place = position in self._done and self._kinds.get(position) == item.get("type")
            if not (by_place or self._done.intersection(names)):  # What the stream did not bring.
                begun = [key for key in (*names, position) if key in self._streamed or key in self._open]
                self._end(begun[0] if begun else position, item)
        self.finish, self.ended = "length" if self._has_cut_item else "stop", True
        if status not in (None, "completed"):
            reason = (response.get("incomplete_details") or {}).get("reason")
            self.finish = _INCOMPLETE.get(reason, "length" if self.calls else "other")

    def _begin(self, item: Json) -> Part:
        if item.get("type") == "function_call":
            return self.open_call(item.get("call_id"), item.get("name"), {})
        return self.open_text({}) if item.get("type") == "message" else self.open_opaque({})

    def _end(self, key: Any, item: Json) -> None:
        self._done |= {key, item.get("id"), item.get("call_id")} - {None}
        self._kinds[key] = item.get("type")
        self._has_cut_item |= item.get("status") == "incomplete" and item.get("type") in ("function_call", "message")
        if key not in self._open:  # llama.cpp names a call by its `call_id` in one event and its `id` in another.
            key = next(
                (k for k, part in self._open.items() if part.call_id and part.call_id == item.get("call_id")), key
            )
        part, streamed = self._open.pop(key, None) or self._begin(item), key in self._streamed
        if item.get("type") == "function_call":
            if part.kind == "call":
                part.data = {name: value for name, value in item.items() if name not in _CALL_FIELDS and value}
            if not part.pieces and item.get("arguments"):
                self.arguments(part, item["arguments"])
            elif isinstance(item.get("arguments"), str) and item["arguments"]:
                part.pieces = [item["arguments"]]
        elif item.get("type") == "message":
            part.data = {name: item[name] for name in ("id", "status", "phase") if item.get(name)}
            for content in item.get("content") or ():
                if content.get("type") == "refusal":
                    self.refused = True
                    self.text(text_of(content.get("refusal")))
                elif not streamed and content.get("type") == "output_text":
                    self.text(text_of(content.get("text")))
        else:
            self.fill_opaque(part, {name: value for name, value in item.items() if value is not None})
            if item.get("type") == "reasoning" and not streamed:
                readable = item.get("summary") or item.get("content") or ()
                self.reasoning("\n\n".join(text_of(piece.get("text")) for piece in readable))

    def conclude(self) -> None:
        # With nothing stored, an item that only points at the server's copy is refused, and so is its follower's id.
        hollow = [
            part
            for part in self.parts
            if part.data.get("type") == "reasoning"
            and not (part.data.get("encrypted_content") or part.data.get("content"))
        ]
        for part in self.parts if hollow or self.answer is not None else ():
            if part.kind != "opaque":
                part.data.pop("id", None)
                part.data.pop("status", None)
        for part in hollow:
            part.data = {}

    def usage_from(self, usage: Json) -> Usage:
        details = usage.get("input_tokens_details")
        cached, written = count(details, "cached_tokens"), count(details, "cache_write_tokens")
        return Usage(count(usage, "input_tokens"), cached, written, count(usage, "output_tokens"))


def _key(event: Json) -> Any:
    index = event.get("output_index")
    if index is not None:
        return index
    item = event.get("item") or {}
    return event.get("item_id") or item.get("id") or item.get("call_id")
