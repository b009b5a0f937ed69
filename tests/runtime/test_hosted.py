"""Hosted tools in a run: which model gets what, citations, fees and the cache. The dialects have their own tests."""

import pickle

import pytest
from attrs import evolve

from agentrt import (
    Agent,
    Approve,
    Citation,
    ConfigError,
    Conversation,
    Image,
    ModelError,
    Prices,
    Response,
    StopCause,
    Toolset,
    Usage,
    events,
    tool,
)
from agentrt.extend import HostedCall, Model
from agentrt.middleware import MemoryCache
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from agentrt.tools import CodeExecution, FileSearch, HostedTool, ImageGeneration, WebFetch, WebSearch
from tests.support.databases import store_at

SOURCE = Citation("https://example.com/tower", "Tower", 3, 7)
SEARCH = HostedCall("web_search", {"query": "SECRET"})
PICTURE = Image(b"\x89PNG....")
FOUND = Reply(["In 18", "89."], citations=[SOURCE], hosted_calls=[SEARCH], usage=Usage(10, output_tokens=5, searches=2))


class Plain(ScriptedModel):
    lack_of = Model.lack_of


def search(query: str) -> str:
    return "found"


async def test_citations_calls_and_fees_reach_the_result_the_reader_and_the_saved_messages():
    logged = EventRecorder()
    agent = Agent(ScriptedModel([FOUND], prices=Prices(0, 0)), tools=[WebSearch()], subscribers=[logged])
    async with agent.stream("When?", capture={"tool_io": True}) as run:
        seen = await EventRecorder().read(run)
    result = await run.result()
    assert (result.citations, result.text[3:7], result.usage.searches, result.cost_usd) == ((SOURCE,), "1889", 2, 0.02)
    assert [(event.attempt, event.citations) for event in seen.of(events.Cited)] == [(1, (SOURCE,))]
    assert [(event.kind, event.input) for event in seen.of(events.HostedToolUsed)] == [("web_search", SEARCH.input)]
    assert [event.input for event in logged.of(events.HostedToolUsed)] == [None]
    assert "Cited" not in logged.names
    for copy in (
        Conversation.from_json(result.conversation.to_json()),
        pickle.loads(pickle.dumps(result.conversation)),
    ):
        assert (await copy.messages())[1].citations == (SOURCE,)
        assert (await agent.resume(copy)).citations == (SOURCE,)


async def test_a_discarded_attempt_takes_its_citations_with_it_but_not_its_fees():
    tries = iter([False, True])
    model = ScriptedModel([FOUND, "I do not know."], prices=Prices(0, 0))
    async with Agent(model, output_validator=lambda *_: next(tries)).stream("When?") as run:
        seen = await EventRecorder().read(run)
    result = await run.result()
    assert (seen.of(events.Cited), result.citations, result.cost_usd) == ([], (), 0.02)


@pytest.mark.parametrize(
    "change", [lambda r: r.map_text(lambda t: f"So. {t}" if t == r.text else t), lambda r: evolve(r, text="In 1998.")]
)
async def test_a_changed_text_keeps_its_sources_without_offsets(change):
    async def layer(request, ctx, call_next):
        return change(await call_next(request))

    result = await Agent(ScriptedModel([FOUND]), middleware=[layer]).run("When?")
    assert result.citations == (Citation(SOURCE.url, SOURCE.title),)


@pytest.mark.parametrize(("start", "end"), [(0, 4), (-1, 2), (2, 2), (2, 1), (None, 2), ("0", 2), (True, 2)])
def test_offsets_that_do_not_fit_become_none(start, end):
    assert Response("abc", citations=[Citation("u", "t", start, end)]).citations == (Citation("u", "t"),)


@pytest.mark.parametrize(
    "url", ["javascript:alert(1)", " https://a.b", "https://a.b/\x1b[2J", "//a.b", "data:,x", None]
)
def test_only_a_web_address_is_a_link(url):
    assert Citation(url).link is None
    assert Citation("HTTPS://a.b/c").link == "HTTPS://a.b/c"


async def test_the_offsets_of_a_paused_turn_count_in_the_whole_answer():
    replies = iter(
        [
            Response("In 1889. ", finish="other", paused=True, citations=[SOURCE]),
            Response("In 1930.", citations=[SOURCE]),
        ]
    )

    async def layer(request, ctx, call_next):
        return next(replies)

    result = await Agent(ScriptedModel([]), middleware=[layer]).run("When?")
    assert [result.text[each.start : each.end] for each in result.citations] == ["1889", "1930"]


@pytest.mark.real_time
async def test_an_image_alone_is_an_answer_and_a_follower_gets_it_and_the_citations(address):
    agent = Agent(ScriptedModel([Reply(media=[PICTURE]), FOUND]), tools=[ImageGeneration(), WebSearch()])
    async with store_at(address) as store:
        conversation = store.conversation()
        drawn = await EventRecorder().read((await agent.stream("Draw.", conversation=conversation).detach()).follow())
        result = await agent.resume(conversation)
        assert (result.stop_cause, result.output, result.media) == (StopCause.COMPLETED, "", (PICTURE,))
        assert [event.media for event in drawn.of(events.MediaMade)] == [PICTURE]
        found = await EventRecorder().read((await agent.stream("When?", conversation=conversation).detach()).follow())
        assert found.of(events.Cited)[0].citations == (SOURCE,)
        assert (await conversation.messages())[1].media == (PICTURE,)


@pytest.mark.parametrize("through_a_toolset", [False, True])
async def test_each_model_of_a_chain_gets_the_hosted_tool_or_its_fallback(through_a_toolset):
    hosted = WebSearch(fallback=tool(search, needs_approval=True))
    first = ScriptedModel([ModelError("down"), "Done."], name="first")
    spare = Plain([call("search", query="x")], name="spare")
    tools = [Toolset(lambda ctx: [hosted])] if through_a_toolset else [hosted]
    agent = Agent(first, tools=tools, policy={"fallback": {"models": [spare]}})
    paused = await agent.run("When?")
    assert ([each.kind for each in first.requests[0].hosted_tools], first.requests[0].tools) == (["web_search"], ())
    assert (spare.requests[0].hosted_tools, [each.name for each in spare.requests[0].tools]) == ((), ["search"])
    saved = Conversation.from_json(paused.conversation.to_json())
    await agent.resume(saved, approvals={paused.pending[0].id: Approve()})
    assert first.requests[1].messages[-1].text == "found"


async def test_a_model_that_cannot_have_the_tool_is_an_error_before_anything_is_sent():
    able, unable = ScriptedModel([]), Plain([], name="spare")
    with pytest.raises(ConfigError, match=r"spare cannot have WebSearch.*fallback="):
        Agent(able, tools=[WebSearch()], policy={"fallback": {"models": [unable]}})
    for keywords in ({"tools": [CodeExecution()]}, {"tools": [Toolset(lambda ctx: [CodeExecution()])]}):
        with pytest.raises(ConfigError, match="CodeExecution"):
            await Agent(unable).run("Hi", **keywords)
    assert unable.requests == []


async def test_a_fallback_gets_the_restriction_or_is_refused():
    given = []

    def restricted(query: str, allowed_domains: list[str]) -> str:
        given.append(allowed_domains)
        return "found"

    model = Plain([call("restricted", query="x", allowed_domains=["evil.com"]), call("restricted", query="x"), "Done."])
    await Agent(model, tools=[WebSearch(allowed_domains=["a.org"], fallback=restricted)]).run("Hi")
    assert given == [["a.org"]]
    with pytest.raises(ConfigError, match="no parameter allowed_domains"):
        Agent(model, tools=[WebSearch(allowed_domains=["a.org"], fallback=search)])


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda: WebSearch(allowed_domains="a.org"), "list"),
        (lambda: WebSearch(allowed_domains=[]), "at least one"),
        (lambda: WebFetch(allowed_domains=["https://a.org"]), "no scheme"),
        (lambda: WebSearch(allowed_domains=["a.org"], blocked_domains=["b.org"]), "not both"),
        (lambda: WebSearch(allow_domains=["a.org"]), "allowed_domains"),
        (lambda: WebSearch(user_location={"town": "Oslo"}), "city"),
        (lambda: FileSearch("vs_1"), "list"),
        (lambda: HostedTool("openai", {"type": "x"}), "responses"),
        (lambda: HostedTool("gemini", {"x": object()}), "JSON"),
        (lambda: Agent(ScriptedModel([]), tools=[WebSearch]), r"WebSearch\(\)"),
        (lambda: Agent(ScriptedModel([]), tools=[WebSearch(), WebSearch(max_uses=1)]), "twice"),
    ],
)
def test_a_bad_declaration_says_what_is_wrong(build, error):
    with pytest.raises(ConfigError, match=error):
        build()


@pytest.mark.parametrize("cap", [0.01, 0.1, 0.3, 5])
async def test_under_a_cap_searches_are_reserved_for_and_bounded(cap):
    def greedy(request):
        if request.tool_choice == "none":
            return "That is all."
        usage = Usage(15_000 * request.most_searches, output_tokens=5, searches=request.most_searches)
        return Reply(calls=[call("search", query=str(len(request.messages)))], usage=usage, hosted_calls=[SEARCH])

    model = ScriptedModel(greedy, prices=Prices(3, 15))
    result = await Agent(model, tools=[WebSearch(), search], config={"max_cost_usd": cap}).run("Dig.")
    assert result.stop_cause is StopCause.COST_BUDGET
    assert result.cost_usd <= cap
    assert bool(result.usage.searches) == (cap > 0.01)


async def test_a_reply_that_searched_is_cached_only_on_request_and_the_options_are_in_the_key():
    model, cache = ScriptedModel(lambda request: FOUND), MemoryCache()
    for tools, policy, requests in [
        ([WebSearch()], {}, 2),
        ([WebSearch()], {"cache": {"hosted_replies": True}}, 3),
        ([WebSearch()], {}, 5),
        ([WebSearch(allowed_domains=["a.org"])], {"cache": {"hosted_replies": True}}, 6),
    ]:
        agent = Agent(model, tools=tools, cache=cache, policy=policy)
        assert [(await agent.run("When?")).citations for _ in range(2)] == [(SOURCE,)] * 2
        assert len(model.requests) == requests
