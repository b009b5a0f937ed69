"""The documented routes of both chat protocols, and a real client of either in Node."""

import asyncio
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from agentrt import AgentError
from agentrt.integrations.ag_ui import AGUIChat, AGUIInput
from agentrt.integrations.asgi import status_of
from agentrt.integrations.vercel import VercelChat, VercelInput
from tests.support.programs import CACHE, require

SOURCE = Path(__file__).parent / "chat_clients"
INSTALLED = CACHE / "chat-clients"


def app_for(agent, store, options=None, **settings):
    app = FastAPI()
    chats = {"ag-ui": AGUIChat(agent, **settings), "vercel": VercelChat(agent, **settings)}
    inputs = {"ag-ui": AGUIInput, "vercel": VercelInput}

    def conversation(thread, http):
        return store.conversation(thread, tenant="acme", user=http.headers.get("user", "ann"))

    @app.exception_handler(AgentError)
    async def refuse(http, error):
        return JSONResponse({"message": str(error)}, status_of(error))

    @app.post("/{protocol}")
    async def post(protocol: str, http: Request):
        request = inputs[protocol].parse(await http.body())
        return await chats[protocol].respond(request, conversation(request.thread_id, http), **(options or {}))

    @app.get("/{protocol}/{thread}/messages")
    async def messages(protocol: str, thread: str, http: Request):
        return await chats[protocol].messages(conversation(thread, http))

    @app.get("/vercel/{thread}/stream")
    async def reconnect(thread: str, http: Request):
        return await chats["vercel"].reconnect(conversation(thread, http))

    @app.post("/{protocol}/{thread}/stop")
    async def stop(protocol: str, thread: str, http: Request):
        return await chats[protocol].stop(conversation(thread, http))

    return app


def start_node():
    """A process that runs `drive.mjs`, once its packages are installed."""
    installed = CACHE / "node" / "bin" / "node"
    node = str(installed) if installed.exists() else require("node")
    if int(subprocess.check_output([node, "-p", "parseInt(process.versions.node)"])) < 22:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the AI SDK needs Node 22: run .ci/install node")
    environment = {**os.environ, "PATH": f"{Path(node).parent}{os.pathsep}{os.environ['PATH']}"}
    shutil.copytree(SOURCE, INSTALLED, dirs_exist_ok=True)
    wanted = (SOURCE / "package.json").read_text()
    stamp = INSTALLED / "installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--cache", INSTALLED / "npm"]
        subprocess.run([require("npm"), "install", *flags], cwd=INSTALLED, env=environment, check=True, timeout=300)
        stamp.write_text(wanted)
    return subprocess.Popen([node, INSTALLED / "drive.mjs"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


class Page:
    """A client in Node. `state` is what it held after the last command."""

    def __init__(self, node, protocol, url, conversation):
        self.node = node
        self.protocol = protocol
        self.url = url
        self.conversation = conversation
        self.state = {}

    async def load(self):
        return await self._send(open=self.protocol, url=self.url)

    async def do(self, action, *, fails=False, **arguments):
        shown = await self._send(do=action, **arguments)
        if "stopAt" not in arguments:
            assert bool(self.state["error"]) == fails, self.state["error"]
        return shown

    async def say(self, text, **arguments):
        return await self.do("say", text=text, **arguments)

    async def stopped(self):
        async with asyncio.timeout(20):
            while (await self.conversation.info()).state == "live":
                await asyncio.sleep(0.02)

    async def check_store_agrees(self):
        """The client has what `messages()` gives, and what it would have after a reload and after a reconnect."""
        shown = self.shown
        stored = [f"{message.role}: {message.text}" for message in await self.conversation.messages()]
        assert [line for line in shown if line.startswith(("user: ", "assistant: "))] == stored
        assert await self._send(do="reconnect") == shown
        assert await self.load() == shown
        assert await self._send(do="reconnect") == shown

    @property
    def shown(self):
        """A line for each text, file and call, the same for both protocols."""
        messages = self.state["messages"]
        return list(_vercel_lines(messages) if self.protocol == "vercel" else _ag_ui_lines(messages))

    async def _send(self, **command):
        self.node.stdin.write(json.dumps(command) + "\n")
        self.node.stdin.flush()
        self.state = json.loads(await asyncio.to_thread(self.node.stdout.readline))
        return self.shown


def _call_line(name, arguments, result):
    denied = result is not None and result.startswith(("The call was denied", "rejected"))
    return f"{name}({', '.join(map(str, arguments.values()))}) -> {'denied' if denied else result}"


def _vercel_lines(messages):
    for message in messages:
        for part in message["parts"]:
            if part["type"] == "text":
                yield f"{message['role']}: {part['text']}"
            elif part["type"] == "file":
                yield "image"
            elif "toolCallId" in part:
                result = "rejected" if part["state"] == "output-denied" else part.get("output", part.get("errorText"))
                yield _call_line(part["type"].removeprefix("tool-"), part["input"], result)


def _ag_ui_lines(messages):
    results = [message for message in messages if message["role"] == "tool"]
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            yield from ["image" for part in content if part["type"] == "image"]
            content = content[0]["text"]
        if content and message["role"] != "tool":
            yield f"{message['role']}: {content}"
        for call in message.get("toolCalls", ()):
            [result] = [each["content"] for each in results if each["toolCallId"] == call["id"]] or [None]
            yield _call_line(call["function"]["name"], json.loads(call["function"]["arguments"]), result)
