"""Short ways to put a model on a loopback server, and to see what it sends."""

from agentrt import Agent, providers
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from tests.support.dialects import reply
from tests.support.server import Server


def hosted(spec, server, **options):
    """The model `"host:model"`, with that host's profile, on this server."""
    return providers.model(spec, base_url=server.url, api_key="key", **options)


def dialect_of(request):
    if "/messages" in request.path or "awPredict" in request.path:
        return Anthropic
    if "/responses" in request.path:
        return OpenAIResponses
    return Gemini if "/models/" in request.path else OpenAIChat


def says(text="ok", calls=(), **options):
    """This reply, in whichever dialect the request is."""
    return lambda request: reply(dialect_of(request), text, calls, **options)(request)


async def sent(spec, *, answer="ok", options=None, **keywords):
    """The body of the first request of an agent with these keywords."""
    async with Server(says(answer)) as server:
        await Agent(hosted(spec, server, **options or {}), **keywords).run("go")
    return server.bodies[0]


def at(body, path):
    """The value at a dotted path, or `None`."""
    for key in path.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body
