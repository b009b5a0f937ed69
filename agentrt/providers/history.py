"""Making a history legal for its target. Every dialect's encoder goes through here.

A message is rendered once for each target, and the bytes are kept on the message.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeGuard

from attrs import evolve

from agentrt._util.digits import dumps_written, joined
from agentrt._util.jsonio import dumps
from agentrt.core.errors import ModelError
from agentrt.core.media import Media
from agentrt.core.messages import Block, Message, Note, Response, ToolCall, ToolResult, UserMessage
from agentrt.providers.blocks import RENAMED, TAKEN_IMAGES
from agentrt.providers.body import Body
from agentrt.providers.names import digest, legal_name, with_stand_ins
from agentrt.providers.target import Json, Target

Render = Callable[[Message, Response | None, Target], Iterable[Json]]
"""A message as JSON items. With a result, it also gets the reply that made the call."""
Revise = Callable[[Sequence[Message], Target], Sequence[Message]]
"""Replaces the messages whose form depends on their neighbours. It gets all from the first that has no bytes yet."""
Piece = tuple[Json, str | ToolCall | None]
"""The provider's own fields for a piece of a reply, and that piece."""

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_FROM_TOOL = "from_tool"
CONTINUE = "Continue from exactly where you stopped."
"""Follows a history that ends with the model's own words."""
NO_SIGNATURE = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a call that another model made."""
NO_OUTPUT = "(no output)"
"""Stands for a blank tool result, which some hosts refuse."""


def legal_id(call_id: str, reply: Response | None, target: Target) -> str:
    """An id that the target gave goes back as it is. Any other is replaced if the target might refuse it."""
    if reply is not None and is_own(reply, target):
        return call_id
    legal = _SHORT_ID if target.profile.short_ids else _PORTABLE_ID
    return call_id if legal.fullmatch(call_id) else digest(call_id)


def is_own(reply: Response, target: Target) -> bool:
    """Whether the reply has an echo that came from this same dialect, endpoint and model."""
    return reply.echo is not None and reply.echo.origin == target.origin


def echoed(reply: Response, target: Target) -> tuple[Block, ...]:
    """The blocks of the reply's echo, or none if it came from another origin."""
    if reply.echo is not None and is_own(reply, target):
        return reply.echo.blocks
    return ()


def blocks(reply: Response, target: Target) -> list[Piece]:
    """The reply's pieces in their first order, each with the provider's own fields: text, a call, or `None` if opaque.

    The text and the calls are always the reply's own, so a layer's change to them is never undone.
    """
    kept = echoed(reply, target)
    for block in kept:
        if block.data or block.kind != "call":
            return list(_as_echoed(reply, kept))
    # The echo adds nothing to most replies, which are then just their text and their calls.
    pieces: list[Piece] = [({}, reply.text)] if reply.text else []
    for call in reply.tool_calls:
        pieces.append(({}, call))
    return pieces


def _as_echoed(reply: Response, kept: tuple[Block, ...]) -> Iterator[Piece]:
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
    if TAKEN_IMAGES not in block.data:
        return [(block.data, None)]
    from agentrt.providers.made_images import with_images

    data = with_images(block.data, reply.media)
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
        from agentrt.providers.media import or_note

        return evolve(message, content=tuple(or_note(part, target.profile) for part in message.content))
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


def result_text(result: ToolResult) -> str:
    """A result's text, or a placeholder if that is blank."""
    text = result.content if isinstance(result.content, str) else result.text
    if text and not text.isspace():
        return text
    return "(see the attachment)" if result.media else NO_OUTPUT


def keep(value: object) -> bytes:
    """JSON to hold on to. It is copied, since orjson's own result takes 4 KB however short it is."""
    return bytes(memoryview(dumps(value)))


def arguments_of(call: ToolCall) -> Json:
    """A call's arguments for `dumps_written`, which then gives each number as the model wrote it."""
    arguments: Json = joined(call.arguments, call.digits)
    return arguments
