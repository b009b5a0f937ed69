"""The least a tool loop can do on httpx-aiohttp's transport: no client, validation, events or retries."""

from collections.abc import AsyncIterator

import httpx
import orjson
from httpx_aiohttp import AiohttpTransport

from schemas import DECLARATIONS
from script import MAX_TURNS, PROMPT, SYSTEM, OnDelta
from tools import TOOLS

HEADERS = httpx.Headers({"authorization": "Bearer mock", "content-type": "application/json"})
EXTENSIONS = {"timeout": httpx.Timeout(60).as_dict()}
OPENING = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": PROMPT}]
BY_NAME = {tool.__name__: tool for tool in TOOLS}

bytes(2**21)  # As in agentrt's transport: glibc then stops mapping a new buffer for every read.


class Driver:
    """Each message is encoded once, and a request is joined from those bytes."""

    def __init__(self, base_url: str, model: str) -> None:
        settings = {"model": model, "tools": [{"type": "function", "function": tool} for tool in DECLARATIONS]}
        self.plain = orjson.dumps(settings)[:-1]
        self.streaming = orjson.dumps({**settings, "stream": True, "stream_options": {"include_usage": True}})[:-1]
        self.url = httpx.URL(f"{base_url}/chat/completions")
        self.transport = AiohttpTransport(limits=httpx.Limits(max_connections=None, max_keepalive_connections=None))

    async def post(self, settings: bytes, history: list[bytes]) -> AsyncIterator[bytes]:
        body = b"".join((settings, b',"messages":[', b",".join(history), b"]}"))
        request = httpx.Request("POST", self.url, headers=HEADERS, content=body, extensions=EXTENSIONS)
        response = await self.transport.handle_async_request(request)
        try:
            if response.status_code != 200:
                raise RuntimeError(f"HTTP {response.status_code}")
            async for data in response.stream:
                yield data
        finally:
            await response.stream.aclose()

    async def run(self) -> str:
        history = [orjson.dumps(message) for message in OPENING]
        for _ in range(MAX_TURNS):
            reply = b"".join([data async for data in self.post(self.plain, history)])
            message = orjson.loads(reply)["choices"][0]["message"]
            if not message.get("tool_calls"):
                return str(message["content"])
            history.append(orjson.dumps(message))
            for call in message["tool_calls"]:
                result = await BY_NAME[call["function"]["name"]](**orjson.loads(call["function"]["arguments"]))
                history.append(orjson.dumps({"role": "tool", "tool_call_id": call["id"], "content": result}))
        raise RuntimeError("too many turns")

    async def stream(self, on_delta: OnDelta) -> None:
        """Stream one text answer to its end. The floor does not stream tool calls."""
        rest = b""
        async for data in self.post(self.streaming, [orjson.dumps(message) for message in OPENING]):
            *events, rest = (rest + data).split(b"\n\n")
            for event in events:
                if event != b"data: [DONE]":
                    for choice in orjson.loads(event[6:])["choices"]:
                        if text := choice["delta"].get("content"):
                            on_delta(text)
