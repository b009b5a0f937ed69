"""A conversation's view, its stream and its list, through a real server."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager

import httpx
import pytest
from fastapi import FastAPI

from agentrt import Agent, Approve, ConfigError, Conversation, Deny, Image, ModelError, ToolError, tool
from agentrt.history import codec
from agentrt.integrations.asgi import ShutdownMiddleware, SSEResponse
from agentrt.integrations.page import ConversationListResponse, ConversationResponse, ConversationStream
from agentrt.stores import SQLiteStore, Worker
from agentrt.testing import Reply, ScriptedModel, call
from tests.integrations.serving import Exchange, serving
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time


async def view_of(conversation, **options):
    got = await Exchange()(ConversationResponse(conversation, **options))
    assert (got.status, got.response_headers[b"cache-control"]) == (200, b"no-store")
    return json.loads(got.body)


@asynccontextmanager
async def watching(conversation):
    """Gives the view as a page would have it after each event."""

    async def views(response):
        async for line in response.aiter_lines():
            if not line.startswith("data: "):
                continue
            event = json.loads(line.removeprefix("data: "))
            if event["type"] == "DraftDelta":
                event = {"draft": {**view["draft"], "text": view["draft"]["text"] + event["text"]}}
            view.update(event)
            yield dict(view)

    view = {}
    async with (
        serving(app_with(lambda: ConversationStream(conversation))) as url,
        httpx.AsyncClient(timeout=30) as client,
        client.stream("GET", url) as response,
    ):
        assert "no-store" in response.headers["cache-control"]
        each = views(response)
        yield each
        await each.aclose()


def app_with(respond):
    app = FastAPI()
    app.add_middleware(ShutdownMiddleware)
    app.get("/")(respond)
    return app


def texts(view):
    return [item["text"] for item in view["items"] if item["kind"] == "message"]


async def until(views, condition):
    async with asyncio.timeout(30):
        while not condition(view := await anext(views)):
            pass
    return view


@tool(needs_approval=True)
async def pay(to: str) -> str:
    """Pay."""
    return "SECRET-result"


async def fail(why: str) -> str:
    raise ToolError("SECRET-error")


@pytest.mark.parametrize(
    ("show", "sent"),
    [
        ([], []),
        (["approvals"], ["edit", "payee", "reason"]),
        (["arguments"], ["edit", "payee", "reason", "argument"]),
        (["results"], ["result"]),
        (["errors"], []),
        (["errors", "models"], ["error", "reason"]),
        (["identity"], ["boss"]),
    ],
)
async def test_a_view_hides_what_show_does_not_name(tmp_path, show, sent):
    async with SQLiteStore(tmp_path / "db", drain_s=0) as store:
        calls = [call("fail", why="SECRET-argument"), *(call("pay", to=f"SECRET-payee{n}") for n in range(3))]
        agent = Agent(ScriptedModel([calls]), tools=[pay, fail])
        owner = {"tenant": "SECRET-tenant", "user": "SECRET-user"}
        conversation = store.conversation("c", **owner, metadata={"a": "SECRET-metadata"})
        first, second, third = (await agent.run("Pay", conversation=conversation)).pending
        decisions = {
            first.id: Approve(by="SECRET-boss", arguments={"to": "SECRET-edit"}),
            second.id: Deny(reason="SECRET-reason"),
        }
        await agent.resume(conversation, approvals=decisions)
        await conversation.send(["Look \ud800", Image(b"\x89PNG\r\n\x1a\n", media_type="image/png")], key="k")

        view = await view_of(conversation, show=show)
        secrets = "edit payee reason argument result error boss tenant user metadata".split()
        assert {name for name in secrets if f"SECRET-{name}" in json.dumps(view)} == set(sent)
        assert (view["state"], view["title"]) == ("waiting", "Pay")
        assert [pending["id"] for pending in view["pending"]] == [third.id]
        assert [(each["key"], each["media"]) for each in view["queued"]] == [("k", [{"media_type": "image/png"}])]
        listed = await Exchange()(ConversationListResponse(await store.conversations(**owner)))
        assert "SECRET" not in listed.body
        assert [row["title"] for row in json.loads(listed.body)] == ["Pay"]
        assert listed.response_headers[b"cache-control"] == b"no-store"


async def test_a_long_conversation_is_read_a_page_at_a_time(tmp_path, monkeypatch):
    async with SQLiteStore(tmp_path / "db", drain_s=0) as store:
        conversation = store.conversation("c")
        for number in range(300):
            await conversation.append(str(number))
        decoded = []
        load = codec.load_entry
        monkeypatch.setattr(codec, "load_entry", lambda line: decoded.append(line) or load(line))
        agent = Agent(ScriptedModel(lambda request: "Yes."))
        for _ in range(10):
            await agent.run("More?", conversation=conversation)
        decoded.clear()
        newest = await view_of(store.conversation("c"), limit=2)
        assert (texts(newest), newest["has_earlier"]) == (["More?", "Yes."], True)
        assert len(decoded) < 50
        oldest = await view_of(conversation, limit=2, before="2")
        assert (texts(oldest), oldest["has_earlier"]) == (["0", "1"], False)


@pytest.mark.parametrize("respond", [ConversationResponse, ConversationStream])
async def test_wrong_requests_and_arguments_are_refused(tmp_path, respond):
    async with SQLiteStore(tmp_path / "db", drain_s=0) as store:
        await store.conversation("c", user="ann").append("Mine")
        got = await Exchange()(respond(store.conversation("c", user="bob")))
        assert (got.status, json.loads(got.body)["error"]) == (404, "WrongUser")
        assert (await Exchange()(ConversationResponse(store.conversation("c", user="ann"), before="x"))).status == 400
        with pytest.raises(ConfigError, match="what store"):
            respond(Conversation())
        with pytest.raises(ConfigError, match="limit"):
            respond(store.conversation(), limit=0)


async def test_in_every_view_each_message_is_in_one_place(tmp_path):
    async with SQLiteStore(tmp_path / "db", drain_s=0) as store:
        cut = Reply("Wrong", gap_s=0.06, error=ModelError("cut", retryable=True, retry_after_s=0))
        script = [cut, *(Reply([f"{n}a", f"{n}b"], gap_s=0.03 * (n % 3)) for n in range(8))]
        conversation = store.conversation("c")
        async with watching(conversation) as views:
            assert (await anext(views))["items"] == []
            prompts = [f"Q{n}" for n in range(8)]
            for prompt in prompts:
                await conversation.send(prompt)
            await until(views, lambda view: len(view["queued"]) == 8)
            drafts = set()

            def check(view):
                assert [*texts(view)[::2], *(message["text"] for message in view["queued"])] == prompts
                if view["draft"]:
                    drafts.add(view["draft"]["text"])
                    assert not any(text.startswith(view["draft"]["text"]) for text in texts(view))
                return len(texts(view)) == 16 and view["state"] == "idle"

            async with Worker(store, Agent(ScriptedModel(script))):
                last = await until(views, check)
        assert texts(last)[1::2] == [f"{n}a{n}b" for n in range(8)]
        assert last["draft"] is None
        assert drafts


async def test_a_page_that_comes_late_gets_only_the_unfinished_reply_as_its_draft(tmp_path):
    async with SQLiteStore(tmp_path / "db", drain_s=0) as store:
        model = ScriptedModel([Reply("First.", [call("fail", why="")]), Reply(["Second", "."], gap_s=600)])
        conversation = store.conversation("c")
        run = await Agent(model, tools=[fail], name="desk").stream("Hi", conversation=conversation).detach()
        for _ in range(2):
            async with watching(conversation) as views:
                view = await until(views, lambda view: view["draft"] and "First." in texts(view))
                assert view["draft"] == {"agent": "desk", "text": "Second"}
        async with watching(conversation) as views:
            await run.cancel()
            view = await until(views, lambda view: view["state"] == "idle")
            assert (texts(view), view["draft"]) == (["Hi", "First.", "Second"], None)
            assert view["items"][-1]["cause"] == "cancelled"
            await conversation.delete()
            await until(views, lambda view: not view["items"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("follows", ["conversation", "message"])
async def test_a_signal_ends_a_followers_stream_and_reaches_the_server_too(tmp_path, number, follows):
    async with SQLiteStore(tmp_path / "db", drain_s=0) as store:
        conversation = store.conversation("c")
        run = await conversation.send("Nobody answers this.")
        entered = asyncio.Event()

        async def respond():
            entered.set()
            return SSEResponse(run) if follows == "message" else ConversationStream(conversation)

        got = []
        original = signal.signal(number, lambda *_: got.append(number))
        own = signal.getsignal(number)
        try:
            async with serving(app_with(respond)) as url, httpx.AsyncClient(timeout=30) as client:
                request = asyncio.create_task(client.get(url))
                await entered.wait()
                signal.raise_signal(number)
                response = await request
            assert signal.getsignal(number) is own
        finally:
            signal.signal(number, original)
        assert got == [number]
        assert response.status_code == 200
        assert response.text.endswith('{"type": "StreamFailed", "error": "StoreError", "message": null}\n\n')


async def test_a_view_with_a_waiting_approval_decodes_only_the_newest_entries(address, monkeypatch):
    async def pay(number: int) -> str: ...

    calls = [call("pay", number=number) for number in range(30)]
    agent = Agent(ScriptedModel([calls]), tools=[tool(pay, needs_approval=True)])
    history = [{"role": role, "content": "Hi"} for _ in range(500) for role in ("user", "assistant")]
    async with store_at(address) as store:
        conversation = store.conversation("long")
        writer = await conversation._open()
        for entry in await Conversation.from_messages(history).transcript():
            writer.stage(entry)
        await writer.close()
        first, *others = (await agent.run("Pay", conversation=conversation)).pending
        await agent.resume(conversation, approvals={first.id: Deny()})
        decoded = []
        load = codec.load_entry
        monkeypatch.setattr(codec, "load_entry", lambda line: decoded.append(line) or load(line))
        view = await view_of(conversation, limit=5)
    assert [each["id"] for each in view["pending"]] == [each.id for each in others]
    assert len(decoded) < 500


async def test_the_view_of_a_conversation_that_was_stopped_is_sent_whole(tmp_path):
    started = asyncio.Event()

    async def wait() -> None:
        started.set()
        await asyncio.Event().wait()

    async with SQLiteStore(tmp_path / "db") as store:
        conversation = store.conversation("c")
        agent = Agent(ScriptedModel([call("wait")]), tools=[wait])
        run = await agent.stream("Hi", conversation=conversation).detach()
        await started.wait()
        await run.cancel()
        async for _ in run.follow():
            pass
        assert (await view_of(conversation))["items"][-1]["cause"] == "cancelled"
