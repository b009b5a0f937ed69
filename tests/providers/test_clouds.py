"""`auth=`, Bedrock and Vertex. Credentials are fixed ones, and every request goes to loopback or to a mock."""

import json
import threading

import httpx
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from agentrt import Agent, ConfigError, ModelError, providers
from agentrt.providers import AWSAuth, OpenAIChat
from tests.providers.test_hosts import request_to
from tests.support.hosts import says
from tests.support.runs import read
from tests.support.server import Server, as_json, error

MANTLE = "https://bedrock-mantle.eu-west-1.api.aws"
PROJECT = "/v1/projects/shop/locations"


async def test_an_auth_flow_may_answer_a_401_and_its_tokens_stay_secret():
    class Renewing(httpx.Auth):
        def auth_flow(self, request):
            request.headers["authorization"] = "Bearer expired-token"
            if (yield request).status_code == 401:
                request.headers["authorization"] = "Bearer renewed-token"
                yield request

    async with Server(error(401), says(), error(403, "renewed: no; expired-token: no")) as server:
        agent = Agent(OpenAIChat("m", base_url=server.url, auth=Renewing()))
        assert (await agent.run("go")).output == "ok"
        with pytest.raises(ModelError, match=r"\[secret\]: no"):
            await agent.run("go")
    assert server.requests[1].headers["authorization"] == "Bearer renewed-token"
    with pytest.raises(ConfigError, match="not both"):
        OpenAIChat("m", api_key="key", auth=Renewing())


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("anthropic.claude-opus-5-5", "/anthropic/v1/messages"),
        ("openai.gpt-5.6-sol", "/openai/v1/responses"),
        ("openai.gpt-oss-120b", "/v1/chat/completions"),
    ],
)
async def test_bedrocks_path_follows_the_model_and_its_token_goes_only_there(monkeypatch, name, path):
    with pytest.raises(ConfigError, match="AWS_REGION"):
        Agent(f"bedrock:{name}")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bedrock-token")
    request = await request_to(f"bedrock:{name}")
    assert (str(request.url), request.headers["authorization"]) == (MANTLE + path, "Bearer bedrock-token")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    elsewhere = await request_to(f"bedrock:{name}", base_url="http://127.0.0.1:1")
    assert elsewhere.url.path == path
    assert "bedrock-token" not in str(elsewhere.headers.raw)


async def test_bedrock_signs_the_body_that_arrives_and_does_so_off_the_event_loop():
    threads = []

    class Watched(Credentials):
        def get_frozen_credentials(self):
            threads.append(threading.current_thread())
            return super().get_frozen_credentials()

    credentials = Watched("AKIDEXAMPLE", "secret", "session")
    async with Server(says()) as server:
        auth = AWSAuth("eu-west-1", credentials)
        await Agent(providers.model("bedrock:anthropic.claude-opus-5-5", base_url=server.url, auth=auth)).run("é")
    [seen] = server.requests
    headers = {name: seen.headers[name] for name in ("host", "x-amz-date", "x-amz-security-token")}
    arrived = AWSRequest("POST", f"http://{headers['host']}{seen.path}", headers=headers, data=seen.body)
    arrived.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(credentials, "bedrock-mantle", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(arrived, signer.canonical_request(arrived)), arrived)
    assert seen.headers["authorization"].endswith(f"Signature={signature}")
    assert threads and threading.current_thread() not in threads


@pytest.mark.parametrize(
    ("spec", "says"), [("bedrock:m", "AWS_PROFILE"), ("vertex:m", "GOOGLE_APPLICATION_CREDENTIALS")]
)
async def test_missing_cloud_credentials_say_what_to_set(monkeypatch, tmp_path, spec, says):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    client = httpx.AsyncClient(transport=httpx.MockTransport(lambda request: pytest.fail("it was sent")))
    with pytest.raises(ModelError, match=says):
        await Agent(providers.model(spec, http_client=client)).run("go")


@pytest.mark.parametrize(
    ("location", "server"),
    [
        ("global", "aiplatform.googleapis.com"),
        ("eu", "aiplatform.eu.rep.googleapis.com"),
        ("us-east5", "us-east5-aiplatform.googleapis.com"),
    ],
)
async def test_vertexs_url(monkeypatch, location, server):
    with pytest.raises(ConfigError, match="GOOGLE_CLOUD_PROJECT"):
        Agent("vertex:gemini-3.8-flash")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    request = await request_to("vertex:gemini-3.8-flash", api_key="token")
    models = f"https://{server}{PROJECT}/{location}/publishers/google/models"
    assert str(request.url) == f"{models}/gemini-3.8-flash:generateContent"
    assert request.headers["authorization"] == "Bearer token"
    elsewhere = await request_to("vertex:gemini-3.8-flash", base_url="http://127.0.0.1:1")
    assert "authorization" not in elsewhere.headers


@pytest.mark.real_time
async def test_claude_on_vertex_with_a_service_account_whose_token_is_fetched_once(monkeypatch, tmp_path):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    token = as_json({"access_token": "fresh-token", "expires_in": 3600}, headers={"connection": "close"})
    async with Server(token) as tokens, Server(says()) as server:
        account = {"type": "service_account", "client_email": "a@shop.test", "project_id": "shop"}
        path = tmp_path / "account.json"
        path.write_text(json.dumps({**account, "private_key": pem.decode(), "token_uri": tokens.url}))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
        monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.url.removesuffix("/v1"))
        agent = Agent("vertex:claude-haiku-4-5@20251001")
        assert (await agent.run("go")).output == "ok"
        await read(agent.stream("go"))
    model = f"{PROJECT}/global/publishers/anthropic/models/claude-haiku-4-5@20251001"
    assert [request.path for request in server.requests] == [f"{model}:rawPredict", f"{model}:streamRawPredict"]
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer fresh-token"}
    assert len(tokens.requests) == 1
    assert server.bodies[0]["anthropic_version"] == "vertex-2023-10-16"
    assert "model" not in server.bodies[0]
