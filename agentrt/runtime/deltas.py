"""Deltas are provisional. Whatever layers do, a reader that honours `AttemptDiscarded` ends with the reply's text."""

from __future__ import annotations

from collections.abc import Callable
from time import time

from agentrt._util.jsonio import dumps
from agentrt.core.events import (
    AttemptDiscarded,
    Cited,
    Event,
    HostedToolUsed,
    MediaMade,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
)
from agentrt.core.messages import Response, ToolCall
from agentrt.core.request import TURN, Request
from agentrt.core.usage import NO_USAGE
from agentrt.history.estimate import text_tokens
from agentrt.runtime.emitter import Emitter
from agentrt.schema.values import to_plain

_CARRIER = "call_tool"
"""The tool that carries the calls of deferred tools. A call of it is shown when it is complete, under its own name."""


class AttemptSink:
    """The `Sink` of one attempt. It hands deltas to the reader, and keeps them to know what was shown."""

    def __init__(self, emitter: Emitter, attempt: int, wanted: bool) -> None:
        self._emitter = emitter
        self.attempt = attempt
        """The number that its deltas carry. It changes if the model discards them and starts again."""
        self._reader = emitter.reader if wanted else None
        self.wanted = self._reader is not None
        """Whether a reader gets these deltas."""
        self._text: list[str] = []
        self._other: list[str] = []
        """The pieces of reasoning and of tool calls, for the estimate of tokens."""
        self._showed_other = False
        self._held: tuple[int, ...] = ()
        """The indexes of the calls that are shown only when the reply ends."""
        self.sent = True
        """Whether the request may have reached the host. The model clears it if it knows better."""
        self.searched = NO_USAGE
        """The searches that the model had seen when it was cancelled."""
        self.began = False
        """Whether the model has said that it is producing."""
        self.closed = False
        """The attempt has ended or was withdrawn, so no more deltas are shown."""
        self.response: Response | None = None
        """The attempt's reply, once it has one."""

    def text(self, piece: str) -> None:
        """Take a piece of the reply's text."""
        if piece and not self.closed:
            self._text.append(piece)
            if (reader := self._reader) is not None:
                emitter = self._emitter
                emitter.seq += 1
                reader.push(TextDelta(emitter.run_id, emitter.parent_run_id, emitter.seq, time(), self.attempt, piece))

    def reasoning(self, piece: str) -> None:
        """Take a piece of reasoning. The reader sees it only if it captures `model_io`."""
        self._other.append(piece)
        if piece and self._reader is not None and self._reader.capture.model_io:
            self._show(ReasoningDelta, piece)

    def tool_call(self, index: int, name: str, piece: str) -> None:
        """Take a piece of the arguments of call number `index`. The reader sees it only if it captures `tool_io`."""
        self._other.append(piece or name)
        if self._reader is None or not self._reader.capture.tool_io:
            return
        if name != _CARRIER:
            self._show(ToolCallDelta, index, name, piece)
        elif index not in self._held:
            self._held += (index,)

    def show_call(self, index: int, call: ToolCall) -> None:
        """Show a complete call in one piece."""
        self._show(ToolCallDelta, index, call.name, call.malformed or dumps(call.arguments).decode())

    def discard(self) -> None:
        """Withdraw the deltas so far. Later ones come under a new number."""
        if self.shown and not self.closed:
            emitter = self._emitter
            emitter.emit(AttemptDiscarded, self.attempt)
            self.attempt = emitter.next_attempt()  # A reader drops every delta of a discarded number, later ones too.
        self._text = []
        self._showed_other = False
        self._held = ()

    async def drain(self) -> None:
        """Wait while the reader's buffer is full."""
        if self._reader is not None:
            await self._reader.room()

    def _show(self, kind: type[ReasoningDelta | ToolCallDelta], *fields: object) -> None:
        if not self.closed and self._reader is not None:
            self._showed_other = True
            self._send(kind, *fields)

    def _send(self, kind: Callable[..., Event], *fields: object) -> None:
        """Give an event of this attempt to the reader alone."""
        if (reader := self._reader) is not None:
            emitter = self._emitter
            emitter.seq += 1
            reader.push(kind(emitter.run_id, emitter.parent_run_id, emitter.seq, time(), self.attempt, *fields))

    def close(self, response: Response | None) -> None:
        """End the attempt with its reply, or with `None` if it failed."""
        if self._held and response is not None:
            for index, call in enumerate(response.tool_calls):
                if index in self._held:
                    self.show_call(index, call)
        self.closed = True
        self.response = response

    def conclude(self, reply: Response) -> None:
        """The deltas stand, since `reply` is the turn's. What goes with its text is sent now."""
        if reply.citations:
            self._send(Cited, reply.citations)
        for media in reply.media:
            self._send(MediaMade, media)

    @property
    def shown(self) -> bool:
        """Whether the reader was sent any delta under the present number."""
        return self.wanted and bool(self._text or self._showed_other)

    @property
    def needs_withdrawing(self) -> bool:
        """Whether the reader has anything of it: deltas, or hosted calls, which are never held back."""
        return self.shown or bool(self.response and self.response.hosted_calls)

    def repeat_hosted_calls(self, reply: Response, *, with_input: bool) -> None:
        """Give the reader alone the hosted calls of a reply that is replayed under a new number."""
        for call in reply.hosted_calls:
            self._send(HostedToolUsed, call.kind, to_plain(call.input) if with_input else None)

    def shown_text(self) -> str:
        """The text that the reader was sent under the present number."""
        return "".join(self._text) if self.wanted else ""

    def tokens(self) -> int:
        """An estimate of the output so far, for an attempt that fails before it reports its usage."""
        return text_tokens("".join(self._text + self._other))

    def produced(self, reply: Response) -> bool:
        """Whether `reply` has the same text, reasoning and calls as this attempt's."""
        own = self.response
        if own is reply:
            return True
        if own is None:
            return False
        return own.text == reply.text and own.reasoning == reply.reasoning and own.tool_calls == reply.tool_calls


class Deltas:
    """The attempts of the turn in progress."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._sinks: list[AttemptSink] = []

    def open(self, request: Request) -> AttemptSink:
        """A sink for a new attempt. If it is for the turn, the turn's attempts that have ended are withdrawn."""
        emitter = self._emitter
        is_turn = request.purpose == TURN
        sink = self._new_sink(emitter.next_attempt(), is_turn and not request.hold_deltas)
        if is_turn and emitter.reader is not None:
            for earlier in [earlier for earlier in self._sinks if earlier.closed]:
                self.discard(earlier)
            self._sinks.append(sink)
        return sink

    def _new_sink(self, attempt: int, wanted: bool) -> AttemptSink:
        return AttemptSink(self._emitter, attempt, wanted)

    def shown(self) -> list[int]:
        """The numbers of the attempts whose deltas the reader has, and may yet have to drop."""
        return [sink.attempt for sink in self._sinks if sink.needs_withdrawing]

    def discard(self, sink: AttemptSink) -> None:
        """Withdraw an attempt. `AttemptDiscarded` is emitted only if the reader was sent any of it."""
        if sink in self._sinks:
            self._sinks.remove(sink)
            sink.closed = True
            if sink.needs_withdrawing:
                self._emitter.emit(AttemptDiscarded, sink.attempt)

    def discard_all(self, keep: AttemptSink | None = None) -> None:
        """End the turn, and withdraw each of its attempts but `keep`."""
        for sink in [sink for sink in self._sinks if sink is not keep]:
            self.discard(sink)
        self._sinks.clear()

    def conclude(self, reply: Response) -> None:
        """Keep the attempt that streamed `reply`, and withdraw the rest. If none streamed it, replay it."""
        emitter = self._emitter
        if emitter.reader is None:
            return
        source = next((sink for sink in self._sinks if sink.produced(reply)), None)
        if source is not None and source.shown and source.shown_text() == reply.text:
            self.discard_all(keep=source)
            source.conclude(reply)
            return
        if source is None or source.shown:
            self.discard_all()
            replay = self._new_sink(emitter.next_attempt(), wanted=True)
            replay.repeat_hosted_calls(reply, with_input=emitter.reader.capture.tool_io)
        else:
            self.discard_all(keep=source)
            replay = self._new_sink(source.attempt, wanted=True)
        replay.reasoning(reply.reasoning)
        replay.text(reply.text)
        if emitter.reader.capture.tool_io:
            for index, call in enumerate(reply.tool_calls):
                replay.show_call(index, call)
        replay.conclude(reply)

    def say(self, text: str) -> None:
        """Withdraw the turn's attempts, and show a text of the runtime's own, which is no part of any output."""
        self.discard_all()
        if self._emitter.reader is not None:
            # A plain sink, since one from `_new_sink` may read the text as a partial output.
            AttemptSink(self._emitter, self._emitter.next_attempt(), wanted=True).text(text)

    def interrupted(self) -> str:
        """After a cancellation: the text of the unfinished turn that the reader has had, or can still read."""
        reader = self._emitter.reader
        kept = next((sink for sink in reversed(self._sinks) if sink.shown_text()), None)
        self.discard_all(keep=kept)
        if kept is None or reader is None:
            return ""
        kept.closed = True
        text = kept.shown_text()
        unread = reader.abandoned_text(self._emitter.run_id, kept.attempt)
        return text[: len(text) - unread]
