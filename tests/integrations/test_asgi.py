import asyncio
import json
import subprocess
import sys

import anyio
import httpx
import pytest
from fastapi import BackgroundTasks, FastAPI

from agentrt import (
    Agent,
    Approve,
    ConfigError,
    Conversation,
    Deny,
    ModelError,
    PayloadCapture,
    StoreError,
    ToolContext,
    events,
    tool,
)
from agentrt.integrations.ag_ui import AGUIInput, AGUIResponse
from agentrt.integrations.asgi import SSEResponse, status_of
from agentrt.stores import InboxFull, SQLiteStore, WrongUser
from agentrt.testing import Reply, ScriptedModel, call
from tests.integrations.serving import Exchange, serving

REQUEST = AGUIInput("thread", "run")
both_formats = pytest.mark.parametrize(
    "respond", [SSEResponse, lambda run, **options: AGUIResponse(run, REQUEST, **options)], ids=["own", "ag_ui"]
)


def hanging():
    """An agent whose tool never returns, and takes time to clean up."""
    cleaned = []

    async def wait() -> str:
        try:
            await asyncio.sleep(3600)
        finally:
            await asyncio.sleep(0.05)
            cleaned.append(True)

    return Agent(ScriptedModel([call("wait"), "Next."]), tools=[wait]), cleaned


async def test_each_event_is_one_frame_with_its_seq_as_the_id():
    pieces = ["a\n\ndata: b\r", "\x00\ud800\u2028"]
    got = await Exchange()(SSEResponse(Agent(ScriptedModel([Reply(pieces)])).stream("Hi"), headers={"X-Own": "1"}))
    parsed = [events.from_json(line) for line in got.lines("data: ")]
    assert (got.status, got.ended, got.response_headers[b"x-own"]) == (200, True, b"1")
    assert got.response_headers[b"content-type"].startswith(b"text/event-stream")
    assert got.lines("id: ") == [str(event.seq) for event in parsed]
    assert [event.text for event in parsed if isinstance(event, events.TextDelta)] == pieces
    assert isinstance(parsed[-1], events.RunCompleted)


@both_formats
async def test_keep_alives_fill_only_silence(respond):
    model = ScriptedModel([Reply(["a"] * 10, delay_s=35, gap_s=5)])
    got = await Exchange()(respond(Agent(model).stream("Hi"), keep_alive_s=10))
    assert len(got.lines(": keep-alive")) == 3


@both_formats
async def test_a_disconnect_cancels_the_run_and_waits_for_its_clean_up(respond):
    (agent, cleaned), conversation = hanging(), Conversation()
    await Exchange(leave_at="keep-alive")(respond(agent.stream("Hi", conversation=conversation)))
    assert cleaned and (await agent.run("Again", conversation=conversation)).output == "Next."


async def test_so_does_a_send_that_fails():
    class Broken(Exchange):
        async def send(self, message):
            if b"keep-alive" in message.get("body", b""):
                raise OSError

    agent, cleaned = hanging()
    await Broken()(SSEResponse(agent.stream("Hi")))
    assert cleaned


@pytest.mark.parametrize("scope", ["asyncio", "anyio"])
async def test_so_does_cancelling_the_request(scope):
    agent, cleaned = hanging()
    request = Exchange()(SSEResponse(agent.stream("Hi")))
    with pytest.raises(TimeoutError), anyio.fail_after(1 if scope == "anyio" else None):
        async with asyncio.timeout(2):
            await request
    assert cleaned


@both_formats
async def test_a_reconnect_does_not_run_a_prompt_again(respond):
    model = ScriptedModel(["Once."])
    first = await Exchange()(respond(Agent(model).stream("Hi")))
    for last_id in first.lines("id: "):
        again = await Exchange(last_id)(respond(Agent(model).stream("Hi")))
        assert (again.status, again.body, len(model.requests)) == (204, "", 1)


@both_formats
async def test_a_busy_conversation_is_a_409(respond):
    (agent, _), conversation = hanging(), Conversation()
    async with agent.stream("Hi", conversation=conversation):
        got = await Exchange()(respond(agent.stream("Hi", conversation=conversation)))
    assert (got.status, json.loads(got.body)) == (409, {"error": "ConversationBusy", "message": None})


def test_a_wrong_user_is_a_404_and_a_full_inbox_a_429():
    assert status_of(WrongUser("no")) == 404
    assert status_of(InboxFull("no")) == 429


SECRETS = ["approvals", "arguments", "results", "errors", "custom", "reasoning", "system", "prompt"]


@both_formats
@pytest.mark.parametrize("show", [None, *SECRETS[:6]])
async def test_a_client_sees_only_what_the_app_shows_even_with_capture_on(respond, show):
    async def look(key: str, ctx: ToolContext) -> str:
        ctx.emit("progress", "secret-custom")
        return "secret-results"

    async def crash() -> str:
        raise RuntimeError("secret-errors")

    @tool(needs_approval=True)
    async def pay(key: str) -> str: ...

    first = Reply("Hm.", [call("look", key="secret-arguments"), call("crash")], reasoning="secret-reasoning")
    agent = Agent(
        ScriptedModel([first, ModelError("secret-errors"), call("pay", key="secret-approvals")]),
        tools=[look, crash, pay],
        config={"system_prompt": "secret-system"},
        policy={"capture": PayloadCapture(model_io=True, tool_io=True)},
    )
    body = ""
    for _ in range(2):
        body += (await Exchange()(respond(agent.stream("secret-prompt"), show=[show] if show else []))).body
    expected = {None: set(), "arguments": {"arguments", "approvals"}}.get(show, {show})
    if respond is not SSEResponse:
        expected -= {"reasoning"}
    assert {name for name in SECRETS if f"secret-{name}" in body} == expected


@pytest.mark.parametrize("options", [{"show": ["requests"]}, {"show": "errors"}, {"keep_alive_s": 0}])
def test_a_wrong_option_is_refused(options):
    with pytest.raises(ConfigError):
        SSEResponse(Agent(ScriptedModel([])).stream("Hi"), **options)


@both_formats
async def test_a_store_that_fails_in_mid_stream_is_reported(respond):
    class Failing:
        id = "run"

        async def follow(self, after):
            yield events.TextDelta("run", None, 1, 0, 1, "Half")
            raise StoreError("secret")

    got = await Exchange()(respond(Failing()))
    last = got.events[-1]
    assert last["type"] in ("StreamFailed", "RUN_ERROR") and "StoreError" in last.values()
    assert got.ended and "secret" not in got.body


@pytest.mark.real_time
async def test_a_detached_run_outlives_a_disconnect_and_each_event_comes_once(tmp_path):
    agent = Agent(ScriptedModel([Reply(["one ", "two ", "three"], gap_s=0.15)]))
    async with SQLiteStore(tmp_path / "db") as store:
        run = await agent.stream("Hi", conversation=store.conversation("c")).detach()
        first = await Exchange(leave_at="one ")(SSEResponse(run))
        rest = await Exchange(first.lines("id: ")[-1])(SSEResponse(store.run(run.id)))
        seen = first.events + rest.events
        assert not first.ended and [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
        assert seen[-1]["stop_cause"] == "completed"
        assert (await Exchange(len(seen))(SSEResponse(run, after=1))).status == 204
        assert (await Exchange()(SSEResponse(run, after=2))).events == seen[2:]
        for wrong in ("x", "-1", "\xb2", "9" * 5000):
            assert (await Exchange(wrong)(SSEResponse(run))).status == 400
        other = await Exchange()(SSEResponse(store.run(run.id, tenant="other")))
        assert other.status >= 400 and not other.events


@pytest.mark.real_time
async def test_fastapi_takes_it_as_a_response_and_a_real_disconnect_cleans_up():
    (agent, cleaned), app, done = hanging(), FastAPI(), asyncio.Event()

    @app.get("/")
    async def route(background: BackgroundTasks) -> SSEResponse:
        async def afterwards():
            done.set()

        background.add_task(afterwards)
        response = SSEResponse(agent.stream("Hi"), keep_alive_s=0.1)
        response.set_cookie("seen", "yes")
        return response

    assert app.openapi()
    async with serving(app) as url, httpx.AsyncClient() as client:
        async with client.stream("GET", url) as response:
            assert response.cookies["seen"] == "yes"
            lines = response.aiter_lines()
            while "keep-alive" not in await anext(lines):
                pass
            await lines.aclose()
        await asyncio.wait_for(done.wait(), 5)
    assert cleaned


async def test_resuming_a_finished_run_sends_its_ending():
    agent, conversation = Agent(ScriptedModel(["Hello."])), Conversation()
    first = await Exchange()(SSEResponse(agent.stream("Hi", conversation=conversation)))
    again = await Exchange()(SSEResponse(agent.stream_resume(conversation)))
    assert again.status == 200
    [ending] = again.events
    assert {**ending, "time": 0} == {**first.events[-1], "time": 0}

    started, finished = (await Exchange()(AGUIResponse(agent.stream_resume(conversation), REQUEST))).events
    assert started["type"] == "RUN_STARTED"
    assert finished["outcome"] == {"type": "success"}


@pytest.mark.real_time
@both_formats
@pytest.mark.parametrize("detached", [False, True], ids=["attached", "detached"])
async def test_a_run_that_a_shutdown_interrupts_does_not_look_finished(tmp_path, respond, detached):
    agent, _ = hanging()
    got = Exchange()
    async with SQLiteStore(tmp_path / "db", drain_s=0) as store:
        run = agent.stream("Hi", conversation=store.conversation("c"))
        request = asyncio.create_task(got(respond(await run.detach() if detached else run)))
        while '"wait"' not in got.body:
            await asyncio.sleep(0.01)
    await request
    last = got.events[-1]
    assert got.ended
    assert ("StoreError" if detached else "interrupted") in last.values()
    assert last["type"] in ("RunCompleted", "StreamFailed", "RUN_ERROR")
    assert got.body.split("\n\n")[-2].startswith("data: ")  # It has no id.

    async with SQLiteStore(tmp_path / "db") as store:
        resumed = await agent.stream_resume(store.conversation("c")).detach()
        rest = await Exchange(got.lines("id: ")[-1] if detached else None)(respond(resumed))
    assert "Next." in rest.body


@both_formats
async def test_approving_a_call_whose_tool_has_changed_is_a_400_and_it_can_be_denied(respond):
    async def pay() -> str: ...

    model = ScriptedModel([call("pay"), "Not paid."])
    paused = await Agent(model, tools=[tool(pay, needs_approval=True)]).run("Pay")
    agent = Agent(model, tools=[tool(pay, needs_approval=True, description="In dollars.")])

    async def decide(approvals):
        return await Exchange()(respond(agent.stream_resume(paused.conversation, approvals=approvals)))

    assert (await decide({paused.pending[0].id: Approve()})).status == 400
    last = (await decide({})).events[-1]
    assert last.get("stop_cause") == "awaiting_approval" or last["outcome"]["type"] == "interrupt"
    assert "Not paid." in (await decide({paused.pending[0].id: Deny()})).body


def test_it_needs_no_starlette():
    program = """
import sys
sys.modules["starlette"] = None
from agentrt.integrations.ag_ui import AGUIResponse
assert [kind.__name__ for kind in AGUIResponse.__mro__[-3:]] == ["SSEResponse", "BaseResponse", "object"]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
