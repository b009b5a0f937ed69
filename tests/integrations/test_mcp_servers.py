"""Servers as they are: sloppy schemas, restarts, repeated media, OAuth and resources."""

import asyncio
import base64
import copy
import json
import secrets
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import parse_qs, urlencode

import httpx2
import pytest
from mcp.client.oauth import BearerAuth, BrowserAuth, ClientCredentialsAuth
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from agentrt import Agent, ConfigError, Image, MCPServerSettings
from agentrt.cli.servers import connect
from agentrt.integrations.mcp import MCPClient, MCPServerError
from agentrt.testing import ScriptedModel
from tests.integrations.serving import serving
from tests.integrations.test_mcp import OFFICIAL, PNG, SERVERS, UNKNOWN, both_revisions, listing, told, unruly
from tests.support.strict.models import MODELS
from tests.support.strict.serving import StrictServer, split

pytestmark = pytest.mark.real_time


def with_a(schema, **others):
    return {"properties": {"a": schema}, **others}


SLOPPY = {
    # A schema, arguments that pass, and arguments that do not.
    "no_schema": (None, {}, None),
    "nulls": ({"type": None, "properties": None, "required": None}, {}, None),
    "php": ({"properties": [], "required": {}}, {}, None),
    "flag_at_root": ({"required": True}, {}, None),
    "null_property": (with_a(None), {"a": 1}, None),
    "null_keywords": (with_a({"type": "string", "enum": None, "description": None}), {"a": "x"}, {"a": 1}),
    "null_const": (with_a({"const": None}), {"a": None}, {"a": 1}),
    "flag": (with_a({"type": "string", "required": True}), {"a": "x"}, {}),
    "false_flag": (with_a({"type": "string", "required": False}), {}, {"a": 1}),
    "inner_flag": (with_a(with_a({"required": True}, type="object", required=True)), {"a": {"a": 1}}, {"a": {}}),
    "draft_3": (with_a({"required": True}, **{"$schema": "http://json-schema.org/draft-03/schema#"}), {"a": 1}, {}),
    "one_name": (with_a({}, required="a"), {"a": 1}, {}),
    "name_twice": (with_a({}, required=["a", "a"]), {"a": 1}, {}),
    "misplaced": ({"properties": {"a": {}, "required": ["a"]}}, {"a": 1}, {}),
    "named_required": ({"properties": {"required": {"type": "bool"}}}, {"required": True}, {"required": 1}),
    "python": (with_a({"type": "list", "items": {"type": ["int", "None"]}}, type="dict"), {"a": [None]}, {"a": ["x"]}),
    "capitals": (with_a({"type": "STRING"}, type="OBJECT"), {"a": "x"}, {"a": 1}),
    "any": (with_a({"type": "any"}), {"a": 1}, None),
    "bare_type": (with_a("float"), {"a": 1.5}, {"a": "x"}),
    "nullable": (with_a({"type": "string", "nullable": True}, type=["object", "null"]), {"a": None}, {"a": 1}),
    "quoted": (with_a({"maximum": "5"}, additionalProperties="false"), {"a": 5}, {"a": 6}),
    "draft_4_bound": (with_a({"minimum": 0, "exclusiveMinimum": True}, required=[]), {"a": 1}, {"a": 0}),
    "notes": (with_a({"examples": "x", "description": ["One.", "Two."]}), {"a": 1}, None),
    "encoded_twice": (json.dumps(with_a({"type": "string"})), {"a": "x"}, {"a": 1}),
}


def sloppy_server():
    return unruly(listing(**{name: case[0] for name, case in SLOPPY.items()}))


async def test_a_sloppy_schema_keeps_its_one_meaning():
    async with sloppy_server() as client:
        tools = await client.tools()
        assert [each.name for each in tools] == list(SLOPPY)
        for name, (_, good, bad) in SLOPPY.items():
            assert (await told(tools, name, **good)).outcome == "ok", name
            if bad is not None:
                assert (await told(tools, name, **bad)).outcome == "rejected", name


async def test_mended_schemas_pass_the_strict_hosts():
    async with sloppy_server() as client:
        tools = await client.tools()
    first_of_each_host = {split(spec)[0]: spec for spec in reversed(MODELS)}
    for spec in first_of_each_host.values():
        server = StrictServer(spec, lambda asked: asked.reply("ok"))
        async with server, Agent(server.model(), tools=tools) as agent:
            assert (await agent.run("Hi")).output == "ok"


UNUSABLE = [
    5,
    {"name": None},
    {"name": "unknown_type", "inputSchema": with_a({"type": "Invoice"})},
    {"name": "task", "execution": {"taskSupport": "required"}},
]


async def test_unusable_entries_cost_no_other_tool(caplog):
    usable = {"name": "do", "description": 5, "annotations": "none", "execution": {"taskSupport": "optional"}}
    async with unruly({"first": {"tools": [*UNUSABLE, usable], "ttlMs": None}}) as client:
        assert [each.name for each in await client.tools()] == ["do"]
        assert "only as a task" in caplog.text
        model = ScriptedModel(["Done."])
        await Agent(model, tools=[client.toolset()]).run("Go")
        assert [each.name for each in model.requests[0].tools] == ["do"]


async def test_sloppy_schemas_on_the_newer_revision():
    schemas = {name: case[0] for name, case in SLOPPY.items()}
    schemas["marked"] = with_a({"type": "str", "x-mcp-header": "Region"})

    async def endpoint(request):
        message = await request.json()
        results = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            "tools/list": listing(**schemas)["first"],
            "tools/call": {"content": [{"type": "text", "text": request.headers.get("mcp-param-region")}]},
        }
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **results[message["method"]]}
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], "result": result})

    app = Starlette(routes=[Route("/mcp", endpoint, methods=["POST"])])
    async with serving(app) as origin, MCPClient.http(f"{origin}/mcp") as client:
        tools = await client.tools()
        assert client.protocol_version == "2026-07-28"
        assert [each.name for each in tools] == list(schemas)
        assert (await told(tools, "marked", a="north")).text == "north"


async def test_a_null_list_is_empty():
    async with unruly({"first": {"tools": None}}) as client:
        assert await client.tools() == []


async def test_an_agent_file_may_ask_approval_for_an_unusable_tool():
    pages = json.dumps({"first": {"tools": [*UNUSABLE, {"name": "do"}]}})
    arguments = [str(SERVERS / "unruly.py"), pages]
    server = MCPServerSettings({"command": sys.executable, "args": arguments, "needs_approval": ["task"]})
    async with AsyncExitStack() as stack:
        assert [each.name for each in await connect({"x": server}, stack)] == ["x_do"]


async def test_media_is_not_also_sent_as_text():
    encoded = base64.b64encode(PNG).decode()
    image = {"type": "image", "data": encoded, "mimeType": "image/png"}
    beside_a_fact = {"width": 3, "data": encoded, "url": f"data:image/png;base64,{encoded}"}
    as_text = {"type": "text", "text": json.dumps(beside_a_fact)}
    async with unruly() as client:
        [do] = await client.tools()
        assert await do(reply={"result": {"content": [image], "structuredContent": {"content": [image]}}}) == [
            Image(PNG)
        ]
        for content in ([image], [image, as_text]):
            picture, text = await do(reply={"result": {"content": content, "structuredContent": beside_a_fact}})
            assert picture == Image(PNG)
            assert encoded not in text
            assert json.loads(text)["width"] == 3
        assert encoded in await do(reply={"result": {"content": [], "structuredContent": beside_a_fact}})


class Library:
    """An HTTP server with sessions and one tool. With `needs_token`, it is its own authorization server too."""

    def __init__(self, *, needs_token=False):
        self.needs_token = needs_token
        self.sessions = set()
        self.tokens = set()
        self.secret = "right"
        self.refusal = Response(status_code=404)
        self.answer = None
        """What every call gets in place of its result."""
        self.calls = 0

    @asynccontextmanager
    async def serving(self):
        routes = [
            Route("/mcp", self._mcp, methods=["POST"]),
            Route("/.well-known/oauth-protected-resource/mcp", self._resource),
            Route("/.well-known/oauth-authorization-server", self._metadata),
            Route("/register", self._register, methods=["POST"]),
            Route("/authorize", self._authorize),
            Route("/token", self._token, methods=["POST"]),
        ]
        async with serving(Starlette(routes=routes)) as self.origin:
            yield f"{self.origin}/mcp"

    async def _mcp(self, request):
        message = await request.json()
        if self.needs_token and request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            return Response(status_code=401, headers={"www-authenticate": 'Bearer error="invalid_token"'})
        session = request.headers.get("mcp-session-id")
        if message["method"] == "initialize":
            session = secrets.token_hex()
            self.sessions.add(session)
            info = {"name": "library", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info}
        elif session not in self.sessions:
            return self.refusal
        elif "id" not in message:
            return Response(status_code=202)
        elif message["method"] == "tools/list":
            result = listing(do={})["first"]
        else:
            self.calls += 1
            if self.answer is not None:
                return self.answer
            result = {"content": [{"type": "text", "text": "done"}]}
        body = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return JSONResponse(body, headers={"mcp-session-id": session})

    async def _resource(self, request):
        return JSONResponse({"resource": f"{self.origin}/mcp", "authorization_servers": [self.origin]})

    async def _metadata(self, request):
        return JSONResponse(
            {
                "issuer": self.origin,
                "token_endpoint": f"{self.origin}/token",
                "authorization_endpoint": f"{self.origin}/authorize",
                "registration_endpoint": f"{self.origin}/register",
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }
        )

    async def _register(self, request):
        return JSONResponse({**await request.json(), "client_id": "app"}, status_code=201)

    async def _authorize(self, request):
        query = urlencode({"code": "granted", "state": request.query_params["state"]})
        return RedirectResponse(f"{request.query_params['redirect_uri']}?{query}")

    async def _token(self, request):
        form = parse_qs((await request.body()).decode())
        expected = "Basic " + base64.b64encode(f"app:{self.secret}".encode()).decode()
        if request.headers.get("authorization") != expected and form.get("code") != ["granted"]:
            return JSONResponse({"error": "invalid_client"}, status_code=401)
        token = secrets.token_hex()
        self.tokens.add(token)
        return JSONResponse({"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    def credentials(self, secret):
        url = f"{self.origin}/mcp"
        return ClientCredentialsAuth(url, issuer=self.origin, client_id="app", client_secret=secret, scopes=[])


@pytest.mark.parametrize("refusal", [Response(status_code=404), Response("No valid session ID", status_code=400)])
async def test_calls_that_a_restarted_server_refused_each_run_once(refusal):
    server = Library()
    server.refusal = refusal
    async with server.serving() as url, MCPClient.http(url) as client:
        tools = await client.tools()
        server.sessions.clear()
        results = await asyncio.gather(*(told(tools, "do") for _ in range(5)))
        assert [result.text for result in results] == ["done"] * 5
        assert server.calls == 5
        assert len(server.sessions) == 1
        server.sessions.clear()
        assert len(await client.tools()) == 1


@pytest.mark.parametrize(
    ("status", "sent", "summary"),
    [(404, 2, "The tool was not run"), (400, 1, "The tool was not run"), (500, 1, UNKNOWN), (503, 1, UNKNOWN)],
)
async def test_only_a_forgotten_session_repeats_a_call_and_only_once(status, sent, summary):
    server = Library()
    server.answer = Response(status_code=status)
    async with server.serving() as url, MCPClient.http(url) as client:
        assert (await told(await client.tools(), "do")).text.startswith(summary)
    assert server.calls == sent


async def test_a_clash_names_both_servers_and_no_secret():
    server = Library()
    child = MCPClient.stdio(*OFFICIAL[:1], "-Xsecret", SERVERS / "unruly.py", env={"KEY": "secret"}, name="archive")
    async with server.serving() as url, MCPClient.http(f"{url}?key=secret", headers={"Key": "secret"}) as remote, child:
        tools = [*await remote.tools(), *await child.tools()]
        assert copy.deepcopy(tools[0].fn) is tools[0].fn
        with pytest.raises(ConfigError, match=rf"library \({server.origin}\).* and .*archive") as caught:
            Agent(ScriptedModel([]), tools=tools)
    assert "secret" not in str(caught.value)


async def test_oauth_gets_a_token_and_replaces_a_revoked_one():
    server = Library(needs_token=True)
    async with server.serving() as url, MCPClient.http(url, auth=server.credentials("right")) as client:
        tools = await client.tools()
        server.tokens.clear()
        assert (await told(tools, "do")).text == "done"
        server.tokens.clear()
        server.secret = "changed"
        assert (await told(tools, "do")).text.startswith("The tool was not run. MCP server: authorization failed")
    assert server.calls == 1


async def test_oauth_in_a_browser():
    visits = []

    async def visit(address):
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            await browser.get(address)

    async def open_url(address):
        visits.append(asyncio.create_task(visit(address)))

    auth = BrowserAuth("tests", open_url=open_url)
    async with Library(needs_token=True).serving() as url, MCPClient.http(url, auth=auth) as client:
        assert (await told(await client.tools(), "do")).text == "done"
        await asyncio.gather(*visits)
    assert len(visits) == 1


async def test_a_server_that_refuses_the_credentials():
    server = Library(needs_token=True)
    async with server.serving() as url:
        refused = "authorization failed"
        for auth, reason in [
            (None, "HTTP 401"),
            (server.credentials("secret"), refused),
            (BearerAuth("secret"), refused),
        ]:
            with pytest.raises(MCPServerError, match=reason) as caught:
                await MCPClient.http(url, auth=auth).__aenter__()
            assert "secret" not in str(caught.value)
        with pytest.raises(ConfigError, match="auth must be"):
            MCPClient.http(url, auth="token")


@both_revisions
async def test_resources_as_tools(legacy):
    client = MCPClient.stdio(*OFFICIAL, legacy=legacy)
    tools = client.resource_tools(prefix="x_")
    async with client:
        assert "read_resource" not in [each.name for each in await client.tools()]
        [logo] = json.loads((await told(tools, "x_list_resources")).text)["resources"]
        assert (await told(tools, "x_read_resource", uri=logo["uri"])).content == (Image(PNG),)
        [template] = json.loads((await told(tools, "x_list_resource_templates")).text)["resourceTemplates"]
        assert template["uriTemplate"] == "shop://orders/{number}"
        assert (await told(tools, "x_read_resource", uri="shop://orders/7")).text.endswith("Order 7")
        assert (await told(tools, "x_read_resource", uri="shop://none")).text.startswith("Nothing was read")
    assert "not open" in (await told(tools, "x_list_resources")).text


async def test_a_toolset_whose_client_has_closed_offers_nothing_and_says_so():
    async with sloppy_server() as client:
        agent = Agent(ScriptedModel(["Done."]), tools=[client.toolset()])
        await agent.run("Go")
    with pytest.raises(ConfigError, match="is not open"):
        await agent.run("Go")
