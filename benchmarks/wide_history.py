"""Jobs of `wide.py`: long conversations, in memory and behind a chat's routes."""

import json
import pickle
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from agentrt import (
    Agent,
    Conversation,
    Usage,
    tool,
)
from agentrt.integrations.ag_ui import AGUIChat, AGUIInput
from agentrt.integrations.page import ConversationResponse
from agentrt.integrations.vercel import VercelChat, VercelInput
from agentrt.providers import OpenAIChat
from agentrt.stores import SQLiteStore
from agentrt.testing import Reply, ScriptedModel

from wide_case import (
    DONE,
    NEW_DATABASE,
    Jobs,
    calling,
    case,
    case_in_each_store,
    chat_history,
    echo,
    finish,
    history,
    served,
    stored_history,
)
from wide_interfaces import Scene, ag_ui_body, case_through_each_interface, outcomes, sent, vercel_body

# isort: split
from tests.support.dialects import reply
from tests.support.server import streamed


@case("Compacting {} entries", 1000)
async def compacting(size: int) -> Jobs:
    conversation, model = (
        await history(size, Conversation()),
        ScriptedModel(lambda _: Reply("None.", usage=Usage(9, output_tokens=1))),
    )
    yield partial(finish, Agent(model, config={"compact_at_tokens": 5}), conversation=conversation)


@case("`to_json` and `from_json` of {} entries", 1000)
async def saving(size: int) -> Jobs:
    conversation = await history(size, Conversation())

    async def job() -> None:
        Conversation.from_json(conversation.to_json())

    yield job


@case_in_each_store("A turn after reopening {} entries", 2000)
async def reopening(size: int, new_store: Any) -> Jobs:
    async with new_store() as store:
        await stored_history(size // 4, store.conversation("c"))
        yield partial(finish, Agent(served(DONE)), conversation=store.conversation("c"))


@case("`from_messages` of {} exchanges with calls, and a turn", 200)
async def importing(size: int) -> Jobs:
    async def job() -> None:
        conversation = Conversation.from_messages(messages, trusted=True)
        await finish(agent, conversation=conversation)
        assert len(await conversation.messages()) == 2 * size + 2

    messages = chat_history(size)
    agent = Agent(served(DONE))
    yield job


@case("Pickling and forking {} exchanges", 200)
async def copying(size: int) -> Jobs:
    async def job() -> None:
        fork = await pickle.loads(pickle.dumps(conversation)).fork()
        assert len(await fork.messages()) == 2 * size

    conversation = Conversation.from_messages(chat_history(size), trusted=True)
    yield job


async def count_by_pages(conversation_of: Callable[[], Any]) -> int:
    count = 0
    before = None
    while page := await conversation_of().messages(limit=50, before=before, activity=True):
        count += len(page)
        before = page[0].id
    return count


@case("Every page of {} exchanges", 200)
async def paging(size: int) -> Jobs:
    async def job() -> None:
        assert await count_by_pages(lambda: conversation) == 4 * size

    conversation = Conversation.from_messages(chat_history(size), trusted=True)
    yield job


@case_in_each_store("Every page of {} exchanges", 100)
async def stored_paging(size: int, new_store: Any) -> Jobs:
    async def job() -> None:
        assert await count_by_pages(lambda: store.conversation("c")) == 4 * size

    async with new_store() as store:
        await stored_history(size, store.conversation("c"))
        yield job


@case("A page's view of {} exchanges", 200)
async def viewing(size: int) -> Jobs:
    async def job() -> None:
        assert len(json.loads(await sent(ConversationResponse(store.conversation("c"))))["items"]) == 50

    async with SQLiteStore(NEW_DATABASE["SQLite"]()) as store:
        await stored_history(size, store.conversation("c"))
        yield job


@case("Loading {} exchanges, a message and a regenerate: AG-UI", 50, kind=AGUIChat, parse=AGUIInput.parse)
@case("Loading {} exchanges, a message and a regenerate: Vercel", 50, kind=VercelChat, parse=VercelInput.parse)
async def long_chat(size: int, kind: Any, parse: Any) -> Jobs:
    async def job() -> None:
        earlier = await chat.messages(store.conversation("c"))
        body = json.loads((vercel_body if kind is VercelChat else ag_ui_body)(*earlier))
        for again in ({}, {"trigger": "regenerate-message", "runId": "again"}):
            request = parse(json.dumps(body | again))
            await sent(await chat.respond(request, store.conversation("c")))

    chat = kind(Agent(served(DONE, reply(OpenAIChat, "Again."))), show=["arguments", "results"])
    async with SQLiteStore(NEW_DATABASE["SQLite"]()) as store:
        await stored_history(size, store.conversation("c"))
        yield job
        assert [message.text for message in await store.conversation("c").messages(limit=2)] == ["go", "Again."]


@case_through_each_interface("{} deltas", 1000)
async def deltas(size: int, store: Any) -> AsyncIterator[Scene]:
    yield Scene(Agent(served(streamed(*["word "] * size))), lambda items: items[-1].text == "word " * size)


@case("{} calls that wait, approved in one request: Vercel", 20)
async def approving_in_a_chat(size: int) -> Jobs:
    async def job() -> None:
        await sent(await chat.respond(VercelInput.parse(vercel_body()), store.conversation("c")))
        messages = await chat.messages(store.conversation("c"))
        for part in messages[-1]["parts"]:
            if "approval" in part:
                part.update(state="approval-responded", approval={"id": part["approval"]["id"], "approved": True})
        await sent(await chat.respond(VercelInput.parse({"id": "c", "messages": messages}), store.conversation("c")))

    agent = Agent(served(calling("echo", size), DONE), tools=[tool(echo, needs_approval=True)])
    chat = VercelChat(agent, show=["approvals"])
    async with SQLiteStore(NEW_DATABASE["SQLite"]()) as store:
        yield job
        assert outcomes(await store.conversation("c").messages(activity=True)) == ["ok"] * size
