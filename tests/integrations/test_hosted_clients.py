"""Sources, hosted calls and made images, in real clients: live, on a reconnect and after a reload."""

import base64
import json
from contextlib import asynccontextmanager
from itertools import product

import httpx
import pytest
from attrs import evolve
from fastapi import FastAPI
from playwright.async_api import expect

from agentrt import (
    Agent,
    Audio,
    Citation,
    ConfigError,
    Document,
    Image,
    PayloadCapture,
    RunPolicy,
    Usage,
    Video,
    events,
    tool,
)
from agentrt.extend import HostedCall
from agentrt.integrations.ag_ui import AGUIInput
from agentrt.integrations.asgi import SSEResponse
from agentrt.integrations.vercel import VercelInput
from agentrt.stores import SQLiteStore
from agentrt.testing import Reply, ScriptedModel, call
from agentrt.tools import WebSearch
from tests.integrations import test_service as service
from tests.integrations.chatting import Page, app_for, start_node
from tests.integrations.serving import serving
from tests.integrations.test_otel import otel  # noqa: F401

pytestmark = pytest.mark.real_time

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PNG = base64.b64decode(PIXEL)
MARKUP = "<img src=x onerror=alert(1)>"
LINK = "https://example.com/tea"
SEARCH = HostedCall("web_search", {"query": "secret tea"})
FOUND = Reply(
    ["\N{TEACUP WITHOUT HANDLE} ", "Tea."],
    citations=[Citation(LINK, MARKUP, 2, 6), Citation("javascript:alert(1)", "Notes")],
    hosted_calls=[SEARCH],
    media=[Image(b"<svg/>", media_type="image/png"), Image(PNG, media_type="text/html")],
    usage=Usage(10, searches=1),
)
WRONG = Reply(citations=[Citation("https://example.com/wrong")], hosted_calls=[HostedCall("web_fetch")])
SOURCES = [(LINK, MARKUP, 2, 6), (None, "Notes", None, None)]


@pytest.fixture(scope="module")
def node():
    with start_node() as process:
        yield process


@pytest.fixture(params=["vercel", "ag-ui"])
def chat(request, node, tmp_path):
    @asynccontextmanager
    async def chat(agent, **settings):
        store = SQLiteStore(tmp_path / "db", drain_s=0)
        async with store, serving(app_for(agent, store, **settings)) as url:
            page = Page(node, request.param, url, store.conversation("thread", tenant="acme", user="ann"))
            await page.load()
            yield page

    return chat


def held(page):
    """The client's sources, images and calls, the same for both protocols."""
    sources = []
    images = []
    for message in page.state["messages"]:
        metadata = message.get("metadata", {})
        sources += [tuple(citation.values()) for citation in metadata.get("citations", ())]
        images += ["data:{mimeType};base64,{value}".format(**image["source"]) for image in metadata.get("media", ())]
        for part in message.get("parts", ()):
            if part["type"].startswith("source-"):
                offsets = part.get("providerMetadata", {}).get("agentrt", {})
                sources.append((part.get("url"), part["title"], offsets.get("start"), offsets.get("end")))
            elif part["type"] == "file":
                images.append(part["url"])
    return sources, images, [line.removeprefix("hosted:") for line in page.shown if " -> " in line]


async def check_always_holds(page, sources, images, calls):
    expected = sources, [f"data:image/png;base64,{PIXEL}"] * images, calls
    assert held(page) == expected
    for step in (lambda: page.do("reconnect"), page.load, lambda: page.do("reconnect")):
        await step()
        assert held(page) == expected
        assert page.state["asked"] == []


async def twice(request, ctx, call_next):
    await call_next(request)
    return await call_next(request)


async def held_back(request, ctx, call_next):
    return await twice(evolve(request, hold_deltas=True), ctx, call_next)


async def rewritten(request, ctx, call_next):
    reply = await twice(request, ctx, call_next)
    return evolve(reply, text=reply.text.upper())


async def with_a_side_call(request, ctx, call_next):
    await call_next(evolve(request, purpose="review"))
    return await call_next(request)


@pytest.mark.parametrize("layer", [twice, held_back, rewritten, with_a_side_call])
@pytest.mark.parametrize("wrong", [WRONG, evolve(WRONG, text="Wrong.")], ids=["no text", "text"])
async def test_only_the_kept_attempt_leaves_anything(chat, layer, wrong):
    agent = Agent(ScriptedModel([wrong, FOUND]), tools=[WebSearch()], middleware=[layer])
    sources = [(LINK, MARKUP, None, None), SOURCES[1]] if layer is rewritten else SOURCES
    async with chat(agent, show=["arguments"]) as page:
        await page.say("Tea?")
        await check_always_holds(page, sources, 1, ["web_search(secret tea) -> done"])


async def test_a_hosted_call_is_not_the_browsers_and_hides_its_input(chat):
    def web_search(query: str) -> str: ...

    model = ScriptedModel([FOUND, Reply(media=[Image(PNG), Image(PNG)])])
    async with chat(Agent(model), browser_tools=[web_search]) as page:
        await page.say("Tea?")
        assert page.state["asked"] == []
        await page.say("Draw it.")
        assert "secret" not in json.dumps(page.state)
        await check_always_holds(page, SOURCES, 3, ["web_search() -> done"])


async def test_they_outlast_an_approval(chat):
    @tool(needs_approval=True)
    async def buy() -> str:
        return "bought"

    async with chat(Agent(ScriptedModel([evolve(FOUND, calls=[call("buy")]), FOUND]), tools=[buy])) as page:
        await page.say("Tea?")
        await page.do("decide", answers=[{"approved": True}])
        await check_always_holds(page, SOURCES * 2, 2, ["web_search() -> done", "buy() -> ok", "web_search() -> done"])


@pytest.mark.parametrize("show", [[], ["arguments"]])
async def test_plain_sse_has_only_safe_links_and_images(tmp_path, show):
    app = FastAPI()
    async with SQLiteStore(tmp_path / "db") as store, serving(app) as url, httpx.AsyncClient() as client:
        agent = Agent(ScriptedModel([FOUND]))
        capture = PayloadCapture(tool_io=True)
        run = await agent.stream("Tea?", conversation=store.conversation("c"), capture=capture).detach()
        app.get("/")(lambda: SSEResponse(store.run(run.id), show=show))
        for headers in ({}, {"Last-Event-ID": "2"}):
            text = (await client.get(url, headers=headers)).text
            sent = [events.from_json(line[5:]) for line in text.splitlines() if line.startswith("data:")]
            [cited] = [event for event in sent if isinstance(event, events.Cited)]
            assert cited.citations == tuple(Citation(*source) for source in SOURCES)
            assert [event.media for event in sent if isinstance(event, events.MediaMade)] == [Image(PNG)]
            assert "HostedToolUsed" in text
            assert ("secret" in text) == bool(show)


async def test_the_page_draws_them_and_reads_nothing_as_html(tmp_path):
    async with service.chat(ScriptedModel([FOUND]), tmp_path) as page:
        await service.say(page, "Tea?")
        for _ in range(2):
            await expect(page.locator(".sources li")).to_have_text([MARKUP, "Notes"])
            await expect(page.locator("#log a")).to_have_attribute("href", LINK)
            await expect(page.locator("#log img")).to_have_js_property("naturalWidth", 1)
            await expect(page.locator("#log .call")).to_have_text('web_search {"query":"secret tea"}')
            address = await page.locator("#log img").evaluate("image => image.src")
            await page.reload()
        folder, item_id, _ = address.rsplit("/", 2)
        async with httpx.AsyncClient() as client:
            assert (await client.get(address)).headers["content-type"] == "image/png"
            assert "javascript" not in (await client.get(folder.removesuffix("/images"))).text
            for wrong in (f"{item_id}/1", f"{item_id}/-1", "0/0", "999/0", "x/0"):
                assert (await client.get(f"{folder}/{wrong}")).status_code == 404


@pytest.mark.parametrize("captures", [False, True])
async def test_a_hosted_call_has_a_span_under_its_attempt(otel, captures):  # noqa: F811
    policy = RunPolicy(capture=PayloadCapture(tool_io=captures, model_io=captures))
    await otel.agent([FOUND], tools=[WebSearch()], name="guide", policy=policy).run("Tea?")
    [attempt] = otel.spans("chat")
    [span] = otel.spans("execute_tool web_search")
    assert span.parent.span_id == attempt.context.span_id
    assert (span.attributes["gen_ai.tool.type"], span.attributes["gen_ai.agent.name"]) == ("extension", "guide")
    assert attempt.attributes["agentrt.usage.searches"] == 1
    assert ("secret" in otel.everything()) == captures
    assert PIXEL not in otel.everything()
    if captures:
        [message] = json.loads(attempt.attributes["gen_ai.output.messages"])
        assert [part["type"] for part in message["parts"]] == ["text", "server_tool_call", "image", "image"]


def files():
    return [
        Audio.from_url("https://example.com/a.mp3", media_type="audio/mpeg"),
        Video.from_url("https://example.com/a.mp4", media_type="video/mp4"),
        Document.from_bytes(b"a,b\n1,2\n", name="a.csv"),
        Image.from_file_id("file-secret"),
    ]


async def test_every_kind_of_file_loads_and_no_file_id_is_sent(chat):
    agent = Agent(ScriptedModel(["Seen.", "Again."]))
    async with chat(agent) as page:
        await agent.run(["Look.", *files()], conversation=page.conversation)
        await page.load()
        assert "file-secret" not in json.dumps(page.state)
        prompt = page.state["messages"][0]
        kinds = [part["type"] for part in prompt.get("parts") or prompt["content"]]
        assert kinds in (["file"] * 4 + ["text"], ["text", "audio", "video", "document", "image"])
        await page.do("regenerate", fails=True)
        await page.load()
        assert (await page.say("More."))[-1] == "assistant: Again."


@pytest.mark.parametrize("value", ["file-abc", "https://example.com/a.png", "gs://bucket/a.png"])
def test_a_client_cannot_name_a_file_id_or_a_url(value):
    def prompt(protocol, **content):
        ids = {"id": "t", "threadId": "t", "runId": "r"}
        return protocol.parse({**ids, "messages": [{"id": "m", "role": "user", **content}]}).prompt()

    for kind, source in product(("image", "audio", "video", "document"), ("url", "file", "data")):
        with pytest.raises(ConfigError):
            prompt(AGUIInput, content=[{"type": kind, "source": {"type": source, "value": value}}])
    with pytest.raises(ConfigError):
        prompt(VercelInput, parts=[{"type": "file", "url": value}])
    part = {"type": "file", "url": f"data:image/png;base64,{PIXEL}", "providerReference": {"openai": value}}
    assert prompt(VercelInput, parts=[part]) == [Image(PNG)]


async def test_a_span_names_every_kind_of_file(otel):  # noqa: F811
    await otel.agent(["Seen."], policy=RunPolicy(capture=PayloadCapture(model_io=True))).run(files())
    [attempt] = otel.spans("chat")
    parts = json.loads(attempt.attributes["gen_ai.input.messages"])[0]["parts"]
    kinds = [(part["type"], part.get("modality")) for part in parts]
    assert kinds == [("uri", "audio"), ("uri", "video"), ("document", None), ("file", "image")]
