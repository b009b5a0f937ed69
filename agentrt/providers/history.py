"""Making a history legal for its target. Every dialect's encoder goes through here.

A message is rendered once for each target, and the bytes are kept on the message.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeGuard

from attrs import evolve, field, frozen

from agentrt._util.digits import dumps_written, joined
from agentrt._util.jsonio import dumps
from agentrt.core.errors import ModelError
from agentrt.core.media import Media
from agentrt.core.messages import Block, Message, Note, Response, ToolCall, ToolResult, UserMessage
from agentrt.core.request import CacheLifetime, Request
from agentrt.providers import media
from agentrt.providers.body import Body
from agentrt.providers.made_images import TAKEN_IMAGES, with_images
from agentrt.providers.names import digest, legal_name, with_stand_ins
from agentrt.providers.profile import Profile

Json = dict[str, Any]
"""A JSON object."""
Render = Callable[[Message, Response | None, "Target"], Iterable[Json]]
"""A message as JSON items. With a result, it also gets the reply that made the call."""
Revise = Callable[[Sequence[Message], "Target"], Sequence[Message]]
"""Replaces the messages whose form depends on their neighbours. It gets all from the first that has no bytes yet."""

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_FROM_TOOL = "from_tool"
CONTINUE = "Continue from exactly where you stopped."
"""Follows a history that ends with the model's own words."""
CACHE_MARKS = {
    "5m": {"cache_control": {"type": "ephemeral"}},
    "1h": {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
}
"""For each lifetime, the field which asks Anthropic to cache the prompt up to the end of its block."""
_LOOK_BACK_BLOCKS = 20
RENAMED = "renamed_properties"
"""In the echo of a call: the real names of the properties that the model knows by stand-ins."""
OPENING = "(The conversation begins.)"
"""Stands before an assistant's greeting, where the user must speak first."""
NO_SIGNATURE = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a call that another model made."""
NO_OUTPUT = "(no output)"
"""Stands for a blank tool result, which some hosts refuse."""


@frozen(slots=False, repr=False)  # With slots, `cached_property` would slow every attribute.
class Target:
    """Where a request goes, as far as an encoder or decoder needs to know."""

    name: str
    """The model's name, as the host knows it."""
    origin: str
    """The dialect, endpoint and model. Provider data goes back only to the origin that it came from."""
    profile: Profile
    """What the model accepts, with any adaptations applied."""
    temperature: float | None = None
    """The model's `temperature` option."""
    extra_body: Mapping[str, Any] = field(factory=dict)
    """The user's fields, which are merged into each request's JSON."""
    changed: Mapping[str, Any] = field(factory=dict)
    """The facts in which `profile` differs from the model's own."""
    key: str = field(init=False)
    """Targets with one key render a message alike."""

    @key.default
    def _key(self) -> str:
        return f"{self.origin} {hash(self.profile)}"

    def with_facts(self, facts: Mapping[str, Any]) -> Target:
        """This target, with these fields of its profile replaced."""
        return evolve(self, profile=evolve(self.profile, **facts), changed=facts)

    @cached_property
    def without_reasoning(self) -> Target:
        """This target, for a history that goes without the model's earlier reasoning."""
        return self.with_facts({"takes_reasoning_back": False})

    def cap(self, max_tokens: int) -> int:
        """`max_tokens`, lowered to the most that the model can write, since a higher cap would be refused."""
        return min(max_tokens, self.profile.most_output_tokens or max_tokens)


def legal_id(call_id: str, reply: Response | None, target: Target) -> str:
    """An id that the target gave goes back as it is. Any other is replaced if the target might refuse it."""
    legal = _SHORT_ID if target.profile.short_ids else _PORTABLE_ID
    if legal.fullmatch(call_id) or (reply is not None and is_own(reply, target)):
        return call_id
    return digest(call_id)


def is_own(reply: Response, target: Target) -> bool:
    """Whether the reply has an echo that came from this same dialect, endpoint and model."""
    return reply.echo is not None and reply.echo.origin == target.origin


def echoed(reply: Response, target: Target) -> tuple[Block, ...]:
    """The blocks of the reply's echo, or none if it came from another origin."""
    if reply.echo is not None and is_own(reply, target):
        return reply.echo.blocks
    return ()


def blocks(reply: Response, target: Target) -> Iterator[tuple[dict[str, Any], str | ToolCall | None]]:
    """The reply's pieces in their first order, each with the provider's own fields: text, a call, or `None` if opaque.

    The text and the calls are always the reply's own, so a layer's change to them is never undone.
    """
    kept = echoed(reply, target)
    text = reply.text
    calls = iter(reply.tool_calls)
    unchanged = sum([block.length for block in kept]) == len(text)
    if text and not any(block.kind == "text" for block in kept):
        leading = next((position for position, block in enumerate(kept) if block.kind != "opaque"), len(kept))
        for block in kept[:leading]:
            yield from _opaque(block, reply)
        yield {}, text
        kept = kept[leading:]
    for block in kept:
        if block.kind == "text":
            length = block.length if unchanged else len(text)
            yield block.data, text[:length]
            text = text[length:]
        elif block.kind == "opaque":
            yield from _opaque(block, reply)
        elif (call := next(calls, None)) is not None:
            yield _as_written(block.data, call)
    for call in calls:
        yield {}, call


def _opaque(block: Block, reply: Response) -> list[tuple[Json, None]]:
    """The block with its images put back, or nothing if they are gone."""
    data = with_images(block.data, reply.media) if TAKEN_IMAGES in block.data else block.data
    return [] if data is None else [(data, None)]


def _as_written(data: Json, call: ToolCall) -> tuple[Json, ToolCall]:
    if RENAMED not in data:
        return data, call
    extra = {key: value for key, value in data.items() if key != RENAMED}
    return extra, evolve(call, arguments=with_stand_ins(call.arguments, data[RENAMED]))


def rendered(
    messages: Sequence[Message],
    target: Target,
    render: Render,
    *,
    text_results: bool = False,
    revise: Revise | None = None,
) -> tuple[Sequence[Message], Body]:
    """The messages that are sent, and for each the JSON items that `render` gives, every item after a comma.

    With `text_results`, a result's media follow the turn's results as a message of the user's.
    """
    if messages and isinstance(last := messages[-1], Response) and not (last.paused and is_own(last, target)):
        messages = (*messages, Note(CONTINUE))  # Some models refuse a prompt that ends with their own words.
    key = target.key
    forms: list[Any] = [message.memo.get(key) for message in messages]
    forms.append(None)  # So that `index` finds one even if every message has been rendered.
    known = forms.index(None)  # How many messages at the start have their bytes already.
    # A result with attachments is rendered as two other messages and keeps no bytes, so it is never among those.
    if text_results and any(map(_has_attachments, messages[known:])):
        messages = (*messages[:known], *_attachments_last(messages[known:]))
    # The same holds for a reply that is retold or revised.
    for message in messages[known:]:
        if isinstance(message, Response) and (message.citations or message.media):
            from agentrt.providers.foreign import retold

            messages = (*messages[:known], *retold(messages[known:], target.origin, target.name, target.profile))
            break
    if revise is not None:
        tail = messages[known:]
        if (revised := revise(tail, target)) is not tail:
            messages = (*messages[:known], *revised)
    del forms[known:]
    reply = None
    for position in range(known - 1, -1, -1):
        earlier = messages[position]
        if isinstance(earlier, Response):
            reply = earlier
            break
    for message in messages[known:]:
        if isinstance(message, Response):
            reply = message
        try:
            if key not in message.memo:
                items = render(_fitted(_as_listed(message, reply), target), reply, target)
                message.memo[key] = b",".join([b"", *map(dumps_written, items)])
        except ModelError as error:
            if any(isinstance(later, Response) for later in messages[len(forms) :]):
                raise ModelError(f"{error}. It is in an earlier turn: use another model, or fork before it") from None
            raise
        forms.append(message.memo[key])
    return messages, forms


def _as_listed(message: Message, reply: Response | None) -> Message:
    """A reply or a result, with each call of a deferred tool as one of the listed tool that carries it."""
    for call in reply.tool_calls if reply is not None else ():
        if call.via is None:
            continue
        if isinstance(message, Response):
            return evolve(message, tool_calls=tuple(map(_carried, message.tool_calls)))
        if isinstance(message, ToolResult) and message.call_id == call.id:
            return evolve(message, name=call.via)
    return message


def _carried(call: ToolCall) -> ToolCall:
    if call.via is None:
        return call
    written = call.malformed or dumps_written(arguments_of(call)).decode()
    return ToolCall(call.id, call.via, {"name": call.name, "arguments": written})


def _fitted(message: Message, target: Target) -> Message:
    """The message, with a note in place of each attachment from a tool that the model cannot take."""
    if isinstance(message, Response) or isinstance(message.content, str):
        return message
    if isinstance(message, ToolResult) or _FROM_TOOL in message.memo:
        return evolve(message, content=tuple(media.or_note(part, target.profile) for part in message.content))
    return message


def _has_attachments(message: Message) -> TypeGuard[ToolResult]:
    return isinstance(message, ToolResult) and not isinstance(message.content, str) and bool(message.media)


def _attachments_last(messages: Sequence[Message]) -> Iterator[Message]:
    """The messages, with each result's media moved to a user's message after the last result of its turn."""
    waiting: list[Message] = []
    for message in messages:
        if message.role != "tool":
            yield from waiting
            waiting = []
        if _has_attachments(message):
            if "split" not in message.memo:
                message.memo["split"] = _split(message)
            message, attached = message.memo["split"]
            waiting.append(attached)
        yield message
    yield from waiting


def _split(result: ToolResult) -> tuple[ToolResult, UserMessage]:
    """A result as text alone, and a user's message with its media.

    Each attachment leaves a label in the text, and follows the same label in the message. The label has a digest of
    the call's id, so that the model can tell the attachments of parallel calls apart.
    """
    lines: list[str] = []
    attached: list[str | Media] = []
    number = 0
    for part in result.parts():
        if isinstance(part, str):
            lines.append(part)
        else:
            number += 1
            label = f"<attachment {number} of {digest(result.call_id)[:4]}>"
            lines.append(label)
            attached += (label, part)
    heading = f"Attached to the result of the tool {legal_name(result.name)}:"
    attachments = UserMessage((heading, *attached))
    attachments.memo[_FROM_TOOL] = True
    return evolve(result, content="\n".join(lines)), attachments


def without_first_comma(items: Body) -> Body:
    """Make what `rendered` gave into the contents of a JSON array. It changes `items` in place."""
    for position, item in enumerate(items):
        if item:
            items[position] = item[1:]
            break
    return items


class Turns:
    """For dialects in which the user and the model alternate: joins the items of neighbouring messages."""

    def __init__(self, field_name: bytes, model_role: str, opening: Json, *, results_apart: bool = False) -> None:
        """With `results_apart`, what the user says after a tool's result starts a turn of its own."""
        self._results_apart = results_apart
        next_turn = b']},{"role":"%b","%b":['  # It closes the turn before, and opens another.
        self._open_user = next_turn % (b"user", field_name)
        self._open_model = next_turn % (model_role.encode(), field_name)
        self._opening = (self._open_user, keep(opening))

    def join(self, messages: Sequence[Message], forms: Body) -> Body:
        """The contents of the array of turns, from what `rendered` gave."""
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


def result_text(result: ToolResult) -> str:
    """A result's text, or a placeholder if that is blank."""
    text = result.content if isinstance(result.content, str) else result.text
    if text and not text.isspace():
        return text
    return "(see the attachment)" if result.media else NO_OUTPUT


def mark_lifetime(request: Request, target: Target) -> CacheLifetime:
    """The lifetime of all of a request's cache marks.

    Anthropic refuses a mark of an hour after a shorter one, and two lifetimes on one block. So a mark in `extra_body`
    decides for the others.
    """
    own_mark = target.extra_body.get("cache_control")
    if isinstance(own_mark, Mapping):
        return "1h" if own_mark.get("ttl") == "1h" else "5m"
    return request.cache_lifetime if target.profile.hour_marks else "5m"


def system_blocks(request: Request, lifetime: CacheLifetime) -> list[Json]:
    """The system prompt, with a cache mark after the part that every run shares."""
    system = request.system or ""
    split = len(system) if request.stable_system is None else request.stable_system
    stable = {"type": "text", "text": system[:split], **CACHE_MARKS[lifetime]}
    rest = {"type": "text", "text": system[split:]}
    return [block for block in (stable, rest) if str(block["text"]).strip()]


def marked_positions(request: Request, messages: Sequence[Message], target: Target) -> list[int]:
    """Which of the `messages` that are sent get a cache mark. With the tools and the system prompt, four at most.

    Anthropic looks for a cached prompt only in the 20 blocks before a mark. After a turn that added more, the place
    where the last request ended is marked again.
    """
    positions = [len(messages) - 1] if _marks_newest(request) else []
    if "cache_control" in target.extra_body:  # It takes one of the four.
        return positions
    added_blocks = 0
    before_reply = False
    for position in reversed(range(len(messages))):
        message = messages[position]
        if isinstance(message, Response):
            before_reply = True
            added_blocks += 1 + max(len(message.tool_calls), len(echoed(message, target)))
        elif before_reply:
            return [position, *positions] if added_blocks >= _LOOK_BACK_BLOCKS else positions
        else:
            added_blocks += 1 if isinstance(message.content, str) else 1 + len(message.content)
    return positions


def openai_cache_settings(request: Request, profile: Profile) -> Json:
    """The fields about the prompt cache that both OpenAI dialects have."""
    settings: Json = {}
    if request.cache_prompt and request.cache_key and profile.takes_cache_key:
        settings["prompt_cache_key"] = request.cache_key
    if request.cache_prompt and request.cache_lifetime == "1h" and profile.cache_retention:
        settings["prompt_cache_retention"] = "24h"  # The only choice that lasts an hour.
    return settings


def _marks_newest(request: Request) -> bool:
    """Whether the newest message gets a cache mark.

    A cache write costs extra, so a first turn with no tools, which may never be read again, gets none.
    """
    if not request.messages or isinstance(request.messages[-1], Response):
        return False
    return bool(request.tools or request.hosted_tools) or any(
        isinstance(message, Response) for message in reversed(request.messages)
    )


def keep(value: object) -> bytes:
    """JSON to hold on to. It is copied, since orjson's own result takes 4 KB however short it is."""
    return bytes(memoryview(dumps(value)))


def arguments_of(call: ToolCall) -> Json:
    """A call's arguments for `dumps_written`, which then gives each number as the model wrote it."""
    arguments: Json = joined(call.arguments, call.digits)
    return arguments
