"""`useChat`'s state and AG-UI's `HttpAgent`, against the documented routes on a real server."""

import asyncio
import base64
from contextlib import asynccontextmanager

import httpx
import pytest

from agentrt import Agent, Approve, ModelError, Refuse, tool
from agentrt.integrations.vercel import VercelChat
from agentrt.stores import SQLiteStore
from agentrt.testing import Reply, ScriptedModel, call
from tests.integrations.chatting import Page, app_for, start_node
from tests.integrations.serving import serving

pytestmark = pytest.mark.real_time
only_vercel = pytest.mark.parametrize("protocol", ["vercel"])
only_ag_ui = pytest.mark.parametrize("protocol", ["ag-ui"])

CUT = Reply(["Wrong ", "start"], reasoning="Hm.", error=ModelError("secret", retryable=True, retry_after_s=0))
ENDLESS = Reply(["One ", "never"], gap_s=60)
PNG = b"\x89PNG and so on"
YES = {"approved": True}


@pytest.fixture(scope="module")
def node():
    with start_node() as process:
        yield process


@pytest.fixture(params=["vercel", "ag-ui"])
def protocol(request):
    return request.param


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def tools(refunds):
    async def look(item: str) -> str:
        return "in stock"

    @tool(needs_approval=lambda arguments, ctx: arguments["cents"] > 100)
    async def refund(cents: int) -> str:
        refunds.append(cents)
        return "refunded"

    return [look, refund]


@pytest.fixture
def chat(node, protocol, tools, tmp_path):
    @asynccontextmanager
    async def chat(model, options=None, **settings):
        agent = model if isinstance(model, Agent) else Agent(model, tools=tools)
        settings = {"show": ["arguments", "results"], **settings}
        store = SQLiteStore(tmp_path / "db", drain_s=0)
        async with store, serving(app_for(agent, store, options, **settings)) as url:
            page = Page(node, protocol, url, store.conversation("thread", tenant="acme", user="ann"))
            await page.load()
            yield page

    return chat


def texts(request):
    return [message.text for message in request.messages if message.role != "note"]


async def test_a_discarded_attempt_leaves_nothing(chat):
    model = ScriptedModel(["Hello.", Reply("Looking.", [call("look", item="tea")]), CUT, Reply(["We ", "have it."])])
    async with chat(model) as page:
        await page.say("Hi")
        assert await page.say("Tea?") == [
            "user: Hi",
            "assistant: Hello.",
            "user: Tea?",
            "assistant: Looking.",
            "look(tea) -> in stock",
            "assistant: We have it.",
        ]
        await page.check_store_agrees()


@pytest.mark.parametrize("reloads", [False, True], ids=["same page", "reloaded"])
async def test_an_edited_approval_runs_and_shows_the_edit(chat, refunds, reloads):
    async with chat(ScriptedModel([call("refund", cents=5000), CUT, "Done."]), show=["approvals"]) as page:
        assert await page.say("Refund") == ["user: Refund", "refund(5000) -> None"]
        if reloads:
            await page.check_store_agrees()
        shown = await page.do("decide", answers=[{**YES, "editedArgs": {"cents": 3000}}])
        assert shown == ["user: Refund", "refund(3000) -> ok", "assistant: Done."]
        assert refunds == [3000]
        await page.check_store_agrees()


@pytest.mark.parametrize("more", [{"editedArgs": {"cents": "many"}}, {"editedInput": {"cents": 1}}])
async def test_an_answer_that_cannot_be_followed_runs_nothing(chat, refunds, more):
    async with chat(ScriptedModel([call("refund", cents=5000)])) as page:
        await page.say("Refund")
        await page.do("decide", answers=[{**YES, **more}], fails=True)
        assert refunds == []
        assert len(await page.conversation.pending()) == 1


async def test_deciding_some_calls_leaves_the_others_waiting(chat, refunds):
    async with chat(ScriptedModel([[call("refund", cents=200), call("refund", cents=300)], "Done."])) as page:
        await page.say("Refund")
        await page.do("decide", answers=[YES])
        assert page.state["waiting"] == ["refund"]
        shown = await page.do("decide", answers=[{"approved": False, "reason": "Enough."}])
        assert shown[1:] == ["refund(200) -> refunded", "refund(300) -> denied", "assistant: Done."]
        assert refunds == [200]
        await page.check_store_agrees()


async def test_approvals_outlive_the_events_of_their_run(chat, tools):
    model = ScriptedModel([[call("refund", cents=200), call("refund", cents=300)], "Done."])
    agent = Agent(model, tools=tools)
    async with chat(agent) as page:
        await agent.run("Refund", conversation=page.conversation)  # This keeps no events.
        await page.load()
        await page.do("reconnect")
        assert page.state["waiting"] == ["refund", "refund"]
        await page.do("decide", answers=[YES])
        assert page.state["waiting"] == ["refund"]
        shown = await page.do("decide", answers=[YES])
        assert shown == ["user: Refund", "refund(200) -> refunded", "refund(300) -> refunded", "assistant: Done."]
        await page.check_store_agrees()


async def test_a_sub_agents_approvals_reach_the_user(chat, tools, refunds):
    clerk = Agent(
        ScriptedModel([[call("refund", cents=200), call("refund", cents=300)], "Paid."]), tools=tools, name="clerk"
    )
    agent = Agent(ScriptedModel([call("clerk", task="Pay."), "Done."]), tools=[clerk.as_tool(description="Pays.")])
    async with chat(agent) as page:
        await page.say("Refund")
        assert page.state["waiting"] == ["refund", "refund"]
        await page.do("decide", answers=[YES, {"approved": False}])
        assert refunds == [200]
        assert "clerk(Pay.) -> Paid." in page.shown
        await page.check_store_agrees()


@only_ag_ui
async def test_a_message_that_comes_with_a_decision_is_answered(chat, refunds):
    model = ScriptedModel([call("refund", cents=5000), "As you wish."])
    async with chat(model) as page:
        await page.say("Refund")
        shown = await page.say("Wait!")
        assert shown == ["user: Refund", "refund(5000) -> denied", "user: Wait!", "assistant: As you wish."]
        assert texts(model.requests[-1])[-1] == "Wait!"
        assert refunds == []
        await page.check_store_agrees()


async def test_a_handoff_says_who_speaks(chat):
    billing = Agent(ScriptedModel(["Billing here.", "Still billing."]), name="billing")
    handoff = billing.as_handoff(description="For bills.")
    triage = Agent(ScriptedModel([Reply("One moment.", [call("transfer_to_billing")])]), name="triage", tools=[handoff])
    async with chat(triage, show=[]) as page:
        await page.say("My bill")
        shown = await page.say("And?")
        assert shown[1:4] == ["assistant: One moment.", "transfer_to_billing() -> ok", "assistant: Billing here."]
        for _ in ("streamed", "stored"):
            last = page.state["messages"][-1]
            assert (last.get("name") or last["metadata"]["agent"]) == "billing"
            await page.load()
        await page.check_store_agrees()


async def test_stop_ends_the_run_and_the_next_message_is_answered(chat):
    async with chat(ScriptedModel([ENDLESS, "Yes."])) as page:
        await page.say("Count", stopAt="One ")
        await page.stopped()
        assert await page.say("There?") == ["user: Count", "assistant: One ", "user: There?", "assistant: Yes."]
        await page.check_store_agrees()


async def test_a_new_message_or_the_stop_route_ends_a_resumable_run(chat):
    async with chat(ScriptedModel([ENDLESS, Reply(["Two ", "never"], gap_s=60)]), resumable=True) as page:
        await page.say("Count", stopAt="One ")
        await page.say("Again", stopAt="Two ")
        async with httpx.AsyncClient() as client:
            assert (await client.post(f"{page.url}/{page.protocol}/thread/stop")).json() is True
        await page.stopped()
        assert page.shown == ["user: Count", "assistant: One ", "user: Again", "assistant: Two "]
        await page.check_store_agrees()


@pytest.mark.parametrize("reloads", [False, True], ids=["lost network", "reloaded"])
async def test_a_reconnect_repeats_nothing(chat, reloads):
    go_on = asyncio.Event()

    async def wait() -> str:
        await go_on.wait()
        return "ready"

    model = ScriptedModel(["Hello.", CUT, Reply("Waiting.", [call("wait")]), "Done."])
    async with chat(Agent(model, tools=[wait]), resumable=True) as page:
        await page.say("Hi")
        await page.say("Go", stopAt="toolCall", byNetwork=True)
        if reloads:
            await page.load()
        asyncio.get_running_loop().call_later(0.1, go_on.set)
        shown = await page.do("reconnect")
        assert shown[2:] == ["user: Go", "assistant: Waiting.", "wait() -> ready", "assistant: Done."]
        await page.check_store_agrees()


@pytest.mark.parametrize("reloads", [False, True], ids=["same page", "reloaded"])
async def test_regenerate_and_edit_replace_what_followed(chat, reloads):
    model = ScriptedModel(["Hello.", "Paris.", "It is Paris.", "Good day."])
    async with chat(model) as page:
        await page.say("Hi")
        await page.say("France?")
        if reloads:
            await page.load()
        assert (await page.do("regenerate"))[2:] == ["user: France?", "assistant: It is Paris."]
        assert texts(model.requests[-1]) == ["Hi", "Hello.", "France?"]
        await page.check_store_agrees()
        assert await page.do("edit", index=0, text="Good day") == ["user: Good day", "assistant: Good day."]
        assert texts(model.requests[-1]) == ["Good day"]
        await page.check_store_agrees()


async def test_a_refund_is_neither_forgotten_nor_repeated(chat, refunds):
    def script(request):
        return f"Done {len(model.requests)}." if "refunded" in texts(request) else call("refund", cents=5)

    model = ScriptedModel(script)
    async with chat(model) as page:
        await page.say("Refund")
        for count in (3, 4):
            assert await page.do("regenerate") == ["user: Refund", f"assistant: Done {count}."]
            assert texts(model.requests[-1]) == ["Refund", "", "refunded"]
        await page.do("edit", index=0, text="Refund, please")
        assert texts(model.requests[-1]) == ["", "refunded", "Refund, please"]
        assert refunds == [5]
        await page.check_store_agrees()


async def test_a_failure_is_an_error_and_regenerate_tries_again(chat):
    async with chat(ScriptedModel([Reply("Half", error=ModelError("secret")), "Hello."])) as page:
        assert await page.say("Hi", fails=True) == ["user: Hi"]
        assert page.state["error"] == "ModelError: The run failed."
        assert await page.do("regenerate") == ["user: Hi", "assistant: Hello."]
        await page.check_store_agrees()


async def test_of_two_new_messages_none_is_dropped_and_a_repeat_doubles_nothing(chat):
    model = ScriptedModel(["Both."])
    async with chat(model) as page, httpx.AsyncClient() as client:
        assert await page.say("Two", unsent=["One"]) == ["user: One", "user: Two", "assistant: Both."]
        again = await client.post(f"{page.url}/{page.protocol}", content=page.state["lastRequest"])
        assert "Both." in again.text
        assert [texts(request) for request in model.requests] == [["One", "Two"]]
        await page.check_store_agrees()


async def test_a_refusal_reaches_the_user(chat):
    def no_secrets(message, ctx):
        if "secret" in message.text:
            raise Refuse("I cannot say.")

    model = ScriptedModel(["Hello."])
    async with chat(Agent(model, input_validator=no_secrets)) as page:
        assert await page.say("The secret?") == ["user: The secret?", "assistant: I cannot say."]
        assert await page.do("regenerate") == ["user: The secret?", "assistant: I cannot say."]
        await page.say("Hi")
        assert texts(model.requests[0]) == ["Hi"]
        await page.check_store_agrees()


async def test_an_image_reaches_the_model_and_a_link_does_not_block_the_chat(chat):
    model = ScriptedModel(["A cat.", "Hello."])
    async with chat(model) as page:
        await page.say("What?", image=f"data:image/png;base64,{base64.b64encode(PNG).decode()}")
        assert [image.data for image in model.requests[0].messages[-1].media] == [PNG]
        await page.check_store_agrees()
        await page.say("And this?", image=f"{page.url}/cat.png", fails=True)
        assert "not as a link" in page.state["error"]
        await page.say("Hi")
        assert texts(model.requests[1])[-2].startswith("[This message was left out: a file must be sent")


async def test_a_browser_tool_runs_once_in_the_browser(chat, protocol):
    def locate(exact: bool):
        """Where the user is."""

    model = ScriptedModel([call("locate", exact=True), "It snows."])
    async with chat(model, show=[], browser_tools=["locate" if protocol == "ag-ui" else locate]) as page:
        await page.say("Weather?")
        assert page.state["asked"] == [["locate", {"exact": True}]]
        assert page.state["waiting"] == []
        shown = await page.do("giveResult", output="Oslo")
        assert shown == ["user: Weather?", "locate(True) -> Oslo", "assistant: It snows."]
        assert texts(model.requests[1])[-1] == "Oslo"
        await page.check_store_agrees()
        assert page.state["asked"] == []


@only_vercel
async def test_reasoning_and_partial_output_are_parts(chat):
    broken = Reply(['{"value": [9, ', "8"], reasoning="Hm.", error=CUT.error)
    model = ScriptedModel([broken, Reply(['{"value": [1, ', "2]}"], reasoning="Count.")])
    async with chat(Agent(model, output_type=list[int]), {"partial_output": True}, show=["reasoning"]) as page:
        await page.say("List")
        parts = [(part["type"], part.get("text", part.get("data"))) for part in page.state["messages"][1]["parts"]]
    assert parts == [
        ("step-start", None),
        ("reasoning", "Count."),
        ("text", '{"value": [1, 2]}'),
        ("data-output", [1, 2]),
    ]


@pytest.mark.parametrize("how", ["decide", "detached", "plain"])
async def test_a_reconnect_shows_what_a_supervisor_decided(chat, tools, how):
    agent = Agent(ScriptedModel([call("refund", cents=5000), "Done."]), tools=tools)
    async with chat(agent, show=["approvals", "results"], may_approve=False) as page:
        await page.say("Refund")
        [pending] = await page.conversation.pending()
        approvals = {pending.id: Approve(arguments={"cents": 3000}, by="boss")}
        if how == "decide":
            await VercelChat(agent, may_approve=False).decide(page.conversation, approvals)
        elif how == "detached":
            await agent.stream_resume(page.conversation, approvals=approvals).detach()
        else:
            await agent.resume(page.conversation, approvals=approvals)
            await page.load()
        assert await page.do("reconnect") == ["user: Refund", "refund(3000) -> refunded", "assistant: Done."]
        await page.stopped()
        await page.check_store_agrees()


async def test_a_reconnect_during_a_resume_that_keeps_no_events_takes_nothing_back(chat):
    started, release = asyncio.Event(), asyncio.Event()

    @tool(needs_approval=True)
    async def refund(cents: int) -> str:
        started.set()
        await release.wait()
        return "refunded"

    agent = Agent(ScriptedModel([call("refund", cents=5000), "Done."]), tools=[refund])
    async with chat(agent) as page:
        await page.say("Refund")
        [pending] = await page.conversation.pending()
        approvals = {pending.id: Approve(arguments={"cents": 3000})}
        resuming = asyncio.create_task(agent.resume(page.conversation, approvals=approvals))
        await started.wait()
        await page.load()
        shown = await page.do("reconnect")
        release.set()
        await resuming
        assert shown == ["user: Refund", "refund(3000) -> None"]
