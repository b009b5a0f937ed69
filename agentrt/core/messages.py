"""What a model reads and writes. Messages are immutable, and their `repr` shows no payload."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias, get_args

from attrs import evolve, field, frozen

from agentrt._util.jsonio import loads_exact
from agentrt.core.errors import ConfigError
from agentrt.core.media import Media
from agentrt.core.usage import NO_USAGE, Usage
from agentrt.core.verdicts import StopCause

Prompt: TypeAlias = str | Sequence[str | Media]
Finish: TypeAlias = Literal["stop", "tool_calls", "length", "content_filter", "other"]
Outcome: TypeAlias = Literal["ok", "finished", "error", "rejected", "unknown", "paused"]

NO_VALUE: Any = ...
"""Stands for a Python value that was not kept, where `None` could be the value."""

DATE = "date"
"""The `source` of a note that tells the model a new date."""

_FINISHES = get_args(Finish)
_OUTCOMES = get_args(Outcome)
_ID_CHARACTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_TO_ID_CHARACTERS = (_ID_CHARACTERS * 5)[:256]  # A table that maps each byte to one of those characters.


def transient(default: Any = None) -> Any:
    """A field that is not stored, compared or shown."""
    return field(default=default, eq=False, repr=False, kw_only=True, metadata={"transient": True})


def new_call_id(seed: bytes | None = None) -> str:
    """Nine letters and digits, which every host accepts."""
    source = seed or os.urandom(9)
    return source[:9].translate(_TO_ID_CHARACTERS).decode()


@frozen
class ToolCall:
    id: str
    name: str = field(repr=False)
    arguments: dict[str, Any] = field(factory=dict, repr=False)
    malformed: str | None = field(default=None, repr=False)
    """What the model wrote, if that was not a JSON object. `arguments` is then empty."""

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.id, str) and isinstance(self.name, str) and isinstance(self.arguments, dict)):
            raise ConfigError("a ToolCall's id and name must be text, and its arguments a dict")

    def detached(self) -> ToolCall:
        """A copy whose arguments can be changed without changing the history."""
        return ToolCall(self.id, self.name, _map_strings(self.arguments, str), self.malformed)

    @classmethod
    def parse(cls, call_id: str, name: str, text: str) -> ToolCall:
        """A call from the JSON text of its arguments. A blank text means no arguments."""
        if text.strip() in ("", "null"):
            return cls(call_id, name, {})
        try:
            arguments = loads_exact(text)
        except ValueError:
            arguments = None
        if isinstance(arguments, dict):
            return cls(call_id, name, arguments)
        return cls(call_id, name, {}, malformed=text)


@frozen
class Block:
    """One piece of a reply as its provider sent it. A text or call block holds only the provider's extra fields."""

    kind: Literal["text", "call", "opaque"]
    data: dict[str, Any] = field(factory=dict, repr=False)
    length: int = 0
    """How many characters of the reply's text belong here."""


@frozen
class Echo:
    """Signatures, encrypted reasoning and unknown blocks, to go back to `origin` and nowhere else."""

    origin: str
    blocks: tuple[Block, ...]


@frozen
class _Message:
    memo: dict[str, Any] = field(factory=dict, init=False, eq=False, repr=False)
    """Work done on the message, such as its wire form. A changed copy starts with none."""


@frozen
class _Content(_Message):
    """A message of text and media, in order."""

    def _check_content(self) -> None:
        content: object = self.content  # type: ignore[attr-defined]
        if isinstance(content, str):
            return
        if not isinstance(content, list | tuple) or not all(isinstance(part, str | Media) for part in content):
            raise ConfigError(f"the content of a {type(self).__name__} is text, or a list of text, Image and PDF")
        object.__setattr__(self, "content", tuple(content))

    def parts(self) -> tuple[str | Media, ...]:
        content: str | tuple[str | Media, ...] = self.content  # type: ignore[attr-defined]
        return (content,) if isinstance(content, str) else content

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts() if isinstance(part, str))

    @property
    def media(self) -> tuple[Media, ...]:
        return tuple(part for part in self.parts() if not isinstance(part, str))

    def map_text(self, change: Callable[[str], str]) -> Self:
        """This message with `change` applied to its text; the same object if that changes nothing."""
        parts = tuple(change(part) if isinstance(part, str) else part for part in self.parts())
        if parts == self.parts():
            return self
        content: str | tuple[str | Media, ...] = parts
        if len(parts) == 1 and isinstance(parts[0], str):
            content = parts[0]
        return evolve(self, content=content)  # type: ignore[call-arg]


@frozen
class UserMessage(_Content):
    role: ClassVar[Literal["user"]] = "user"
    content: str | tuple[str | Media, ...] = field(repr=False)

    def __attrs_post_init__(self) -> None:
        self._check_content()

    @classmethod
    def of(cls, prompt: Prompt) -> UserMessage:
        parts = tuple(prompt) if isinstance(prompt, list | tuple) else (prompt,)
        for part in parts:
            if not isinstance(part, str | Media):
                raise ConfigError(f"a prompt is text, or a list of text, Image and PDF, not {type(part).__name__}")
        kept = tuple(part for part in parts if not isinstance(part, str) or part.strip())
        if not kept:
            raise ConfigError("the prompt is empty")
        if isinstance(prompt, str):
            return cls(prompt)
        return cls(kept)


@frozen
class Note(_Content):
    """A word from the runtime or a guard to the model. A chat page does not show it."""

    role: ClassVar[Literal["note"]] = "note"
    content: str = field(repr=False)
    source: str = "guard"

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.content, str) and isinstance(self.source, str)):
            raise ConfigError("a Note's content and source must be text")


@frozen
class ToolResult(_Content):
    role: ClassVar[Literal["tool"]] = "tool"
    call_id: str
    name: str = field(repr=False)
    content: str | tuple[str | Media, ...] = field(repr=False)
    outcome: Outcome = "ok"
    """`finished` ends the run; a `rejected` call never ran; an `unknown` one started and may have had its effect."""
    exception: BaseException | None = transient()
    """What the tool raised, for tool middleware."""
    value: Any = transient(NO_VALUE)
    """The output that the tool gave to `FinishRun`."""

    def __attrs_post_init__(self) -> None:
        self._check_content()
        if self.outcome not in _OUTCOMES:
            raise ConfigError(f"a ToolResult's outcome must be one of {', '.join(_OUTCOMES)}, not {self.outcome!r}")

    @property
    def is_error(self) -> bool:
        return self.outcome not in ("ok", "finished")

    @classmethod
    def rejected(cls, call: ToolCall, reason: str) -> ToolResult:
        """Tell the model that `call` did not run, and why."""
        return cls(call.id, call.name, reason, "rejected")

    @classmethod
    def unknown(cls, call: ToolCall, what_happened: str = "was interrupted") -> ToolResult:
        text = f"The tool started and {what_happened}. Its outcome is unknown: it may or may not have taken effect."
        return cls(call.id, call.name, text, "unknown")


@frozen
class Response(_Message):
    """A model's reply, which is also the assistant's message in the history."""

    role: ClassVar[Literal["assistant"]] = "assistant"
    text: str = field(default="", repr=False)
    reasoning: str = field(default="", repr=False)
    tool_calls: tuple[ToolCall, ...] = field(default=(), converter=tuple[ToolCall, ...])
    finish: Finish = "stop"
    usage: Usage = NO_USAGE
    model: str = ""
    request_id: str | None = None
    echo: Echo | None = field(default=None, repr=False)
    paused: bool = False
    """The provider paused the turn, and the next request continues it."""
    stopped_by: StopCause | None = None
    """The runtime, not the model, cut this reply short."""
    from_cache: bool = field(default=False, kw_only=True)
    implicit_cap: int | None = transient()
    """The cap that cut this reply, if a budget set it only because the request had none."""
    cost_usd: float | None = transient()
    """What the host says it billed. It is used in place of the model's `prices`."""
    not_offered: tuple[str, ...] = ()
    """The ids of calls to tools that the request did not offer."""
    fingerprints: dict[str, str] = field(factory=dict, repr=False, hash=False)
    """By call id, the fingerprint of the tool that the call is bound to."""

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.text, str) and isinstance(self.reasoning, str) and isinstance(self.usage, Usage)):
            raise ConfigError("a Response's text and reasoning must be text, and its usage a Usage")
        if not (isinstance(self.model, str) and (self.request_id is None or isinstance(self.request_id, str))):
            raise ConfigError("a Response's model and request_id must be text")
        if self.finish not in _FINISHES:
            raise ConfigError(f"a Response's finish must be one of {', '.join(_FINISHES)}, not {self.finish!r}")

    @property
    def is_blank(self) -> bool:
        return not (self.tool_calls or self.paused or self.text.strip())

    @property
    def is_incomplete(self) -> bool:
        return self.finish not in ("stop", "tool_calls") and not self.paused

    def map_text(self, change: Callable[[str], str]) -> Self:
        """This message with `change` applied to its text and its calls' strings; itself if nothing changes."""
        text = change(self.text)
        calls = tuple(evolve(call, arguments=_map_strings(call.arguments, change)) for call in self.tool_calls)
        if text == self.text and calls == self.tool_calls:
            return self
        return evolve(self, text=text, tool_calls=calls)


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


Message: TypeAlias = UserMessage | Response | ToolResult | Note
