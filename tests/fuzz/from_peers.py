"""Targets for what models, chat clients and MCP servers send. See `targets.py`."""

import asyncio
import base64
import json
from contextlib import suppress
from functools import partial

from agentrt import Agent, AgentError, ConfigError, Conversation, ToolCall, tool
from agentrt.integrations.ag_ui import AGUIChat, AGUIInput
from agentrt.integrations.mcp._tools import Selection, tool_of
from agentrt.integrations.vercel import VercelChat, VercelInput
from agentrt.middleware.written_calls import called_names
from agentrt.schema.partial import NOTHING, final_value, value_so_far
from agentrt.stores import SQLiteStore
from agentrt.testing import ScriptedModel, call
from tests.fuzz.from_files import as_file
from tests.integrations.serving import Exchange
from tests.support.dialects import DIALECTS, PNG, reply
from tests.support.runs import assert_valid
from tests.support.server import Seen
from tests.support.wire import client

ENCODED = base64.b64encode(PNG).decode()
DATA_URL = f"data:image/png;base64,{ENCODED}"


def as_seeds(*values):
    return [json.dumps(value).encode() for value in values]


def partial_json(data):
    """Each start of a JSON text gives a start of its value: nothing that was shown turns out to be wrong."""
    text = data.decode(errors="surrogateescape")
    final_value(text, is_wrapped=True)
    final_value(text, is_wrapped=False)
    whole = NOTHING
    with suppress(ValueError, RecursionError):
        whole = json.loads(data.decode(), object_pairs_hook=_without_repeats)
    shown = NOTHING
    for end in [*range(0, len(text), 1 + len(text) // 50), len(text)]:
        value_so_far(text[:end], is_wrapped=True)
        shown = value_so_far(text[:end], is_wrapped=False)
        if shown is not NOTHING and isinstance(whole, dict | list) and "```" not in text and "\\ud" not in text.lower():
            assert _starts(whole, shown), (text[:end], shown)
    return shown is not NOTHING


def _without_repeats(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError
    return dict(pairs)


def _starts(whole, shown):
    if isinstance(shown, dict):
        return all(key in whole and _starts(whole[key], item) for key, item in shown.items())
    if isinstance(shown, list):
        return len(shown) <= len(whole) and all(map(_starts, whole, shown))
    return whole.startswith(shown) if isinstance(shown, str) else whole == shown


PARTIAL = [
    b'{"value": [1250, -0.5e3, true, null, {"a": "b\\"\\\\ \\u00e9 12"}], "id": 123456789012345678901}',
    b'Here:\n```json\n["a\nb", "\\ud83d\\ude00", "\\ud83d"]\n```',
]


def written_call(data):
    names = called_names(data.decode(errors="surrogateescape"))
    assert all(isinstance(name, str) for name in names)
    return "look" in names


WRITTEN = [
    b'So.\n<tool_call>\n{"name": "look", "arguments": {}}</tool_call>',
    b"```python\n[print(default_api.look(a=[1, {'b': -2}], c='\\d'))]\n```",
    b'{"tool_calls": [{"function": {"name": "functions.look", "arguments": "{}"}}]}',
]


async def send_to_every_dialect(conversation=None, tools=()):
    """Raises what an encoder raises, other than our own errors."""
    for dialect in DIALECTS:
        sent = []
        answer = reply(dialect, "ok", streamed=True)(Seen("", {}, b"{}")).chunks
        model = dialect("m", base_url="http://127.0.0.1", http_client=client(answer, sent=sent))
        fork = None if conversation is None else await conversation.fork()
        with suppress(AgentError):
            await Agent(model, tools=tools, stack=lambda _: []).run("go", conversation=fork)
        assert all(json.loads(request.content) for request in sent)


def imported(data):
    """What is imported is a legal history, which can be saved and sent."""
    try:
        messages = json.loads(data)
    except (ValueError, RecursionError):
        return False
    with suppress(ConfigError):
        Conversation.from_messages(messages).to_json()
    try:
        conversation = Conversation.from_messages(messages, trusted=True)
    except ConfigError:
        return False
    conversation = Conversation.from_json(conversation.to_json())
    assert_valid(asyncio.run(conversation.transcript()).messages)
    asyncio.run(send_to_every_dialect(conversation))
    return True


_CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}
_PARTS = [
    {"type": "text", "text": "Look."},
    {"type": "image_url", "image_url": {"url": DATA_URL}},
    {"type": "file", "file": {"file_data": "YSxi", "filename": "a.csv"}},
]
HISTORIES = as_seeds(
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": _PARTS},
        {"role": "assistant", "content": None, "reasoning": "Hm.", "refusal": None, "tool_calls": [_CALL, _CALL]},
        {"role": "tool", "tool_call_id": "c", "content": "Seen."},
        {"role": "assistant", "function_call": {"name": "look", "arguments": {"a": 1}}},
        {"role": "function", "name": "look", "content": "Seen."},
    ],
    [{"role": "user", "content": _PARTS[:1]}, {"role": "assistant", "content": "Hi."}],
)


def traces(dialect, data):
    """A citation lies within its text. The reply can be stored, and sent to its own model and to any other."""

    async def read():
        kind = "application/json" if data[:1] == b"{" else "text/event-stream"
        model = dialect("m", base_url="http://127.0.0.1", http_client=client([data], headers={"content-type": kind}))
        agent = Agent(model, config={"max_turns": 1, "force_final_answer": False}, stack=lambda _: [])
        try:
            result = await agent.run("go")
        except AgentError:
            return False
        for citation in result.citations:
            assert citation.start is None or 0 <= citation.start <= citation.end <= len(result.text)
            assert citation.link is None or citation.link.lower().startswith(("http://", "https://"))
        await send_to_every_dialect(Conversation.from_json(result.conversation.to_json()))
        return bool(result.citations)

    return asyncio.run(read())


def searches(dialect):
    answer = partial(reply, dialect, "Zwölf 😀", searched=True)
    return [b"".join(answer(streamed=streamed)(Seen("", {}, b"{}")).chunks) for streamed in (True, False)]


def mcp_schema(data):
    """A listed tool is skipped, or it can be declared to any host and called."""

    async def send(name, arguments):
        return "done"

    async def use(listed):
        await send_to_every_dialect(tools=[listed])
        calls = [call("t", n="3", tags=["a", 1], node={"next": {}}), call("t")]
        await Agent(ScriptedModel([calls, "Done."]), tools=[listed]).run("go")

    try:
        schema = json.loads(data)
    except (ValueError, RecursionError):
        return False
    listed = tool_of({"name": "t", "inputSchema": schema}, Selection("", None, (), False), "server", send, None)
    if listed is not None:
        asyncio.run(use(listed))
    return listed is not None


SCHEMAS = as_seeds(
    {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "type": ["object", None],
        "properties": {
            "n": {"type": "int", "minimum": "1", "exclusiveMinimum": True, "required": True, "multipleOf": 1},
            "tags": {"type": "list", "items": "str", "nullable": "true", "examples": "a", "maxItems": 3},
            "node": {"$ref": "#/definitions/Node"},
        },
        "definitions": {"Node": {"properties": {"next": {"$ref": "#/definitions/Node"}}, "title": 7}},
    },
    {
        "properties": {"n": {"anyOf": [{"enum": [1, "a"]}, {"const": 2}], "default": 1}, "tags": {"pattern": "^a"}},
        "allOf": [{"required": ["n"]}],
        "oneOf": [{"properties": {"node": {"type": "object", "additionalProperties": False}}}],
        "patternProperties": {"^x": {"format": "uri"}},
    },
)


def chat_request(chat_class, input_class, data):
    """The conversation has a call that waits. The request is refused, or its answer is streamed to the end."""
    paid = []

    @tool(needs_approval=True)
    async def pay(cents: int) -> None:
        paid.append(cents)

    async def respond(request, path):
        script = iter([ToolCall("c", "pay", {"cents": 5})])
        agent = Agent(ScriptedModel(lambda _: next(script, "Done.")), tools=[pay])
        async with SQLiteStore(path) as store:
            conversation = store.conversation(request.thread_id)
            await agent.run("Pay.", conversation=conversation)
            chat = chat_class(agent, browser_tools=["locate"])
            exchange = await Exchange()(await chat.respond(request, conversation))
            assert exchange.ended
            json.dumps(await chat.messages(conversation))

    try:
        request = input_class.parse(data)
        with suppress(ConfigError):
            request.prompt()
        with as_file("store.db", b"") as path:
            asyncio.run(respond(request, path))
    except AgentError:
        assert not paid
        return False
    assert not paid or b"true" in data
    return True


_DECISION = {"approved": True, "editedArgs": {"cents": 7}}
_PART = {"type": "tool-pay", "toolCallId": "c", "state": "approval-responded", "input": {"cents": 5}}
_FILE = {"type": "file", "url": DATA_URL}
VERCEL = as_seeds(
    {
        "id": "t",
        "trigger": "submit-message",
        "messageId": "x",
        "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}, _FILE]}],
    },
    *(
        {"id": "t", "messages": [{"id": "m", "role": "assistant", "parts": [{**_PART, "approval": approval}]}]}
        for approval in ({"id": "c", **_DECISION}, {"id": "c", "approved": False, "reason": "No."})
    ),
)
_IMAGE = {"type": "image", "source": {"type": "data", "value": ENCODED}}
AG_UI = as_seeds(
    {
        "threadId": "t",
        "runId": "r",
        "messages": [{"id": "m", "role": "user", "content": [{"type": "text", "text": "Hi"}, _IMAGE]}],
        "tools": [{"name": "locate", "description": "Where.", "parameters": {"type": "object", "properties": {}}}],
        "forwardedProps": {"reconnect": False},
    },
    *(
        {
            "threadId": "t",
            "runId": "r",
            "messages": [{"id": "m", "role": "tool", "toolCallId": "c", "content": "Here.", "error": None}],
            "resume": [{"interruptId": "c", "status": "resolved", "payload": payload}],
        }
        for payload in (_DECISION, {"approved": False, "reason": "No."})
    ),
)

TARGETS = {
    "partial_json": (partial_json, PARTIAL),
    "written_call": (written_call, WRITTEN),
    "imported": (imported, HISTORIES),
    **{
        f"{name}_traces": (partial(traces, dialect), searches(dialect))
        for name, dialect in zip(("chat", "responses", "anthropic", "gemini"), DIALECTS, strict=True)
    },
    "mcp_schema": (mcp_schema, SCHEMAS),
    "vercel": (partial(chat_request, VercelChat, VercelInput), VERCEL),
    "ag_ui": (partial(chat_request, AGUIChat, AGUIInput), AG_UI),
}
