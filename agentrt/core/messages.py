"""What a model reads and writes. Messages are immutable, and their `repr` shows no payload."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias, get_args

from attrs import evolve, field, frozen

from agentrt._util.digits import loads_apart
from agentrt._util.json_size import has_too_many_values
from agentrt.core.errors import ConfigError
from agentrt.core.hosted import Citation, HostedCall
from agentrt.core.media import Document, Media
from agentrt.core.usage import NO_USAGE, Usage
from agentrt.core.value import Value
from agentrt.core.verdicts import StopCause

Prompt: TypeAlias = str | Sequence[str | Media]
"""What a user sends: text, or a list of text and media in the order in which the model reads them."""
Finish: TypeAlias = Literal["stop", "tool_calls", "length", "content_filter", "other"]
"""Why a reply ended: it was done, it calls tools, it reached its cap, it was refused, or for an unknown reason."""
Outcome: TypeAlias = Literal["ok", "finished", "error", "rejected", "unknown", "paused"]
"""How a tool call ended.

- `ok`: the tool returned.
- `finished`: it raised `FinishRun`.
- `error`: it raised anything else.
- `rejected`: it never ran.
- `unknown`: it started, and may or may not have had its effect.
- `paused`: it is a sub-agent that waits for an approval. Only events have this outcome.
"""

NO_VALUE: Any = ...
"""Stands for a Python value that was not kept, where `None` could be the value."""

DATE = "date"
"""The `source` of a note that tells the model a new date."""
WRAP_UP = "wrap_up"
"""The `source` of the note that tells the model to answer without more tools."""
JUST_DECODED = "just_decoded"
"""In the `memo` of a reply that a built-in model has just made, so that no application has a claim to it."""

_UNREADABLE_FIELDS = ("signature", "encrypted_content", "encrypted_index")
_FINISHES = get_args(Finish)
_OUTCOMES = get_args(Outcome)
_ID_CHARACTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_TO_ID_CHARACTERS = (_ID_CHARACTERS * 5)[:256]  # A table that maps each byte to one of those characters.


def transient(default: Any = None) -> Any:
    """A field that is not stored, compared or shown."""
    return field(default=default, eq=False, repr=False, kw_only=True, metadata={"transient": True})


if TYPE_CHECKING:

    def as_tuple(items: Iterable[Any]) -> tuple[Any, ...]:
        """A field's converter. mypy cannot follow `tuple` itself there."""

else:
    as_tuple = tuple


def new_call_id(seed: bytes | None = None) -> str:
    """A call id of nine letters and digits, which every host accepts. It is random unless `seed` is given."""
    source = seed or os.urandom(9)
    return source[:9].translate(_TO_ID_CHARACTERS).decode()


class KeptOutput(NamedTuple):
    """An output that the application's code gave, and the answer that stands for it in the transcript."""

    value: Any
    """The output itself."""
    text: str
    """The answer."""
    is_lossy: bool = False
    """Whether the answer reads back as something else than `value`."""


@frozen(eq=False, repr=False)
class ToolCall(Value):
    """A model's use of a tool."""

    id: str
    """What ties the call to its result."""
    name: str = field(repr=False)
    """The tool's name as the model wrote it. There may be no such tool."""
    arguments: dict[str, Any] = field(factory=dict, repr=False)
    """The arguments as JSON values, not yet validated. To change them, use a `detached` copy."""
    malformed: str | None = field(default=None, repr=False)
    """What the model wrote, if that was not a JSON object. `arguments` is then empty."""
    digits: dict[str, str] = field(factory=dict, repr=False, eq=False, kw_only=True)
    """By path, the numbers in `arguments` that the model wrote otherwise than a float prints: `{"/price": "19.90"}`."""
    via: str | None = field(default=None, repr=False, eq=False, kw_only=True)
    """For a deferred tool, the listed tool that carries the call to and from the host: `"call_tool"`."""

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.id, str) and isinstance(self.name, str) and isinstance(self.arguments, dict)):
            raise ConfigError("a ToolCall's id and name must be text, and its arguments a dict")

    def detached(self) -> ToolCall:
        """A copy whose arguments can be changed without changing the history."""
        arguments = _map_strings(self.arguments, str)
        return ToolCall(self.id, self.name, arguments, self.malformed, digits=self.digits, via=self.via)

    @classmethod
    def parse(cls, call_id: str, name: str, text: str) -> ToolCall:
        """A call from the JSON text of its arguments. A blank text means no arguments."""
        if text.strip() in ("", "null"):
            return cls(call_id, name, {})
        if has_too_many_values(text):
            return cls(call_id, name, {}, malformed=text)
        try:
            arguments, digits = loads_apart(text)
        except ValueError:
            arguments = None
        if isinstance(arguments, dict):
            return cls(call_id, name, arguments, digits=digits)
        return cls(call_id, name, {}, malformed=text)


@frozen(eq=False, repr=False)
class Block(Value):
    """One piece of a reply as its provider sent it. A text or call block holds only the provider's extra fields."""

    kind: Literal["text", "call", "opaque"]
    """A stretch of the reply's text, one of its calls, or something that only the provider understands."""
    data: dict[str, Any] = field(factory=dict, repr=False)
    """The provider's own fields, which go back to it unchanged."""
    length: int = 0
    """How many characters of the reply's text belong here."""


@frozen(eq=False, repr=False)
class Echo(Value):
    """Signatures, encrypted reasoning and unknown blocks, to go back to `origin` and nowhere else."""

    origin: str
    """The dialect, endpoint and model that the blocks came from."""
    blocks: tuple[Block, ...]
    """The pieces of the reply, in the provider's order."""


@lru_cache(maxsize=256)
def echo_of_plain_calls(origin: str, calls: int) -> Echo:
    """For a reply that has only calls, with none of the provider's own fields. Such replies share their echoes."""
    return Echo(origin, (Block("call"),) * calls)


@frozen(eq=False, repr=False)
class _Message(Value):
    memo: dict[str, Any] = field(factory=dict, init=False, eq=False, repr=False)
    """Work done on the message, such as its wire form. It can always be done again, and a copy starts with none."""


@frozen(eq=False, repr=False)
class _Content(_Message):
    """A message of text and media, in order."""

    def _check_content(self) -> None:
        content: object = self.content  # type: ignore[attr-defined]
        if isinstance(content, str):
            return
        if not isinstance(content, list | tuple) or not all(isinstance(part, str | Media) for part in content):
            raise ConfigError(
                f"the content of a {type(self).__name__} is text, or a list of text and media such as Image"
            )
        object.__setattr__(self, "content", tuple(content))

    def parts(self) -> tuple[str | Media, ...]:
        """The content as a tuple of text and media, even if it is one string."""
        content: str | tuple[str | Media, ...] = self.content  # type: ignore[attr-defined]
        return (content,) if isinstance(content, str) else content

    @property
    def text(self) -> str:
        """The text parts, joined by line breaks, without the media."""
        content: str | tuple[str | Media, ...] = self.content  # type: ignore[attr-defined]
        if isinstance(content, str):
            return content
        return "\n".join([part for part in content if isinstance(part, str)])

    @property
    def media(self) -> tuple[Media, ...]:
        """The parts that are not text, in order."""
        content: str | tuple[str | Media, ...] = self.content  # type: ignore[attr-defined]
        if isinstance(content, str):
            return ()
        return tuple([part for part in content if not isinstance(part, str)])

    def map_text(self, change: Callable[[str], str]) -> Self:
        """This message with `change` applied to its text and text documents; itself if that changes nothing."""
        parts = tuple(_map_part(part, change) for part in self.parts())
        if parts == self.parts():
            return self
        content: str | tuple[str | Media, ...] = parts
        if len(parts) == 1 and isinstance(parts[0], str):
            content = parts[0]
        return evolve(self, content=content)  # type: ignore[call-arg]


@frozen(eq=False, repr=False)
class UserMessage(_Content):
    """What a user says to the model: a prompt, or a message that steers a run."""

    role: ClassVar[Literal["user"]] = "user"
    """Always `"user"`. It tells the kinds of `Message` apart."""
    content: str | tuple[str | Media, ...] = field(repr=False)
    """Text, or text and media in order. A list is kept as a tuple."""
    is_checked: bool = field(default=False, eq=False, repr=False, kw_only=True)
    """In a prompt, whether an `input_validator` has passed it."""
    checked_by: tuple[str, ...] = field(default=(), eq=False, repr=False, kw_only=True)
    """In a prompt, the agents after a handoff whose own validators have passed it."""
    key: str | None = field(default=None, eq=False, repr=False, kw_only=True)
    """The id that a chat client gave it, if one did. No model sees it."""

    def __attrs_post_init__(self) -> None:
        self._check_content()

    @classmethod
    def of(cls, prompt: Prompt | UserMessage) -> UserMessage:
        """A message from a prompt, without its blank parts.

        Raises `ConfigError` if it is empty or of the wrong type.
        """
        if isinstance(prompt, UserMessage):  # Only a validator may say that it is checked.
            return cls(cls.of(prompt.content).content, key=prompt.key)
        if isinstance(prompt, str) and prompt.strip():
            return cls(prompt)
        parts = tuple(prompt) if isinstance(prompt, list | tuple) else (prompt,)
        for part in parts:
            if not isinstance(part, str | Media):
                raise ConfigError(
                    f"a prompt is text, or a list of text and media such as Image, not {type(part).__name__}"
                )
        kept = tuple(part for part in parts if not isinstance(part, str) or part.strip())
        if not kept:
            raise ConfigError("the prompt is empty")
        return cls(kept)


@frozen(eq=False, repr=False)
class Note(_Content):
    """A message from the runtime, a guard or a layer to the model. A chat page does not show it."""

    role: ClassVar[Literal["note"]] = "note"
    """Always `"note"`. It tells the kinds of `Message` apart."""
    content: str = field(repr=False)
    """The text that the model reads."""
    source: str = "guard"
    """What left the note, such as `"wrap_up"` or `"date"`. `NoteAdded` shows it without capture."""
    pinned: bool = field(default=False, kw_only=True)
    """Whether it stays in the prompt through a compaction, unless a newer pinned note has the same `source`."""

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.content, str) and isinstance(self.source, str)):
            raise ConfigError("a Note's content and source must be text")


@frozen(eq=False, repr=False)
class Preview(Value):
    """What a model reads in place of the text of a large result."""

    text: str = field(repr=False)
    """The result's start, its size, and how to get the rest."""
    limit: int
    """The limit in characters that the result passed. `recall` reads it in pages of this size."""


@frozen(eq=False, repr=False)
class ToolResult(_Content):
    """What the model is told about one of its calls."""

    role: ClassVar[Literal["tool"]] = "tool"
    """Always `"tool"`. It tells the kinds of `Message` apart."""
    call_id: str
    """The id of the `ToolCall` that this is the result of."""
    name: str = field(repr=False)
    """The name of the tool that was called."""
    content: str | tuple[str | Media, ...] = field(repr=False)
    """What the model reads: text, or text and media in order."""
    outcome: Outcome = "ok"
    """`finished` ends the run; a `rejected` call never ran; an `unknown` one started and may have had its effect."""
    exception: BaseException | None = transient()
    """What the tool raised, for tool middleware. It is not stored."""
    value: Any = transient(NO_VALUE)
    """The output that the tool gave to `FinishRun`, or else `NO_VALUE`. It is not stored."""
    is_lossy: bool = field(default=False, kw_only=True)
    """Whether `value` cannot be read back from the text, as when it holds a secret."""
    preview: Preview | None = field(default=None, repr=False, kw_only=True)
    """In a transcript, what stands for the text in the prompt, if the result was too large."""

    def __attrs_post_init__(self) -> None:
        self._check_content()
        if self.outcome not in _OUTCOMES:
            raise ConfigError(f"a ToolResult's outcome must be one of {', '.join(_OUTCOMES)}, not {self.outcome!r}")

    @property
    def is_error(self) -> bool:
        """Whether the outcome is anything but `ok` or `finished`."""
        return self.outcome not in ("ok", "finished")

    @classmethod
    def rejected(cls, call: ToolCall, reason: str) -> ToolResult:
        """Tell the model that `call` did not run, and why."""
        return cls(call.id, call.name, reason, "rejected")

    @classmethod
    def unknown(cls, call: ToolCall, what_happened: str = "was interrupted") -> ToolResult:
        """Tell the model that `call` may have had its effect. `what_happened` follows "The tool started and"."""
        text = f"The tool started and {what_happened}. Its outcome is unknown: it may or may not have taken effect."
        return cls(call.id, call.name, text, "unknown")


@frozen(eq=False, repr=False)
class Response(_Message):
    """A model's reply, which is also the assistant's message in the history."""

    role: ClassVar[Literal["assistant"]] = "assistant"
    """Always `"assistant"`. It tells the kinds of `Message` apart."""
    text: str = field(default="", repr=False)
    """What the model wrote, without its reasoning."""
    reasoning: str = field(default="", repr=False)
    """The model's thinking, as far as the provider shows it."""
    tool_calls: tuple[ToolCall, ...] = field(default=(), converter=as_tuple)
    """The calls that the model makes, in its order."""
    finish: Finish = "stop"
    """Why the reply ended. `"length"` means that its cap cut it, and `"other"` that the reason is unknown."""
    usage: Usage = NO_USAGE
    """The tokens of the attempt that gave this reply."""
    model: str = ""
    """The name of the model that wrote it. It is empty in a message that the application added."""
    request_id: str | None = None
    """The provider's id for the request, if it gave one."""
    echo: Echo | None = field(default=None, repr=False)
    """What the provider needs to get back with this reply in later requests, such as signed reasoning."""
    paused: bool = False
    """The provider paused the turn, and the next request continues it."""
    stopped_by: StopCause | None = None
    """The cause, if the runtime cut this reply short, as a cancellation or a budget does."""
    from_cache: bool = field(default=False, kw_only=True)
    """Whether it came from the response cache, so that nothing was billed."""
    citations: tuple[Citation, ...] = field(default=(), converter=as_tuple, kw_only=True)
    """Its sources, in order of appearance. If the text is changed, they lose their offsets."""
    hosted_calls: tuple[HostedCall, ...] = field(default=(), converter=as_tuple, kw_only=True)
    """The calls that the host ran for it, in order."""
    media: tuple[Media, ...] = field(default=(), converter=as_tuple, kw_only=True)
    """The images that the model made."""
    cited_text: str | None = transient()
    """The text that the offsets of `citations` were given for."""
    agent: str | None = field(default=None, eq=False, kw_only=True)
    """In a transcript, the name of the agent that gave it, if that has one."""
    implicit_cap: int | None = transient()
    """The cap that cut this reply, if a budget set it only because the request had none."""
    cost_usd: float | None = transient()
    """The US dollars that the host says it billed. It is used in place of the model's `prices`."""
    not_offered: tuple[str, ...] = ()
    """The ids of calls to tools that the request did not offer."""
    fingerprints: dict[str, str] = field(factory=dict, repr=False, hash=False)
    """By call id, the fingerprint of the tool that the call is bound to."""
    output: KeptOutput | None = transient()
    """The run's output, if an `output_validator` has seen this answer. It counts only while the text is the same."""
    is_lossy: bool = field(default=False, kw_only=True)
    """Whether `output` cannot be read back from the text, as when it holds a secret."""

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.text, str) and isinstance(self.reasoning, str) and isinstance(self.usage, Usage)):
            raise ConfigError("a Response's text and reasoning must be text, and its usage a Usage")
        if not (isinstance(self.model, str) and (self.request_id is None or isinstance(self.request_id, str))):
            raise ConfigError("a Response's model and request_id must be text")
        if self.finish not in _FINISHES:
            raise ConfigError(f"a Response's finish must be one of {', '.join(_FINISHES)}, not {self.finish!r}")
        if self.citations:
            length = len(self.text) if self.cited_text in (None, self.text) else 0
            object.__setattr__(self, "citations", tuple(citation.within(length) for citation in self.citations))
            object.__setattr__(self, "cited_text", self.text)
        elif self.cited_text is not None:
            object.__setattr__(self, "cited_text", None)

    @property
    def is_blank(self) -> bool:
        """Whether it has no calls, no media and no text but white space. A paused reply is never blank."""
        return not (self.tool_calls or self.paused or self.text.strip() or self.media)

    @property
    def is_incomplete(self) -> bool:
        """Whether it was cut, refused or ended for an unknown reason. A paused reply is not incomplete."""
        return self.finish not in ("stop", "tool_calls") and not self.paused

    def map_text(self, change: Callable[[str], str]) -> Self:
        """This message with `change` applied to its text, its calls' strings and its sources; itself if none changes.

        A host's blocks cannot be edited, so a reply loses its echo if a hosted tool left text there that would change.
        """
        text = change(self.text)
        calls = tuple(evolve(call, arguments=_map_strings(call.arguments, change)) for call in self.tool_calls)
        hosted_calls = tuple(evolve(call, input=_map_strings(call.input, change)) for call in self.hosted_calls)
        citations = tuple(
            evolve(citation, url=_map_strings(citation.url, change), title=_map_strings(citation.title, change))
            for citation in self.citations
        )
        echo = self.echo
        if echo is not None and (self.citations or self.has_hosted_blocks):
            if any(_would_change(block.data, change) for block in echo.blocks):
                echo = None
        before = self.text, self.tool_calls, self.hosted_calls, self.citations, self.echo
        if (text, calls, hosted_calls, citations, echo) == before:
            return self
        return evolve(self, text=text, tool_calls=calls, hosted_calls=hosted_calls, citations=citations, echo=echo)

    @property
    def has_hosted_blocks(self) -> bool:
        """Whether its echo holds a hosted call, or the result of one that an earlier reply made."""
        if self.echo is None:
            return False
        return bool(self.hosted_calls) or any("tool_use_id" in block.data for block in self.echo.blocks)


def _map_part(part: str | Media, change: Callable[[str], str]) -> str | Media:
    if isinstance(part, str):
        return change(part)
    if not isinstance(part, Document):
        return part
    name = part.name and change(part.name)
    text = part.text and change(part.text)
    if text is None or text == part.text:
        return part if name == part.name else evolve(part, name=name)
    if not text.strip():
        return "(an empty document)"  # A `Document` cannot be empty.
    return evolve(part, data=text.encode(), name=name)


def _would_change(value: Any, change: Callable[[str], str]) -> bool:
    """Whether `change` alters any readable string in a block. A pattern could match ciphertext by chance."""
    if isinstance(value, dict):
        readable = [item for key, item in value.items() if not key.lower().endswith(_UNREADABLE_FIELDS)]
        return _would_change(readable, change)
    if isinstance(value, list):
        return any(_would_change(item, change) for item in value)
    return isinstance(value, str) and change(value) != value


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


Message: TypeAlias = UserMessage | Response | ToolResult | Note
"""Anything that a model reads in a request, but for the system prompt. `role` tells the kinds apart."""
