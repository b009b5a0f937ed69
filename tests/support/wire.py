"""Feeding a model chosen bytes, through a user's own `http_client`."""

import httpx

from agentrt import Agent, PayloadCapture
from agentrt.events import ModelCompleted
from agentrt.testing import EventRecorder


def split(data, random):
    cuts = sorted(random.randrange(len(data) + 1) for _ in range(random.randrange(min(len(data), 200) + 1)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True) if start < end]


def client(chunks, status=200, headers=None, sent=None):
    async def body():
        for chunk in chunks:
            yield chunk

    def respond(request):
        if sent is not None:
            sent.append(request)
        return httpx.Response(status, headers=headers or {"content-type": "text/event-stream"}, content=body())

    return httpx.AsyncClient(transport=httpx.MockTransport(respond))


async def decode(dialect, chunks, **response):
    """The first reply that a run gets from these bytes, and the run's events."""
    model = dialect("m", base_url="http://127.0.0.1/v1", http_client=client(chunks, **response))
    agent = Agent(model, config={"max_turns": 1, "force_final_answer": False}, stack=lambda _: [])
    async with agent.stream("go", capture=PayloadCapture(True, True)) as run:
        events = await EventRecorder().read(run)
        await run.result()
    return events.of(ModelCompleted)[0].response, events
