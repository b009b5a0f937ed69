"""Tools that depend on the run."""

import asyncio
import gc
import weakref

import pytest

from agentrt import Agent, Approve, ConfigError, Conversation, RunContext, Toolset, tool
from agentrt.testing import ScriptedModel, call


async def look_up(order: str) -> str:
    """Find an order."""
    return "found"


async def refund(cents: int) -> str:
    """Refund an order."""
    return "refunded"


def offered(request):
    return [each.name for each in request.tools]


def by_role(ctx: RunContext):
    return [look_up, refund] if ctx.deps == "admin" else [look_up]


async def test_each_run_gets_its_own_tools_and_cannot_call_anothers():
    model = ScriptedModel(lambda r: r.messages[-1].text if r.messages[-1].role == "tool" else call("refund", cents=1))
    agent = Agent(model, tools=[Toolset(by_role)])
    admin, guest = await asyncio.gather(agent.run("go", deps="admin"), agent.run("go", deps="guest"))
    assert admin.output == "refunded"
    assert guest.output == "There is no tool named 'refund'. The tools are: look_up."


async def test_a_toolset_is_asked_before_each_turn_and_keeps_its_place():
    unlocked = []

    async def log_in() -> None:
        unlocked.append(refund)

    async def once_logged_in(ctx):
        return unlocked

    model = ScriptedModel([call("log_in"), call("refund", cents=1), "done"])
    await Agent(model, tools=[log_in, Toolset(once_logged_in), look_up]).run("go")
    assert offered(model.requests[0]) == ["log_in", "look_up"]
    assert offered(model.requests[1]) == ["log_in", "refund", "look_up"]
    assert model.requests[2].messages[-1].text == "refunded"


async def test_a_toolset_can_be_added_for_one_run():
    model = ScriptedModel(lambda request: "done")
    agent = Agent(model, tools=[look_up])
    await agent.run("go", tools=[Toolset(lambda ctx: [refund])])
    await agent.run("go")
    assert [offered(request) for request in model.requests] == [["look_up", "refund"], ["look_up"]]


async def test_an_unchanged_list_keeps_its_order_and_its_tools():
    orders = iter([[look_up, refund], [refund, look_up], [refund, look_up]])
    model = ScriptedModel([call("look_up", order="7"), "done", "done"])
    agent = Agent(model, tools=[Toolset(lambda ctx: next(orders))])
    await agent.run("go")
    await agent.run("go")
    first, *later = model.requests
    for request in later:
        assert [id(each) for each in request.tools] == [id(each) for each in first.tools]


async def test_a_tool_built_for_each_user_shares_its_encoding_but_not_its_function():
    def for_user(ctx):
        user = ctx.deps

        async def whoami() -> str:
            return user

        return [whoami]

    model = ScriptedModel(lambda r: r.messages[-1].text if r.messages[-1].role == "tool" else call("whoami"))
    agent = Agent(model, tools=[Toolset(for_user)])
    assert (await agent.run("go", deps="first")).output == "first"
    model.requests[-1].tools[0].memo["encoded"] = encoded = object()
    assert (await agent.run("go", deps="second")).output == "second"
    assert model.requests[-1].tools[0].memo["encoded"] is encoded


async def test_a_toolset_does_not_keep_a_users_data_after_the_run():
    class Account:
        async def balance(self) -> int:
            return 1

    model = ScriptedModel([call("balance"), "done"])
    agent = Agent(model, tools=[Toolset(lambda ctx: [ctx.deps.balance])])
    account = Account()
    seen = weakref.ref(account)
    await agent.run("go", deps=account)
    del account
    model.requests.clear()
    gc.collect()
    assert seen() is None


async def test_a_toolsets_tool_is_approved_in_another_process():
    def build(*script):
        return Agent(ScriptedModel(script), tools=[Toolset(lambda ctx: [tool(refund, needs_approval=True)])])

    paused = await build(call("refund", cents=1)).run("go")
    restored = Conversation.from_json(paused.conversation.to_json())
    agent = build("done")
    await agent.resume(restored, approvals={paused.pending[0].id: Approve()})
    assert agent.model.requests[0].messages[-1].text == "refunded"


@pytest.mark.parametrize(
    ("fn", "says"),
    [
        (lambda ctx: None, "Toolset's function"),
        (lambda ctx: refund, "Toolset's function"),
        (lambda ctx: [look_up], "look_up"),
        (lambda ctx: [refund, refund], "refund"),
        (lambda ctx: [Toolset(by_role)], "another Toolset"),
    ],
)
async def test_a_wrong_list_fails_the_run_before_any_request(fn, says):
    model = ScriptedModel([])
    with pytest.raises(ConfigError, match=says):
        await Agent(model, tools=[look_up, Toolset(fn)]).run("go")
    assert not model.requests


@pytest.mark.parametrize("fn", [[look_up], lambda: [look_up], None])
def test_a_toolset_takes_a_function_of_the_context(fn):
    with pytest.raises(ConfigError, match="function of the run's context"):
        Toolset(fn)


async def test_a_run_whose_toolset_failed_can_be_resumed():
    lists = [OSError("the directory is down"), [look_up]]

    def flaky(ctx):
        if isinstance(given := lists.pop(0), Exception):
            raise given
        return given

    agent = Agent(ScriptedModel(["done"]), tools=[Toolset(flaky)])
    conversation = Conversation()
    with pytest.raises(OSError, match="down"):
        await agent.run("go", conversation=conversation)
    assert (await agent.resume(conversation)).output == "done"


async def test_a_sub_agent_whose_toolset_fails_on_resume_keeps_its_approval():
    outages = []

    def flaky(ctx):
        if outages:
            raise outages.pop()
        return [tool(refund, needs_approval=True)]

    clerk = Agent(ScriptedModel([call("refund", cents=1), "Refunded."]), name="clerk", tools=[Toolset(flaky)])
    model = ScriptedModel([call("clerk", task="Refund."), "done"])
    lead = Agent(model, tools=[clerk.as_tool(description="Refunds.")])
    paused = await lead.run("go")
    approvals = {paused.pending[0].id: Approve()}
    outages.append(ConnectionError())
    with pytest.raises(ConfigError, match="clerk cannot be resumed for now: ConnectionError"):
        await lead.resume(paused.conversation, approvals=approvals)
    await lead.resume(paused.conversation, approvals=approvals)
    assert model.requests[-1].messages[-1].text == "Refunded."


async def test_a_toolset_cannot_make_side_calls():
    async def asks(ctx):
        await ctx.side_call("Which tools?", purpose="choosing")

    with pytest.raises(ConfigError, match="cannot make side calls"):
        await Agent(ScriptedModel([]), tools=[Toolset(asks)]).run("go")
