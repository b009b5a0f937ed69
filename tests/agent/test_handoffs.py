"""Handing a conversation to another agent."""

import pickle
from dataclasses import dataclass

import pytest
from attrs import evolve

from agentrt import (
    Agent,
    Approve,
    ConfigError,
    Conversation,
    Deny,
    LimitExceeded,
    ModelError,
    Note,
    Prices,
    StopCause,
    ToolResult,
    Toolset,
    Usage,
    tool,
)
from agentrt.events import HandedOff, RunStarted
from agentrt.middleware import RateLimiter
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call

TO_BILLING = call("transfer_to_billing")


def team(triage_script, billing_script, triage=None, **billing):
    """`triage` has the first agent's keywords."""
    specialist = Agent(ScriptedModel(billing_script), name="billing", **billing)
    keywords = {"name": "triage", **(triage or {})}
    keywords["tools"] = [specialist.as_handoff(description="Payments."), *keywords.get("tools", ())]
    return Agent(ScriptedModel(triage_script), **keywords), specialist


def refunding(log, who, **options):
    return tool(lambda: log.append(who) or "refunded", name="refund", **options)


def restarted(conversation):
    return Conversation.from_json(conversation.to_json())


async def test_the_other_agent_answers_in_the_same_run_with_its_own_model_prompt_and_tools():
    log = []
    triage, billing = team(
        [Reply("One moment.", [TO_BILLING])],
        [call("refund"), "Refunded."],
        {"instructions": "Route.", "config": {"max_tokens": 50}},
        instructions="Bill.",
        tools=[refunding(log, "billing")],
        config={"max_tokens": 70},
    )
    async with triage.stream("Refund me.") as run:
        seen = await EventRecorder().read(run)
    result = await run.result()
    assert (result.output, result.agent, result.usage.output_tokens, log) == ("Refunded.", "billing", 15, ["billing"])
    request = billing.model.requests[0]
    assert request.system.startswith("Bill.")
    assert ([each.name for each in request.tools], request.max_tokens) == (["refund"], 70)
    assert [(e.from_agent, e.to_agent) for e in seen.events if isinstance(e, HandedOff)] == [("triage", "billing")]
    assert {event.run_id for event in seen.events} == {result.run_id}
    assert [message.agent for message in await result.conversation.messages()] == [None, "triage", "billing"]


@pytest.mark.parametrize("reopen", [lambda same: same, restarted, lambda old: pickle.loads(pickle.dumps(old))])
async def test_the_next_prompt_to_the_first_agent_goes_to_the_active_one(reopen):
    triage, _ = team([TO_BILLING], ["Hello."])
    conversation = reopen((await triage.run("Hi")).conversation)
    triage, _ = team([], ["Still here."])
    async with triage.stream("More", conversation=conversation) as run:
        seen = await EventRecorder().read(run)
    assert ((await run.result()).agent, seen.text) == ("billing", "Still here.")
    assert [event.agent for event in seen.events if isinstance(event, RunStarted)] == ["billing"]
    assert "HandedOff" not in seen.names
    assert (await triage.resume(conversation)).agent == "billing"
    stranger = Agent(ScriptedModel(["Not me."]), name="stranger", tools=triage.tools)
    assert (await stranger.run("And you?", conversation=conversation)).agent == "stranger"


async def test_the_first_agents_layers_guards_and_validators_wrap_the_others():
    order = []

    def parts(who):
        async def layer(request, ctx, call_next):
            order.append(f"{who} layer")
            hidden = [message.map_text(lambda text: text.replace("SECRET", who)) for message in request.messages]
            return await call_next(evolve(request, messages=hidden))

        async def tool_layer(tool_call, ctx, call_next):
            order.append(f"{who} tool layer")
            return await call_next(tool_call)

        return {
            "middleware": [layer],
            "tool_middleware": [tool_layer],
            "guards": [lambda ctx: order.append(f"{who} guard")],
            "input_validator": lambda message, ctx: order.append(f"{who} input"),
            "output_validator": lambda value, ctx: f"{value} {who}",
        }

    script = ["Hello.", call("refund"), "Done."]
    triage, billing = team([TO_BILLING], script, parts("first"), tools=[refunding([], "")], **parts("other"))
    conversation = (await triage.run("Hi")).conversation
    order.clear()
    assert (await triage.run("SECRET", conversation=conversation)).output == "Done. other first"
    steps = ["input", "guard", "layer", "tool layer", "guard", "layer"]
    assert order == [f"{who} {step}" for step in steps for who in ("first", "other")]
    assert billing.model.requests[1].messages[-1].text == "first"


async def test_an_innermost_layer_and_an_allow_list_hold_through_two_handoffs_and_retries_do_not_multiply():
    log, seen = [], []

    async def innermost(request, ctx, call_next):
        seen.append(ctx.agent)
        return await call_next(request)

    async def allow_list(tool_call, ctx, call_next):
        if tool_call.name == "refund":
            return ToolResult.rejected(tool_call, "No.")
        return await call_next(tool_call)

    down = ModelError("down", retryable=True)
    last = Agent(
        ScriptedModel([call("refund"), *[down] * 20]),
        name="last",
        tools=[refunding(log, "last")],
        policy={"retry": {"max_attempts": 3}},
    )
    first = {"stack": lambda layers: [*layers, innermost], "tool_middleware": [allow_list]}
    triage, _ = team([TO_BILLING], [call("transfer_to_last")], first, tools=[last.as_handoff(description="d")])
    with pytest.raises(ModelError):
        await triage.run("Hi")
    assert seen == ["triage", "billing", *["last"] * 4]
    assert log == []


async def test_the_first_agents_output_type_holds():
    @dataclass
    class Ticket:
        number: int

    def never(value, ctx):
        raise AssertionError

    triage, _ = team(
        [TO_BILLING], ["Soon.", '{"number": 7}'], {"output_type": Ticket}, output_type=int, output_validator=never
    )
    assert (await triage.run("Hi")).output == Ticket(7)


async def test_the_first_agents_limits_hold_and_so_do_tighter_ones_of_the_other():
    def busy(request):
        return "Enough." if request.tool_choice == "none" else call("refund")

    tools = [refunding([], "")]
    triage, _ = team([TO_BILLING], busy, {"config": {"max_turns": 3}}, tools=tools, config={"max_turns": 50})
    result = await triage.run("Hi")
    assert (result.stop_cause, result.usage.output_tokens) == (StopCause.MAX_TURNS, 20)
    for first, other in ((3, 9), (9, 3)):
        triage, billing = team(
            [TO_BILLING],
            busy,
            {"policy": {"limits": {"max_model_calls": first}}},
            tools=tools,
            policy={"limits": {"max_model_calls": other}},
        )
        with pytest.raises(LimitExceeded):
            await triage.run("Hi")
        assert len(billing.model.requests) == 2


async def test_the_first_agents_budget_covers_the_other():
    def spending(request):
        return Reply(calls=[call("refund")], usage=Usage(10, output_tokens=min(100, request.max_tokens)))

    billing = Agent(ScriptedModel(spending, prices=Prices(100, 1000)), name="billing", tools=[refunding([], "")])
    model = ScriptedModel([TO_BILLING], prices=Prices(1, 1))
    triage = Agent(model, tools=[billing.as_handoff(description="d")], config={"max_cost_usd": 0.5})
    result = await triage.run("Hi")
    assert result.stop_cause is StopCause.COST_BUDGET
    assert 0.2 < result.cost_usd <= 0.5
    with pytest.raises(ConfigError, match="prices"):
        Agent(model, tools=[Agent(ScriptedModel([]), name="b").as_handoff(description="d")], config={"max_cost_usd": 1})


async def test_a_pending_call_stays_with_the_agent_that_offered_it():
    log = []

    def build(triage_script, billing_script):
        first = {"tools": [refunding(log, "triage", needs_approval=True)]}
        return team(triage_script, billing_script, first, tools=[refunding(log, "billing", needs_approval=True)])[0]

    result = await build([[TO_BILLING, call("refund")]], []).run("Hi")
    for billing_script in ([call("refund")], ["Done."]):
        approvals = {result.pending[0].id: Approve()}
        result = await build([], billing_script).resume(restarted(result.conversation), approvals=approvals)
    assert (log, result.output) == (["triage", "billing"], "Done.")


async def test_when_the_active_agent_is_gone_its_call_can_only_be_denied_and_the_first_goes_on():
    log = []
    triage, _ = team([TO_BILLING], [call("refund")], tools=[refunding(log, "billing", needs_approval=True)])
    paused = await triage.run("Hi")
    alone = Agent(
        ScriptedModel(["Sorry.", "Hi."]), name="triage", tools=[refunding(log, "triage", needs_approval=True)]
    )
    with pytest.raises(ConfigError, match="only be denied"):
        await alone.resume(paused.conversation, approvals={paused.pending[0].id: Approve()})
    async with alone.stream_resume(paused.conversation, approvals={paused.pending[0].id: Deny()}) as run:
        seen = await EventRecorder().read(run)
    assert [(e.from_agent, e.to_agent) for e in seen.events if isinstance(e, HandedOff)] == [("billing", "triage")]
    assert ((await run.result()).agent, log) == ("triage", [])
    assert (await alone.run("Hi", conversation=paused.conversation)).output == "Hi."


async def test_agents_hand_back_and_in_circles_within_max_turns():
    depths = []

    async def layer(request, ctx, call_next):
        depths.append(ctx.agent)
        return await call_next(request)

    def member(name, to):
        def script(request):
            return f"{name} gives up." if request.tool_choice == "none" else call(f"transfer_to_{to}")

        tools = [Toolset(lambda ctx: [agents[to].as_handoff(description="Next.")])]
        return Agent(ScriptedModel(script), name=name, tools=tools, middleware=[layer], config={"max_turns": 7})

    agents = {"a": member("a", "b"), "b": member("b", "c"), "c": member("c", "a")}
    result = await agents["a"].run("Hi")
    assert (result.stop_cause, result.output) == (StopCause.MAX_TURNS, "b gives up.")
    assert depths == list("abcabcab")
    assert (await agents["a"].run("Hi", conversation=restarted(result.conversation))).output == "c gives up."


async def test_of_several_handoffs_in_one_reply_the_first_counts():
    sales = Agent(ScriptedModel([]), name="sales")
    triage, billing = team(
        [[TO_BILLING, call("transfer_to_sales")]], ["Hi."], {"tools": [sales.as_handoff(description="d")]}
    )
    assert (await triage.run("Hi")).agent == "billing"
    assert [message.outcome for message in billing.model.requests[0].messages[-2:]] == ["ok", "error"]


async def test_a_handoff_that_is_denied_or_forked_away_does_not_count():
    billing = Agent(ScriptedModel(["Billing."]), name="billing")
    model = ScriptedModel([TO_BILLING, "Triage.", TO_BILLING, "Again."])
    triage = Agent(model, tools=[billing.as_handoff(description="d", needs_approval=True)])
    result = await triage.run("Hi")
    result = await triage.resume(result.conversation, approvals={result.pending[0].id: Deny()})
    assert (result.output, result.agent) == ("Triage.", None)
    result = await triage.run("Please", conversation=result.conversation)
    assert (await triage.resume(result.conversation, approvals={result.pending[0].id: Approve()})).agent == "billing"
    fork = await result.conversation.fork(before=(await result.conversation.messages())[2].id)
    assert (await triage.run("Else", conversation=fork)).output == "Again."


async def test_a_sub_agent_hands_off_without_changing_its_parent():
    triage, _ = team([TO_BILLING], ["Paid."], {"guards": [lambda ctx: Note(f"{ctx.agent}")]})
    model = ScriptedModel([call("triage", task="Ask."), "All done."])
    result = await Agent(model, name="lead", tools=[triage.as_tool(description="d")]).run("Hi")
    assert (result.agent, model.requests[1].messages[-1].text) == ("lead", "Paid.")


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        (None, {"description": "d"}, "by name"),
        ("a", {}, "description"),
        ("a", {"description": "d", "timeout_s": 1}, "timeout_s"),
    ],
)
def test_a_handoff_needs_a_name_and_a_description(name, options, error):
    with pytest.raises(ConfigError, match=error):
        Agent(ScriptedModel([]), name=name).as_handoff(**options)


def test_agents_that_share_a_name_are_refused():
    twins = [Agent(ScriptedModel([]), name="billing").as_handoff(description="d", name=name) for name in "ab"]
    with pytest.raises(ConfigError, match="two agents named billing"):
        Agent(ScriptedModel([]), tools=twins)
    with pytest.raises(ConfigError, match="same name"):
        Agent(ScriptedModel([]), tools=twins[:1], name="billing")


async def test_a_shared_layer_still_judges_what_the_other_agents_own_layers_add():
    async def add_card(request, ctx, call_next):
        return await call_next(evolve(request, system="CARD"))

    async def redact(request, ctx, call_next):
        return await call_next(evolve(request, system=request.system.replace("CARD", "hidden")))

    triage, billing = team([TO_BILLING], ["Hi."], {"middleware": [redact]}, middleware=[add_card, redact])
    await triage.run("Hi")
    assert billing.model.requests[0].system == "hidden"


async def test_a_shared_limiter_stays_innermost_and_the_first_validator_sees_what_the_others_layers_say():
    limiter = RateLimiter(max_concurrency=1)

    async def asks_aside(request, ctx, call_next):
        if request.purpose != "turn":
            return await call_next(request)
        aside = await ctx.side_call("Well?", purpose="check")
        return evolve(await call_next(request), text=aside.text)

    def limited(layers):
        return [*layers, limiter]

    first = {"stack": limited, "output_validator": lambda value, ctx: value.lower()}
    triage, _ = team([TO_BILLING], ["ASIDE", "Hi."], first, middleware=[asks_aside], stack=limited)
    assert (await triage.run("Hi")).output == "aside"


def test_an_agent_among_the_tools_is_told_how_to_become_one():
    billing = Agent(ScriptedModel([]), name="billing")
    for mistake in (billing, billing.as_handoff, billing.as_tool):
        with pytest.raises(ConfigError, match=r"as_handoff\(description"):
            Agent(ScriptedModel([]), tools=[mistake])


@pytest.mark.parametrize("kind", ["as_handoff", "as_tool"])
async def test_closing_an_agent_closes_those_that_its_toolset_gave(kind):
    closed = []

    class Closing(ScriptedModel):
        async def aclose(self):
            closed.append(self.name)

    def to_billing(ctx):
        return [getattr(billing, kind)(name="billing", description="Payments.")]

    arguments = {"task": "Pay."} if kind == "as_tool" else {}
    triage = Agent(ScriptedModel([call("billing", **arguments), "Done."]), name="triage", tools=[Toolset(to_billing)])
    billing = Agent(Closing(["Paid."], name="b"), name="billing", tools=[triage.as_handoff(description="Others.")])
    async with triage:
        await triage.run("Hi")
    assert closed == ["b"]
