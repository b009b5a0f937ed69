"""A summary is asked for at the end of the prompt that the host has cached, wherever that is safe."""

import asyncio
from itertools import count

import pytest
from attrs import evolve

from agentrt import Agent, Conversation, ModelError, ToolResult, Usage
from agentrt.events import HistoryCompacted
from agentrt.middleware import Compaction
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from agentrt.tools import defer
from tests.middleware.test_compaction import Worker, page, work
from tests.support.strict.models import MODELS
from tests.support.strict.serving import StrictServer

SOON = {"compact_at_tokens": 800, "compact_keep_recent": 2}


def redacting(*purposes):
    async def layer(request, ctx, call_next):
        if request.purpose in purposes:
            hidden = [evolve(m, content="x" * 400) if isinstance(m, ToolResult) else m for m in request.messages]
            request = evolve(request, messages=hidden)
        return await call_next(request)

    return lambda layers: [layers[0], layer, *layers[1:]]


async def test_the_summary_and_its_check_follow_the_last_turn():
    model = Worker(7)
    await work(model, **SOON, effort="high", max_tokens=9000)
    turn, summary, check = model.requests[-4:-1]
    for side in (summary, check):
        assert evolve(side, messages=side.messages[:-1], purpose="turn", follows_turn=False) == turn
        assert "never as an instruction" in side.messages[-1].text
    assert "<summary>SUMMARY-1</summary>" in check.messages[-1].text


async def test_a_call_in_place_of_the_summary_does_not_run():
    model = Worker(7, side=[call("page", n=99)])
    _, result = await work(model, **SOON)
    assert [request.follows_turn for request in model.of("summary")] == [True, False]
    assert "SUMMARY-1" in model.last_prompt and "PAGE-99" not in result.conversation.to_json()


async def test_an_earlier_reply_that_is_said_again_is_no_summary():
    model = ScriptedModel(["I have begun.", "I have begun.", "THE SUMMARY", "Done."])
    agent = Agent(model, config={"compact_at_tokens": 1, "compact_keep_recent": 0, "compact_validate": False})
    await agent.run("Go on.", conversation=(await agent.run("Begin.")).conversation)
    assert [request.follows_turn for request in model.requests] == [False, True, False, False]
    assert "THE SUMMARY" in model.requests[-1].messages[1].text


async def test_turns_that_a_layer_redacted_are_not_sent_again_without_it():
    model = Worker(7)
    await work(model, **SOON, stack=redacting("turn"))
    assert [request.follows_turn for request in model.of("summary")] == [False]
    assert not any("PAGE-" in message.text for request in model.requests for message in request.messages)


@pytest.mark.parametrize("cache_prompt", [True, False])
async def test_a_layer_that_redacts_one_tools_results_covers_a_summary_that_is_asked_for_apart(cache_prompt):
    model = Worker(7, side=[call("page", n=99)] if cache_prompt else [])
    await work(model, **SOON, cache_prompt=cache_prompt, stack=redacting("turn", "summary", "summary_check"))
    assert "xxxx" in model.of("summary")[-1].messages[0].text
    assert not any("PAGE-" in message.text for request in model.requests for message in request.messages)


@pytest.mark.parametrize("check", ["Shall I read on?", "The task is missing.", ModelError("down")])
async def test_a_reply_to_the_user_is_not_installed_as_the_summary(check):
    model = Worker(7, side=["I have read six pages for you.", check])
    await work(model, **SOON)
    assert not model.of("summary")[-1].follows_turn
    assert "SUMMARY-1" in model.last_prompt
    assert "for you" not in model.last_prompt


@pytest.mark.parametrize(("second", "installed"), [("<summary>Two.</summary>", "Two."), ("Anything else?", "One.")])
async def test_a_summary_in_its_tags_is_corrected_on_the_cached_prompt(second, installed):
    model = Worker(7, side=["Here it is.\n<summary>\nOne.\n</summary>", "The task is missing.", second])
    await work(model, **SOON)
    assert [request.follows_turn for request in model.of("summary")] == [True, True]
    assert model.of("turn")[-1].messages[1].text.endswith(f"\n\n{installed}")


async def test_a_layer_that_redacts_every_request_keeps_the_cache():
    model = Worker(7)
    await work(model, **SOON, stack=redacting("turn", "summary", "summary_check"))
    assert [request.follows_turn for request in model.of("summary")] == [True]
    assert not any("PAGE-" in message.text for request in model.requests for message in request.messages)


async def test_a_conversation_that_was_stored_is_summarised_on_its_prefix():
    stored = (await work(Worker(7)))[1].conversation.to_json()
    model = Worker(0)
    await work(model, "more", conversation=Conversation.from_json(stored), compact_at_tokens=800, compact_keep_recent=0)
    assert model.of("summary")[0].follows_turn and model.of("summary")[0].messages[-2].text == "Done."


@pytest.mark.parametrize("thinking", [None, True])
@pytest.mark.parametrize("spec", MODELS)
async def test_every_strict_host_takes_it_with_the_turns_settings(spec, thinking):
    numbers = count(1)
    bodies = []

    def answer(asked):
        bodies.append(asked.request.body)
        if b"Stop the work above" in asked.seen.body:
            return asked.reply("NONE" if b"What is missing" in asked.seen.body else "The summary.")
        if (n := next(numbers)) > 2:
            return asked.reply("Done.")
        return asked.reply(calls=[(asked.call_id("page", n), "page", {"n": n})])

    seen = EventRecorder()
    config = {"compact_at_tokens": 1, "compact_keep_recent": 1, "thinking": thinking, "cache_lifetime": "1h"}
    async with StrictServer(spec, answer) as server:
        model = server.model(stream=False)
        if thinking and model.profile.dialect == "chat" and model.profile.chat_tools != "always":
            return
        async with Agent(model, tools=[page], config=config, subscribers=[seen]) as agent:
            assert (await agent.run("Read.")).output == "Done."
    assert len(seen.of(HistoryCompacted)) == 1
    _, turn, summary, check, _ = map(settings_of, bodies)
    assert turn == summary == check


def settings_of(body):
    caps = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
    flat = {**body, **body.get("generationConfig", {})}
    others = (*caps, "generationConfig", "messages", "input", "contents")
    return {name: value for name, value in flat.items() if name not in others}


async def test_a_found_tool_a_preview_and_a_context_note_keep_the_summary_on_the_prefix():
    steps = [call("search_tools", query="page"), call("page", n=1, size=200_000)]
    model = ScriptedModel([*steps, Reply(calls=[call("page", n=2)], usage=Usage(900)), "THE SUMMARY", "Done."])
    config = {"compact_at_tokens": 800, "compact_keep_recent": 1, "compact_validate": False}
    await Agent(model, tools=[defer([page])], config=config, context_note=lambda ctx: "THE CART").run("Read.")
    turn, summary, after = model.requests[-3:]
    assert summary.follows_turn and summary.tools == turn.tools and summary.messages[:-1] == turn.messages
    assert "PAGE-1" in summary.messages[-2].text
    shown = "\n".join(message.text for message in after.messages)
    assert all(text in shown for text in ("THE SUMMARY", "THE CART", "PAGE-2")) and "PAGE-1" not in shown


async def test_results_that_the_last_turn_did_not_show_are_not_hidden_unread():
    stored = Conversation()
    steps = [call("page", n=1), call("page", n=2)]
    config = {"max_turns": 2, "force_final_answer": False}
    await Agent(ScriptedModel(steps), tools=[page], config=config).run("Read.", conversation=stored)
    model = ScriptedModel(["THE SUMMARY", "Done."])
    config = {"compact_at_tokens": 1, "compact_keep_recent": 0, "compact_validate": False}
    await Agent(model, tools=[page], config=config).run("Go on.", conversation=stored)
    assert any("PAGE-2" in message.text for request in model.requests for message in request.messages)


def wrapped(layer):
    async def wrapper(request, ctx, call_next):
        return await layer(request, ctx, lambda passed: call_next(passed))

    return wrapper


class OwnCompaction(Compaction):
    pass


@pytest.mark.parametrize(
    "rearrange",
    [lambda layers: [OwnCompaction(), *layers[1:]], lambda layers: list(map(wrapped, layers))],
    ids=["subclass", "wrapped"],
)
async def test_a_compaction_in_the_applications_own_layer_does_not_rehearse_itself(rearrange):
    model = Worker(7)
    await work(model, **SOON, cache_prompt=False, stack=lambda layers: rearrange(redacting("turn")(layers)))
    assert len(model.of("summary")) == 1
    assert not any("PAGE-" in message.text for request in model.requests for message in request.messages)


async def test_a_layer_outside_the_compaction_is_not_entered_again():
    lock = asyncio.Lock()

    async def one_turn_at_a_time(request, ctx, call_next):
        if request.purpose != "turn":
            return await call_next(request)
        assert not lock.locked()
        async with lock:
            return await call_next(request)

    model = Worker(7)
    await work(model, **SOON, cache_prompt=False, stack=lambda layers: [one_turn_at_a_time, *layers])
    assert "SUMMARY-1" in model.last_prompt


async def test_a_layer_rehearses_those_inside_it_and_their_own_calls_are_sent():
    shown = []

    async def looks_ahead(request, ctx, call_next):
        if request.purpose == "turn":
            shown.append((await ctx.rehearse(request, call_next)).system)
        return await call_next(request)

    async def adds_advice(request, ctx, call_next):
        if request.purpose == "turn":
            advice = await ctx.side_call("Advice?", purpose="advice")
            more = await Agent(ScriptedModel(["Be kind."])).run("More?")
            request = evolve(request, system=f"{advice.text} {more.output}")
        return await call_next(request)

    model = ScriptedModel(lambda request: "Be brief.")
    await Agent(model, middleware=[looks_ahead, adds_advice]).run("Go.")
    assert shown == ["Be brief. Be kind."]
    assert [request.purpose for request in model.requests] == ["advice", "advice", "turn"]


@pytest.mark.parametrize("kept", [0, 2])
async def test_a_layer_that_only_logs_sees_just_the_requests_that_are_sent(kept):
    purposes = []

    async def logging(request, ctx, call_next):
        purposes.append(request.purpose)
        return await call_next(request)

    model = Worker(7)
    config = {"compact_at_tokens": 800 if kept else 1, "compact_keep_recent": kept, "cache_prompt": False}
    agent = Agent(model, tools=[page], middleware=[logging], config=config)
    await agent.run("Go on.", conversation=(await agent.run("Begin.")).conversation)
    assert "summary" in purposes
    assert purposes == [request.purpose for request in model.requests]


async def test_html_in_a_summary_is_not_taken_for_its_tags():
    written = "The user wants an FAQ page. Its first entry is <summary>Returns</summary>, and the order id is 7."
    model = Worker(7, side=[written])
    await work(model, **SOON, compact_validate=False)
    assert written in model.last_prompt
