import re

import pytest

from agentrt import Agent, ConfigError, ModelError, ToolCall, providers
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from agentrt.testing import ScriptedModel
from tests.support.dialects import reply
from tests.support.server import Server, error, whole, wire_call
from tests.support.wire import client

KEY = "key-from-the-environment"


async def request_to(spec, **options):
    """The request that would be sent. It goes to a mock transport, and to no host."""
    sent = []
    model = providers.model(spec, http_client=client([b"{}"], status=401, sent=sent), **options)
    with pytest.raises(ModelError):
        await Agent(model).run("go")
    return sent[0]


@pytest.mark.parametrize(
    ("host", "variable", "url", "header"),
    [
        ("openai", "OPENAI_API_KEY", "api.openai.com/v1/responses", "authorization"),
        ("anthropic", "ANTHROPIC_API_KEY", "api.anthropic.com/v1/messages", "x-api-key"),
        (
            "google",
            "GEMINI_API_KEY",
            "generativelanguage.googleapis.com/v1beta/models/m%3A1:generateContent",
            "x-goog-api-key",
        ),
        (
            "azure",
            "AZURE_OPENAI_API_KEY",
            "127.0.0.1/openai/deployments/m%3A1/chat/completions?api-version=2024-10-21",
            "api-key",
        ),
        ("openrouter", "OPENROUTER_API_KEY", "openrouter.ai/api/v1/chat/completions", "authorization"),
        ("groq", "GROQ_API_KEY", "api.groq.com/openai/v1/chat/completions", "authorization"),
        ("mistral", "MISTRAL_API_KEY", "api.mistral.ai/v1/chat/completions", "authorization"),
        ("deepseek", "DEEPSEEK_API_KEY", "api.deepseek.com/chat/completions", "authorization"),
        ("cerebras", "CEREBRAS_API_KEY", "api.cerebras.ai/v1/chat/completions", "authorization"),
        ("xai", "XAI_API_KEY", "api.x.ai/v1/chat/completions", "authorization"),
        ("together", "TOGETHER_API_KEY", "api.together.xyz/v1/chat/completions", "authorization"),
        ("huggingface", "HF_TOKEN", "router.huggingface.co/v1/chat/completions", "authorization"),
    ],
)
async def test_a_hosted_row(monkeypatch, host, variable, url, header):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://127.0.0.1/")
    with pytest.raises(ConfigError, match=variable):
        await Agent(f"{host}:m:1").__aenter__()
    monkeypatch.setenv(variable, KEY + "\n")
    request = await request_to(f"{host}:m:1")
    assert (str(request.url), request.headers[header].removeprefix("Bearer ")) == (f"https://{url}", KEY)
    elsewhere = await request_to(
        f"{host}:m", base_url="http://127.0.0.1:1/v1", headers={"api-key": "other"} if host == "azure" else None
    )
    assert KEY not in str(elsewhere.headers.raw)


@pytest.mark.parametrize(("host", "port"), [("ollama", 11434), ("llamacpp", 8080), ("vllm", 8000), ("lmstudio", 1234)])
async def test_a_local_row_needs_no_key(host, port):
    request = await request_to(f"{host}:m")
    assert str(request.url) == f"http://127.0.0.1:{port}/v1/chat/completions" and "authorization" not in request.headers


@pytest.mark.parametrize(
    "value", ["127.0.0.2", "127.0.0.2:11434", "http://127.0.0.2:11434/", "http://127.0.0.2:11434/v1"]
)
def test_a_url_variable_as_people_set_it(monkeypatch, value):
    monkeypatch.setenv("OLLAMA_HOST", value)
    assert providers.model("ollama:m").base_url == "http://127.0.0.2:11434/v1"


@pytest.mark.parametrize(
    ("spec", "says"), [("antropic:m", "are anthropic, "), ("gpt-5", "host:model.*lmstudio"), ("vllm:", "name")]
)
def test_a_wrong_name_lists_the_hosts(spec, says):
    with pytest.raises(ConfigError, match=says):
        Agent(spec)


@pytest.mark.parametrize("dialect", [OpenAIChat, OpenAIResponses, Anthropic, Gemini])
async def test_a_token_function_is_asked_for_each_request_and_its_tokens_stay_secret(dialect):
    tokens = iter(["first-token", "second-token"])

    async def token():
        return next(tokens)

    async with Server(reply(dialect, "Hi"), error(401, "second-token has expired")) as server:
        agent = Agent(dialect("m", base_url=server.url, api_key=token))
        await agent.run("go")
        with pytest.raises(ModelError, match=r"\[secret\] has expired"):
            await agent.run("go")
    assert [request.headers["authorization"] for request in server.requests] == [
        "Bearer first-token",
        "Bearer second-token",
    ]


async def test_mistral_gets_short_ids_and_no_user_message_straight_after_a_result():
    script = ScriptedModel([ToolCall("call_0", "f"), ModelError("down")])
    with pytest.raises(ModelError) as caught:
        await Agent(script).run("go")
    async with Server(whole("Hi")) as server:
        model = providers.model("mistral:m", base_url=server.url)
        await Agent(model).run("more", conversation=caught.value.partial.conversation)
    messages = server.bodies[0]["messages"][-5:]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert re.fullmatch("[A-Za-z0-9]{9}", messages[2]["tool_call_id"])
    assert messages[1]["tool_calls"][0]["id"] == messages[2]["tool_call_id"]


@pytest.mark.parametrize(
    ("dialect", "options", "url"),
    [
        (Anthropic, {"base_url": "https://api.anthropic.com"}, "https://api.anthropic.com/v1"),
        (Anthropic, {"host": "deepseek"}, "https://api.deepseek.com/anthropic/v1"),
        (OpenAIChat, {"base_url": "https://api.deepseek.com/v1"}, "https://api.deepseek.com/v1"),
        (OpenAIChat, {"host": "azure"}, "https://127.0.0.1/openai/deployments/m"),
        (OpenAIChat, {"host": "azure", "base_url": "https://127.0.0.1"}, "https://127.0.0.1/openai/deployments/m"),
        (OpenAIResponses, {"host": "azure"}, "https://127.0.0.1/openai/v1"),
    ],
)
def test_a_hosts_url_in_its_usual_spellings_is_known_and_needs_its_key(monkeypatch, dialect, options, url):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://127.0.0.1/openai")
    assert "_API_KEY" in dialect("m", **options).lack_of_key()
    assert dialect("m", api_key=KEY, **options).base_url == url


async def test_deepseek_gets_a_reasoning_field_with_every_call():
    async with Server(whole(None, [wire_call("f")]), whole("Hi")) as server:
        await Agent(providers.model("deepseek:m", base_url=server.url)).run("go")
    assert server.bodies[1]["messages"][-2]["reasoning_content"] == ""
