"""The mock's connections: read a request, and write its reply at the script's pace."""

import asyncio
import re
import time
from dataclasses import dataclass, field
from typing import cast

from script import Script
from server.replies import reply, route
from server.wire import error_response, json_response

CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


@dataclass
class Log:
    connections: int = 0
    request_times: list[float] = field(default_factory=list)
    last_faulty_request: str = ""


class Connection(asyncio.Protocol):
    log = Log()
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.buffer = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.log.connections += 1

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        start = self.buffer.find(b"\r\n\r\n") + 4
        if start < 4:
            return
        length = CONTENT_LENGTH.search(self.buffer, 0, start)
        if len(self.buffer) < start + (int(length[1]) if length else 0):
            return
        request = bytes(self.buffer)
        self.buffer.clear()
        if request.startswith(b"GET /log "):
            self.transport.write(json_response(200, vars(self.log)))
            Connection.log = Log()
        else:
            self.complete(request[:start].split(b" ", 2)[1].decode(), request[start:])

    def complete(self, path: str, body: bytes) -> None:
        try:
            ask = route(path, body)
        except ValueError as error:
            self.transport.write(error_response(400, str(error)))
            return
        script = ask.script
        self.log.request_times.append(time.monotonic())
        if script.fault:
            self.log.last_faulty_request = body.decode()
        frames = reply(ask, body)
        if script.delay:
            asyncio.get_running_loop().call_later(script.delay / 1000, self.send, script, frames, 0)
        else:
            self.send(script, frames, 0)

    def send(self, script: Script, frames: tuple[bytes, ...], index: int) -> None:
        if self.transport.is_closing():
            return
        self.transport.write(frames[index] if script.gap else b"".join(frames))
        if script.gap and index + 1 < len(frames):
            asyncio.get_running_loop().call_later(script.gap / 1000, self.send, script, frames, index + 1)
        elif script.fault == "drop":
            self.transport.close()


async def main(lifetime: float = 3600) -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.sleep(lifetime)


if __name__ == "__main__":
    asyncio.run(main())
