"""A Temporal server and worker processes of the tests' own. Run as a module, this is one worker."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import Worker

from agentrt import Agent, ModelError, ToolContext, ToolResult, UserMessage, tool
from agentrt.integrations.temporal import AgentWorkflow, agent_activities
from agentrt.stores import PostgresStore
from agentrt.testing import Reply, ScriptedModel, call
from tests.support.programs import require

ROOT = Path(__file__).parents[2]
CANARY = "canary-7f3a"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def process(*command, **options):
    with subprocess.Popen(command, cwd=ROOT, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def temporal_server(home):
    program = require("temporal")
    port = free_port()
    command = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    environment = {"HOME": str(home), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with process(*command, env=environment, stdout=subprocess.DEVNULL) as server:
        address, deadline = f"127.0.0.1:{port}", time.monotonic() + 60
        ready = [program, "operator", "namespace", "describe", "-n", "default", "--address", address]
        while subprocess.run(ready, env=environment, capture_output=True, timeout=60).returncode:
            assert server.poll() is None and time.monotonic() < deadline, "the Temporal server did not start"
            time.sleep(0.1)
        yield address


def worker_process(address, dsn, queue, folder):
    return process(sys.executable, "-m", "tests.integrations.temporal_fleet", address, dsn, queue, folder)


def note(ctx, what):
    with ctx.deps.open("a") as ledger:
        print(what, os.getpid(), file=ledger)


async def charge(memo: str, ctx: ToolContext) -> str:
    note(ctx, "charge")
    return f"charged {memo}"


@tool(needs_approval=True)
async def refund(memo: str, ctx: ToolContext) -> str:
    note(ctx, "refund")
    return f"refunded {memo}"


async def hold(memo: str, ctx: ToolContext) -> str:
    note(ctx, "hold")
    try:
        await asyncio.Event().wait()
    finally:
        note(ctx, "released")


def reply(request):
    """The prompt lists the turns, with `+` between parallel calls. The answer quotes the tools' results."""
    start = max(n for n, message in enumerate(request.messages) if isinstance(message, UserMessage))
    results = [message.text for message in request.messages[start:] if isinstance(message, ToolResult)]
    done = 0
    for turn in request.messages[start].text.split()[1:]:
        if turn in ("fail", "outage"):
            raise ModelError(CANARY, retryable=turn == "outage")
        if turn == "cut":
            return Reply(CANARY, finish="length")
        if done >= len(results):
            return [call(name, memo=CANARY) for name in turn.split("+")]
        done += len(turn.split("+"))
    return " | ".join([CANARY, *results])


def agent(tools=(charge, refund, hold)):
    return Agent(ScriptedModel(reply), tools=tools, policy={"retry": {"max_attempts": 1}})


def worker(client, store, queue, folder, tools=(charge, refund, hold), **keywords):
    keywords.setdefault("options", lambda conversation: {"deps": Path(folder, "ledger")})
    return Worker(
        client,
        task_queue=queue,
        workflows=[AgentWorkflow],
        activities=agent_activities(agent(tools), store, **keywords),
        max_heartbeat_throttle_interval=timedelta(seconds=0.3),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )


async def main(address, dsn, queue, folder):
    async with PostgresStore(dsn, lease_s=4) as store:
        await worker(await Client.connect(address), store, queue, folder).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
