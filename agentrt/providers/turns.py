"""Joining messages into turns, for the dialects in which the user and the model must alternate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agentrt.core.messages import Message
from agentrt.providers.body import Body
from agentrt.providers.history import keep
from agentrt.providers.target import Json

OPENING = "(The conversation begins.)"
"""Stands before an assistant's greeting, where the user must speak first."""


class Turns:
    """Joins the items of neighbouring messages that have the same speaker."""

    def __init__(self, field_name: bytes, model_role: str, opening: Json, *, results_apart: bool = False) -> None:
        """With `results_apart`, what the user says after a tool's result starts a turn of its own."""
        self._results_apart = results_apart
        next_turn = b']},{"role":"%b","%b":['  # It closes the turn before, and opens another.
        self._open_user = next_turn % (b"user", field_name)
        self._open_model = next_turn % (model_role.encode(), field_name)
        self._opening = (self._open_user, keep(opening))

    def join(self, messages: Sequence[Message], forms: Body) -> Body:
        """The contents of the array of turns, from what `history.rendered` gave."""
        greets = bool(messages) and messages[0].role == "assistant"
        pieces: list[Any] = list(self._opening) if greets else []
        result_speaker = "tool" if self._results_apart else "user"
        speakers = {"user": "user", "note": "user", "assistant": "model", "tool": result_speaker}
        last = "user" if greets else None
        for message, data in zip(messages, forms, strict=True):
            speaker = speakers[message.role]
            if speaker == last:
                pieces.append(data)
            elif data:
                last = speaker
                opening = self._open_model if speaker == "model" else self._open_user
                pieces += (opening, memoryview(data)[1:])  # A turn's first item has no comma before it.
        if not pieces:
            return []
        return [pieces[0].removeprefix(b"]},"), *pieces[1:], b"]}"]
