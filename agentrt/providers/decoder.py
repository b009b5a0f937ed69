"""What every dialect's decoder shares: it pushes deltas to the sink, and builds the `Response`. No I/O."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from attrs import evolve

from agentrt._util.digits import dumps_written
from agentrt._util.json_size import MAX_VALUES, TOO_MANY_VALUES, count_values
from agentrt._util.jsonio import dumps, json_in, well_formed
from agentrt.core.hosted import HostedCall
from agentrt.core.media import Image
from agentrt.core.messages import JUST_DECODED, Finish, Response, ToolCall
from agentrt.core.request import AnswerFormat, Request, Sink
from agentrt.core.tool import Tool
from agentrt.core.usage import BYTES_PER_TOKEN, NO_USAGE, Usage
from agentrt.providers import counts
from agentrt.providers.blocks import Part, echo_of
from agentrt.providers.calls import Offered
from agentrt.providers.prompt_cache import mark_lifetime
from agentrt.providers.reply_text import ReplyText
from agentrt.providers.target import Json, Target

if TYPE_CHECKING:
    from agentrt.providers.traces import Mark, WrittenText

MAX_PARTS = 50_000
"""The most blocks and calls in one reply."""
_UNCOUNTED_BYTES = 2**16  # Most replies keep less than this, and so pay nothing for the limit on values.


class Decoder(ReplyText, ABC):
    """Builds one reply.

    A dialect's subclass reads the host's events in `read_event` and `read_unstreamed`, and reports what they hold by
    calling `text`, `reasoning`, `open_call`, `arguments` and `open_opaque`. Then `response` gives the reply.
    A subclass that sets `has_traces` is also asked for its `hosted_calls`, `searches`, `marks` and `take_images`.
    """

    OBJECT_ARGUMENTS = re.compile(rb'"arguments"\s*:\s*\{')
    """Finds a call's arguments in an event that holds them as an object, and not as text."""

    __slots__ = (  # For speed, as in the base class.
        "_answer_tool", "_asked_format", "_kept_size", "_request", "_target", "_values", "answer", "awaits_host",
        "calls", "ended", "finish", "has_traces", "offered", "paused", "raw_usage", "refused", "reply_id",
        "service_tier", "undecoded",
    )  # fmt: skip

    def __init__(
        self, request: Request, target: Target, sink: Sink, answer_tool: Tool | None, asked_format: AnswerFormat | None
    ) -> None:
        """`request` is as it was encoded, so it lacks an `asked_format` that went as a tool or in words."""
        super().__init__(sink, target.profile.think_tags, answer_tool is not None)
        self._request = request
        self._target = target
        self._answer_tool = answer_tool
        self._asked_format = asked_format
        self._kept_size = 0
        self._values = 0
        self.offered = Offered(request.tools, target.profile)
        """The tools that the reply may call."""
        self.calls: list[Part] = []
        """The blocks that are calls of real tools."""
        self.answer: Part | None = None
        """The first call of the final-answer tool, whose arguments are the reply's text."""
        self.undecoded = 0
        """How many bytes of an unstreamed reply have come and are not yet decoded."""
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
    def read_event(self, event: Json) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def read_unstreamed(self, body: Json) -> None:
        """Take a reply that was not streamed."""

    def read_done(self) -> None:
        """Take `[DONE]`, which marks a whole reply only in Chat Completions."""

    def conclude(self) -> None:
        """Called once, after the last event."""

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
            of_web, of_files = searches
            return evolve(usage, searches=of_web, file_searches=of_files)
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

    def open_text(self, extra: Json) -> Part:
        """Text from here on belongs to a new block, which goes back with `extra`."""
        part = Part("text", extra, len(self._text))
        part.first_written = len(self._written)
        return self._add(part)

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
        call.name = self.offered.real_name(name)
        if self._answer_tool is not None and call.name == self._answer_tool.name:
            # It becomes text, and only a signature is worth keeping. Of two answers, the first counts.
            self.calls.remove(call)
            call.kind = "text"
            call.position = len(self._text)
            signature = call.data.get("thoughtSignature")
            call.data = {"thoughtSignature": signature, "functionCall": {}} if signature else {}
            self.answer = self.answer or call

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
        self._end_tags(ended_normally=self.finish == "stop" and not self.calls)
        if self.size > MAX_VALUES:  # Each value takes a byte at least.
            self._count_written()
        self.conclude()
        self._end_text()
        calls = tuple([self.offered.call(part) for part in self.calls])
        finish = self._final_finish()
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
        echo = echo_of(self.parts, self._text, self._target.origin, paused=self.paused)
        response = Response(
            text, reasoning, calls, finish, self.usage, model, request_id, echo, self.paused, cost_usd=cost_usd
        )
        if not self.has_traces:
            response.memo[JUST_DECODED] = True
            return response
        from agentrt.providers.traces import WrittenText

        written = WrittenText(self._written)
        marks = self.marks(written)
        if self.answer is not None:  # The text is the call's arguments, and the cited text was withheld.
            marks = (mark._replace(span=None) for mark in marks)
        return evolve(
            response, citations=written.citations(marks, text), hosted_calls=self.hosted_calls(), media=images
        )

    def _final_finish(self) -> Finish:
        """Why the reply ended. What it holds counts for more than the host's word."""
        finish = self.finish or "stop"
        if self.refused:
            return "content_filter"
        if finish == "other" and not self.paused and any(not any(call.pieces) for call in self.calls):
            return "length"  # It stopped for an unknown reason, and a call has no arguments yet.
        if self.calls and finish in ("stop", "other") and not self.paused:
            return "tool_calls"
        if finish == "tool_calls" and not self.calls and self.answer is not None:
            return "stop"
        return finish

    def _count_written(self) -> None:
        """Count the JSON that the model wrote as text, before anything parses it."""
        for part in self.parts:
            if part.is_call:
                arguments = "".join(part.pieces)
                self._count(arguments)
                if part.name == "call_tool":  # It carries a deferred tool's arguments as text.
                    self._count(str(ToolCall.parse("", "", arguments).arguments.get("arguments")))
        form = self._asked_format
        if form is not None and form.kind != "text" and self.answer is None:
            self._count(json_in("".join(self._withheld or self._text)))

    def _end_text(self) -> None:
        if self.answer is not None and self.finish in ("stop", "tool_calls", None):
            answer = self.offered.arguments_text(self.answer) or "{}"
            if answer != "".join(self.answer.pieces):
                self._take_back_text()
                self._text_with_surrogates(answer)
        elif self.answer is None and (withheld := "".join(self._withheld or ())):
            self._text_with_surrogates(withheld)
        if self._half_pair:
            self._text.append("\ufffd")
            self._sink.text("\ufffd")


def text_of(value: Any) -> str:
    """A field as text: `None` is empty, and an integer is its digits. Raises `TypeError` for any other type."""
    if type(value) is str:
        return value
    if not isinstance(value, int | None):
        raise TypeError(f"expected text, not {type(value).__name__}")
    return "" if value is None else str(value)
