"""What every dialect's decoder shares: it pushes deltas to the sink, and builds the `Response`. No I/O."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal

from attrs import define, evolve, field

from agentrt._util.digits import dumps_written
from agentrt._util.json_size import MAX_VALUES, TOO_MANY_VALUES, count_values
from agentrt._util.jsonio import dumps, json_in, well_formed
from agentrt.core.hosted import HostedCall
from agentrt.core.media import Image
from agentrt.core.messages import Block, Echo, Finish, Response, ToolCall, new_call_id
from agentrt.core.request import Request, Sink
from agentrt.core.tool import Tool
from agentrt.core.usage import BYTES_PER_TOKEN, NO_USAGE, Usage
from agentrt.providers import counts, names
from agentrt.providers.arguments import without_repeats
from agentrt.providers.declarations import tool_schema
from agentrt.providers.history import RENAMED, Json, Target, mark_lifetime
from agentrt.providers.schemas import RULES
from agentrt.providers.think import Split, Tags, ThinkSplitter
from agentrt.providers.traces import Mark, Span, WrittenText

MAX_PARTS = 50_000
"""The most blocks and calls in one reply."""
_UNCOUNTED_BYTES = 2**16  # Most replies keep less than this, and so pay nothing for the limit on values.


@define(eq=False)
class Part:
    """A block of the reply, still growing."""

    kind: Literal["text", "call", "opaque"]
    """An `opaque` block is the host's own data, which goes back to it unread."""
    data: Json
    """The host's own fields, which go back with the block."""
    position: int = 0
    """For text, the index of its first piece among the reply's; for a call, its index among the calls."""
    call_id: str = ""
    """A call's id, or empty if the host gave none."""
    name: str = ""
    """The real name of the tool that is called."""
    pieces: list[str] = field(factory=list)
    """A call's arguments so far, as pieces of JSON text."""
    is_call: bool = False
    """True also for a call of the final-answer tool, whose kind is text."""
    first_written: int = 0
    """For text, the index of its first piece among those that the host wrote."""


class Decoder(ABC):
    """Builds one reply.

    A dialect's subclass reads the host's events in `read_event` and `read_unstreamed`, and reports what they hold by
    calling `text`, `reasoning`, `open_call`, `arguments` and `open_opaque`. Then `response` gives the reply.
    A subclass that sets `has_traces` is also asked for its `hosted_calls`, `searches`, `marks` and `take_images`.
    """

    # Past 30 attributes in its dict, CPython reads each of an object's more slowly, which every delta would pay for.
    __slots__ = (
        "_answer_tool", "_half_pair", "_kept_size", "_real_names", "_reasoning", "_request", "_sink", "_splitter",
        "_target", "_text", "_tools_by_name", "_values", "_withheld", "_written", "answer", "asked_format",
        "awaits_host", "calls", "content_size", "ended", "finish", "has_traces", "inline_reasoning", "parts", "paused",
        "raw_usage", "refused", "reply_id", "service_tier", "tags", "undecoded",
    )  # fmt: skip

    def __init__(self, request: Request, target: Target, sink: Sink, answer_tool: Tool | None) -> None:
        self._request = request
        self._target = target
        self._sink = sink
        self._answer_tool = answer_tool
        self._withheld: list[str] | None = None if answer_tool is None else []
        """Plain text, while a call of the final-answer tool may yet replace it."""
        self.answer: Part | None = None
        """The first call of the final-answer tool, whose arguments are the reply's text."""
        self.asked_format = request.response_format
        """The form of the answer. The model sets it, since `request` lacks one that is asked for in words."""
        self._real_names: dict[str, str] = {}
        self._tools_by_name: dict[str, Tool] = {}
        self._kept_size = 0
        self._values = 0
        self.undecoded = 0
        """How many bytes of an unstreamed reply have come and are not yet decoded."""
        self._text: list[str] = []
        self._written: list[str] = []
        """The pieces of text as they came, before anything was split off or withheld."""
        self._reasoning: list[str] = []
        think_tags = target.profile.think_tags
        self._splitter = None if think_tags == "never" else ThinkSplitter(lone=think_tags == "lone")
        self.inline_reasoning: list[str] = []
        """The part of the reasoning that stood in the text, between `self.tags`."""
        self.tags: Tags | None = None
        """The tags round reasoning in the text, if there were any."""
        self._half_pair = ""
        self.parts: list[Part] = []
        """Every block, in the order in which it began."""
        self.calls: list[Part] = []
        """The blocks that are calls of real tools."""
        self.content_size = 0
        """Grows whenever the model has really produced something."""
        self.ended = False
        """The stream's end marker has come."""
        self.finish: Finish | None = None
        """Why the reply ended, once the host has said so."""
        self.paused = False
        """The host stopped in mid turn, and another request lets the model go on."""
        self.refused = False
        """The model declined, in a field that is meant for that."""
        self.raw_usage: Json | None = None
        """The token counts, in the host's own form."""
        self.reply_id: str | None = None
        """The host's id for the reply, used if no header gives a request id."""
        self.service_tier: object = None
        """The host's word for the tier that served the request."""
        self.has_traces = False
        """The reply may have hosted calls, citations or images. No other reply pays for looking."""
        self.awaits_host = False
        """The host is running a call, so the model has reason to be silent."""
        self.setup()

    @abstractmethod
    def setup(self) -> None:
        """Set the dialect's own state."""

    @abstractmethod
    def usage_from(self, usage: Json) -> Usage:
        """Convert the dialect's token counts."""

    @abstractmethod
    def hosted_calls(self) -> Iterable[HostedCall]:
        """The calls that the host ran, in order."""

    @abstractmethod
    def searches(self) -> tuple[int, int]:
        """The billed searches so far, of the web and of files."""

    @abstractmethod
    def marks(self, written: WrittenText) -> Iterable[Mark]:
        """The citations, in order."""

    def take_images(self) -> list[Image]:
        """The images that the model made, taken out of the blocks that hold them."""
        return []

    def text_spans(self, written: WrittenText) -> dict[Part, Span]:
        """Where each block of plain text lies in the written text."""
        spans = {}
        end = len(written.text)
        for part in reversed(self.parts):
            if part.kind == "text" and not part.is_call:
                start = written.starts[min(part.first_written, len(self._written))]
                spans[part] = start, end
                end = start
        return spans

    def read_usage(self, usage: object) -> None:
        """Take the counts so far."""
        if usage and isinstance(usage, dict):
            if self.raw_usage is None:
                self.raw_usage = usage
            else:
                self.raw_usage = counts.merged(self.raw_usage, usage)

    @property
    def usage(self) -> Usage:
        """The tokens that the host has reported so far, and the searches."""
        usage = self.usage_from(self.raw_usage) if self.raw_usage is not None else NO_USAGE
        if usage.cache_write_tokens:
            usage = self._with_hours_writes(usage)
        if self.has_traces and any(searches := self.searches()):
            return evolve(usage, searches=searches[0], file_searches=searches[1])
        return usage

    def _with_hours_writes(self, usage: Usage) -> Usage:
        """Anthropic says for how long it wrote to the cache. Most gateways do not, so the request's marks decide."""
        by_lifetime = (self.raw_usage or {}).get("cache_creation")
        if isinstance(by_lifetime, dict):
            return evolve(usage, cache_write_1h_tokens=counts.count(by_lifetime, "ephemeral_1h_input_tokens"))
        if self._target.profile.cache_marks and mark_lifetime(self._request, self._target) == "1h":
            return evolve(usage, cache_write_1h_tokens=usage.cache_write_tokens)
        return usage

    def usage_so_far(self) -> Usage:
        """For a reply that failed: what was reported, or else a guess from a body that was never decoded."""
        usage = self.usage
        if usage is NO_USAGE and self.undecoded:
            return Usage(output_tokens=self.undecoded // BYTES_PER_TOKEN)
        return usage

    @abstractmethod
    def read_event(self, event: Json) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def read_unstreamed(self, body: Json) -> None:
        """Take a reply that was not streamed."""

    def read_done(self) -> None:
        """Take `[DONE]`, which marks a whole reply only in Chat Completions."""

    def conclude(self) -> None:
        """Called once, after the last event."""

    @property
    def size(self) -> int:
        """Roughly how many bytes the reply holds, for the limit on its size."""
        return self.content_size + self._kept_size

    def keep(self, data: object, *, progress: bool = False) -> None:
        """Count the host's own data against the reply's limits. A dialect calls this for all that it holds on to.

        With `progress`, the data is a sign of life from the model.
        """
        encoded = dumps(data)
        self._kept_size += len(encoded)
        if self._kept_size > _UNCOUNTED_BYTES:
            self._count(encoded)
        if progress:
            self.content_size += 1

    def _count(self, data: str | bytes) -> None:
        self._values += count_values(data)
        if self._values > MAX_VALUES:
            raise ValueError(TOO_MANY_VALUES)

    def _add(self, part: Part) -> Part:
        if len(self.parts) == MAX_PARTS:
            raise ValueError(f"it has more blocks and calls than the limit of {MAX_PARTS:,}")
        if part.data:
            self.keep(part.data)
        self.parts.append(part)
        return part

    def text(self, piece: str) -> None:
        """Take a piece of text. Reasoning between tags is split off, and the rest goes to the sink."""
        self.content_size += len(piece)
        self._written.append(piece)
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
            self._withheld.append(split.text)
        elif split.text:
            self._text_with_surrogates(split.text)

    def _take_back_text(self) -> None:
        self._sink.discard()
        self._text.clear()
        self._half_pair = ""
        for part in self.parts:
            if part.kind == "text":
                part.position = 0

    def _text_with_surrogates(self, piece: str) -> None:
        """A host may end one delta with half of a surrogate pair, and begin the next with the other."""
        piece = self._half_pair + piece
        self._half_pair = ""
        if "\ud800" <= piece[-1] <= "\udbff":
            self._half_pair = piece[-1]
            piece = piece[:-1]
        piece = well_formed(piece)
        self._text.append(piece)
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
        part = Part("text", extra, len(self._text))
        part.first_written = len(self._written)
        return self._add(part)

    def reopen_as_text(self, part: Part) -> None:
        """Text from here on belongs to a block that was opened as opaque."""
        part.kind = "text"
        part.position = len(self._text)
        part.first_written = len(self._written)

    def take_back_block(self, part: Part) -> str:
        """Make the newest text block opaque, and give its text. If that has streamed, the runtime discards it."""
        if self._splitter is not None:
            self._split(self._splitter, self._splitter.flush())
        text = "".join(self._text[part.position :])
        del self._text[part.position :]
        del self._written[part.first_written :]
        if not self._text:
            self._take_back_text()
        part.kind = "opaque"
        return text

    def open_opaque(self, data: Json) -> Part:
        """Begin a block of the host's own data. One that stays empty is not sent back."""
        return self._add(Part("opaque", data))

    def fill_opaque(self, part: Part, data: Json, *, progress: bool = True) -> None:
        """Set an opaque block's data. With `progress`, that counts as a sign of life from the model."""
        part.data = data
        self.keep(data, progress=progress)

    def drop(self, part: Part) -> None:
        """Forget a block that the provider says is incomplete."""
        self.parts.remove(part)
        if part in self.calls:
            self.calls.remove(part)
        elif part.kind == "text":
            del self._text[part.position :]
            if not part.is_call:
                del self._written[part.first_written :]

    def open_call(self, call_id: str | None, name: str | None, extra: Json) -> Part:
        """Begin a call, which goes back with `extra`. Its name may come later, through `name_call`."""
        part = self._add(Part("call", extra, len(self.calls), text_of(call_id), is_call=True))
        self.calls.append(part)
        self.name_call(part, text_of(name))
        return part

    def name_call(self, call: Part, name: str) -> None:
        """Set a call's name, as the model wrote it."""
        self.content_size += len(name)
        call.name = self.real_name(name)
        if self._answer_tool is not None and call.name == self._answer_tool.name:
            # It becomes text, and only a signature is worth keeping. Of two answers, the first counts.
            self.calls.remove(call)
            call.kind = "text"
            call.position = len(self._text)
            signature = call.data.get("thoughtSignature")
            call.data = {"thoughtSignature": signature, "functionCall": {}} if signature else {}
            self.answer = self.answer or call

    def real_name(self, written: str) -> str:
        """The name of the offered tool that the model meant by `written`."""
        return names.real_name(written, self._request.tools, self._real_names)

    def arguments(self, call: Part, value: Any) -> None:
        """Take a piece of a call's JSON text, or its arguments already parsed."""
        piece = value if isinstance(value, str) else dumps_written(value).decode()
        self.content_size += len(piece)
        call.pieces.append(piece)
        if call.kind == "call":
            self._sink.tool_call(call.position, call.name, well_formed(piece))
        elif call is self.answer and piece:
            self._text_with_surrogates(piece)

    def response(self, request_id: str | None, cost_usd: float | None) -> Response:
        """The reply, once it has ended. The arguments are what the headers said."""
        if self._splitter is not None and self._written:
            self._end_tags(self._splitter)
        if self.size > MAX_VALUES:  # Each value takes a byte at least.
            self._count_written()
        self.conclude()
        self._end_text()
        calls = tuple([self._call(part) for part in self.calls])
        finish = self.finish or "stop"
        if self.refused:
            finish = "content_filter"
        elif finish == "other" and not self.paused and any(not any(call.pieces) for call in self.calls):
            finish = "length"  # It stopped for an unknown reason, and a call has no arguments yet.
        elif calls and finish in ("stop", "other") and not self.paused:
            finish = "tool_calls"
        elif finish == "tool_calls" and not calls and self.answer is not None:
            finish = "stop"
        text = "".join(self._text)
        reasoning = well_formed("".join(self._reasoning))
        if not request_id:
            request_id = self.reply_id if isinstance(self.reply_id, str) else None
        elif not request_id.isascii():  # aiohttp gives a surrogate for each byte of a header that is not UTF-8.
            request_id = well_formed(request_id)
        if self.raw_usage is not None and (billed := counts.reported_cost(self.raw_usage)) is not None:
            cost_usd = billed
        model = self._target.name
        images = self.take_images() if self.has_traces else ()
        echo = self._echo()
        response = Response(
            text, reasoning, calls, finish, self.usage, model, request_id, echo, self.paused, cost_usd=cost_usd
        )
        if not self.has_traces:
            return response
        written = WrittenText(self._written)
        marks = self.marks(written)
        if self.answer is not None:  # The text is the call's arguments, and the cited text was withheld.
            marks = (mark._replace(span=None) for mark in marks)
        return evolve(
            response, citations=written.citations(marks, text), hosted_calls=self.hosted_calls(), media=images
        )

    def _count_written(self) -> None:
        """Count the JSON that the model wrote as text, before anything parses it."""
        for part in self.parts:
            if part.is_call:
                arguments = "".join(part.pieces)
                self._count(arguments)
                if part.name == "call_tool":  # It carries a deferred tool's arguments as text.
                    self._count(str(ToolCall.parse("", "", arguments).arguments.get("arguments")))
        form = self.asked_format
        if form is not None and form.kind != "text" and self.answer is None:
            self._count(json_in("".join(self._withheld or self._text)))

    def _end_tags(self, splitter: ThinkSplitter) -> None:
        was_open = splitter.is_open
        self._split(splitter, splitter.flush())
        # A reply that ended normally would have closed its reasoning. So a tag that is still open was only the first
        # word of ordinary text, unless it is `<think>`.
        if was_open and self.tags and self.tags.opening != "<think>" and self.finish == "stop" and not self.calls:
            text = self.tags.opening + "".join(self.inline_reasoning)
            self.tags = None
            self._reasoning.clear()
            self._sink.discard()
            self.text(text)
            self._written.pop()  # The host wrote it only once.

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
            if not self._tools_by_name:
                self._tools_by_name = {tool.name: tool for tool in self._request.tools}
            if (tool := self._tools_by_name.get(tool_name)) is not None:
                return tool_schema(tool, profile).renamed
        return {}

    def _echo(self) -> Echo | None:
        """What must go back to this host with the reply: the order of its blocks, and the host's own fields."""
        if not [part for part in self.parts if part.data]:
            if not (self.calls or self.paused):
                return None
            if len(self.parts) == len(self.calls):
                return _plain_calls(self._target.origin, len(self.calls))
        blocks = []
        end = len(self._text)
        first_text = next((part for part in self.parts if part.kind == "text"), None)
        for part in reversed(self.parts):
            length = 0
            if part.kind == "opaque" and not part.data:
                continue
            if part.kind == "text":
                start = 0 if part is first_text else part.position
                length = sum(map(len, self._text[start:end]))
                end = start
            blocks.append(Block(part.kind, part.data, length))
        return Echo(self._target.origin, tuple(reversed(blocks)))


@lru_cache(maxsize=256)
def _plain_calls(origin: str, calls: int) -> Echo:
    """Most replies have one of a few such echoes, so they share them."""
    return Echo(origin, (Block("call"),) * calls)


def text_of(value: Any) -> str:
    """A field as text: `None` is empty, and an integer is its digits. Raises `TypeError` for any other type."""
    if type(value) is str:
        return value
    if not isinstance(value, int | None):
        raise TypeError(f"expected text, not {type(value).__name__}")
    return "" if value is None else str(value)
