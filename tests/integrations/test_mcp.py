import asyncio
import base64
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from agentrt import PDF, Agent, Approve, Audio, ConfigError, Document, Image, StopCause, ToolError, tool
from agentrt.integrations.mcp import MCPClient, MCPServerError
from agentrt.testing import ScriptedModel, call
from tests.integrations.serving import serving
from tests.support.programs import require

pytestmark = pytest.mark.real_time

SERVERS = Path(__file__).parent / "mcp_servers"
INSTALLED = Path(__file__).parents[2] / ".cache" / "mcp-everything"
OFFICIAL = [sys.executable, SERVERS / "official.py"]
PNG = b"\x89PNG\r\n\x1a\n"
UNKNOWN = "The outcome is unknown"
both_revisions = pytest.mark.parametrize("legacy", [False, True], ids=["2026-07-28", "2025-11-25"])


def unruly(pages=None, **options):
    arguments = [json.dumps(pages)] if pages else []
    return MCPClient.stdio(sys.executable, "-S", SERVERS / "unruly.py", *arguments, **options)


def listing(**schemas):
    return {"first": {"tools": [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]}}


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"


@contextmanager
def listening(command, listener):
    descriptor = listener.fileno()
    with subprocess.Popen([*command, str(descriptor)], pass_fds=[descriptor], stdout=subprocess.DEVNULL) as process:
        try:
            yield url_of(listener)
        finally:
            process.kill()


async def told(tools, name, /, **arguments):
    """The result that the model gets for one call."""
    model = ScriptedModel([call(name, json.dumps(arguments)), "Done."])
    assert (await Agent(model, tools=tools, policy={"invalid_args": "return_error"}).run("Go")).output == "Done."
    return model.requests[1].messages[-1]


async def pid_of(tools):
    return json.loads((await told(tools, "do")).text)["pid"]


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.fixture(scope="module")
def official():
    with socket.create_server(("127.0.0.1", 0)) as listener, listening(OFFICIAL, listener) as url:
        yield url


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture(scope="module")
def everything():
    node, npm, wanted = require("node"), require("npm"), (SERVERS / "package.json").read_text()
    stamp = INSTALLED / "installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        INSTALLED.mkdir(parents=True, exist_ok=True)
        shutil.copy(SERVERS / "package.json", INSTALLED)
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--cache", INSTALLED / "npm"]
        subprocess.run([npm, "install", *flags], cwd=INSTALLED, check=True, timeout=300)
        stamp.write_text(wanted)
    script = INSTALLED / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    return [node, "--require", SERVERS / "listen.cjs", script]


@both_revisions
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_tools_of_the_official_server(official, transport, legacy):
    client = (
        MCPClient.http(official, legacy=legacy) if transport == "http" else MCPClient.stdio(*OFFICIAL, legacy=legacy)
    )
    async with client:
        tools = await client.tools()
        assert client.protocol_version == ("2025-11-25" if legacy else "2026-07-28")
        assert tools[0].description == "Add two numbers."
        assert (await told(tools, "add", a=2, b=3)).text == "5"
        assert (await told(tools, "add", a="two", b=3)).outcome == "rejected"
        assert json.loads((await told(tools, "weather")).text) == {"celsius": 21}
        assert (await told(tools, "picture")).content == (Image(PNG),)
        failed = await told(tools, "fail")
        assert failed.is_error and "No such order." in failed.text
        async with asyncio.timeout(5):  # One after another, they would take 6 s.
            results = await asyncio.gather(*(told(tools, "pid", delay_s=0.2) for _ in range(30)))
        assert len({int(result.text) for result in results}) == 1


async def check_everything(client):
    tools = await client.tools()
    assert client.protocol_version == "2025-11-25"
    assert "simulate-research-query" not in [each.name for each in tools]  # It runs only as a task.
    assert "5" in (await told(tools, "get-sum", a=2, b=3)).text
    assert any(isinstance(part, Image) for part in (await told(tools, "get-tiny-image")).content)
    assert "temperature" in json.loads((await told(tools, "get-structured-content", location="Chicago")).text)
    assert (await told(tools, "get-resource-links", count=2)).text.count("[resource ") == 2
    return tools


async def test_server_everything_over_stdio(everything):
    async with MCPClient.stdio(*everything, "stdio") as client:
        await check_everything(client)


async def test_server_everything_over_http_and_after_a_restart(everything, listener):
    client, command = MCPClient.http(url_of(listener)), [*everything, "streamableHttp"]
    try:
        with listening(command, listener):
            tools = await check_everything(await client.__aenter__())
        with listening(command, listener):
            assert (await told(tools, "echo", message="one")).text == "Echo: one"
            assert (await told(tools, "echo", message="two")).text == "Echo: two"
            await client.aclose()
    finally:
        await client.aclose()


@both_revisions
async def test_each_client_has_its_own_credentials(official, legacy):
    async def user(name):
        async with MCPClient.http(official, headers={"Authorization": name}, legacy=legacy) as client:
            return (await told(await client.tools(include=["user"]), "user")).text

    assert await asyncio.gather(user("ann"), user("bob")) == ["ann", "bob"]


async def test_marked_arguments_are_copied_to_headers(official):
    async with MCPClient.http(official) as client:
        assert (await told(await client.tools(), "region", name="north")).text == "north"


async def test_hints_change_no_option(official):
    async with MCPClient.http(official) as client:
        [add] = await client.tools(include=["add"])
        assert not add.idempotent
        agent = Agent(ScriptedModel([call("add", a=1, b=2), "3"]), tools=[tool(add, needs_approval=True)])
        paused = await agent.run("Go")
        assert paused.stop_cause is StopCause.AWAITING_APPROVAL
        assert (await agent.resume(paused.conversation, approvals={paused.pending[0].id: Approve()})).output == "3"


async def test_pages_prefix_and_filters():
    pages = {
        "first": {"tools": [{"name": "a"}, {"name": "files/read.all"}], "nextCursor": "2"},
        "2": {"tools": [{"name": "c"}], "nextCursor": ""},
        "": {"tools": [{"name": "a"}], "nextCursor": ""},
    }
    async with unruly(pages) as client:
        tools = await client.tools(prefix="x_", exclude=["a"])
        assert [item.name for item in tools] == ["x_files/read.all", "x_c"]
        assert json.loads((await told(tools, "x_files/read.all")).text)["name"] == "files/read.all"
        assert await client.tools(include=[]) == []
        for options in ({"include": ["z"]}, {"exclude": ["z"]}):
            with pytest.raises(ConfigError, match=r"no tool 'z'; the tools are: a, files/read\.all, c"):
                await client.tools(**options)
        with pytest.raises(ConfigError, match="include must be a list"):
            await client.tools(include="a")


@pytest.mark.parametrize(
    ("page", "reason"), [({"tools": [], "nextCursor": "first"}, "does not end"), ({"tools": 5}, "not valid MCP")]
)
async def test_a_broken_list(page, reason):
    async with unruly({"first": page}) as client:
        with pytest.raises(MCPServerError, match=reason):
            await client.tools()


async def test_schemas_beyond_draft_7_are_enforced():
    pair = {"type": "array", "prefixItems": [{"type": "string", "pattern": r"^\p{L}+$"}]}
    async with unruly(listing(do={"properties": {"self": pair}, "unevaluatedProperties": False})) as client:
        tools = await client.tools()
        cases = [{"self": ["é"]}, {"self": ["1"]}, {"other": 1}]
        assert [(await told(tools, "do", **case)).outcome for case in cases] == ["ok", "rejected", "rejected"]


@pytest.mark.parametrize(
    "schema",
    [{"type": "string"}, 5, {"properties": 5}, {"required": 5}, {"properties": {"a": {"$ref": "#/nowhere"}}}],
)
async def test_a_bad_schema_is_named_and_left_out(schema, caplog):
    async with unruly(listing(good={}, bad=schema)) as client:
        assert [item.name for item in await client.tools(prefix="x_")] == ["x_good"]
        assert re.search("mcp_tool_skipped.*tool='bad'.*schema", caplog.text)
        assert [item.name for item in await client.tools(exclude=["bad"])] == ["good"]


async def test_each_kind_of_result():
    def text(words):
        return {"type": "text", "text": words}

    def blob(data, kind):
        return {
            "type": "resource",
            "resource": {"uri": "a:b", "mimeType": kind, "blob": base64.b64encode(data).decode()},
        }

    cases = [
        ({"content": []}, ""),
        ({"content": [], "structuredContent": {"rows": []}}, '{"rows":[]}'),
        ({"content": [text("One row.")], "structuredContent": {"id": 1}}, 'One row.\n{"id":1}'),
        ({"content": [text("1"), text("2")], "structuredContent": {"result": [1, 2]}}, "1\n2"),
        ({"content": [text("cut HALF")]}, "cut ?"),
        ({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "hi"}}]}, "[resource a:b]\nhi"),
        ({"content": [blob(b"hi", "text/plain"), blob(b"%PDF", "application/pdf")]}, ["hi", PDF(b"%PDF")]),
        ({"content": [{"type": "audio", "data": "ZkxhQw==", "mimeType": "audio/flac"}]}, [Audio(b"fLaC")]),
        ({"content": [blob(b"[1]", "application/json")]}, [Document(b"[1]")]),
        ({"content": [blob(b"abc", "application/zip")]}, "[application/zip content that cannot be shown]"),
        (
            {"content": [{"type": "image", "data": "x", "mimeType": "image/png"}]},
            "[image/png content that cannot be shown]",
        ),
    ]
    async with unruly() as client:
        [do] = await client.tools()
        for result, expected in cases:
            assert await do(reply={"result": result}) == expected
        for reply, expected in [
            ({"error": {"code": -32602, "message": "No."}}, "The call was refused.*No"),
            ({"error": {"code": -32603, "message": "Oops."}}, f"{UNKNOWN}.*Oops"),
            ({"result": {"content": 5}}, f"{UNKNOWN}.*not valid MCP"),
            ({"result": 5}, f"{UNKNOWN}.*not valid MCP"),
        ]:
            with pytest.raises(ToolError, match=expected):
                await do(reply=reply)


async def test_a_child_gets_a_minimal_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    async with unruly(env={"GIVEN": "yes"}, cwd=tmp_path) as client:
        seen = json.loads((await told(await client.tools(), "do")).text)
    assert "OPENAI_API_KEY" not in seen["env"] and "PATH" in seen["env"] and seen["env"]["GIVEN"] == "yes"
    assert seen["cwd"] == str(tmp_path)


async def test_a_child_that_dies_is_replaced_once_and_leaves_no_children():
    async with unruly() as client:
        [do] = tools = await client.tools()
        first, grandchild = await pid_of(tools), await do(child=True)
        with pytest.raises(ToolError, match=f"{UNKNOWN}.*exited with code 3") as caught:
            await do(exit=True)
        assert "secret" not in str(caught.value) and "secret trouble" in caught.value.__notes__[0]
        [second] = set(await asyncio.gather(*(pid_of(tools) for _ in range(5))))
        assert second != first
    assert not any(map(alive, (first, second, grandchild)))


async def test_a_child_that_died_while_idle_costs_no_call():
    async with unruly() as client:
        tools = await client.tools()
        os.kill(first := await pid_of(tools), 9)
        await asyncio.sleep(0.3)
        assert await pid_of(tools) != first


@both_revisions
async def test_a_call_that_kills_an_http_server_is_not_repeated(tmp_path, legacy):
    with socket.create_server(("127.0.0.1", 0)) as listener, listening(OFFICIAL, listener) as url:
        address = listener.getsockname()
        listener.close()
        async with MCPClient.http(url, legacy=legacy) as client:
            tools = await client.tools()
            assert (await told(tools, "die", log=str(tmp_path / "log"))).text.startswith(UNKNOWN)
            await asyncio.sleep(0.1)
            assert re.match("The tool was not run.*cannot be reached", (await told(tools, "pid")).text)
            with socket.create_server(address) as again, listening(OFFICIAL, again):
                assert (await told(tools, "add", a=1, b=1)).text == "2"
    assert (tmp_path / "log").read_text() == "ran\n"


async def test_a_hung_child_times_out_and_is_replaced():
    async with unruly(connect_timeout_s=1) as client:
        [do] = tools = await client.tools()
        first = await pid_of(tools)
        assert do.timeout_s == 120
        assert (await told([tool(do, timeout_s=0.1)], "do", hang=True)).outcome == "unknown"
        await asyncio.sleep(1.3)
        assert await pid_of(tools) != first
    assert not alive(first)


@both_revisions
async def test_a_timeout_disturbs_no_other_call(official, legacy):
    async with MCPClient.http(official, legacy=legacy) as client:
        [pid] = await client.tools(include=["pid"])
        results = await asyncio.gather(
            told([tool(pid, timeout_s=0.1)], "pid", delay_s=30), told([pid], "pid", delay_s=0.3)
        )
        assert [result.outcome for result in results] == ["unknown", "ok"]


@pytest.mark.parametrize(("flood", "reason"), [("x", "more than 100,000 bytes"), ("x\n", "1,000 lines in a row")])
async def test_endless_output_is_cut_off(flood, reason):
    async with unruly(max_message_bytes=100_000) as client:
        tools = await client.tools()
        first = await pid_of(tools)
        assert re.match(f"{UNKNOWN}.*{reason}", (await told(tools, "do", flood=flood)).text)
        assert await pid_of(tools) != first
    assert not alive(first)


@both_revisions
async def test_a_huge_result_over_http(official, legacy):
    async with MCPClient.http(official, max_message_bytes=3_000_000, legacy=legacy) as client:
        [big] = await client.tools(include=["big"])
        with pytest.raises(ToolError, match=f"{UNKNOWN}.*3,?000,?000 byte"):
            await big(size=2_000_000)  # It is sent twice, as text and as structured content.
        assert len(await big(size=1_200_000)) == 1_200_000


@pytest.mark.parametrize("wire", ["stdio", "http", "legacy http"])
async def test_a_result_with_too_many_values(official, wire):
    if wire == "stdio":
        client = MCPClient.stdio(sys.executable, Path(__file__).parent / "mcp_servers" / "official.py")
    else:
        client = MCPClient.http(official, legacy=wire == "legacy http")
    async with client:
        [zeros] = await client.tools(include=["zeros"])
        with pytest.raises(ToolError, match=f"{UNKNOWN}.*more than 1,000,000 JSON values"):
            await zeros(count=1_000_001)
        assert await zeros(count=2) == '{"zeros":[0,0]}'


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo no key >&2; exit 2", "exited with code 2; its stderr ends: no key"),
        ("printf '\\033Usage\\n'; cat >/dev/null", "no answer within 0.5 s; it printed what is not MCP: Usage"),
        ("exec sleep 60", "no answer within 0.5 s"),
    ],
)
async def test_a_child_that_does_not_connect(script, reason, tmp_path, capfd):
    with pytest.raises(MCPServerError, match=f"cannot connect to MCP server sh: .*{reason}"):
        async with MCPClient.stdio("sh", "-c", f"echo $$ >pid; {script}", cwd=tmp_path, connect_timeout_s=0.5):
            pass
    assert not alive(int((tmp_path / "pid").read_text())) and capfd.readouterr() == ("", "")


async def test_a_missing_command_or_directory(tmp_path):
    for client in (MCPClient.stdio(tmp_path / "none"), unruly(cwd=tmp_path / "none")):
        with pytest.raises(MCPServerError, match="did not start: No such file"):
            await client.__aenter__()


async def test_an_http_server_that_hangs(listener):
    with pytest.raises(MCPServerError, match=r"no answer within 0\.3 s") as caught:
        await MCPClient.http(f"{url_of(listener)}?key=secret", connect_timeout_s=0.3).__aenter__()
    assert "secret" not in str(caught.value)


def answering(answer, calls):
    """An HTTP server whose one tool is answered by `answer()`."""

    async def endpoint(request):
        message = await request.json()
        if message["method"] == "tools/call":
            calls.append(message)
            return answer()
        if "id" not in message:
            return Response(status_code=202)
        result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}}
        result = result if message["method"] == "initialize" else listing(do={})["first"]
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], "result": result})

    return serving(Starlette(routes=[Route("/mcp", endpoint, methods=["POST"])]))


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (lambda: Response(status_code=401), "The tool was not run.*HTTP 401"),
        (lambda: Response(status_code=504), f"{UNKNOWN}.*HTTP 504"),
        (lambda: Response("<html>", media_type="text/html"), f"{UNKNOWN}.*text/html"),
        (lambda: Response("x", headers={"content-encoding": "gzip"}), f"{UNKNOWN}.*compressed"),
        (lambda: StreamingResponse(iter([": hi\n\n"]), media_type="text/event-stream"), f"{UNKNOWN}.*lost"),
    ],
)
async def test_http_failures_say_whether_the_call_may_have_run(answer, expected):
    calls = []
    async with answering(answer, calls) as url, MCPClient.http(f"{url}/mcp") as client:
        assert re.match(expected, (await told(await client.tools(), "do")).text)
    assert len(calls) == 1


async def test_a_call_whose_answer_cannot_be_resumed_is_unknown():
    def cut():
        return StreamingResponse(iter(["id: 1\nretry: 500\ndata:\n\n"]), media_type="text/event-stream")

    calls = []
    async with answering(cut, calls) as url:
        client = await MCPClient.http(f"{url}/mcp").__aenter__()
        result = asyncio.create_task(told(await client.tools(), "do"))
        while not calls:
            await asyncio.sleep(0.01)
    assert re.match(f"{UNKNOWN}.*cannot be reached", (await result).text)
    await client.aclose()


async def test_clients_close_in_any_order_from_any_task(official):
    clients = [unruly(), MCPClient.http(official, legacy=True), unruly(), MCPClient.http(official)]
    for client in clients[:3]:
        await client.__aenter__()
    await asyncio.create_task(clients[3].__aenter__())
    tools, slow = await clients[0].tools(), asyncio.create_task(told(await clients[1].tools(), "pid", delay_s=30))
    await asyncio.sleep(0.1)
    await clients[0].__aexit__(None, None, None)
    await asyncio.gather(clients[1].aclose(), clients[1].aclose())
    await asyncio.create_task(clients[2].aclose())
    await clients[3].aclose()
    assert re.match(f"{UNKNOWN}.*closed", (await slow).text)
    assert (await told(tools, "do")).text == "The tool was not run: its MCP client is not open."
    with pytest.raises(ConfigError, match="async with"):
        await clients[0].tools()
    async with clients[0]:
        assert await pid_of(tools)


@pytest.mark.parametrize("scope", ["asyncio", "anyio"])
async def test_cancelling_the_start_leaves_no_process(scope, tmp_path):
    client = MCPClient.stdio("sh", "-c", "echo $$ >pid; exec sleep 60", cwd=tmp_path)
    async with unruly():  # Loads the SDK.
        pass
    with pytest.raises(TimeoutError), anyio.fail_after(0.3 if scope == "anyio" else None):
        async with asyncio.timeout(0.3 if scope == "asyncio" else None), client:
            pass
    assert not alive(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    "make",
    [
        lambda: MCPClient.stdio(["node", "server.js"]),
        lambda: MCPClient.stdio("node", env={"KEY": None}),
        lambda: MCPClient.stdio("node", timeout_s=0),
        lambda: MCPClient.stdio("node", max_message_bytes="1"),
        lambda: MCPClient.http("localhost:8000/secret"),
        lambda: MCPClient.http("http://localhost:port"),
        lambda: MCPClient.http("http://localhost", headers={"Authorization": "secret\n"}),
    ],
)
def test_bad_settings(make):
    with pytest.raises(ConfigError) as caught:
        make()
    assert "secret" not in str(caught.value)


def test_the_sdk_is_loaded_on_use_and_its_absence_is_explained():
    script = """
import asyncio, sys
from agentrt.integrations.mcp import MCPClient
client = MCPClient.stdio("true")
assert not {"mcp", "mcp_types", "httpx2", "pydantic"} & sys.modules.keys()
sys.modules["mcp"] = None
asyncio.run(client.__aenter__())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith("install the extra agentrt[mcp]\n")


async def test_an_argument_that_cannot_be_sent_fails_only_its_own_call():
    async with unruly() as client:
        tools = await client.tools()
        assert "surrogate" in (await told(tools, "do", text="\ud83d")).text
        assert (await told(tools, "do")).outcome == "ok"
