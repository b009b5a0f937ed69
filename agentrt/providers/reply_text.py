"""The text and reasoning of a reply, on their way from a host to the sink. No I/O."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentrt._util.jsonio import well_formed
from agentrt.core.request import Sink
from agentrt.providers.blocks import Part
from agentrt.providers.profile import ThinkTags
from agentrt.providers.think import Split, Tags, ThinkSplitter

if TYPE_CHECKING:
    from agentrt.providers.traces import Span, WrittenText


class ReplyText:
    """The base of `Decoder`. It splits off reasoning between tags, and knows which block each piece of text is in.

    It is a base class, and not an attribute, to spare every delta a call.
    """

    # Past 30 attributes in its dict, CPython reads each of an object's more slowly, which every delta would pay for.
    __slots__ = (
        "_half_pair", "_reasoning", "_sink", "_splitter", "_text", "_withheld", "_written", "content_size",
        "inline_reasoning", "parts", "tags",
    )  # fmt: skip

    def __init__(self, sink: Sink, think_tags: ThinkTags, withholds: bool) -> None:
        self._sink = sink
        self._text: list[str] = []
        self._written: list[str] = []
        """The pieces of text as they came, before anything was split off or withheld."""
        self._withheld: list[str] | None = [] if withholds else None
        """Plain text, while a call of the final-answer tool may yet replace it."""
        self._half_pair = ""
        self._reasoning: list[str] = []
        self._splitter = None if think_tags == "never" else ThinkSplitter(lone=think_tags == "lone")
        self.inline_reasoning: list[str] = []
        """The part of the reasoning that stood in the text, between `self.tags`."""
        self.tags: Tags | None = None
        """The tags round reasoning in the text, if there were any."""
        self.parts: list[Part] = []
        """Every block, in the order in which it began."""
        self.content_size = 0
        """Grows whenever the model has really produced something."""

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

    def _end_tags(self, *, ended_normally: bool) -> None:
        """Take what was held back as the possible start of a tag."""
        splitter = self._splitter
        if splitter is None or not self._written:
            return
        was_open = splitter.is_open
        self._split(splitter, splitter.flush())
        # A reply that ended normally would have closed its reasoning. So a tag that is still open was only the first
        # word of ordinary text, unless it is `<think>`.
        if was_open and self.tags and self.tags.opening != "<think>" and ended_normally:
            text = self.tags.opening + "".join(self.inline_reasoning)
            self.tags = None
            self._reasoning.clear()
            self._sink.discard()
            self.text(text)
            self._written.pop()  # The host wrote it only once.
