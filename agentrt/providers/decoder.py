"""What every dialect's decoder shares: it pushes deltas to the sink, and builds the `Response`. No I/O."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, Literal

from attrs import define, field

from agentrt._util.jsonio import dumps, well_formed
from agentrt.core.messages import Block, Echo, Finish, Response, ToolCall, new_call_id
from agentrt.core.request import Request, Sink
from agentrt.core.tool import Tool
from agentrt.core.usage import BYTES_PER_TOKEN, NO_USAGE, Usage
from agentrt.providers import counts, names
from agentrt.providers.arguments import without_repeats
from agentrt.providers.declarations import tool_schema
from agentrt.providers.history import RENAMED, Json, Target
from agentrt.providers.schemas import RULES
from agentrt.providers.think import Split, Tags, ThinkSplitter

_PART_SIZE = 256  # What a part counts against the reply's size limit, however empty.


@define(eq=False)
class Part:
    """A block of the reply, still growing."""

    kind: Literal["text", "call", "opaque"]
    data: Json
    position: int = 0
    """For text, its first piece's place in the answer; for a call, its place among the calls."""
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(factory=list)
    is_call: bool = False
    """True also for a call of the final-answer tool, whose kind is text."""


class Decoder(ABC):
    def __init__(self, request: Request, target: Target, sink: Sink, answer_tool: Tool | None) -> None:
        self._request, self._target, self._sink = request, target, sink
        self._answer_tool = answer_tool
        self._withheld: list[str] | None = None if answer_tool is None else []
        """Plain text, while a call of the final-answer tool may yet replace it."""
        self.answer: Part | None = None
        self._opaque_size = 0
        self.undecoded = 0
        """Bytes of a reply in one piece that have come, and have not been read."""
        self._text: list[str] = []
        self._reasoning: list[str] = []
        think_tags = target.profile.think_tags
        self._splitter = None if think_tags == "never" else ThinkSplitter(lone=think_tags == "lone")
        self.inline_reasoning: list[str] = []
        """The part of the reasoning that stood in the text, between `self.tags`."""
        self.tags: Tags | None = None
        self._half_pair = ""
        self.parts: list[Part] = []
        self.calls: list[Part] = []
        self.content_size = 0
        """Grows whenever the model has really produced something."""
        self.ended = False
        """The stream's end marker has come."""
        self.finish: Finish | None = None
        self.paused = self.refused = False
        self.raw_usage: Json | None = None
        self.reply_id: str | None = None
        self.service_tier: object = None
        self.setup()

    @abstractmethod
    def setup(self) -> None:
        """Set the dialect's own state."""

    @abstractmethod
    def usage_from(self, usage: Json) -> Usage: ...

    def read_usage(self, usage: object) -> None:
        """Take the counts so far."""
        if usage and isinstance(usage, dict):
            self.raw_usage = usage if self.raw_usage is None else counts.merged(self.raw_usage, usage)

    @property
    def usage(self) -> Usage:
        return self.usage_from(self.raw_usage) if self.raw_usage is not None else NO_USAGE

    def usage_so_far(self) -> Usage:
        """For a reply that failed: what was reported, or else a guess from a body that was never decoded."""
        return (
            Usage(output_tokens=self.undecoded // BYTES_PER_TOKEN)
            if self.usage is NO_USAGE and self.undecoded
            else self.usage
        )

    @abstractmethod
    def read_event(self, event: Json) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def read_whole(self, body: Json) -> None:
        """Take a reply that came in one piece."""

    def read_done(self) -> None:
        """Take `[DONE]`, which marks a whole reply only in Chat Completions."""

    def conclude(self) -> None:
        """Called once, after the last event."""

    @property
    def size(self) -> int:
        return self.content_size + self._opaque_size + _PART_SIZE * len(self.parts)

    def text(self, piece: str) -> None:
        self.content_size += len(piece)
        if self._splitter is not None:
            self._split(self._splitter, self._splitter.feed(piece))
        elif self._withheld is not None:
            self._withheld.append(piece)
        elif self._half_pair or not piece.isascii():
            self._text_with_surrogates(piece)
        else:
            self._text.append(piece)
            self._sink.text(piece)

    def _split(self, splitter: ThinkSplitter, split: Split) -> None:
        self.tags = splitter.tags
        if splitter.done:
            self._splitter = None
        if split.takes_back and self._withheld is not None:
            self._withheld.clear()
        elif split.takes_back:
            self._take_back_text()
        if split.reasoning:
            self.inline_reasoning.append(split.reasoning)
            self._add_reasoning(split.reasoning)
        if self._withheld is not None:
            self._withheld.append(split.answer)
        elif split.answer:
            self._text_with_surrogates(split.answer)

    def _take_back_text(self) -> None:
        self._sink.discard()
        self._text.clear()
        self._half_pair = ""
        for part in self.parts:
            if part.kind == "text":
                part.position = 0

    def _text_with_surrogates(self, piece: str) -> None:
        """A host may end one delta with half of a surrogate pair, and begin the next with the other."""
        piece, self._half_pair = self._half_pair + piece, ""
        if "\ud800" <= piece[-1] <= "\udbff":
            piece, self._half_pair = piece[:-1], piece[-1]
        self._text.append(piece := well_formed(piece))
        self._sink.text(piece)

    def reasoning(self, piece: str) -> None:
        """Take reasoning that came in a field of its own. The host has then left none in the text."""
        if self._splitter is not None and self._splitter.tags is None:
            self._splitter.lone = False
            self._split(self._splitter, self._splitter.flush())
        self.content_size += len(piece)
        self._add_reasoning(piece)

    def _add_reasoning(self, piece: str) -> None:
        self._reasoning.append(piece)
        self._sink.reasoning(well_formed(piece))

    def open_text(self, extra: Json) -> Part:
        """Text from here on belongs to a new block, which goes back with `extra`."""
        self.parts.append(part := Part("text", extra, len(self._text)))
        return part

    def reopen_as_text(self, part: Part) -> None:
        """Text from here on belongs to a block that was opened as opaque."""
        part.kind = "text"
        part.position = len(self._text)

    def take_back_block(self, part: Part) -> str:
        """Make the newest text block opaque, and give its text. If that has streamed, the runtime discards it."""
        if self._splitter is not None:
            self._split(self._splitter, self._splitter.flush())
        text = "".join(self._text[part.position :])
        del self._text[part.position :]
        if not self._text:
            self._take_back_text()
        part.kind = "opaque"
        return text

    def open_opaque(self, data: Json) -> Part:
        self.parts.append(part := Part("opaque", data))
        return part

    def fill_opaque(self, part: Part, data: Json, *, progress: bool = True) -> None:
        part.data = data
        self._opaque_size += len(dumps(data))
        self.content_size += progress

    def drop(self, part: Part) -> None:
        """Forget a block that the provider says is incomplete."""
        self.parts.remove(part)
        if part in self.calls:
            self.calls.remove(part)
        elif part.kind == "text":
            del self._text[part.position :]

    def open_call(self, call_id: str | None, name: str | None, extra: Json) -> Part:
        part = Part("call", extra, len(self.calls), text_of(call_id), is_call=True)
        self.parts.append(part)
        self.calls.append(part)
        self.name_call(part, text_of(name))
        return part

    def name_call(self, call: Part, name: str) -> None:
        self.content_size += len(name)
        call.name = self.real_name(name)
        if self._answer_tool is not None and call.name == self._answer_tool.name:
            # It becomes text, and only a signature is worth keeping. Of two answers, the first counts.
            self.calls.remove(call)
            call.kind, call.position = "text", len(self._text)
            signature = call.data.get("thoughtSignature")
            call.data = {"thoughtSignature": signature, "functionCall": {}} if signature else {}
            self.answer = self.answer or call

    def real_name(self, written: str) -> str:
        return names.real_name(written, self._request.tools)

    def arguments(self, call: Part, value: Any) -> None:
        """Take a piece of a call's JSON text, or its arguments already parsed."""
        piece = value if isinstance(value, str) else dumps(value).decode()
        self.content_size += len(piece)
        call.pieces.append(piece)
        if call.kind == "call":
            self._sink.tool_call(call.position, call.name, well_formed(piece))
        elif call is self.answer and piece:
            self._text_with_surrogates(piece)

    def response(self, request_id: str | None, cost_usd: float | None) -> Response:
        """The reply, once it has ended. The arguments are what the headers said."""
        if self._splitter is not None:
            self._end_tags(self._splitter)
        self.conclude()
        self._end_text()
        calls = tuple([self._call(part) for part in self.calls])
        finish = "content_filter" if self.refused else self.finish or "stop"
        if finish == "other" and not self.paused and any(not any(call.pieces) for call in self.calls):
            finish = "length"  # It stopped for an unknown reason, and a call may lack what was to come.
        elif calls and finish in ("stop", "other") and not self.paused:
            finish = "tool_calls"
        elif finish == "tool_calls" and not calls and self.answer is not None:
            finish = "stop"
        text, reasoning = "".join(self._text), well_formed("".join(self._reasoning))
        request_id = request_id or (self.reply_id if isinstance(self.reply_id, str) else None)
        if self.raw_usage is not None and (billed := counts.reported_cost(self.raw_usage)) is not None:
            cost_usd = billed
        model, echo = self._target.name, self._echo()
        return Response(
            text, reasoning, calls, finish, self.usage, model, request_id, echo, self.paused, cost_usd=cost_usd
        )

    def _end_tags(self, splitter: ThinkSplitter) -> None:
        was_open = splitter.is_open
        self._split(splitter, splitter.flush())
        # Any tag but `<think>` may be an answer's own first word, and a complete reply would have closed it.
        if was_open and self.tags and self.tags.opening != "<think>" and self.finish == "stop" and not self.calls:
            text = self.tags.opening + "".join(self.inline_reasoning)
            self.tags = None
            self._reasoning.clear()
            self._sink.discard()
            self.text(text)

    def _end_text(self) -> None:
        if self.answer is not None and self.finish in ("stop", "tool_calls", None):
            answer = self._arguments_text(self.answer) or "{}"
            if answer != "".join(self.answer.pieces):
                self._take_back_text()
                self._text_with_surrogates(answer)
        elif self.answer is None and (withheld := "".join(self._withheld or ())):
            self._text_with_surrogates(withheld)
        if self._half_pair:
            self._text.append("\ufffd")
            self._sink.text("\ufffd")

    def _call(self, part: Part) -> ToolCall:
        call_id = part.call_id or new_call_id()
        call = ToolCall.parse(call_id, part.name, well_formed("".join(part.pieces)))
        renamed = self._renamed(part.name)
        if call.malformed is None and not renamed:
            return call
        if renamed:
            part.data[RENAMED] = renamed
        return ToolCall.parse(call_id, part.name, well_formed(self._arguments_text(part)))

    def _arguments_text(self, part: Part) -> str:
        text = "".join(part.pieces)
        if ToolCall.parse("", "", text).malformed is not None:
            text = without_repeats(part.pieces)
        return names.with_real_properties(text, self._renamed(part.name))

    def _renamed(self, tool_name: str) -> dict[str, str]:
        profile = self._target.profile
        if RULES[profile.schema_rules].property_names is not None:
            for tool in self._request.tools:
                if tool.name == tool_name:
                    return tool_schema(tool, profile).renamed
        return {}

    def _echo(self) -> Echo | None:
        if not (self.calls or self.paused or any(part.data for part in self.parts)):
            return None
        if len(self.parts) == len(self.calls) and not any(part.data for part in self.parts):
            return _plain_calls(self._target.origin, len(self.calls))
        blocks, end = [], len(self._text)
        first_text = next((part for part in self.parts if part.kind == "text"), None)
        for part in reversed(self.parts):
            length = 0
            if part.kind == "opaque" and not part.data:
                continue
            if part.kind == "text":
                start = 0 if part is first_text else part.position
                length, end = sum(map(len, self._text[start:end])), start
            blocks.append(Block(part.kind, part.data, length))
        return Echo(self._target.origin, tuple(reversed(blocks)))


@lru_cache(maxsize=256)
def _plain_calls(origin: str, calls: int) -> Echo:
    """Most replies have one of a few such echoes, so they share them."""
    return Echo(origin, (Block("call"),) * calls)


def text_of(value: Any) -> str:
    if type(value) is str:
        return value
    if not isinstance(value, int | None):
        raise TypeError(f"expected text, not {type(value).__name__}")
    return "" if value is None else str(value)
