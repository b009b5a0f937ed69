"""Two ways to call an ASGI app: directly, and through uvicorn on a free loopback port."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import uvicorn


class Exchange:
    """One request. The client leaves once `leave_at` is in the body."""

    def __init__(self, last_id=None, leave_at=None):
        self.headers = [] if last_id is None else [(b"last-event-id", str(last_id).encode("latin-1"))]
        self.leave_at, self.left = leave_at, asyncio.Event()
        self.status, self.body, self.ended = None, "", False

    async def __call__(self, app):
        await app({"type": "http", "headers": self.headers}, self.receive, self.send)
        return self

    async def receive(self):
        await self.left.wait()
        return {"type": "http.disconnect"}

    async def send(self, message):
        assert not self.ended
        if message["type"] == "http.response.start":
            assert self.status is None
            self.status, self.response_headers = message["status"], dict(message["headers"])
        elif not self.left.is_set():
            self.body += message["body"].decode()
            self.ended = not message.get("more_body")
        if self.ended or (self.leave_at and self.leave_at in self.body):
            self.left.set()

    def lines(self, prefix):
        return [line.removeprefix(prefix) for line in self.body.split("\n") if line.startswith(prefix)]

    @property
    def events(self):
        return [json.loads(line) for line in self.lines("data: ")]


@asynccontextmanager
async def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=2))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        try:
            while not server.started:
                assert not task.done()
                await asyncio.sleep(0.01)
            yield url
        finally:
            server.should_exit = True
            await task
