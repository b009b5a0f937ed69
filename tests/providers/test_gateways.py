"""What stands between a model and its host: redirects, proxies and mislabelled bodies."""

import pytest
from yarl import URL

from agentrt import Agent, ConfigError, ModelError
from agentrt.providers import OpenAIChat
from agentrt.providers.proxies import proxy_for
from tests.support.server import Http, Server, streamed, whole


async def answer(server, **options):
    return (await Agent(OpenAIChat("m", base_url=server.url, **options)).run("go")).output


def redirect(location, status=307):
    return Http([], status, headers={"location": location})


@pytest.mark.parametrize("status", [301, 307, 308])
async def test_a_redirect_within_the_origin_is_followed_with_the_key_and_the_body(status):
    async with Server(redirect("/v2/chat", status), whole("ok")) as server:
        assert await answer(server, api_key="key") == "ok"
    first, second = server.requests
    assert (second.path, second.body, second.headers["authorization"]) == ("/v2/chat", first.body, "Bearer key")


async def test_a_redirect_to_another_origin_or_without_end_is_an_error():
    async with Server(whole("ok")) as other, Server(redirect(other.url)) as server:
        with pytest.raises(ModelError, match="307"):
            await answer(server)
        server.replies = [redirect("/again")]
        with pytest.raises(ModelError, match="307"):
            await answer(server)
    assert not other.requests
    assert len(server.requests) == 1 + 6


async def test_a_large_header_is_taken():
    async with Server(Http(whole("ok").chunks, headers={"set-cookie": "a=" + "b" * 20_000})) as server:
        assert await answer(server) == "ok"


@pytest.mark.parametrize(
    "reply",
    [
        Http(streamed("ok").chunks, content_type="application/json"),
        Http(streamed("ok").chunks, content_type="text/plain"),
        Http([b"\n", *whole("ok").chunks, b"data: [DONE]\n\n"], content_type="text/event-stream"),
    ],
)
async def test_a_body_is_read_by_what_it_holds(reply):
    async with Server(reply) as server:
        assert await answer(server) == "ok"


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("127.0.0.0/8", "127.0.0.1", True),
        ("a.test, 127.0.1.0/24", "127.0.0.1", False),
        ("a.test 127.0.0.1", "127.0.0.1", True),
        ("::1", "[::1]", True),
        ("::/120", "[::1]", True),
        (".Model.test", "api.model.test", True),
        ("model.test", "model.test.", True),
        ("model.test", "notmodel.test", False),
        ("*", "model.test", True),
    ],
)
def test_no_proxy_is_read_as_curl_reads_it(monkeypatch, no_proxy, host, is_direct):
    monkeypatch.setenv("HTTP_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for(URL(f"http://{host}:8000")) is None) is is_direct


@pytest.mark.parametrize("proxy", ["socks://127.0.0.1:1", "socks5://user:SECRET@127.0.0.1:1", "http://[bad"])
async def test_a_proxy_that_cannot_be_used_is_an_error_and_is_not_gone_round(monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    async with Server(whole("ok")) as server:
        with pytest.raises(ConfigError, match="ALL_PROXY") as caught:
            await answer(server)
    assert "SECRET" not in str(caught.value)
    assert not server.requests
