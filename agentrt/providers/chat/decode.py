"""A Chat Completions reply, streamed or unstreamed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from attrs import evolve

from agentrt.core.hosted import HostedCall
from agentrt.core.media import Image
from agentrt.core.messages import ToolCall
from agentrt.core.usage import Usage
from agentrt.providers.blocks import Part
from agentrt.providers.counts import count, openai_usage
from agentrt.providers.decoder import Decoder, text_of
from agentrt.providers.failures import ReportedError
from agentrt.providers.finishes import finish_of
from agentrt.providers.target import Json

if TYPE_CHECKING:
    from agentrt.providers.chat.traces import Traces
    from agentrt.providers.traces import Mark, WrittenText

INLINE_REASONING = "inline_reasoning"
"""In a reply's echo: the reasoning that stood before its text, with its tags."""
_GROWING = ("text", "summary", "signature")


class ChatDecoder(Decoder):
    """Reads the first choice of a reply, in any of the variants that hosts and gateways send."""

    def setup(self) -> None:
        self._extra: Json = {}
        """Fields of the message that go back under the names they came in."""
        self._reasoning_field: str | None = None
        self._details: list[Json] = []
        self._is_unstreamed = False
        self._indexes: dict[Part, Any] = {}
        self._by_id: dict[str, Part] = {}
        self._by_index: dict[Any, Part] = {}
        self._traces: Traces | None = None
        name = self._target.name
        self._always_searches = "-search-preview" in name or "-search-api" in name
        """OpenAI's search models bill a search for every reply, and do not report it."""
        self.has_traces = self._always_searches
        self.awaits_host = bool(self._request.hosted_tools)  # This dialect does not say when a hosted call runs.

    def read_unstreamed(self, body: Json) -> None:
        if not body.get("choices"):
            if body.get("error") or "message" in body:
                raise ReportedError(body)
            raise ValueError("it has no choices; check base_url and the model's class")
        choice = body["choices"][0]
        self._is_unstreamed = True
        self._read_envelope(body)
        message = choice["message"] if not choice.get("error") else {}
        self._read_delta({**message, "tool_calls": None})
        for call in message.get("tool_calls") or ():  # Unstreamed calls are never joined, whatever their ids.
            self._grow_call(self._start_call(call), call)
        self._read_finish(choice)

    def read_event(self, event: Json) -> None:
        if self.reply_id is None or event.get("usage") or "error" in event or "x_groq" in event:
            self._read_envelope(event)
        choices = event.get("choices")
        if not choices and (event.get("object") == "error" or isinstance(event.get("message"), str)):
            raise ReportedError(event)
        for choice in choices or ():
            if choice.get("index"):
                continue
            if delta := choice.get("delta"):
                if self.finish == "stop" and (delta.get("content") or delta.get("tool_calls")):
                    self.finish = None  # The reply goes on, so it needs another end.
                if len(delta) == 1 and type(piece := delta.get("content")) is str and piece:
                    self.text(piece)
                else:
                    self._read_delta(delta)
            if choice.get("finish_reason") or "error" in choice:
                self._read_finish(choice)

    def read_done(self) -> None:
        self.ended = True

    def _read_envelope(self, body: Json) -> None:
        self.reply_id = body.get("id") or None
        groq = body.get("x_groq") or {}
        self.read_usage(body.get("usage") or groq.get("usage"))
        if self.raw_usage and ("server_tool_use_details" in self.raw_usage or "server_tool_use" in self.raw_usage):
            self.has_traces = True
        self.service_tier = body.get("service_tier") or self.service_tier
        if body.get("error"):
            raise ReportedError(body)
        if groq.get("error"):
            raise ReportedError(groq)

    def usage_from(self, usage: Json) -> Usage:
        prompt = count(usage, "prompt_tokens")
        counted = openai_usage(usage, prompt, usage.get("prompt_tokens_details"), count(usage, "completion_tokens"))
        if prompt:
            # Gemini's endpoint leaves thinking out of `completion_tokens`.
            rest = count(usage, "total_tokens") - counted.input_tokens
            if rest > counted.output_tokens:
                return evolve(counted, output_tokens=rest)
        return counted

    def _read_finish(self, choice: Json) -> None:
        native = choice.get("native_finish_reason")
        if "MALFORMED" in str(native):
            finish_of(native)  # It raises for a malformed call, which OpenRouter's own `finish_reason` does not show.
        if choice.get("error"):
            raise ReportedError(choice["error"])
        if reason := choice.get("finish_reason"):
            finish = finish_of(reason)
            if self.finish in (None, "stop"):
                self.finish = finish

    def _read_delta(self, delta: Json) -> None:
        content = delta.get("content")
        self._read_reasoning(delta)
        if type(content) is str:
            if content:
                self.text(content)
        elif content is not None:
            self._read_typed_parts(content)
        self._read_rest(delta)
        if delta.get("annotations") or "executed_tools" in delta or "images" in delta:
            self._traced().read(delta, self, is_unstreamed=self._is_unstreamed)

    def _traced(self) -> Traces:
        """What hosted tools have left so far. It is made when the first of that comes."""
        if self._traces is None:
            from agentrt.providers.chat.traces import Traces

            self.has_traces = True
            self._traces = Traces()
        return self._traces

    def hosted_calls(self) -> list[HostedCall]:
        return self._traced().calls(self.raw_usage)

    def searches(self) -> tuple[int, int]:
        has_searched = self._always_searches and bool(self.content_size or self.raw_usage)
        return self._traced().searches(self.raw_usage, has_searched=has_searched), 0

    def marks(self, written: WrittenText) -> Iterable[Mark]:
        return self._traced().marks(written.text)

    def take_images(self) -> list[Image]:
        return self._traced().images

    def _read_reasoning(self, delta: Json) -> None:
        name = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if (plain := delta.get(name)) and isinstance(plain, str):
            self._reasoning_field = name
            self.reasoning(plain)
        for detail in delta.get("reasoning_details") or ():
            self._merge_detail(detail)
            if not self._reasoning_field and (readable := detail.get("text") or detail.get("summary")):
                self.reasoning(text_of(readable))

    def _read_rest(self, delta: Json) -> None:
        if refusal := delta.get("refusal"):
            self.refused = True
            self.text(text_of(refusal))
        if extra := delta.get("extra_content"):
            self._extra["extra_content"] = extra
        calls = delta.get("tool_calls") or ()
        if (legacy := delta.get("function_call")) and not calls and (legacy.get("name") or legacy.get("arguments")):
            calls = [{"function": legacy}]
        for call in calls:
            self._grow_call(self._find_call(call), call)

    def _read_typed_parts(self, parts: list[Json]) -> None:
        for part in parts:
            if part.get("type") == "text":
                self.text(text_of(part.get("text")))
            elif part.get("type") in ("thinking", "reasoning"):
                inner = part.get("thinking") or part.get("summary") or ()
                if isinstance(inner, str):
                    inner = [{"text": inner}]
                for piece in inner:
                    self.reasoning(text_of(piece.get("text")))
                self.keep(part)
                kept = self._extra.setdefault("thinking_parts", [])
                if kept and isinstance(kept[-1].get("thinking"), list) and isinstance(part.get("thinking"), list):
                    kept[-1]["thinking"] += part["thinking"]
                else:
                    kept.append(part)

    def _merge_detail(self, detail: Json) -> None:
        """Streamed fragments of one detail share its type and index. An encrypted one comes in one piece."""
        self.content_size += 1 + sum(len(value) for value in detail.values() if isinstance(value, str))
        last = self._details[-1] if self._details else {}
        is_same_kind = last.get("type") == detail.get("type") and last.get("index") == detail.get("index")
        is_same_id = detail.get("id") in (None, last.get("id"))
        follows_signature = last.get("signature") and detail.get("text")
        is_fragment = not self._is_unstreamed and not detail.get("data")
        if not (last and is_fragment and is_same_kind and is_same_id) or follows_signature:
            last = {}
            self._details.append(last)
            self.keep(dict.fromkeys(detail))
        for key, value in detail.items():
            if key in _GROWING and isinstance(value, str):
                if value or key != "signature":
                    last.setdefault(key, []).append(value)
            elif value is not None:
                if not isinstance(value, str) and last.get(key) != value:
                    self.keep(value)
                last[key] = value

    def _find_call(self, call: Json) -> Part:
        """A known id continues its call, and a new one starts a call. Without an id, the index decides."""
        call_id = call.get("id")
        index = call.get("index")
        function = call.get("function") or {}
        part = self._by_index.get(index)
        if call_id and (part is None or part.call_id != call_id):
            part = self._by_id.get(call_id)
        if part is None and index is None and not call_id:
            part = next(reversed(self._indexes), None)
        # Hosts that repeat or omit ids show a new call by naming a function where the last call is over.
        if part is None or (function.get("name") and part.name and self._begins_anew(part, index, function)):
            part = self._start_call(call)
            self._indexes[part] = index
        self._by_index[index] = part
        if call_id:
            self._by_id[call_id] = part
        return part

    def _begins_anew(self, part: Part, index: Any, function: Json) -> bool:
        """Whether a delta that names a function starts another call, and does not continue `part`.

        It does if its index or name differs, or if it opens an object when `part` has a complete one already.
        """
        if index not in (None, self._indexes[part]) or self.offered.real_name(function["name"]) != part.name:
            return True
        arguments = function.get("arguments")
        opens = isinstance(arguments, dict) or (isinstance(arguments, str) and arguments.lstrip()[:1] == "{")
        if not opens:
            return False
        last = next((piece for piece in reversed(part.pieces) if piece.strip()), "")
        return last.rstrip()[-1:] == "}" and ToolCall.parse("", "", "".join(part.pieces)).malformed is None

    def _start_call(self, call: Json) -> Part:
        return self.open_call(call.get("id"), (call.get("function") or {}).get("name"), {})

    def _grow_call(self, part: Part, call: Json) -> None:
        function = call.get("function") or {}
        if not part.name and function.get("name"):
            self.name_call(part, text_of(function["name"]))
        if extra := call.get("extra_content"):
            self.keep(extra)
            part.data["extra_content"] = extra
        if (arguments := function.get("arguments")) is not None:
            self.arguments(part, arguments)

    def _drop_repeated_calls(self) -> None:
        """A gateway may stream one call twice, id and name included, or first with `{}` and then in full."""
        latest: dict[tuple[str, str, Any], Part] = {}
        for part, index in self._indexes.items():
            if not part.call_id or part.kind != "call":
                continue
            key = (part.call_id, part.name, index)
            earlier = latest.get(key)
            latest[key] = part
            if earlier is not None:
                first = ToolCall.parse("", "", "".join(earlier.pieces))
                second = ToolCall.parse("", "", "".join(part.pieces))
                if first.arguments in ({}, second.arguments):
                    self.drop(earlier)
                elif not second.arguments and second.malformed is None:
                    self.drop(part)
                    latest[key] = earlier

    def conclude(self) -> None:
        if len(self._indexes) > 1:
            self._drop_repeated_calls()
        if self.tags is not None and not (self._details or self._reasoning_field):
            inline = "".join(self.inline_reasoning)
            if self.tags.is_text:
                self._extra[INLINE_REASONING] = f"{self.tags.opening}{inline}{self.tags.closing}\n\n"
            else:
                self._extra["reasoning_content"] = inline
        if self._details:
            for detail in self._details:
                for key in _GROWING:
                    if isinstance(detail.get(key), list):
                        detail[key] = "".join(detail[key])
            self._extra["reasoning_details"] = self._details
        elif self._reasoning_field:
            self._extra[self._reasoning_field] = "".join(self._reasoning)
        if self._extra:
            self.open_opaque(self._extra)
