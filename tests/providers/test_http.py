import asyncio
import gzip
import itertools
import ssl
import subprocess
import sys

import httpx
import pytest
import trustme

from agentrt import Agent, ConfigError, ContextOverflow, Conversation, ModelError, tool
from agentrt.events import TextDelta
from agentrt.providers import OpenAIChat
from agentrt.testing import EventRecorder
from tests.support.clock import now
from tests.support.runs import continued, read
from tests.support.server import Http, Server, as_json, delta, error, frame, sse, streamed, whole, wire_call

KEY = "sk-very-secret-key"


def agent_on(server, **options):
    return Agent(OpenAIChat("m", base_url=server.url, api_key=KEY, **options), stack=lambda _: [])


async def failure(reply, **options):
    async with Server(reply) as server, agent_on(server, **options).stream("go") as run:
        events = await EventRecorder().read(run)
        with pytest.raises(ModelError, match=f"127.0.0.1:{server.port}") as caught:
            await run.result()
    assert events.text == "" and events.names[-1] == "RunFailed"
    await continued(caught.value.partial.conversation)
    return caught.value


@pytest.mark.parametrize(
    ("reply", "says", "retryable"),
    [
        (sse(delta("Half")), "before the reply was complete", True),
        (sse(delta("Half"), b'data: {"choi'), "before the reply was complete", True),
        (sse(delta("Half"), drop=True), "broke off", True),
        (sse(), "before the reply was complete", True),
        (Http([b'{"choices": [']), "not whole JSON", True),
        (Http([b"<html>Sign in</html>"], content_type="text/html"), "text/html.*proxy.*Sign in", False),
        (as_json({"data": []}), "no choices", False),
        (as_json({"choices": [{"message": 3}]}), "cannot be read", False),
        (sse({"choices": [7]}), "cannot be read", False),
        (b"SSH-2.0\r\n\r\n", "could not be reached", True),
        (b"", "could not be reached", True),
        (sse(delta("Hi", "stop"), {"error": {"message": "busy", "type": "overloaded_error"}}), "busy", True),
        (sse(delta("Half"), {"error": {"message": "bad", "code": 400}}, "[DONE]"), "bad", False),
        (sse(delta("Half"), b"event: error\ndata: it broke\n\n", "[DONE]"), "it broke", True),
        (sse(delta("Half"), {"object": "error", "message": "busy", "code": 500}, "[DONE]"), "busy", True),
        (sse(delta("Half", "stop"), delta(" more"), drop=True), "broke off", True),
        (error(500, "image input is not supported"), "image", False),
        (error(400, code="tool_use_failed", failed_generation="maximum context length"), "tool_use_failed", False),
        (error(404), "HTTP 404 for /v1/chat/completions", False),
        (sse(delta("Half", "error"), "[DONE]"), "ended with error", True),
        (as_json({"error": {"message": "later", "code": 429}}), "later", True),
        (Http([b"<html>Bad gateway</html>"], 502, "text/html"), "HTTP 502", True),
        (Http([b"{"], 401, drop=True), "HTTP 401", False),
        (Http([], 307, headers={"location": "/elsewhere"}), "HTTP 307", False),
        *[(error(status), f"HTTP {status}: it failed", True) for status in (408, 409, 429, 500, 529)],
        *[(error(status), f"HTTP {status}.*: it failed", False) for status in (400, 401, 403, 404, 422)],
        (error(429, code="insufficient_quota"), "insufficient_quota", False),
        (error(429, code="1113"), "1113", False),
        (as_json({"message": "slow down", "code": "request_quota_exceeded"}, 429), "slow down", True),
        (error(429, "The prompt is too long for your rate limit"), "rate limit", True),
        (error(400, headers={"x-should-retry": "true"}), "400", True),
        (error(500, headers={"x-should-retry": "false"}), "500", False),
    ],
)
async def test_a_failure_says_what_happened_and_whether_to_retry(reply, says, retryable):
    caught = await failure(reply)
    with pytest.raises(ModelError, match=says):
        raise caught
    assert (caught.retryable, type(caught)) == (retryable, ModelError)


async def test_a_refused_connection_names_the_host():
    async with Server() as server:
        pass
    with pytest.raises(ModelError, match=f"127.0.0.1:{server.port} could not be reached") as caught:
        await agent_on(server).run("go")
    assert caught.value.retryable and "SSLContext" not in str(caught.value)


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 8192 tokens",
        "Your input exceeds the context window of this model",
        "prompt is too long: 200001 tokens > 200000 maximum",
        "The input token count (9) exceeds the maximum number of tokens allowed (8)",
        "Please reduce the length of the messages or completion",
        "Input is too long for requested model",
        "This model's maximum prompt length is 9",
        "the request exceeds the available context size",
        "tokens to keep is greater than the context length",
        "Your request exceeded model token limit",
    ],
)
async def test_an_overflow_is_known_by_its_wording(message):
    caught = await failure(error(400, message))
    assert isinstance(caught, ContextOverflow) and not caught.retryable


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        *[
            ({"retry-after": nonsense}, None)
            for nonsense in ("soon", "-1", "nan", "inf", "Mon, 01 Jan 1990 00:00:00 GMT")
        ],
    ],
)
async def test_the_wait_asked_for(headers, wait):
    assert (await failure(error(429, headers=headers))).retry_after_s == wait


async def test_an_error_holds_no_key_and_no_control_character():
    caught = await failure(error(401, f"\x1b[2Jbad key {KEY}"))
    assert "bad key" in str(caught) and KEY not in str(caught) and "\x1b" not in str(caught)
    assert KEY not in repr(OpenAIChat("m", api_key=KEY))


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (Http(itertools.repeat(b"x" * 2**20, 99), content_type="text/event-stream"), "limit of 32 MiB"),
        (Http(itertools.repeat(b"data: x" + b"x" * 2**16 + b"\n", 999), content_type="text/event-stream"), "32 MiB"),
        (Http(itertools.repeat(frame(delta("x" * 2**20)), 99), content_type="text/event-stream"), "limit of 32 MiB"),
        (Http(itertools.repeat(b"{" * 2**20, 99)), "limit of 32 MiB"),
        (Http([b'{"a":' * 10**5]), "nested deeper than the limit"),
        (sse("[" * 200 + "]" * 200), "nested deeper than the limit"),
    ],
)
async def test_an_endless_reply_is_refused_at_a_stated_limit(reply, says):
    caught = await failure(reply)
    assert says in str(caught) and not caught.retryable


PINGS = [piece for _ in range(20) for piece in (50, b": ping\n\n", delta(""))]


@pytest.mark.parametrize(
    ("reply", "says", "at"),
    [
        (sse(delta(role="assistant"), *PINGS), "first_token_timeout_s", 300),
        (sse(10, delta("a"), *PINGS), "idle_timeout_s", 130),
        (Http([b'{"choices"', 1000]), "idle_timeout_s", 120),
        (lambda _: asyncio.sleep(1000), "first_token_timeout_s", 300),
    ],
)
async def test_a_stall_times_out_and_pings_do_not_count(reply, says, at):
    caught = await failure(reply)
    assert says in str(caught) and caught.retryable and now() == pytest.approx(at, abs=1)


async def test_neither_a_steady_stream_nor_a_slow_reader_is_a_stall():
    async with Server(streamed(*["x"] * 3000, 100, "y", 100, "z")) as server, agent_on(server).stream("go") as run:
        await asyncio.sleep(1000)
        assert (await EventRecorder().read(run)).text == "x" * 3000 + "yz"


@pytest.mark.parametrize(
    ("forced", "expected"), [(None, [False, True, True]), (True, [True] * 3), (False, [False] * 3)]
)
async def test_a_request_streams_when_deltas_are_read_or_the_reply_may_be_long(forced, expected):
    async with Server(whole("Hi")) as server:
        agent = agent_on(server, stream=forced)
        await agent.run("go")
        await agent.run("go", config={"max_tokens": 50_000})
        events, _ = await read(agent.stream("go"))
    assert [body.get("stream") for body in server.bodies] == expected and events.text == "Hi"


async def test_a_compressed_reply_is_read():
    async with Server(Http([gzip.compress(whole("Hi").chunks[0])], headers={"content-encoding": "gzip"})) as server:
        assert (await agent_on(server).run("go")).output == "Hi"


async def test_a_users_client_is_used_and_left_open():
    async with Server(streamed(60, "Hi")) as server, httpx.AsyncClient(headers={"x-mine": "1"}) as client:
        async with agent_on(server, http_client=client) as agent:
            assert (await agent.run("go")).output == "Hi"
        assert server.requests[0].headers["x-mine"] == "1" and not client.is_closed


async def test_connections_are_reused_and_released():
    async with Server(streamed("Hi")) as server:
        async with agent_on(server) as agent:
            for _ in range(3):
                await read(agent.stream("go"))
        await asyncio.sleep(1)
        assert (server.connections, server.open) == (1, set())
        assert (await agent.run("again")).output == "Hi"


async def test_closing_an_agent_does_not_cut_a_run_in_flight():
    async with Server(streamed("a", 5, "b")) as server, (agent := agent_on(server)).stream("go") as run:
        await asyncio.sleep(1)
        await agent.aclose()
        assert (await run.result()).output == "ab"


async def test_leaving_a_stream_closes_its_connection():
    async with Server(streamed(*[piece for _ in range(99) for piece in ("x", 1)])) as server:
        async with agent_on(server).stream("go") as run:
            while not isinstance(await anext(run), TextDelta):
                pass
        await asyncio.sleep(5)
        assert not server.open


@pytest.mark.real_time
async def test_an_agent_that_is_never_closed_is_silent_across_event_loops():
    program = """
import asyncio, gc, sys
from agentrt import Agent
from agentrt.providers import OpenAIChat
agent = Agent(OpenAIChat("m", base_url=sys.argv[1]))
print(agent.run_sync("a").output, asyncio.run(agent.run("b")).output)
del agent
gc.collect()
"""
    async with Server(whole("Hi")) as server:
        command = [sys.executable, "-X", "dev", "-W", "error", "-c", program, server.url]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert done.stdout == "Hi Hi\n" and "nclosed" not in done.stderr and "Warning" not in done.stderr


@pytest.mark.parametrize("bypassed", [False, True])
async def test_the_proxy_variables_are_honoured(monkeypatch, bypassed):
    async with Server(whole("direct")) as server, Server(whole("proxied")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if bypassed else "")
        assert (await agent_on(server).run("go")).output == ("direct" if bypassed else "proxied")


@pytest.mark.real_time
async def test_tls_is_verified(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    async with Server(whole("Hi"), ssl=context) as server:
        async with agent_on(server) as agent:
            with pytest.raises(ModelError, match="CERTIFICATE_VERIFY_FAILED"):
                await agent.run("go")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        async with agent:
            assert (await agent.run("go")).output == "Hi"


async def test_the_environments_key_is_not_sent_to_another_url(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    async with Server(whole("Hi")) as server:
        await Agent(OpenAIChat("m", base_url=server.url)).run("go")
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize("where", ["prompt", "large prompt", "large result"])
async def test_what_a_host_refused_for_good_does_not_spoil_the_next_prompt(where):
    poison = "POISON" if where == "prompt" else "x" * 35_000 + "POISON" + "x" * 35_000

    def fetch() -> str:
        return poison

    def host(request):
        if b"POISON" in request.body:
            return error(400, "refused", code="content_filter")
        return (
            whole(None, [wire_call("fetch")])
            if b"Fetch" in request.body and b"call_1" not in request.body
            else whole("Hi")
        )

    async with Server(host) as server:
        agent, conversation = agent_on(server), Conversation()
        with pytest.raises(ModelError, match="refused"):
            await agent.run("Fetch" if where == "large result" else poison, conversation=conversation, tools=[fetch])
        assert (await agent.run("next", conversation=conversation)).output == "Hi"
    assert "POISON" in conversation.to_json()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": ""}, "http://"),
        ({"top_p": 1}, "extra_body"),
        ({"base_url": "localhost:80"}, "http://"),
        ({"base_url": "http://a:b@127.0.0.1"}, "password"),
        ({"api_key": "a\r\nx-evil: 1"}, "api_key"),
        ({"headers": {"x": "a\nb"}}, "header 'x'"),
        ({"idle_timeout_s": 0}, "idle_timeout_s"),
        ({"extra_body": {"messages": []}}, "messages"),
        ({"http_client": object()}, "http_client"),
    ],
)
def test_a_wrong_model_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        OpenAIChat("m", **{"base_url": "http://127.0.0.1", **options})


async def test_a_reply_in_one_piece_that_breaks_off_is_still_metered():
    caught = await failure(Http([b'{"choices": [{"message": {"content": "' + b"x" * 4000], drop=True))
    assert caught.partial.usage.output_tokens >= 1000 and caught.partial.usage.input_tokens > 0


async def test_a_key_is_hidden_wherever_the_message_is_cut():
    for padding in range(1050, 1200, 5):
        assert KEY[:6] not in str(await failure(Http([b"<" * padding + KEY.encode()], content_type="text/html")))


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("temperature must be 1", ["earlier", "pay"]),
        ("Invalid model: x", ["earlier", "pay"]),
        ("no", ["earlier", "pay"]),
        ("Against our content policy.", ["earlier"]),
    ],
)
async def test_a_refusal_gives_up_no_more_than_the_runs_own_prompt(message, kept):
    conversation = Conversation()
    await conversation.append("earlier")
    async with Server(error(400, message)) as server:
        with pytest.raises(ModelError):
            await agent_on(server).run("pay", conversation=conversation)
    assert [message.text for message in await continued(conversation)] == [*kept, "next"]


async def test_a_short_result_is_given_up_only_after_a_second_refusal():
    async with Server(whole(None, [wire_call("pay")]), error(400, code="content_policy_violation")) as server:
        agent, conversation, seen = agent_on(server), Conversation(), []
        for _ in range(2):
            with pytest.raises(ModelError):
                await agent.run("go", conversation=conversation, tools=[tool(lambda: "receipt 77", name="pay")])
            seen.append((await continued(await conversation.fork()))[2].text)
    assert seen[0] == "receipt 77" and seen[1].startswith("The call has ended.")
