import asyncio
import base64
import contextlib
import random
import socket

import httpx
import pytest

from agentrt import Agent, Conversation, Image, ModelError, StopCause
from agentrt.providers import OpenAIChat
from tests.conftest import open_sockets
from tests.support.dialects import DIALECTS, PNG, reply
from tests.support.server import Server, error

pytestmark = pytest.mark.real_time
HUGE = "x" * 30 * 2**20  # More than the kernel's socket buffers hold.


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_large_request_arrives_as_it_would_in_one_piece(dialect):
    picture, conversation = PNG + random.Random(0).randbytes(900_000), Conversation()
    await conversation.append(["See.", Image(picture)])
    for number in range(1000):
        await conversation.append(f"é{number} " * (number % 300 + 1), role="user" if number % 2 else "assistant")

    async with Server(error(503), reply(dialect, "Done.")) as server, httpx.AsyncClient() as client:
        for options in ({}, {"http_client": client}):
            model = dialect("m", base_url=server.url, **options)
            async with Agent(model, policy={"retry": {"initial_backoff_s": 0.01}}, clock=None) as agent:
                assert (await agent.run("go", conversation=await conversation.fork())).output == "Done."
    failed, retried, in_one_piece = server.requests
    assert failed.body == retried.body == in_one_piece.body and base64.b64encode(picture) in failed.body
    assert "transfer-encoding" not in failed.headers and server.connections == 2


@contextlib.asynccontextmanager
async def reading_no_body(answer):
    async def serve(reader, writer):
        writers.append(writer)
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        reached.set()

    writers, reached = [], asyncio.Event()
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            async with Agent(OpenAIChat("m", base_url=url, first_token_timeout_s=1), stack=lambda _: []) as agent:
                before = open_sockets()
                yield agent, reached
                await asyncio.sleep(0.05)
                assert open_sockets() == before + len(writers), "only the server's own end may be left"
        finally:
            for writer in writers:
                writer.transport.abort()
            await asyncio.sleep(0.05)


@pytest.mark.parametrize(
    ("answer", "says"),
    [(b"HTTP/1.1 413 X\r\ncontent-length: 7\r\n\r\ntoo big", "413.*too big"), (b"", "did not begin a reply")],
)
async def test_a_server_that_takes_no_more_of_a_large_request(answer, says):
    async with reading_no_body(answer) as (agent, _):
        with pytest.raises(ModelError, match=says):
            await agent.run(HUGE)


async def test_a_run_is_cancelled_while_it_sends():
    async with reading_no_body(b"") as (agent, reached), agent.stream(HUGE) as run:
        await reached.wait()
        run.cancel()
        assert (await run.result()).stop_cause is StopCause.CANCELLED


async def test_a_refusal_is_read_though_the_server_closes_in_mid_upload():
    def refuse(listener):
        for _ in range(40):
            with listener.accept()[0] as connection:
                connection.recv(2**16)
                connection.sendall(b"HTTP/1.1 413 X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")

    statuses = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(asyncio.to_thread(refuse, listener))
        agent = Agent(OpenAIChat("m", base_url=f"http://127.0.0.1:{listener.getsockname()[1]}"), stack=lambda _: [])
        for _ in range(40):
            with pytest.raises(ModelError) as caught:
                await agent.run(HUGE[: 2**21])
            statuses.append(caught.value.status)
        await serving
    assert statuses.count(413) > 30  # TCP may lose a reply that a reset follows.
