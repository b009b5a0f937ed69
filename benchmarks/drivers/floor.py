"""The least a tool loop can do on aiohttp's client: no validation, events or retries."""

from collections.abc import AsyncIterator

import aiohttp
import orjson
from yarl import URL

from schemas import DECLARATIONS
from script import MAX_TURNS, PROMPT, SYSTEM, OnDelta
from tools import TOOLS

HEADERS = {"authorization": "Bearer mock", "content-type": "application/json"}
OPENING = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": PROMPT}]
BY_NAME = {tool.__name__: tool for tool in TOOLS}


class Driver:
    """Each message is encoded once, and a request is joined from those bytes."""

    def __init__(self, base_url: str, model: str) -> None:
        settings = {"model": model, "tools": [{"type": "function", "function": tool} for tool in DECLARATIONS]}
        self.plain = orjson.dumps(settings)[:-1]
        self.streaming = orjson.dumps({**settings, "stream": True, "stream_options": {"include_usage": True}})[:-1]
        self.url = URL(f"{base_url}/chat/completions")
        connector = aiohttp.TCPConnector(limit=0)
        self.session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def post(self, settings: bytes, history: list[bytes]) -> AsyncIterator[bytes]:
        body = b"".join((settings, b',"messages":[', b",".join(history), b"]}"))
        async with self.session.post(self.url, headers=HEADERS, data=body, raise_for_status=True) as response:
            while data := await response.content.readany():
                yield data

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
