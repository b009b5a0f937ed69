"""The model server of `wide.py`. It has a process of its own, so its work is not counted."""

import asyncio
import multiprocessing
import os
import ssl
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

import trustme
from attrs import define

sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
from tests.support.server import Http, Seen, Server

_CHUNK = 2**16


@define
class Host:
    pipe: Connection = None

    def script(self, *replies: Any, name: str = "model", tls: bool = False) -> str:
        """The URL at which these replies come in turn, round and round."""
        self.pipe.send((name, list(map(_both_forms, replies)), tls))
        return f"{self.pipe.recv()}/{name}"

    @contextmanager
    def running(self) -> Iterator[None]:
        authority = trustme.CA()
        self.pipe, far_end = multiprocessing.Pipe()
        serve = lambda: asyncio.run(_serve(far_end, authority))  # noqa: E731
        process = multiprocessing.get_context("fork").Process(target=serve)
        process.start()
        try:
            with authority.cert_pem.tempfile() as os.environ["SSL_CERT_FILE"]:
                yield
        finally:
            process.kill()


def _both_forms(reply: Any) -> list[Http]:
    """The reply to a request that asks for no stream, and to one that does."""
    if not callable(reply):
        return [_in_large_chunks(reply)] * 2
    return [_in_large_chunks(reply(Seen("", {}, body))) for body in (b"{}", b'{"stream":true}')]


def _in_large_chunks(reply: Http) -> Http:
    body = b"".join(reply.chunks)
    return Http(
        [body[start : start + _CHUNK] for start in range(0, len(body), _CHUNK)], content_type=reply.content_type
    )


async def _serve(pipe: Connection, authority: trustme.CA) -> None:
    scripts: dict[str, deque[list[Http]]] = {}

    def answer(request: Seen) -> Http:
        replies = scripts[request.path.split("/")[2]]
        replies.rotate(-1)
        is_streamed = "alt=sse" in request.path or b'"stream":true' in request.body
        return replies[-1][is_streamed]

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    async with Server(answer) as plain, Server(answer, ssl=context) as secure:
        plain.requests = secure.requests = deque(maxlen=0)
        while True:
            name, replies, tls = await asyncio.to_thread(pipe.recv)
            scripts[name] = deque(replies)
            pipe.send(secure.url if tls else plain.url)


HOST = Host()
