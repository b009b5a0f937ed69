"""Anthropic refuses a hosted call without its result, and a result without its call.

A paused reply ends in a call whose result opens the next reply. If anything else comes next, the call is left out.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from agentrt.core.messages import Block, Message, Note, Response
from agentrt.core.request import Request
from agentrt.providers import history
from agentrt.providers.target import Target


def paired(messages: Sequence[Message], request: Request, target: Target) -> list[Message]:
    """The messages, without the hosted blocks that have no partner and will get none."""
    replies = {place: message for place, message in enumerate(messages) if isinstance(message, Response)}
    blocks = [block for reply in replies.values() for block in history.echoed(reply, target)]
    alone = _without_partner(blocks)
    last = max(replies)
    if all(message.role == "tool" for message in messages[last + 1 :]):
        pending = [block for block in history.echoed(replies[last], target) if _will_run(block, request)]
        alone -= {_id_of(block) for block in pending}
    revised = list(messages)
    for place, reply in replies.items():
        if unpaired := _without_partner(history.echoed(reply, target)):
            revised[place] = _without(reply, unpaired & alone)
    ending = revised[-1]
    if isinstance(ending, Response) and not ending.paused:
        revised.append(Note(history.CONTINUE))
    return revised


def _is_call(block: Block) -> bool:
    return block.kind == "opaque" and str(block.data.get("type")).endswith("_tool_use")


def _without_partner(blocks: Sequence[Block]) -> set[str]:
    calls = {_id_of(block) for block in blocks if _is_call(block)}
    results = {str(block.data["tool_use_id"]) for block in blocks if "tool_use_id" in block.data}
    return calls ^ results


def _will_run(block: Block, request: Request) -> bool:
    if not _is_call(block) or request.tool_choice == "none":
        return False
    name = str(block.data.get("name"))
    return any(tool.kind == "other" or name.endswith(tool.kind) for tool in request.hosted_tools)


def _without(reply: Response, ids: set[str]) -> Response:
    """It is a copy even if nothing is left out. The reply itself must keep no bytes, as they depend on what follows."""
    key = f"without {sorted(ids)}"
    if key not in reply.memo:
        assert reply.echo is not None
        kept = [block for block in reply.echo.blocks if not ids or _id_of(block) not in ids]
        echo = evolve(reply.echo, blocks=tuple(kept))
        reply.memo[key] = evolve(reply, echo=echo, paused=reply.paused and not ids)
    copy: Response = reply.memo[key]
    return copy


def _id_of(block: Block) -> str:
    """As text, whatever the host wrote there."""
    return str(block.data.get("id") if _is_call(block) else block.data.get("tool_use_id", ""))
