"""A scripted HTTP server on loopback, and Chat Completions replies for it to send."""

import asyncio
import contextlib
import inspect
import json
from dataclasses import dataclass, field

USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


@dataclass
class Http:
    """`chunks` are written one by one; a number among them is a pause in seconds."""

    chunks: object
    status: int = 200
    content_type: str | None = "application/json"
    headers: dict = field(default_factory=dict)
    drop: bool = False
    """Close the connection in place of ending the body."""


@dataclass
class Seen:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    """Answers with each reply in turn, then repeats the last. One may be raw bytes, or a function of the request."""

    def __init__(self, *replies, ssl=None):
        self.replies, self.ssl = list(replies), ssl
        self.requests, self.connections, self.open = [], 0, set()

    async def __aenter__(self):
        self.server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self.ssl)
        self.port = self.server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self.ssl else 'http'}://127.0.0.1:{self.port}/v1"
        return self

    async def __aexit__(self, *_):
        self.server.close()
        for _ in range(3):  # Lets a connection that was just accepted reach `_serve`.
            await asyncio.sleep(0)
        for task in self.open:
            task.cancel()
        await asyncio.gather(*self.open, return_exceptions=True)
        await self.server.wait_closed()

    @property
    def bodies(self):
        return [request.json for request in self.requests]

    async def _serve(self, reader, writer):
        self.connections += 1
        self.open.add(task := asyncio.current_task())
        try:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                while await self._answer(reader, writer):
                    pass
        finally:
            writer.transport.abort()
            self.open.discard(task)

    async def _answer(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        request = Seen(first.split()[1], headers, await reader.readexactly(int(headers.get("content-length", 0))))
        self.requests.append(request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(reply) and inspect.isawaitable(reply := reply(request)):
            reply = await reply
        if isinstance(reply, bytes):
            writer.write(reply)
            return False
        head = {"transfer-encoding": "chunked", "content-type": reply.content_type, **reply.headers}
        fields = "".join(f"{name}: {value}\r\n" for name, value in head.items() if value is not None)
        writer.write(f"HTTP/1.1 {reply.status} X\r\n{fields}\r\n".encode())
        for chunk in reply.chunks:
            if not isinstance(chunk, bytes):
                await asyncio.sleep(chunk)
            elif chunk:
                writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                await writer.drain()
                await asyncio.sleep(0)
        if reply.drop:
            await asyncio.sleep(0.01)
        else:
            writer.write(b"0\r\n\r\n")
        return not reply.drop


def as_json(body, status=200, **options):
    return Http([json.dumps(body).encode()], status, **options)


def error(status, message="it failed", headers=None, **fields):
    return as_json({"error": {"message": message, **fields}}, status, headers=headers or {})


def frame(event):
    if isinstance(event, bytes | int | float):
        return event
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def sse(*events, **options):
    return Http([frame(event) for event in events], content_type="text/event-stream", **options)


def delta(content=None, finish=None, **fields):
    fields = fields if content is None else {"content": content, **fields}
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def call_delta(arguments, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def streamed(*pieces, finish="stop"):
    events = [delta(piece) if isinstance(piece, str) else piece for piece in pieces]
    return sse(*events, delta(finish=finish), {"choices": [], "usage": USAGE}, "[DONE]")


def wire_call(name, arguments="{}", call_id="call_1"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def whole(text=None, calls=None, finish="stop", usage=USAGE, **fields):
    message = {"role": "assistant", "content": text, "tool_calls": calls, **fields}
    return as_json({"id": "reply-1", "choices": [{"message": message, "finish_reason": finish}], "usage": usage})
