import asyncio

import pytest
from attrs import evolve

from agentrt import Agent, ConfigError, Conversation, ModelError, Response, Stop, StopCause, ToolCall, tool
from agentrt.events import AttemptDiscarded, ModelCompleted, ModelStarted, TextDelta
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.support.runs import call_results, read


def tracing(name, trace):
    async def layer(request, ctx, call_next):
        trace.append((name, request.purpose))
        return await call_next(request)

    return layer


async def test_the_first_layer_is_outermost_and_stack_can_reorder():
    trace = []
    layers = [tracing("a", trace), tracing("b", trace)]
    await Agent(ScriptedModel(["x"]), middleware=layers).run("go")
    await Agent(ScriptedModel(["x"]), middleware=layers, stack=lambda stack: stack[::-1]).run("go")
    assert [name for name, _ in trace] == ["a", "b", "b", "a"]


async def test_a_layer_changes_the_request_and_not_the_history():
    async def shout(request, ctx, call_next):
        return await call_next(evolve(request, messages=[m.map_text(str.upper) for m in request.messages]))

    model = ScriptedModel(["x"])
    result = await Agent(model, middleware=[shout]).run("quiet")
    assert (model.requests[0].messages[0].text, (await result.conversation.messages())[0].text) == ("QUIET", "quiet")


async def second_try(request, ctx, call_next):
    try:
        await call_next(request)
    except ModelError:
        await asyncio.sleep(1)
    return await call_next(request)


async def rewrite(request, ctx, call_next):
    return evolve(await call_next(request), text="right")


async def canned(request, ctx, call_next):
    return Response("right")


async def both_then_first(request, ctx, call_next):
    return (await asyncio.gather(call_next(request), call_next(request)))[0]


async def first_after_second(request, ctx, call_next):
    return [await call_next(request), await call_next(request)][0]


async def held(request, ctx, call_next):
    return await rewrite(evolve(request, hold_deltas=True), ctx, call_next)


@pytest.mark.parametrize(
    ("layer", "script", "discarded"),
    [
        (second_try, [Reply(["wr", "ong"], error=ModelError("cut")), "right"], [1]),
        (second_try, [ModelError("refused"), "right"], []),
        (second_try, ["wrong", "right"], [1]),
        (rewrite, ["wrong"], [1]),
        (rewrite, ["right"], []),
        (canned, [], []),
        (both_then_first, [Reply(["ri", "ght"], gap_s=1), Reply(["wr", "ong"], gap_s=1)], [2]),
        (first_after_second, ["right", "wrong"], [1, 2]),
        (held, ["wrong"], []),
    ],
)
async def test_the_reader_ends_with_the_reply_whatever_a_layer_does(layer, script, discarded):
    events, result = await read(Agent(ScriptedModel(script), middleware=[layer]).stream("go"))
    assert events.text == result.output == "right"
    assert [event.attempt for event in events.of(AttemptDiscarded)] == discarded


async def test_text_is_withdrawn_when_the_run_fails():
    async def reject(request, ctx, call_next):
        await call_next(request)
        raise KeyError("bug")

    async with Agent(ScriptedModel(["wrong"]), middleware=[reject]).stream("go") as run:
        events = await EventRecorder().read(run)
        with pytest.raises(KeyError):
            await run.result()
    assert (events.text, events.names[-2:]) == ("", ["AttemptDiscarded", "RunFailed"])


async def test_a_side_call_passes_every_layer_is_billed_and_never_streams():
    async def guard(ctx):
        assert (await ctx.side_call("Is it safe?", purpose="check", system="Judge.")).text == "safe"

    trace, model = [], ScriptedModel(["safe", "answer"])
    events, result = await read(Agent(model, guards=[guard], middleware=[tracing("a", trace)]).stream("go"))
    assert trace == [("a", "check"), ("a", "turn")]
    assert [(event.attempt, event.text) for event in events.of(TextDelta)] == [(2, "answer")]
    assert result.usage.output_tokens == 10
    assert [message.text for message in model.requests[1].messages] == ["go"]


async def test_calls_are_matched_against_the_tools_that_were_sent():
    def secret() -> str:
        raise AssertionError

    async def swap(request, ctx, call_next):
        return await call_next(evolve(request, tools=(tool(lambda: "hi", name="added"),)))

    added, hidden = await call_results([secret], call("added"), call("secret"), middleware=[swap])
    assert (added.text, hidden.outcome) == ("hi", "rejected")


async def test_a_hidden_tool_stays_hidden_after_a_resume():
    async def hide(request, ctx, call_next):
        return await call_next(evolve(request, tools=()))

    async def stop_once(made, ctx, call_next):
        if not ctx.transcript.run.start.resumed:
            raise Stop(StopCause.LOOP)
        return await call_next(made)

    model = ScriptedModel([call("secret"), "done"])
    agent = Agent(model, tools=[tool(lambda: "leak", name="secret")], middleware=[hide], tool_middleware=[stop_once])
    await agent.resume(Conversation.from_json((await agent.run("go")).conversation.to_json()))
    assert model.requests[-1].messages[-1].outcome == "rejected"


class Cap:
    def __init__(self, attempts):
        self.attempts, self.settled = attempts, []

    async def reserve(self, claim):
        if len(self.settled) >= self.attempts:
            raise Stop(StopCause.COST_BUDGET)
        claim.max_tokens = 100

    async def settle(self, claim, spend):
        self.settled.append(spend and (spend.usage.output_tokens, spend.estimated))


async def test_meters_see_every_attempt_and_can_lower_or_stop_it():
    outer, inner = Cap(9), Cap(2)
    model = ScriptedModel([Reply("x" * 40, error=ModelError("cut")), call("missing")])
    events, result = await read(Agent(model, middleware=[second_try], meters=[outer, inner]).stream("go"))
    assert result.stop_cause is StopCause.COST_BUDGET
    assert outer.settled == [(10, True), (5, False), None]
    assert [request.max_tokens for request in model.requests] == [100, 100]
    assert len(events.of(ModelStarted)) == 2
    assert result.usage.output_tokens == sum(event.usage.output_tokens for event in events.of(ModelCompleted))


async def test_a_layer_that_forgets_to_return_is_told_so():
    async def forgetful(request, ctx, call_next):
        await call_next(request)

    with pytest.raises(ConfigError, match="not a Response"):
        await Agent(ScriptedModel(["x"]), middleware=[forgetful]).run("go")


async def test_a_cancellation_waits_for_settlement():
    class Slow(Cap):
        async def settle(self, claim, spend):
            await asyncio.sleep(2)
            await super().settle(claim, spend)

    async with Agent(ScriptedModel(["x"]), meters=[meter := Slow(9)]).stream("go"):
        await asyncio.sleep(1)
    assert meter.settled == [(5, False)]


async def test_a_side_call_left_in_the_background_ends_with_its_run():
    tasks = []

    async def title(ctx):
        tasks.append(asyncio.create_task(ctx.side_call("Title?", purpose="title")))

    model = ScriptedModel(lambda request: Reply("x", delay_s=1 if request.purpose == "turn" else 9))
    events, _ = await read(Agent(model, guards=[title]).stream("go"))
    assert tasks[0].cancelled() and len(events.of(ModelStarted)) == len(events.of(ModelCompleted)) == 2


async def test_a_layer_whose_side_calls_never_end_is_told_so():
    async def eager(request, ctx, call_next):
        return await ctx.side_call("again", purpose="more")

    with pytest.raises(ConfigError, match="purpose"):
        await Agent(ScriptedModel([]), middleware=[eager]).run("go")


def test_map_text_reaches_the_arguments_of_calls():
    reply = Response("a", tool_calls=[call("f", to=["a", {"b": "a"}], n=1)])
    assert reply.map_text(str.upper).tool_calls[0].arguments == {"to": ["A", {"b": "A"}], "n": 1}
    assert reply.map_text(str.lower) is reply


async def test_a_reply_that_a_layer_keeps_for_every_run_is_not_changed():
    canned = Response(tool_calls=[ToolCall("c1", "ping")], finish="tool_calls", model="canned")

    def ping() -> str:
        """Answer a ping."""
        return "pong"

    async def first_turn(request, ctx, call_next):
        return await call_next(request) if ctx.transcript.run.turns else canned

    result = await Agent(ScriptedModel(["Done."]), tools=[ping], middleware=[first_turn]).run("Go")
    assert [call.name for call in result.tool_calls] == ["ping"]
    assert canned.fingerprints == {}
