"""One feature through each interface that users call: `run`, `stream`, a store and the HTTP routes."""

import asyncio
import json
from collections.abc import Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from agentrt import (
    Agent,
    Conversation,
)
from agentrt.integrations.ag_ui import AGUIChat, AGUIInput
from agentrt.integrations.asgi import SSEResponse
from agentrt.integrations.vercel import VercelChat, VercelInput
from agentrt.stores import SQLiteStore

from wide_case import (
    NEW_DATABASE,
    Jobs,
    case,
    finish,
)

# isort: split


SHOW = ["arguments", "results"]


class Scene(NamedTuple):
    agent: Agent
    check: Callable[[list[Any]], bool]
    """Whether the conversation's items of activity are as they should be."""


def outcomes(items: list[Any]) -> list[str]:
    return [item.outcome for item in items if item.kind == "result"]


async def sent(response: Any) -> bytes:
    """The body of an ASGI response."""
    pieces = []

    async def send(message: dict[str, Any]) -> None:
        assert message.get("status", 200) == 200
        pieces.append(message.get("body", b""))

    await response({"type": "http", "method": "POST", "headers": []}, asyncio.Event().wait, send)
    return b"".join(pieces)


def vercel_body(*earlier: Any) -> bytes:
    new = {"id": "new", "role": "user", "parts": [{"type": "text", "text": "go"}]}
    return json.dumps({"id": "c", "messages": [*earlier, new]}).encode()


def ag_ui_body(*earlier: Any) -> bytes:
    new = {"id": "new", "role": "user", "content": "go"}
    return json.dumps({"threadId": "c", "runId": "r", "messages": [*earlier, new]}).encode()


async def by_vercel(agent: Agent, conversation: Any) -> None:
    response = await VercelChat(agent, show=SHOW).respond(VercelInput.parse(vercel_body()), conversation)
    assert b'"finishReason":"stop"' in await sent(response)


async def by_ag_ui(agent: Agent, conversation: Any) -> None:
    response = await AGUIChat(agent, show=SHOW).respond(AGUIInput.parse(ag_ui_body()), conversation)
    assert b"RUN_FINISHED" in await sent(response)


async def by_sse(agent: Agent, conversation: Any) -> None:
    assert b"RunCompleted" in await sent(SSEResponse(agent.stream("go", conversation=conversation)))


INTERFACES = {"run": finish, "stream as SSE": by_sse, "stored, Vercel": by_vercel, "stored, AG-UI": by_ag_ui}


def case_through_each_interface(title: str, size: int) -> Callable[[Any], None]:
    """Declares an async generator of one `Scene`, for a size and a store."""

    async def prepare(size: int, scene_of: Any, interface: str) -> Jobs:
        async with SQLiteStore(NEW_DATABASE["SQLite"]()) as store, scene_of(size, store) as scene:
            is_stored = interface.startswith("stored")
            conversation = store.conversation("c", user="ann") if is_stored else Conversation(user="ann")
            yield partial(INTERFACES[interface], scene.agent, conversation=conversation)
            assert scene.check(await conversation.messages(activity=True))

    def register(scene_of: Any) -> None:
        for interface in INTERFACES:
            case(f"{title}: {interface}", size, scene_of=asynccontextmanager(scene_of), interface=interface)(prepare)

    return register
