"""The example's page in Chromium."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager, contextmanager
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

TO_BILLING = call("transfer_to_billing")
REFUND = call("refund_order", order_id="1043")
TWO_REFUNDS = [call("refund_order", order_id="1042"), REFUND]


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
            context = await browser.new_context(viewport={"width": 800, "height": 520})
            context.on("weberror", lambda error: errors.append(error.error))
            page = await context.new_page()
            await page.goto(url)
            yield page
        finally:
            await browser.close()
    assert not errors


@asynccontextmanager
async def chat(model, folder):
    async with serving(service.create_app(build_agent(model), folder / "db")) as url, browsing(url) as page:
        yield page


def field(page):
    return page.get_by_role("textbox", name="Message")


def button(page, name):
    return page.get_by_role("button", name=name)


async def submit(page, text):
    await field(page).fill(text)
    await button(page, "Send").click()


async def say(page, text):
    await submit(page, text)
    await expect(field(page)).to_have_value("")


async def shows(page, *texts, idle=True):
    """The messages, with the reply that is being written."""
    await expect(page.locator("#log .text, #draft .text")).to_have_text(list(texts))
    await expect(button(page, "Stop")).to_be_enabled(enabled=not idle)


async def second_tab(page):
    tab = await page.context.new_page()
    await tab.goto(page.url)
    return tab


async def test_an_answer_streams_as_text_and_survives_a_discard_and_a_reload(tmp_path):
    markup = "<img src=x onerror=alert(1)><b>It</b> |"
    cut = Reply("Wrong", error=ModelError("cut", retryable=True, retry_after_s=0))
    calls = [call("order_status", order_id="1042"), call("order_status", order_id="<b>7</b>")]
    model = Gated(["Hello.", Reply("Looking.", calls), cut, Reply([markup, " left."])])
    before = "<b>Hi</b>", "Hello.", "Where is 1042?", "Looking."
    activity = [
        'order_status {"order_id":"1042"}Done: Order 1042: shipped on Monday.',
        'order_status {"order_id":"<b>7</b>"}Failed',
    ]
    async with chat(model, tmp_path) as page:
        await say(page, "<b>Hi</b>")
        await shows(page, "<b>Hi</b>", "Hello.")
        await say(page, "Where is 1042?")
        for _ in range(2):
            await shows(page, *before, markup, idle=False)
            await expect(page.locator(".call")).to_have_text(activity)
            await page.reload()
        model.gate.set()
        await shows(page, *before, markup + " left.")
        await page.reload()
        await shows(page, *before, markup + " left.")
        await expect(page.locator(".call")).to_have_text(activity)
        await page.get_by_text("Earlier", exact=True).click()
        await expect(page.locator("#list a")).to_have_text(["<b>Hi</b>"])
        assert await page.locator("img, b").count() == 0
        assert len(model.requests) == 4


async def test_the_page_says_who_speaks_and_shows_a_refusal(tmp_path):
    model = Gated([Reply("One moment.", [TO_BILLING]), Reply(["Billing |", " here."])])
    async with chat(model, tmp_path) as page:
        await say(page, "About my bill")
        await expect(page.locator("#draft .speaker")).to_have_text("billing")
        await expect(page.locator(".handoff")).to_have_text("Transferred to billing")
        model.gate.set()
        await say(page, "My card is 4242 4242 4242 4242")
        await expect(page.locator("#log .text").last).to_contain_text("Please do not send card numbers.")
        await expect(page.locator("#log .speaker")).to_have_text(["You", "triage", "billing", "You", "billing"])
    assert [message.text for message in model.requests[1].messages] == ["About my bill"]
    assert len(model.requests) == 2


async def test_a_double_click_approves_one_refund_and_each_decision_stays(tmp_path):
    model = Gated([TO_BILLING, Reply("Two refunds.\n" * 12, TWO_REFUNDS), "That is settled."])
    first = 'refund_order {"order_id":"1042"}ApprovedDone: Order 1042 has been refunded.'
    async with chat(model, tmp_path) as page:
        await say(page, "Refund both")
        await expect(button(page, "Approve").first).to_be_enabled()
        box = await button(page, "Approve").first.bounding_box()
        x = box["x"] + box["width"] / 2
        y = box["y"] + box["height"] / 2
        await page.mouse.dblclick(x, y, delay=80)
        await expect(button(page, "Approve")).to_have_count(1)
        await expect(button(page, "Approve")).to_be_enabled()
        await expect(field(page)).to_be_focused()
        await page.mouse.click(x, y)  # However late a second click comes, no other button is there.
        for _ in range(2):
            await expect(page.locator(".call")).to_have_text([first, 'refund_order {"order_id":"1043"}ApproveDeny'])
            await page.reload()
        await button(page, "Deny").click()
        for _ in range(2):
            await expect(page.locator(".call")).to_have_text([first, 'refund_order {"order_id":"1043"}DeniedNot done'])
            await expect(page.locator("#log .text").last).to_have_text("That is settled.")
            await page.reload()
    assert ["has been refunded" in message.text for message in model.requests[-1].messages[-2:]] == [True, False]


async def test_a_message_waits_behind_an_approval_and_all_works_by_keyboard(tmp_path):
    async with chat(Gated([TO_BILLING, REFUND, "Refunded.", "You are welcome."]), tmp_path) as page:
        await page.keyboard.type("Refund 1043\n")
        await expect(button(page, "Approve")).to_be_enabled()
        await say(page, "Never mind")
        await button(page, "Withdraw").click()
        await expect(page.locator("#queue")).to_be_empty()
        await page.keyboard.type("Thanks!\n")
        await expect(page.locator("#queue")).to_contain_text("Thanks!Queued until you approve or deny")
        await expect(page.get_by_role("status")).to_have_text("Waiting for your approval.")
        for _ in ("Withdraw", "Deny", "Approve"):
            await page.keyboard.press("Shift+Tab")
        await expect(button(page, 'Approve refund_order {"order_id":"1043"}')).to_be_focused()
        await page.keyboard.press("Enter")
        await shows(page, "Refund 1043", "Refunded.", "Thanks!", "You are welcome.")
        await expect(page.locator("#queue")).to_be_empty()
        await expect(field(page)).to_be_focused()


async def test_back_and_the_list_lead_to_earlier_conversations_however_long(tmp_path):
    old = [f"Old {number}" for number in range(60)]
    async with SQLiteStore(tmp_path / "db") as store:
        for text in old:
            await store.conversation("old", user="visitor").append(text)
        withdrawn = await store.conversation("empty", user="visitor").send("Oops")
        await withdrawn.cancel()
    async with chat(Gated(["One.", "Two.", "Three."]), tmp_path) as page:
        await say(page, "First")
        await shows(page, "First", "One.")
        await page.get_by_role("link", name="New conversation").click()
        await shows(page)
        await say(page, "Second")
        await shows(page, "Second", "Two.")
        await page.go_back()
        await shows(page, "First", "One.")
        await page.get_by_text("Earlier", exact=True).click()
        await expect(page.locator("#list a")).to_have_text(["Second", "First", "Old 0"])
        await page.get_by_role("link", name="Old 0").click()
        await shows(page, *old[10:])
        await button(page, "Show earlier").click()
        await shows(page, *old)
        await say(page, "New")
        await shows(page, *old, "New", "Three.")
        await expect(button(page, "Show earlier")).to_be_hidden()


async def test_more_tabs_than_connections_keep_up_and_a_message_from_one_is_queued(tmp_path):
    model = Gated([Reply(["One |", " done."]), "Two."])
    async with chat(model, tmp_path) as page:
        await say(page, "First")
        await shows(page, "First", "One |", idle=False)
        tabs = [page, await second_tab(page)]
        await shows(tabs[1], "First", "One |", idle=False)
        tabs += [await second_tab(page) for _ in range(5)]
        await say(tabs[-1], "Second")
        for tab in tabs:
            await expect(tab.locator("#queue")).to_contain_text("SecondQueued")
        model.gate.set()
        for tab in tabs:
            await shows(tab, "First", "One | done.", "Second", "Two.")


async def test_text_is_kept_whole_or_refused_with_a_reason_that_stays(tmp_path):
    model = Gated([Reply(["Wait |", "."]), "Back."])
    lines = "one\n  two\n\nthree"
    async with chat(model, tmp_path) as page:
        await page.keyboard.insert_text(lines)
        await page.keyboard.press("Enter")
        await shows(page, lines, "Wait |", idle=False)
        assert await page.locator("#log .text").inner_text() == lines
        assert model.requests[0].messages[-1].text == lines
        await page.keyboard.insert_text("x" * 5000)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("5,000 characters, and the limit is 4,000")
        await expect(field(page)).to_have_value("x" * 5000)
        await submit(page, "   ")
        await expect(page.get_by_role("alert")).to_have_text("Not sent. The message is blank.")
        model.gate.set()
        await shows(page, lines, "Wait |.")
        await expect(page.get_by_role("alert")).to_have_text("Not sent. The message is blank.")

        await page.context.set_offline(True)
        await submit(page, "Hello?")
        await expect(page.get_by_role("alert")).to_have_text("Not sent. The server cannot be reached.")
        await page.context.set_offline(False)

        async def lose_the_response(route):
            await route.fetch()
            await route.abort()

        await page.route("**/messages", lose_the_response, times=1)
        await button(page, "Send").click()
        await shows(page, lines, "Wait |.", "Hello?", "Back.")
        await expect(field(page)).to_have_value("Hello?")
        await say(page, "Hello?")
        view = await (await page.request.get(page.url.replace("#", "api/conversations/"))).json()
        assert (len(view["items"]), view["queued"]) == (4, [])


async def test_stop_and_a_failure_are_told_from_an_answer(tmp_path):
    async with chat(Gated([Reply(["Once upon |", "a time"]), ModelError("secret"), "Fine."]), tmp_path) as page:
        await say(page, "A story")
        await shows(page, "A story", "Once upon |", idle=False)
        await button(page, "Stop").click()
        await expect(page.locator("#log > *")).to_have_text(["YouA story", "triageOnce upon |Incomplete", "Stopped."])
        await expect(field(page)).to_be_focused()
        await say(page, "Again")
        for _ in range(2):
            await expect(page.locator(".failed")).to_have_text("The assistant could not answer. Try again")
            await page.reload()
        await button(page, "Try again").click()
        await shows(page, "A story", "Once upon |", "Again", "Fine.")
        await expect(field(page)).to_be_focused()
        assert "secret" not in await page.content()


async def test_the_view_follows_the_text_until_the_reader_scrolls_up(tmp_path):
    model = Gated([Reply(["line\n" * 60 + "|", *["more\n" * 5] * 5, "The end."], gap_s=0.05)])
    from_end = "each => each.scrollHeight - each.scrollTop - each.clientHeight"
    async with chat(model, tmp_path) as page:
        scroller = page.locator("#scroller")
        await say(page, "Go on")
        await expect(page.locator("#draft")).to_contain_text("|")
        assert await scroller.evaluate(from_end) < 2
        await expect(field(page)).to_be_focused()
        await scroller.evaluate("each => each.scrollTop = 100")
        model.gate.set()
        await expect(page.get_by_role("log")).to_contain_text("The end.")
        assert await scroller.evaluate("each => each.scrollTop") == 100


PROCESS = """
import sys, uvicorn
from agentrt.testing import Reply, ScriptedModel
from service.app import create_app
from service.shop import build_agent
database, listener, text, gap_s = sys.argv[1:]
app = create_app(build_agent(ScriptedModel([Reply(text, gap_s=float(gap_s))])), database, lease_s=2)
uvicorn.run(app, fd=int(listener), log_level="warning")
"""


@contextmanager
def servers(folder):
    """Gives an address, and a function that starts a server there whose model says `text` and then waits."""

    def start(text, gap_s):
        command = [sys.executable, "-c", PROCESS, folder / "db", str(listener.fileno()), text, str(gap_s)]
        examples = Path(service.__file__).parents[1]
        process = subprocess.Popen(
            command,
            env={**os.environ, "PYTHONPATH": os.pathsep.join([str(examples), str(examples.parents[1])])},
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", start


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["killed", "ctrl_c"])
async def test_a_server_ends_quietly_in_mid_answer_and_the_next_one_answers_the_open_page(tmp_path, how):
    with servers(tmp_path) as (url, start):
        first = start("Lost words", 600)
        async with browsing(url) as page:
            await say(page, "Hi")
            await shows(page, "Hi", "Lost words", idle=False)
            first.send_signal(how)
            _, complaints = await asyncio.to_thread(first.communicate, timeout=30)
            assert complaints == b""
            start("The answer.", 0)
            await shows(page, "Hi", "The answer.")


async def test_stop_just_after_a_restart_stops(tmp_path):
    with servers(tmp_path) as (url, start):
        first = start("Lost words", 600)
        async with browsing(url) as page:
            await say(page, "Hi")
            await shows(page, "Hi", "Lost words", idle=False)
            first.kill()
            start("Again", 600)
            await page.route("**/stop", lambda route: route.abort(), times=1)  # The new server is not there yet.
            await button(page, "Stop").click()
            await expect(page.locator(".stop")).to_have_text("Stopped.")
            await expect(page.get_by_role("status")).to_be_empty()
            await expect(page.locator("#draft")).to_be_empty()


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


async def test_wrong_requests_get_a_status_and_users_are_kept_apart(tmp_path):
    app = service.create_app(build_agent(Gated([Reply(["Wait |", "."])])), tmp_path / "db")
    async with serving(app) as url, httpx.AsyncClient(base_url=f"{url}/api") as client:

        async def post(path, **body):
            return await client.post(path, json=body)

        assert (await post("/conversations/c/messages", text=" ", key="k")).status_code == 400
        assert (await post("/conversations/c/approvals", approval_id="x", approved=True)).status_code == 400
        run_id = (await post("/conversations/c/messages", text="Hi", key="k")).json()["id"]
        while (await client.get("/conversations/c")).json()["state"] != "live":
            await asyncio.sleep(0.01)
        busy = await post("/conversations/c/retry", run_id=run_id)
        assert (busy.status_code, busy.json()) == (409, {"error": "ConversationBusy", "message": None})
        assert (await client.get("/conversations/c", headers={"host": "other.test"})).status_code == 400
        for path in ("/conversations", "/conversations/c"):
            assert (await client.get(path)).headers["cache-control"] == "no-store"

        app.dependency_overrides[service.signed_in] = lambda: "eve"
        assert (await client.get("/conversations")).json() == []
        refused = [
            await client.get("/conversations/c"),
            await client.get("/conversations/c/stream"),
            await post("/conversations/c/messages", text="Hi", key="k"),
            await post("/conversations/c/withdraw", message_id=run_id),
            await post("/conversations/c/approvals", approval_id="x", approved=True),
            await post("/conversations/c/retry", run_id=run_id),
            await post("/stop", run_id=run_id),
        ]
        assert {response.status_code for response in refused} == {404}
        app.dependency_overrides.clear()
        assert (await post("/stop", run_id=run_id)).json() == {"stopped": True}
