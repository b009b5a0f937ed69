"""`PartialOutput` events. Only a run that asks for them imports this file.

Each value is parsed afresh from the whole text, so no two share anything. To keep the total cost linear, the gap
between two parses grows with the text.
"""

from __future__ import annotations

import asyncio
from typing import Any

from agentrt.core.errors import ConfigError
from agentrt.core.events import PartialOutput
from agentrt.core.messages import Response
from agentrt.history.transcript import Transcript
from agentrt.runtime.deltas import AttemptSink, Deltas
from agentrt.runtime.emitter import Emitter
from agentrt.schema.formats import ResponseFormat
from agentrt.schema.partial import NOTHING, final_value, value_so_far

_SMALL_ANSWER = 1024
"""Up to this many characters, the text is parsed at every delta."""
_GROWTH = 1.125
"""A longer text is parsed when it has grown by this factor, so all those parses cost as much as nine of the whole."""
_CHARACTERS_PER_S = 100_000
"""A slow stream is parsed sooner than that, as often as this rate of parsing allows."""


class PartialOutputDeltas(Deltas):
    """`Deltas` whose attempts also send the answer so far. Raises `ConfigError` unless the answer is JSON."""

    def __init__(self, emitter: Emitter, transcript: Transcript, form: ResponseFormat | None) -> None:
        if form is None or form.kind == "text":
            raise ConfigError(
                "partial_output needs an output_type or a JSON response format; for text, read the TextDelta events"
            )
        super().__init__(emitter)
        self._transcript = transcript
        self._is_wrapped = form.is_wrapped

    def _new_sink(self, attempt: int, wanted: bool) -> AttemptSink:
        if not wanted:
            return super()._new_sink(attempt, wanted)
        return _PartialOutputSink(self._emitter, attempt, self._transcript.run.paused_text, self._is_wrapped)


class _PartialOutputSink(AttemptSink):
    """Follows a `TextDelta` with a `PartialOutput`, when one is due and the value has changed."""

    def __init__(self, emitter: Emitter, attempt: int, paused_text: str, is_wrapped: bool) -> None:
        super().__init__(emitter, attempt, wanted=True)
        self._paused_text = paused_text
        """The start of the answer, if the provider paused the turn before."""
        self._is_wrapped = is_wrapped
        self._clock = asyncio.get_running_loop().time
        self._start_again()

    def _start_again(self) -> None:
        self._length = len(self._paused_text)
        self._due_length = 0.0
        self._due_time = 0.0
        self._last_value: Any = NOTHING

    def text(self, piece: str) -> None:
        if not piece or self.closed:
            return
        super().text(piece)
        self._length += len(piece)
        if self._length >= self._due_length or self._clock() >= self._due_time:
            self._schedule()
            self._send_value(value_so_far(self._answer(), is_wrapped=self._is_wrapped))

    def discard(self) -> None:
        super().discard()
        self._start_again()

    def conclude(self, reply: Response) -> None:
        super().conclude(reply)
        if reply.tool_calls:
            return
        if reply.finish == "stop" and not reply.paused:
            self._send_value(final_value(self._answer(), is_wrapped=self._is_wrapped))
        else:
            self._send_value(value_so_far(self._answer(), is_wrapped=self._is_wrapped))

    def _answer(self) -> str:
        self._text = ["".join(self._text)] if self._text else []  # The next join then has few pieces.
        return self._paused_text + self.shown_text()

    def _schedule(self) -> None:
        """Set the length and the time at which the next parse is due."""
        if self._length < _SMALL_ANSWER:
            return
        self._due_length = self._length * _GROWTH
        if self._reader is not None and self._reader.is_stored:
            self._due_time = float("inf")  # A log keeps every value, so its size must not depend on the model's speed.
        else:
            self._due_time = self._clock() + self._length / _CHARACTERS_PER_S

    def _send_value(self, value: Any) -> None:
        """Like a delta, the event goes to the reader alone."""
        if value is NOTHING or value == self._last_value or self._reader is None:
            return
        self._last_value = value
        self._showed_other = True
        self._send(PartialOutput, value)
