"""The example's page in Chromium. Each test leaves its screenshots in its temporary folder."""

import asyncio
import socket
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI, Response
from playwright.async_api import async_playwright, expect
from service import app as service
from service.shop import build_agent

from agentrt import Agent, ModelError
from agentrt.integrations.asgi import SSEResponse
from agentrt.stores import SQLiteStore
from agentrt.testing import Reply, ScriptedModel, call
from tests.integrations.serving import serving
from tests.support.programs import require

pytestmark = pytest.mark.real_time
expect.set_options(timeout=30_000)


class Gated(ScriptedModel):
    """Streams the text of a reply up to its "|", and the rest once `gate` is set."""

    def __init__(self, script):
        super().__init__(script)
        self.gate = asyncio.Event()

    async def complete(self, request, sink):
        gate, waiting = self.gate, []

        class Sink:
            def __getattr__(self, name):
                return getattr(sink, name)

            def text(self, piece):
                waiting.append(piece.endswith("|"))
                sink.text(piece)

            async def drain(self):
                if waiting.pop():
                    await gate.wait()

        return await super().complete(request, Sink())


@asynccontextmanager
async def browsing(url):
    chromium, errors = require("chromium"), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        try:
            page = await browser.new_page(viewport={"width": 800, "height": 520})
            page.on("pageerror", lambda error: errors.append(error))
            await page.goto(url)
            yield page
        finally:
            await browser.close()
    assert not errors


@asynccontextmanager
async def chat(model, folder):
    async with serving(service.create_app(build_agent(model), folder / "db")) as url, browsing(url) as page:
        yield page


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.get_by_role("button", name="Send").click()


async def shows(page, *lines, idle=True):
    await expect(page.locator("#log > *")).to_have_text(list(lines))
    await expect(page.get_by_role("button", name="Stop")).to_be_enabled(enabled=not idle)


async def test_an_answer_streams_as_text_and_survives_a_discard_and_a_reload(tmp_path):
    markup = "<img src=x onerror=alert(1)><b>It</b> |"
    cut = Reply("Wrong", error=ModelError("cut", retryable=True, retry_after_s=0))
    model = Gated(
        ["Hello.", Reply("Looking.", [call("order_status", order_id="1042")]), cut, Reply([markup, " left."])]
    )
    before = "Hi", "Hello.", "Where is 1042?", "Looking."
    activity = 'order_status {"order_id":"1042"}: ok'
    async with chat(model, tmp_path) as page:
        await say(page, "Hi")
        await shows(page, "Hi", "Hello.")
        await say(page, "Where is 1042?")
        await shows(page, *before, activity, markup, idle=False)
        await page.reload()
        await shows(page, *before, activity, markup, idle=False)
        await page.screenshot(path=tmp_path / "streaming.png")
        model.gate.set()
        await shows(page, *before, activity, markup + " left.")
        await page.reload()
        await shows(page, *before, markup + " left.")
        assert await page.locator("#log img, #log b").count() == 0 and len(model.requests) == 4


@pytest.mark.parametrize("button", ["Approve", "Deny"])
async def test_an_approval_is_asked_for_and_survives_a_reload(tmp_path, button):
    model = Gated([call("refund_order", order_id="1043"), Reply(["That is |", " settled."])])
    async with chat(model, tmp_path) as page:
        await say(page, "Refund 1043")
        card = 'Allow refund_order {"order_id":"1043"}? ApproveDeny'
        await shows(page, "Refund 1043", card)
        await page.reload()
        await shows(page, "Refund 1043", card)
        await page.screenshot(path=tmp_path / "approval.png")
        await page.get_by_role("button", name=button).click()
        await expect(page.locator(".assistant")).to_have_text("That is |")
        model.gate.set()
        await shows(page, "Refund 1043", await page.locator(".tool").text_content(), "That is | settled.")
        await page.screenshot(path=tmp_path / "answered.png")
    assert ("has been refunded" in model.requests[1].messages[-1].text) == (button == "Approve")


async def test_stop_and_a_failure_are_told_from_an_answer(tmp_path):
    async with chat(Gated([Reply(["Once upon |", "a time"]), ModelError("secret"), "Fine."]), tmp_path) as page:
        await say(page, "A story")
        await shows(page, "A story", "Once upon |", idle=False)
        await page.get_by_role("button", name="Stop").click()
        await expect(page.get_by_role("status")).to_have_text("Stopped.")
        await expect(page.locator(".incomplete")).to_have_text("Once upon |")
        await page.screenshot(path=tmp_path / "stopped.png")
        await say(page, "Again")
        await expect(page.get_by_role("status")).to_have_text("The run failed.")
        await say(page, "Well?")
        await shows(page, "A story", "Once upon |", "Again", "Well?", "Fine.")


PROCESS = """
import socket, sys, uvicorn
from agentrt.testing import Reply, ScriptedModel
from service.app import create_app
from service.shop import build_agent
database, listener, text, gap_s = sys.argv[1:]
app = create_app(build_agent(ScriptedModel([Reply(text, gap_s=float(gap_s))])), database)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([socket.socket(fileno=int(listener))])
"""


async def test_an_open_page_gets_its_answer_after_the_server_is_killed(tmp_path):
    def start(text, gap_s):
        command = [sys.executable, "-c", PROCESS, tmp_path / "db", str(listener.fileno()), text, str(gap_s)]
        folder = Path(service.__file__).parents[1]
        process = stack.enter_context(subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()]))
        stack.callback(process.kill)
        return process

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        first = start("Lost words", 600)
        async with browsing(f"http://127.0.0.1:{listener.getsockname()[1]}") as page:
            await say(page, "Hi")
            await shows(page, "Hi", "Lost words", idle=False)
            first.kill()
            start("The answer.", 0)
            await shows(page, "Hi", "The answer.")


async def test_an_event_source_that_is_left_open_stops_by_itself(tmp_path):
    app = FastAPI()
    app.get("/")(lambda: Response("", media_type="text/html"))
    app.get("/events")(lambda: SSEResponse(run))
    script = """() => new Promise((resolve) => {
        const source = new EventSource("/events"), ids = [];
        source.onmessage = (event) => ids.push(Number(event.lastEventId));
        source.onerror = () => source.readyState === EventSource.CLOSED && resolve(ids);
    })"""
    async with SQLiteStore(tmp_path / "db") as store, serving(app) as url, browsing(url) as page:
        run = await Agent(ScriptedModel(["Hi."])).stream("Hi", conversation=store.conversation("c")).detach()
        assert await asyncio.wait_for(page.evaluate(script), 30) == [event.seq async for event in run.follow()]


async def test_wrong_requests_get_a_status_and_tenants_are_kept_apart(tmp_path):
    app = service.create_app(build_agent(Gated([Reply(["Wait |", "."])])), tmp_path / "db")
    async with serving(app) as url, httpx.AsyncClient(base_url=f"{url}/api") as client:

        async def post(path, **body):
            return await client.post(path, json=body)

        assert (await post("/conversations/c/messages", text=" ")).status_code == 400
        assert (await post("/conversations/c/approvals", approval_id="x", approved=True)).status_code == 400
        run_id = (await post("/conversations/c/messages", text="Hi")).json()["run_id"]
        busy = await post("/conversations/c/messages", text="Hi")
        assert (busy.status_code, busy.json()) == (409, {"error": "ConversationBusy"})
        assert (await client.get("/conversations/c", headers={"host": "other.test"})).status_code == 400
        app.dependency_overrides[service.signed_in] = lambda: service.User("eve", "other")
        assert (await client.get("/conversations/c")).json()["messages"] == []
        assert (await client.get(f"/runs/{run_id}/events")).is_error
        assert (await post(f"/runs/{run_id}/cancel")).json() == {"cancelled": False}
        app.dependency_overrides.clear()
        assert (await post(f"/runs/{run_id}/cancel")).json() == {"cancelled": True}
