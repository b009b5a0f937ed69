"""What a client is told of the usage, the cost, the models and whose run it is."""

from typing import get_args

import attrs
import httpx
import pytest

from agentrt import Agent, PayloadCapture, StopCause, Usage, events
from agentrt.integrations._shown import PRIVATE, PUBLIC
from agentrt.integrations.asgi import Show, SSEResponse
from agentrt.providers import OpenAIChat
from tests.integrations.serving import Exchange
from tests.integrations.test_asgi import both_formats

HEAD = ("run", None, 1, 0.0)
USAGE = Usage(70001, output_tokens=70002)
SECRETS = {"usage": "7000", "cost": "0.875", "models": "secret-model", "identity": "secret-owner"}
MODEL = SECRETS["models"]
OWNER = SECRETS["identity"]
TELLING = [
    events.RunStarted(*HEAD, "support", "chat", OWNER, False),
    events.ModelStarted(*HEAD, 1, MODEL, "turn", MODEL, MODEL, 70003),
    events.ModelCompleted(*HEAD, 1, MODEL, "turn", USAGE, True, 0.875, 1.0, "stop", MODEL, message=MODEL),
    events.RetryScheduled(*HEAD, MODEL, 1, 1.0, "ModelError", 500),
    events.FallbackUsed(*HEAD, MODEL, MODEL, "ModelError", 500),
    events.CacheHit(*HEAD, MODEL),
    events.ReplyReissued(*HEAD, MODEL, 70004),
    events.RequestAdapted(*HEAD, MODEL, MODEL, 400),
    events.RateLimited(*HEAD, MODEL, 1.0),
    events.HistoryCompacted(*HEAD, 70005, 70006, 2, False),
    events.ApprovalAnswered(*HEAD, "call", "call", "approve", OWNER),
    events.RunFailed(*HEAD, "ModelError", USAGE, 0.875, 1, MODEL),
    events.RunCompleted(*HEAD, StopCause.COMPLETED, USAGE, 0.875, 1),
]


@attrs.frozen
class Replay:
    """A detached run that has these events."""

    events: list
    id = "run"

    async def follow(self, after):
        for event in self.events:
            yield event


@pytest.mark.parametrize("kind", get_args(events.Event))
def test_every_field_of_every_event_is_either_public_or_private(kind):
    """For a new field or event, choose in `_shown.py`. A private one also goes in `TELLING` above."""
    plain = {field.name for field in attrs.fields(kind)[len(HEAD) :] if not field.metadata.get("captures")}
    private = plain & {name for names in PRIVATE.values() for name in names}
    assert set(PUBLIC[kind]) == plain - private
    assert bool(private) == (kind in map(type, TELLING))


@both_formats
@pytest.mark.parametrize("show", [[], *([name] for name in get_args(Show))], ids=str)
async def test_each_private_fact_is_sent_only_under_its_own_name(respond, show):
    got = await Exchange()(respond(Replay(TELLING), show=show))
    expected = SECRETS.keys() & show if respond is SSEResponse else set()
    assert {name for name, secret in SECRETS.items() if secret in got.body} == expected


async def test_from_json_reads_what_a_client_gets():
    got = await Exchange()(SSEResponse(Replay(TELLING)))
    read = [events.from_json(line) for line in got.lines("data: ")]
    assert list(map(type, read)) == list(map(type, TELLING))
    assert got.events[-1].keys() == {"type", "run_id", "parent_run_id", "seq", "time", "stop_cause", "turns", "text"}
    assert read[-1] == events.RunCompleted(*HEAD, StopCause.COMPLETED, Usage(), None, 1)

    got = await Exchange()(SSEResponse(Replay(TELLING), show=get_args(Show)))
    assert [events.from_json(line) for line in got.lines("data: ")] == TELLING


async def test_a_field_or_an_event_that_nobody_has_classed_is_not_sent(monkeypatch):
    monkeypatch.setitem(PUBLIC, events.EventsDropped, ())
    monkeypatch.delitem(PUBLIC, events.CacheHit)
    run = Replay([events.CacheHit(*HEAD, MODEL), events.EventsDropped(*HEAD, 3)])
    [sent] = (await Exchange()(SSEResponse(run, show=get_args(Show)))).events
    assert sent["type"] == "EventsDropped"
    assert "count" not in sent


@both_formats
@pytest.mark.real_time
@pytest.mark.parametrize("failure", [401, 500, "unreachable", "unreadable"])
@pytest.mark.parametrize("show", [["errors"], ["errors", "models"]], ids=str)
async def test_the_text_of_a_providers_error_needs_errors_and_models(respond, failure, show):
    def serve(request):
        if failure == "unreachable":
            raise httpx.ConnectError("refused")
        if failure == "unreadable":
            return httpx.Response(200, json=[])
        return httpx.Response(failure, json={"error": {"message": "secret-snapshot is not for you"}})

    policy = {"capture": PayloadCapture(model_io=True, tool_io=True), "retry": {"max_attempts": 1}}
    async with httpx.AsyncClient(transport=httpx.MockTransport(serve)) as client:
        model = OpenAIChat(MODEL, base_url="http://secret-host.test/v1", http_client=client)
        got = await Exchange()(respond(Agent(model, policy=policy).stream("Hi"), show=show))
    assert "ModelError" in got.events[-1].values()
    assert ("secret" in got.body) == ("models" in show)


async def test_a_models_error_is_held_back_from_a_client_that_reconnects_just_before_it():
    failed = events.RunFailed(*HEAD, "ModelError", USAGE, None, 1, MODEL)
    assert MODEL not in (await Exchange()(SSEResponse(Replay([failed]), show=["errors"]))).body
