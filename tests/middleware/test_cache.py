import asyncio

import pytest
from attrs import evolve

from agentrt import Agent, CachePolicy, Image, ModelError, ResponseFormat, RunPolicy, ToolCall, Usage, tool
from agentrt.events import CacheHit
from agentrt.middleware import Cache, MemoryCache
from agentrt.providers import OpenAIChat
from agentrt.testing import Reply, ScriptedModel, call
from tests.support.dialects import PNG
from tests.support.runs import read
from tests.support.server import Server, whole


def echo(value: str) -> str:
    return value


def changing(**fields):
    async def layer(request, ctx, call_next):
        return await call_next(evolve(request, **fields))

    return layer


async def test_a_whole_run_is_served_again_for_nothing_with_fresh_call_ids():
    replies = []

    async def watch(request, ctx, call_next):
        replies.append(await call_next(request))
        return replies[-1]

    model = ScriptedModel([ToolCall("first", "echo", {"value": "a"}), "Done."])
    agent = Agent(model, tools=[echo], cache=MemoryCache(), middleware=[watch])
    await agent.run("go")
    events, result = await read(agent.stream("go"))
    assert (events.text, result.output, result.usage, len(events.of(CacheHit))) == ("Done.", "Done.", Usage(), 2)
    assert replies[2].tool_calls[0].id != "first" and replies[2].usage == Usage(input_tokens=10)


async def test_whatever_shapes_the_reply_is_in_the_key():
    cache = MemoryCache()
    async with Server(whole("{}")) as server, Server(whole("{}")) as other:

        async def ask(prompt="go", *, tenant=None, name="m", url=server.url, options=None, **fields):
            model = OpenAIChat(name, base_url=url, **options or {})
            await Agent(model, tools=[echo], cache=cache, middleware=[changing(**fields)]).run(prompt, tenant=tenant)

        variants = [
            {},
            *({"prompt": prompt} for prompt in ("other", ["go", Image(PNG)], ["go", Image(PNG + b"x")])),
            *({"tenant": tenant} for tenant in ("a", "b")),
            {"name": "other"},
            {"url": other.url},
            *({"options": o} for o in ({"temperature": 1}, {"extra_body": {"seed": 1}}, {"headers": {"beta": "1"}})),
            *({"tools": tools} for tools in ((), (tool(echo, description="Other."),))),
            *({"response_format": form} for form in (ResponseFormat.json_object(), ResponseFormat.json_schema({}))),
            {"system": "other"},
            {"tool_choice": "required"},
            {"max_tokens": 99},
            {"thinking": True},
        ]
        for variant in [*variants, *variants, {"options": {"api_key": "rotated", "idle_timeout_s": 5}}]:
            await ask(**variant)
    assert len(server.requests) + len(other.requests) == len(variants)


@pytest.mark.parametrize(
    "reply",
    [
        " ",
        Reply("{}", finish="length"),
        Reply("{}", finish="content_filter"),
        "[1]",
        call("echo", "{"),
        ModelError("no"),
    ],
)
async def test_a_reply_that_is_no_use_is_not_stored(reply):
    cache = MemoryCache()
    layers = [changing(response_format=ResponseFormat.json_object()), Cache(cache)]
    agent = Agent(ScriptedModel([reply, ModelError("no")]), stack=lambda _: layers)
    await asyncio.gather(agent.run("go"), return_exceptions=True)
    assert cache.size_bytes == 0


@pytest.mark.parametrize(("of_run", "of_request", "calls"), [(False, None, 2), (False, True, 1), (True, False, 2)])
async def test_a_requests_own_policy_wins_either_way(of_run, of_request, calls):
    model, own = ScriptedModel(["x", "x"]), None if of_request is None else CachePolicy(of_request)
    agent = Agent(
        model, cache=MemoryCache(), policy=RunPolicy(cache=CachePolicy(of_run)), middleware=[changing(cache_policy=own)]
    )
    await agent.run("go")
    await agent.run("go")
    assert len(model.requests) == calls


async def test_side_calls_are_not_cached():
    async def guard(ctx):
        await ctx.side_call("same", purpose="check")

    model = ScriptedModel(lambda _: "x")
    agent = Agent(model, cache=MemoryCache(), guards=[guard])
    await agent.run("go")
    await agent.run("go")
    assert [request.purpose for request in model.requests] == ["check", "turn", "check"]


async def test_entries_expire():
    agent = Agent(ScriptedModel(["old", "new"]), cache=MemoryCache(), policy={"cache": {"ttl_s": 10}})
    outputs = []
    for _ in range(3):
        outputs.append((await agent.run("go")).output)
        await asyncio.sleep(6)
    assert outputs == ["old", "old", "new"]


@pytest.mark.parametrize(
    ("first", "calls"), [(Reply("x", delay_s=1), 1), (Reply(delay_s=1, error=ModelError("no")), 5)]
)
async def test_identical_concurrent_requests_wait_for_the_first(first, calls):
    model = ScriptedModel([first, *[Reply("x", delay_s=1)] * 4])
    agent = Agent(model, cache=MemoryCache())
    results = await asyncio.gather(*(agent.run("go") for _ in range(5)), return_exceptions=True)
    assert len(model.requests) == calls and [result.output for result in results[1:]] == ["x"] * 4


async def test_cancelling_the_first_frees_those_that_wait():
    agent = Agent(ScriptedModel([Reply(delay_s=99), "x"]), cache=MemoryCache())
    _, second = await asyncio.gather(
        *(asyncio.wait_for(agent.run("go"), seconds) for seconds in (1, 9)), return_exceptions=True
    )
    assert second.output == "x"


@pytest.mark.parametrize(
    "value", [OSError(), 99, b"junk", b'{"type": "user", "content": "a"}', b'{"type": "assistant"}']
)
async def test_a_cache_that_fails_hangs_or_gives_junk_is_a_miss(value):
    class Broken:
        async def get(self, *_):
            if isinstance(value, Exception):
                raise value
            return value if isinstance(value, bytes) else await asyncio.sleep(value)

        set = get

    assert (await Agent(ScriptedModel(["x"]), cache=Broken()).run("go")).output == "x"


async def test_the_memory_cache_is_bounded_in_bytes_and_forgets_the_least_used():
    cache = MemoryCache(max_bytes=3000)
    for key in "abac":
        await cache.get(key) or await cache.set(key, b"x" * 1000)
    await cache.set("huge", b"x" * 3000)
    assert [bool(await cache.get(key)) for key in ("a", "b", "c", "huge")] == [True, False, True, False]
    assert 2000 < cache.size_bytes <= 3000


async def test_a_cached_answer_that_a_validator_rejects_is_replaced():
    model = ScriptedModel(["bad", "good", "good"])
    agent = Agent(model, cache=MemoryCache(), output_validator=lambda text, _: text == "good")
    assert [(await agent.run("go")).output for _ in range(4)] == ["good"] * 4 and len(model.requests) == 3


async def test_a_hit_never_runs_a_tool_that_an_inner_layer_hides():
    model = ScriptedModel(
        lambda request: request.messages[-1].text if request.messages[1:] else call("echo", value="ran")
    )
    agent = Agent(model, tools=[echo], cache=MemoryCache(), stack=lambda layers: [*layers, changing(tools=())])
    assert all(["no tool named" in (await agent.run("go")).output for _ in range(2)])


async def test_a_hit_says_nothing_about_a_models_health():
    down = ScriptedModel(["cached", *[ModelError("busy", retryable=True)] * 3])
    policy = {"fallback": {"models": [ScriptedModel(lambda _: "x", name="spare")]}, "retry": {"max_attempts": 1}}
    agent = Agent(down, cache=MemoryCache(), policy=policy)
    for n in range(6):
        await agent.run("same")
        await agent.run(str(n))
    assert len(down.requests) == 4
