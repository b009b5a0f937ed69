"""Large results reach the model as a preview, and `recall` gives the rest."""

import re

import pytest
from attrs import evolve

from agentrt import (
    Agent,
    ConfigError,
    Conversation,
    FinishRun,
    Image,
    RunLimits,
    RunPolicy,
    Tool,
    ToolResult,
    Usage,
    tool,
)
from agentrt.core.compaction import Compacted
from agentrt.events import PromptCacheMissed, ResultSentWhole, ResultShortened, ToolCompleted
from agentrt.extend import StopCause, WrapUp
from agentrt.history.estimate import request_tokens
from agentrt.stores import SQLiteStore
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from agentrt.tools import WebSearch, defer, recall

LOG = "".join(f"row {number}: sent to user{number}@example.com\n" for number in range(6000))
SMALL = RunPolicy(limits=RunLimits(max_result_chars=2000))


def log() -> str:
    """Read the log."""
    return LOG


def names(request):
    return [each.name for each in request.tools]


def last(model, turn=-1):
    return model.requests[turn].messages[-1].text


async def recalled(text, *calls, **options):
    model = ScriptedModel([call("read"), list(calls), "done"])
    await Agent(model, tools=[Tool("read", "", {}, lambda: text)], **options).run("go")
    return model.requests[-1].messages[-len(calls) :]


async def test_the_model_gets_a_preview_and_everything_else_gets_all_of_it():
    model, events = ScriptedModel([call("log"), call("log"), "done"]), EventRecorder()
    agent = Agent(model, tools=[log], observers=[events], policy=RunPolicy(capture={"tool_io": True}))
    result = await agent.run("go")
    assert len(last(model, 1)) < 1400 and f"{len(LOG):,}" in last(model, 1) and "row 0:" in last(model, 1)
    assert '"message": 1,' in last(model, 1) and '"message": 2,' in last(model, 2)
    assert [names(each) for each in model.requests] == [["log"], ["log", "recall"], ["log", "recall"]]
    assert [(each.name, each.chars, each.limit) for each in events.of(ResultShortened)] == [
        ("log", len(LOG), 80_000)
    ] * 2
    assert [each.part for each in events.of(PromptCacheMissed)] == ["tools"]
    assert events.of(ToolCompleted)[0].result == LOG
    assert [each.text for each in await result.conversation.transcript() if isinstance(each, ToolResult)] == [LOG] * 2


@pytest.mark.parametrize("text", [LOG, "x" * 200_001, "é İß, " * 30_000], ids=["lines", "one word", "not ascii"])
async def test_pages_add_up_to_the_result(text):
    pages = []

    def read_on(request):
        said = request.messages[-1].text
        if request.messages[-1].name == "read":
            return call("recall", message=1)
        page, _, more = said.removeprefix("Message 1 (tool): ").partition("\n[It goes on at offset ")
        pages.append(page)
        return call("recall", message=1, offset=int(more.split(":")[0])) if more else "done"

    await Agent(ScriptedModel([call("read"), *[read_on] * 5]), tools=[Tool("read", "", {}, lambda: text)]).run("go")
    assert "".join(pages) == text and len(pages) == 3 and 79_800 < len(pages[0]) <= 80_000


async def test_a_search_gives_several_matches_and_says_how_to_get_more():
    text = "".join(f"{'filler ' * 2000}ERROR code {number}\n" for number in range(9))
    (first,) = await recalled(text, call("recall", message=1, query="error CODE"))
    offset = int(re.search(r"3 more.*offset=(\d+)", first.text)[1])
    (rest,) = await recalled(text, call("recall", message=1, query="error CODE", offset=offset))
    assert re.findall(r"code (\d)", first.text + rest.text) == list("012345678")


async def test_a_question_finds_its_rarest_words_with_or_without_a_number():
    calls = [call("recall", query="Where was row 4321 sent?", **more) for more in ({}, {"message": 1}, {"message": 7})]
    assert all("user4321@" in each.text for each in await recalled(LOG, *calls))


@pytest.mark.parametrize("query", ["a" * 100_000 + "b", "(a+)+$", "a " * 50_000, "", "\x00"], ids=range(5))
async def test_any_query_gives_a_short_result(query):
    (found,) = await recalled("a" * 8_000_000, call("recall", message=1, query=query), policy=SMALL)
    assert not found.is_error and len(found.text) < 2400


async def test_wrong_numbers_are_explained():
    calls = call("recall", message=2), call("recall", message=1, offset=10**12), call("recall", message=1, offset=-5)
    number, beyond, negative = await recalled(LOG, *calls)
    assert "from 1 to 1" in number.text and f"only {len(LOG)}" in beyond.text and "row 0" in negative.text


@pytest.mark.parametrize(
    ("of_run", "of_tool", "window", "limit"),
    [
        (None, "run", 100_000, None),
        (80_000, None, None, None),
        (80_000, 300_000, None, None),
        (None, 5000, None, 5000),
        (80_000, "run", 9000, 9000),
        (3000, "run", 9000, 3000),
    ],
)
async def test_limits(of_run, of_tool, window, limit):
    model, events = ScriptedModel([call("log"), "done"], context_window=window), EventRecorder()
    agent = Agent(model, tools=[tool(log, max_result_chars=of_tool)], observers=[events])
    await agent.run("go", policy={"limits": RunLimits(max_result_chars=of_run)})
    assert [each.limit for each in events.of(ResultShortened)] == ([limit] if limit else [])
    assert (last(model) == LOG) == (limit is None)


async def test_the_window_in_a_fallbacks_profile_counts():
    from agentrt.providers import Anthropic

    spare, events = Anthropic("claude-x", api_key="k", profile={"context_window": 7000}), EventRecorder()
    policy = RunPolicy(fallback={"models": [spare]})
    await Agent(ScriptedModel([call("log"), "done"]), tools=[log], policy=policy, observers=[events]).run("go")
    assert events.of(ResultShortened)[0].limit == 7000


@pytest.mark.parametrize("limit", [0, -1, True, 1.5, "all"])
def test_a_wrong_limit_is_refused(limit):
    with pytest.raises(ConfigError, match=r"max_result_chars.*None for no limit"):
        tool(log, max_result_chars=limit)
    with pytest.raises(ConfigError, match=r"max_result_chars.*None for no limit"):
        RunLimits(max_result_chars=limit)


async def test_a_sub_agents_answer_has_a_limit_too():
    helper = Agent(ScriptedModel(["word " * 1000]), name="helper").as_tool(description="Helps.", max_result_chars=1000)
    model = ScriptedModel([call("helper", task="go"), "done"])
    await Agent(model, tools=[helper]).run("go")
    assert '"message": 1,' in last(model)


async def test_media_stay_and_finish_run_gives_all():
    image = Image.from_url("https://example.com/a.png")
    model = ScriptedModel([call("look"), call("end")])

    def end() -> None:
        raise FinishRun(LOG)

    result = await Agent(model, tools=[Tool("look", "", {}, lambda: [LOG, image]), end]).run("go")
    assert model.requests[1].messages[-1].media == (image,) and len(last(model)) < 1400
    assert result.output == LOG


async def test_a_result_that_went_whole_is_never_shortened():
    agent = Agent(model := ScriptedModel([call("log"), "done", "again"]), tools=[log])
    first = await agent.run("go", policy={"limits": {"max_result_chars": None}})
    await agent.run("more", conversation=Conversation.from_json(first.conversation.to_json()))
    assert model.requests[-1].messages[2].text == LOG and names(model.requests[-1]) == ["log"]


async def test_recall_is_offered_from_a_store_and_a_checkpoint(tmp_path):
    def small() -> str:
        return "ok"

    model = ScriptedModel([call("log"), *[[call("small")] * 20] * 20, "done"])
    async with SQLiteStore(tmp_path / "db") as store:
        await Agent(model, tools=[log, small]).run("go", conversation=store.conversation("c"))
    later = ScriptedModel([call("recall", message=1, query="row 77:"), "done"])
    async with SQLiteStore(tmp_path / "db") as store:
        await Agent(later).run("more", conversation=store.conversation("c"))
    assert later.requests[0].messages[2] == model.requests[1].messages[2] and "user77@" in last(later)


async def test_recall_is_offered_after_a_handoff():
    second = ScriptedModel([call("recall", query="row 77:"), "done"])
    handoff = Agent(second, name="second").as_handoff(description="Goes on.")
    first = ScriptedModel([[call("log"), call("transfer_to_second")]])
    await Agent(first, name="first", tools=[log, handoff]).run("go")
    assert "user77@" in last(second)


async def test_a_call_of_recall_is_resumed():
    stops = [RuntimeError("down")]

    async def fail_once(tool_call, ctx, call_next):
        if tool_call.name == "first" and stops:
            raise stops.pop()
        return await call_next(tool_call)

    model = ScriptedModel([call("log"), [call("first"), call("recall", query="row 77:")], "done"])
    conversation = Conversation()
    agent = Agent(model, tools=[log, tool(lambda: "ok", name="first", sequential=True)], tool_middleware=[fail_once])
    with pytest.raises(RuntimeError):
        await agent.run("go", conversation=conversation)
    await agent.resume(Conversation.from_json(conversation.to_json()))
    assert "user77@" in last(model)


async def test_the_users_own_recall_is_not_doubled_and_a_namesake_gets_whole_results():
    for own, is_whole in ((recall, False), (Tool("recall", "Recalls a product.", {}, lambda: "ok"), True)):
        model = ScriptedModel([call("log"), "done"])
        await Agent(model, tools=[own, log]).run("go")
        assert names(model.requests[1]) == ["recall", "log"] and (last(model) == LOG) == is_whole


async def test_a_wrap_up_gets_the_result_whole():
    async def enough(ctx):
        return WrapUp(StopCause.MAX_TURNS) if ctx.transcript.run.turns else None

    for options in ({"guards": [enough]}, {}):
        model = ScriptedModel([call("log"), "done"])
        await Agent(model, tools=[log], **options).run("go", config={} if options else {"max_turns": 1})
        assert model.requests[1].messages[2].text == LOG and names(model.requests[1]) == ["log"]


async def redact(request, ctx, call_next):
    messages = [
        each.map_text(lambda text: re.sub(r"user\d+@example\.com", "[mail]", text)) for each in request.messages
    ]
    return await call_next(evolve(request, messages=messages))


async def test_a_layer_that_hides_recall_gets_whole_results_and_still_redacts_them():
    async def only_log(request, ctx, call_next):
        return await call_next(evolve(request, tools=[each for each in request.tools if each.name == "log"]))

    model, events = ScriptedModel([call("log"), call("log"), "done", "again"]), EventRecorder()
    agent = Agent(model, tools=[log], middleware=[redact, only_log], observers=[events])
    result = await agent.run("go")
    await agent.run("more", conversation=Conversation.from_json(result.conversation.to_json()))
    assert last(model, 1).count("[mail]") == last(model, 2).count("[mail]") == 6000
    assert len(events.of(ResultShortened)) == len(events.of(ResultSentWhole)) == 1 and not events.of(PromptCacheMissed)


async def test_no_cut_lets_half_an_address_past_a_redacting_layer():
    calls = [call("recall", message=1, offset=offset) for offset in range(5000, 5040, 3)]
    found = await recalled(LOG, *calls, call("recall", query="ser77"), middleware=[redact], policy=SMALL)
    assert all("[mail]" in each.text and not re.search("user|@|com", each.text) for each in found)


async def test_after_tool_middleware_has_refused_recall_results_go_whole():
    async def only_log(tool_call, ctx, call_next):
        return await call_next(tool_call) if tool_call.name == "log" else ToolResult.rejected(tool_call, "No.")

    model = ScriptedModel([call("log"), call("recall", message=1), call("log"), "done"])
    await Agent(model, tools=[log, recall], tool_middleware=[only_log]).run("go")
    assert last(model) == LOG


async def test_an_allow_list_does_not_keep_the_model_from_the_rest_of_a_result_that_it_passed():
    async def only_read(tool_call, ctx, call_next):
        return await call_next(tool_call) if tool_call.name == "read" else ToolResult.rejected(tool_call, "No.")

    [found] = await recalled(LOG, call("recall", message=1, query="row 5000:"), tool_middleware=[only_read])
    assert "user5000@example.com" in found.text


async def test_a_layer_that_redacts_one_tools_results_gets_their_pages_and_excerpts_under_that_name():
    async def redact_log(request, ctx, call_next):
        messages = [
            each.map_text(lambda text: text.replace("@example.com", "")) if getattr(each, "name", "") == "log" else each
            for each in request.messages
        ]
        return await call_next(evolve(request, messages=messages))

    other = Tool("other", "", {}, lambda: "x " * 50_000 + "row 77: other")
    reads = [call("recall", message=1, offset=5000), call("recall", query="row 77:")]
    model = ScriptedModel([call("log"), call("other"), reads, "done", "again"])
    events = EventRecorder()
    agent = Agent(model, tools=[log, other], middleware=[redact_log], observers=[events])
    result = await agent.run("go")
    await agent.run("more", conversation=Conversation.from_json(result.conversation.to_json()))
    page, excerpts = model.requests[3].messages[-2:]
    assert (page.name, excerpts.name) == ("recall", "recall")
    assert "row 200: sent to user200" in page.text
    assert "row 77: other" in excerpts.text
    assert "message=1" in excerpts.text
    assert not any("@" in message.text for request in model.requests for message in request.messages)
    assert len(events.of(PromptCacheMissed)) == 1


async def test_recall_never_costs_a_model_its_hosted_tools():
    class HostedAlone(ScriptedModel):
        def lack_of(self, tool, request):
            return "it takes no function" if request.tools else None

    first = await Agent(ScriptedModel([call("log"), "done"]), tools=[log]).run("go")
    model = HostedAlone(["again"])
    await Agent(model, tools=[WebSearch()]).run("more", conversation=first.conversation)
    assert not model.requests[0].tools and model.requests[0].hosted_tools


async def test_a_large_result_can_be_recalled_after_a_compaction():
    def small() -> str:
        return "word " * 400

    steps = [call("log"), *[call("small")] * 6, call("recall", message=1, query="row 77:")]

    def step(request):
        if request.purpose != "turn":
            return "NONE" if request.purpose == "summary_check" else "A summary."
        return Reply(calls=[steps.pop(0)], usage=Usage(request_tokens(request))) if steps else "done"

    model = ScriptedModel(step)
    config = {"compact_at_tokens": 2000, "compact_keep_recent": 1, "loop_guard": False, "boredom": False}
    await Agent(model, tools=[log, small], config=config).run("go")
    prompt = [each.text for each in model.requests[-1].messages]
    assert not any("Incomplete" in text for text in prompt) and any("user77@" in text for text in prompt)


async def test_a_deferred_tool_has_its_own_limit():
    steps = [call("search_tools", query="log"), call("call_tool", name="log", arguments="{}")]
    model, events = ScriptedModel([*steps, call("recall", query="row 77:"), "done"]), EventRecorder()
    await Agent(model, tools=[defer([tool(log, max_result_chars=5000)])], observers=[events]).run("go")
    assert [(each.name, each.limit) for each in events.of(ResultShortened)] == [("log", 5000)]
    assert names(model.requests[-1]) == ["search_tools", "call_tool", "recall"] and "user77@" in last(model)


@pytest.mark.parametrize("query", ["ERROR|WARN", "payment.*declined", "error,declined", "^(error|warn)$"])
async def test_a_query_written_for_grep_finds_its_words(query):
    [found] = await recalled(f"{LOG}ERROR: payment 7 declined\n{LOG}", call("recall", message=1, query=query))
    assert "ERROR: payment 7 declined" in found.text


async def test_a_listed_recall_reads_what_a_compaction_cut_from_a_lifted_result():
    text = f"{LOG}disk 7 failed\n{LOG}"
    turns = iter([call("read"), call("recall", query="disk 7"), "done"])
    model = ScriptedModel(lambda request: next(turns) if request.purpose == "turn" else "OK", context_window=8000)
    await Agent(model, tools=[Tool("read", "", {}, lambda: text, max_result_chars=None), recall]).run("go")
    assert "characters left out" in last(model, -2)
    assert "disk 7 failed" in last(model)


async def test_results_that_would_fill_the_window_together_are_previewed_and_not_cut():
    def part(number: int) -> str:
        return f"{'filler ' * 1400}fact{number} {'filler ' * 1400}"

    steps = [[call("part", number=number) for number in range(6)], "done"]
    model = ScriptedModel(steps, context_window=20_000)
    await Agent(model, tools=[part]).run("go")
    results = model.requests[1].messages[-6:]
    assert len([each for each in results if "fact" in each.text]) == 2
    assert len([each for each in results if "recall" in each.text]) == 4


async def test_a_page_that_a_compaction_hid_is_still_under_the_name_of_its_tool():
    async def redact_log(request, ctx, call_next):
        messages = [
            each.map_text(lambda text: text.replace("@example.com", "")) if getattr(each, "name", "") == "log" else each
            for each in request.messages
        ]
        return await call_next(evolve(request, messages=messages))

    async def compact(ctx):
        if ctx.transcript.run.turns == 2:
            await ctx.append(Compacted("So far, so good.", 0))

    def read_the_hidden_page(request):
        hidden = conversation._transcript.hidden_messages
        number = [getattr(each, "name", "") for each in hidden].index("recall") + 1
        return call("recall", message=number)

    conversation = Conversation()
    model = ScriptedModel([call("log"), call("recall", message=1), read_the_hidden_page, "done"])
    agent = Agent(model, tools=[log, recall], middleware=[redact_log], guards=[compact])
    await agent.run("go", conversation=conversation)
    assert "row 3: sent to user3" in last(model)
    assert "@" not in last(model)


async def test_a_page_that_no_layer_edits_is_not_encoded_again_for_each_turn():
    async def passes_on(request, ctx, call_next):
        return await call_next(request)

    model = ScriptedModel([call("log"), call("recall", message=1), call("log"), "done"])
    await Agent(model, tools=[log], middleware=[passes_on]).run("go")
    page = model.requests[2].messages[-1]
    assert any(each is page for each in model.requests[3].messages)


async def test_what_recall_reads_of_compacted_turns_reaches_layers_under_no_other_tools_name():
    async def hide_payroll(request, ctx, call_next):
        messages = [
            each.map_text(lambda text: text.replace("90,000", ""))
            if getattr(each, "name", "") in ("payroll", "recall")
            else each
            for each in request.messages
        ]
        return await call_next(evolve(request, messages=messages))

    def step(request):
        return turns.pop(0) if request.purpose == "turn" else "A summary."

    for weather in ("Ann has sun.", "x " * 50_000 + "Ann has sun."):
        turns = [call("payroll"), call("weather"), "done", call("recall", query="Ann"), "again"]
        tools = [Tool("payroll", "", {}, lambda: "Ann earns 90,000."), Tool("weather", "", {}, lambda w=weather: w)]
        model = ScriptedModel(step)
        agent = Agent(model, tools=[*tools, recall], middleware=[hide_payroll])
        first = await agent.run("go")
        config = {"compact_at_tokens": 1, "compact_keep_recent": 0}
        await agent.run("more", conversation=first.conversation, config=config)
        assert "Ann earns" in last(model)
        assert "90,000" not in last(model)
