"""URLs go out as they were written, and a reply's headers read the same through every client."""

import httpx
import pytest

from agentrt import Agent, ConfigError, ModelError, RunPolicy, events
from agentrt.providers import Gemini, OpenAIChat
from agentrt.testing import EventRecorder
from tests.support.server import Http, Server, error, whole

ONCE = RunPolicy(retry={"max_attempts": 1})
CLIENTS = pytest.mark.parametrize("options", [{}, {"auth": httpx.BasicAuth("u", "p")}], ids=["aiohttp", "httpx"])


async def ask(url, dialect=OpenAIChat, observers=(), **options):
    async with Agent(dialect("m", base_url=url, **options), policy=ONCE, observers=observers) as agent:
        return await agent.run("go")


def raw(status, headers):
    body = whole("hi").chunks[0]
    return b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n%b\r\n%b" % (status, len(body), headers, body)


async def test_escapes_in_a_base_url_are_kept():
    path = "/arn%3Aaws%2fme%40home%7E"
    query = "sig=a%2Fb%3A%3F%3D"
    async with Server(error(404)) as server:
        assert OpenAIChat("m", base_url=f"{server.url}{path}?{query}").base_url == server.url + path
        with pytest.raises(ModelError):
            await ask(f"{server.url}{path}/é 1?{query}", Gemini, stream=True)
    assert server.requests[0].path == f"/v1{path}/%C3%A9%201/models/m:streamGenerateContent?alt=sse&{query}"


async def test_escapes_in_a_redirect_are_kept():
    target = "/a%3Ab?sig=a%2Fb%3A"
    async with Server(Http([], 307, headers={"location": target}), whole("hi")) as server:
        await ask(server.url)
    assert server.requests[1].path == target


def test_a_key_from_the_environment_goes_only_to_the_exact_name_of_its_host():
    assert OpenAIChat("m", base_url="https://API.openai.com:443/v1").host == "openai"
    assert OpenAIChat("m", base_url="https://api.openai.com./v1").host is None
    assert OpenAIChat("m", base_url="https://api.openai.com:8443/v1").host is None


@pytest.mark.parametrize("url", ["http://:@127.0.0.1/v1", "http://xn--a/v1"])
def test_a_url_that_cannot_be_used_is_refused_at_once(url):
    with pytest.raises(ConfigError, match="base_url"):
        OpenAIChat("m", base_url=url)


async def test_an_escaped_secret_in_the_query_is_not_in_an_error():
    async with Server(b"this is not HTTP\r\n\r\n") as server:
        with pytest.raises(ModelError) as caught:
            await ask(f"{server.url}?code=SECRET%2Fkey%3D%3D")
    assert "SECRET" not in str(caught.value)


async def test_a_proxys_password_may_have_a_bracket(monkeypatch):
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    async with Server(whole("hi")) as server:
        monkeypatch.setenv("http_proxy", f"http://u:p[w@127.0.0.1:{server.port}")
        await ask(server.url)
        monkeypatch.setenv("http_proxy", f"http://u:p\tw@127.0.0.1:{server.port}")
        with pytest.raises(ConfigError, match="HTTP_PROXY"):
            await ask(server.url)
    assert server.requests[0].headers["proxy-authorization"] == "Basic dTpwW3c="


@CLIENTS
async def test_a_header_that_a_gateway_repeats_is_still_read(options):
    async with Server(raw(429, b"Retry-After: 7\r\nx-should-retry: false\r\n" * 2)) as server:
        with pytest.raises(ModelError) as caught:
            await ask(server.url, **options)
    assert caught.value.retry_after_s == 7
    assert not caught.value.retryable


@CLIENTS
async def test_a_request_id_that_is_not_utf8_can_be_written_out(options):
    seen = EventRecorder()
    async with Server(raw(200, b"x-request-id: id-\xe9\r\n")) as server:
        await ask(server.url, observers=[seen], **options)
    assert seen.of(events.ModelCompleted)[0].request_id.encode().startswith(b"id-")


@CLIENTS
async def test_a_status_line_that_is_not_utf8_is_read(options):
    async with Server(raw(200, b"").replace(b"200 X", b"200 Tr\xe8s bien")) as server:
        result = await ask(server.url, **options)
    assert result.output == "hi"


@CLIENTS
@pytest.mark.parametrize(
    "location", [b"http://xn--a/v1", b"http://xn--/", b"http:v1", b"//[", b"http://a:x/", b"//\xe9"]
)
async def test_a_redirect_to_an_invalid_url_is_a_model_error(options, location):
    async with Server(*[raw(307, b"location: %b\r\n" % location)] * 6) as server:
        with pytest.raises(ModelError):
            await ask(server.url, **options)
