"""Spans and metrics, as the OpenTelemetry SDK exports them."""

import asyncio
import json
import logging
import subprocess
import sys

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from agentrt import (
    Agent,
    Approve,
    ConfigError,
    Image,
    ModelError,
    PayloadCapture,
    Prices,
    StopCause,
    ToolError,
    Usage,
    tool,
)
from agentrt.events import TextDelta
from agentrt.integrations.otel import Tracing
from agentrt.providers import OpenAIChat
from agentrt.stores import SQLiteStore
from agentrt.testing import Reply, ScriptedModel, call

# From model/gen-ai/spans.yaml of the conventions, at the commit that docs/tracing.md names: required, then allowed.
COMMON = "gen_ai.conversation.id error.type"
TOKENS = "gen_ai.usage.input_tokens gen_ai.usage.output_tokens gen_ai.output.messages"
CONVENTIONS = {
    "invoke_agent": (SpanKind.INTERNAL, "", f"{COMMON} {TOKENS} gen_ai.agent.name"),
    "chat": (
        SpanKind.CLIENT,
        "gen_ai.provider.name gen_ai.request.model",
        f"""{COMMON} {TOKENS} server.address server.port gen_ai.request.max_tokens gen_ai.response.id
        gen_ai.response.finish_reasons gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_creation.input_tokens
        gen_ai.input.messages gen_ai.system_instructions gen_ai.tool.definitions""",
    ),
    "execute_tool": (
        SpanKind.INTERNAL,
        "gen_ai.tool.name",
        f"""{COMMON} gen_ai.agent.name gen_ai.tool.type gen_ai.tool.call.id gen_ai.tool.call.arguments
        gen_ai.tool.call.result""",
    ),
}
CONVENTIONS["generate_content"] = CONVENTIONS["chat"]


class Backend(SpanProcessor):
    def __init__(self):
        self.exporter, self.reader, self.open = InMemorySpanExporter(), InMemoryMetricReader(), 0
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.tracers.add_span_processor(self)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.tracers.get_tracer("app").start_as_current_span
        self.tracing = Tracing(tracer_provider=self.tracers, meter_provider=self.meters)

    def on_start(self, span, parent_context=None):
        self.open += 1

    def on_end(self, span):
        self.open -= 1

    def agent(self, script, **options):
        model = ScriptedModel(script) if isinstance(script, list) else script
        return Agent(model, observers=[self.tracing], **options)

    def spans(self, prefix=""):
        spans = (span for span in self.exporter.get_finished_spans() if span.name.startswith(prefix))
        return sorted(spans, key=lambda span: span.start_time)

    def tree(self, parent=None, depth=0):
        lines = []
        for span in self.spans():
            if (span.parent and span.parent.span_id) == parent:
                error = span.attributes.get("error.type")
                lines.append("  " * depth + span.name + (f" !{error}" if error else ""))
                lines += self.tree(span.context.span_id, depth + 1)
        return lines

    def metrics(self):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name.removeprefix("gen_ai."): metric for metric in scope.metrics}

    def everything(self):
        return "".join(span.to_json() for span in self.spans()) + self.reader.get_metrics_data().to_json()


@pytest.fixture
def otel(caplog):
    backend = Backend()
    yield backend
    assert backend.open == 0
    for record in caplog.get_records("call"):  # Such as "Failed to detach context", or an invalid attribute.
        assert not (record.name.startswith("opentelemetry") and record.levelno >= logging.WARNING), record.getMessage()
        assert "subscriber_failed" not in record.getMessage()
    for span in backend.spans():
        if span.instrumentation_scope.name == "agentrt":
            operation = span.attributes["gen_ai.operation.name"]
            kind, required, allowed = CONVENTIONS[operation]
            names = {name for name in span.attributes if not name.startswith("agentrt.")} - {"gen_ai.operation.name"}
            assert set(required.split()) <= names <= {*required.split(), *allowed.split()}
            assert (span.name.split()[0], span.kind) == (operation, kind)
            assert span.status.status_code is (StatusCode.ERROR if "error.type" in names else StatusCode.UNSET)


def echo(text: str) -> str:
    return text


async def hang() -> None:
    await asyncio.sleep(3600)


def busy(text="busy"):
    return ModelError(text, retryable=True, status=503)


async def test_a_retry_a_fallback_parallel_tools_a_sub_agent_and_a_break_make_one_tree(otel):
    async def fetch() -> None:
        await asyncio.sleep(1)
        with otel.span("GET"):
            await asyncio.sleep(1)

    def query() -> None:
        with otel.span("SELECT"):
            pass

    helper = Agent(ScriptedModel([call("echo", text="x"), "Done."], name="small"), tools=[echo], name="helper")
    calls = [call("fetch"), call("query"), call("helper", task="Help.")]
    spare = ScriptedModel([calls, Reply(["One ", "two ", "three"], gap_s=1)], name="spare")
    agent = otel.agent(
        ScriptedModel(lambda _: busy(), name="main"),
        name="support",
        tools=[fetch, query, helper.as_tool(description="Helps.")],
        policy={"retry": {"max_attempts": 2}, "fallback": {"models": [spare]}},
    )
    with otel.span("request") as request:
        async with agent.stream("Go") as run:
            async for event in run:
                assert trace.get_current_span() is request
                if isinstance(event, TextDelta):
                    break
        assert otel.open == 1 and trace.get_current_span() is request

    tree = otel.tree()
    assert tree[:5] == ["request", "  invoke_agent support", *["    chat main !503"] * 2, "    chat spare"]
    assert tree[-1] == "    chat spare !CancelledError"
    text = "\n".join(line[4:] for line in tree)
    assert "\nexecute_tool fetch\n  GET\n" in text and "\nexecute_tool query\n  SELECT\n" in text
    assert "\nexecute_tool helper\n  invoke_agent helper\n    chat small\n    execute_tool echo\n    chat small" in text
    assert len(tree) == len(otel.spans()) and len({span.context.trace_id for span in otel.spans()}) == 1
    (whole,) = otel.spans("invoke_agent support")
    assert whole.attributes["agentrt.run.stop_cause"] == "cancelled" and whole.status.is_unset
    assert [event.name for event in whole.events][:2] == ["agentrt.RetryScheduled", "agentrt.FallbackUsed"]
    assert whole.events[1].attributes["to_model"] == "spare"


async def test_spans_and_metrics_say_what_was_spent(otel):
    usage = Usage(input_tokens=100, cached_tokens=60, cache_write_tokens=20, output_tokens=7)
    model = ScriptedModel([busy(), call("echo", text="x"), Reply("Done.", usage=usage)], prices=Prices(1, 2))
    result = await otel.agent(model, name="a", tools=[echo], config={"max_tokens": 50}).run("Go", tenant="acme")

    labels = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "unknown", "gen_ai.request.model": "scripted"}
    assert dict(otel.spans("chat")[2].attributes) == labels | {
        "gen_ai.conversation.id": result.conversation.id,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.cache_creation.input_tokens": 20,
        "agentrt.attempt": 3,
        "agentrt.purpose": "turn",
        "agentrt.cost_usd": pytest.approx(114e-6),
    }
    (whole,) = otel.spans("invoke_agent")
    assert (whole.attributes["agentrt.tenant"], whole.attributes["gen_ai.usage.input_tokens"]) == ("acme", 110)
    metrics = otel.metrics()
    points = {name: metric.data.data_points for name, metric in metrics.items()}
    assert {name: [getattr(point, "count", None) or point.value for point in points[name]] for name in points} == {
        "invoke_agent.duration": [1],
        "execute_tool.duration": [1],
        "client.inference.duration": [1, 2],
        "client.inference.operation.input_tokens": [1, 2],
        "client.inference.operation.output_tokens": [1, 2],
        "client.inference.usage.input_tokens": [110],
        "client.inference.usage.output_tokens": [12],
        "client.inference.usage.cache_read.input_tokens": [60],
        "client.inference.usage.cache_write.input_tokens": [20],
    }
    assert all(metric.unit == ("s" if "duration" in name else "{token}") for name, metric in metrics.items())
    failed, answered = points["client.inference.duration"]
    assert (failed.attributes, answered.attributes) == (labels | {"error.type": "503"}, labels)
    assert answered.explicit_bounds[::13] == (0.01, 81.92)
    assert points["invoke_agent.duration"][0].sum == (whole.end_time - whole.start_time) / 1e9


async def test_estimated_tokens_are_marked_and_stay_out_of_the_counters(otel):
    with pytest.raises(ModelError):
        await otel.agent([Reply(["Half of an ans"], error=ModelError("cut", status=200))]).run("Go")
    assert otel.tree() == ["invoke_agent !ModelError", "  chat scripted !ModelError"]
    assert otel.spans("chat")[0].attributes["agentrt.usage.estimated"]
    assert "client.inference.usage.output_tokens" not in otel.metrics()


@pytest.mark.parametrize(
    ("provider", "server", "expected"),
    [
        ("google", "example.com:443", ("generate_content", "gcp.gemini", "example.com", 443)),
        ("xai", None, ("chat", "x_ai", None, None)),
        ("ollama", "[::1]:11434", ("chat", "ollama", "::1", 11434)),
        (None, "no-port", ("chat", "unknown", None, None)),
    ],
)
async def test_hosts_get_the_conventions_names(otel, provider, server, expected):
    model = ScriptedModel(["Hi."])
    model.host, model.server = provider, server
    await otel.agent(model).run("Go")
    names = "gen_ai.operation.name", "gen_ai.provider.name", "server.address", "server.port"
    assert tuple(map(otel.spans()[1].attributes.get, names)) == expected


async def test_an_http_clients_span_nests_under_the_attempt(otel):
    def answer(request):
        with otel.span("POST"):
            choice = {"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
            return httpx.Response(200, json={"id": "reply-1", "choices": [choice]})

    async with httpx.AsyncClient(transport=httpx.MockTransport(answer)) as client:
        model = OpenAIChat("m", base_url="http://127.0.0.1:8123/v1", api_key="SECRET", http_client=client)
        await otel.agent(model).run("Go")
    assert otel.tree() == ["invoke_agent", "  chat m", "    POST"] and "SECRET" not in otel.everything()
    attributes = otel.spans("chat")[0].attributes
    assert (attributes["server.port"], attributes["gen_ai.response.id"]) == (8123, "reply-1")


async def test_concurrent_runs_keep_to_their_own_traces(otel):
    def step(request):
        return Reply("Hm.", [call("echo", text="x")] if len(request.messages) == 1 else [], delay_s=1)

    agent = otel.agent(ScriptedModel(step), tools=[echo])

    async def serve():
        with otel.span("request"):
            await agent.run("Go")

    await asyncio.gather(*(serve() for _ in range(20)))
    one = ["request", "  invoke_agent", "    chat scripted", "    execute_tool echo", "    chat scripted"]
    assert otel.tree() == one * 20


@pytest.mark.parametrize("same", [True, False])
async def test_a_sub_agent_that_is_observed_twice_is_traced_once(otel, same):
    second = otel.tracing if same else Tracing(tracer_provider=otel.tracers, meter_provider=otel.meters)
    helper = Agent(ScriptedModel([busy(), "Done."]), name="helper", observers=[second])
    await otel.agent([call("helper", task="Help."), "Done."], tools=[helper.as_tool(description="Helps.")]).run("Go")
    assert otel.tree() == [
        "invoke_agent",
        "  chat scripted",
        "  execute_tool helper",
        "    invoke_agent helper",
        "      chat scripted !503",
        "      chat scripted",
        "  chat scripted",
    ]
    assert len(otel.spans("invoke_agent helper")[0].events) == 1
    assert otel.metrics()["client.inference.usage.input_tokens"].data.data_points[0].value == 30


@pytest.mark.parametrize("nested", [False, True])
async def test_waiting_for_an_approval_is_no_error_and_resuming_makes_a_new_span(otel, nested):
    script, tools = [call("echo", text="x"), "Done."], [tool(needs_approval=True)(echo)]
    if nested:
        helper = Agent(ScriptedModel(script), tools=tools, name="helper")
        script, tools = [call("helper", task="Help."), "Done."], [helper.as_tool(description="Helps.")]
    agent = otel.agent(script, tools=tools, name="top")
    paused = await agent.run("Go")
    assert otel.open == 0
    await agent.resume(paused.conversation, approvals={paused.pending[0].id: Approve()})
    first, second = (span.attributes for span in otel.spans("invoke_agent top"))
    assert first["agentrt.run.stop_cause"] == "awaiting_approval" and second["agentrt.run.resumed"]
    assert first["agentrt.run.id"] == second["agentrt.run.id"]
    assert len(otel.spans("execute_tool echo")) == 1 and "!" not in "".join(otel.tree())


async def test_cancelling_the_caller_ends_every_span(otel):
    helper = Agent(ScriptedModel([call("hang")]), tools=[hang], name="helper")
    agent = otel.agent(
        [[call("hang"), call("helper", task="Wait.")]], tools=[hang, helper.as_tool(description="Waits.")]
    )
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent.run("Go"), 5)
    assert [span.attributes["error.type"] for span in otel.spans("execute_tool")] == ["CancelledError"] * 3


async def test_an_attempt_that_outlives_its_run_is_ended_with_it(otel):
    async def stubborn(request):
        try:
            await hang()
        except asyncio.CancelledError:
            await asyncio.sleep(60)
        return "Late."

    async def background(ctx):
        strays.append(asyncio.create_task(ctx.side_call("Hm?", purpose="aside", model=ScriptedModel(stubborn))))

    strays = []
    await otel.agent([Reply("Done.", delay_s=1)], guards=[background]).run("Go")
    assert otel.open == 0 and "  chat scripted !abandoned" in otel.tree()
    await asyncio.gather(*strays, return_exceptions=True)


@pytest.mark.parametrize("in_a_task", [False, True])
async def test_tool_middleware_may_have_its_own_span_or_task(otel, in_a_task):
    async def layer(tool_call, ctx, call_next):
        with otel.span("layer"):
            return await (asyncio.create_task(call_next(tool_call)) if in_a_task else call_next(tool_call))

    await otel.agent([call("echo", text="x"), "Done."], tools=[echo], tool_middleware=[layer]).run("Go")
    assert otel.tree() == ["invoke_agent", "  chat scripted", "  layer", "    execute_tool echo", "  chat scripted"]


async def run_with_secrets(otel, **capture):
    def crash() -> None:
        raise ValueError("SECRET-crash")

    def refuse() -> None:
        raise ToolError("SECRET-refusal")

    calls = [call("echo", text="SECRET-argument \ud83d"), call("crash"), call("refuse"), call("SECRET-name")]
    script = [busy("SECRET-busy"), Reply("SECRET-reply", calls, reasoning="SECRET-thought"), ModelError("SECRET-end")]
    agent = otel.agent(script, tools=[echo, crash, refuse], config={"system_prompt": "SECRET-system"})
    with pytest.raises(ModelError):
        await agent.run(["SECRET-prompt", Image(b"\x89PNG pixels")], policy={"capture": capture})
    return otel.everything()


async def test_there_is_no_content_or_exception_text_without_capture(otel):
    assert "SECRET" not in await run_with_secrets(otel)
    errors = {span.name.split()[1]: span.attributes.get("error.type") for span in otel.spans("execute_tool")}
    assert errors == {"echo": None, "crash": "ValueError", "refuse": "ToolError", "_OTHER": "rejected"}


async def test_a_readers_capture_does_not_reach_the_spans(otel):
    async with otel.agent(["SECRET"]).stream("SECRET", capture=PayloadCapture(model_io=True, tool_io=True)) as run:
        await run.result()
    assert "SECRET" not in otel.everything()


async def test_tool_capture_shows_only_the_tools_side(otel):
    seen = await run_with_secrets(otel, tool_io=True)
    assert not any(f"SECRET-{word}" in seen for word in ("prompt", "system", "reply", "thought", "busy", "end"))
    attributes = otel.spans("execute_tool echo")[0].attributes
    assert json.loads(attributes["gen_ai.tool.call.arguments"]) == {"text": "SECRET-argument ?"}
    assert attributes["gen_ai.tool.call.result"].encode().startswith(b"SECRET-argument")
    assert otel.spans("execute_tool refuse")[0].status.description == "SECRET-refusal"
    assert otel.spans("execute_tool _OTHER")[0].attributes["agentrt.tool.requested_name"] == "SECRET-name"


async def test_model_capture_shows_messages_in_the_conventions_shapes(otel):
    seen = await run_with_secrets(otel, model_io=True)
    assert "pixels" not in seen and "gen_ai.tool.call.arguments" not in seen
    assert "SECRET" not in otel.reader.get_metrics_data().to_json()
    failed, answered, last = otel.spans("chat")
    assert "SECRET-busy" in failed.status.description
    user, assistant, result, *_ = json.loads(last.attributes["gen_ai.input.messages"])
    parts = [{"type": "text", "content": "SECRET-prompt"}, {"type": "image", "mime_type": "image/png"}]
    assert user == {"role": "user", "parts": parts}
    assert [part["type"] for part in assistant["parts"]] == ["reasoning", "text", *["tool_call"] * 4]
    assert result["role"] == "tool" and result["parts"][0]["id"] == assistant["parts"][2]["id"]
    assert json.loads(answered.attributes["gen_ai.output.messages"]) == [assistant]
    assert json.loads(last.attributes["gen_ai.system_instructions"])[0]["content"].startswith("SECRET-system")
    assert json.loads(last.attributes["gen_ai.tool.definitions"])[0]["parameters"]["required"] == ["text"]


@pytest.mark.parametrize("where", ["export", "on_start", "on_end"])
async def test_a_failing_exporter_or_processor_never_fails_a_run(where):
    def fail(*_, **__):
        raise OSError("the collector is down")

    broken = type("Broken", (SpanExporter if where == "export" else SpanProcessor,), {where: fail})()
    otel = Backend()
    otel.tracers.add_span_processor(SimpleSpanProcessor(broken) if where == "export" else broken)
    result = await otel.agent([call("echo", text="x"), "Done."], tools=[echo]).run("Go")
    assert (result.stop_cause, result.output) == (StopCause.COMPLETED, "Done.")
    if where != "on_start":
        assert otel.tree() == ["invoke_agent", "  chat scripted", "  execute_tool echo", "  chat scripted"]


def test_a_wrong_provider_is_refused(otel):
    with pytest.raises(ConfigError, match="tracer_provider must be an OpenTelemetry TracerProvider, not Tracer"):
        Tracing(tracer_provider=otel.tracers.get_tracer("app"))


def python(program):
    return subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)


def test_the_api_is_loaded_on_demand_and_the_global_provider_may_come_later():
    done = python("""
import sys
from agentrt import Agent
from agentrt.testing import ScriptedModel
assert "opentelemetry" not in sys.modules
from agentrt.integrations.otel import Tracing
agent = Agent(ScriptedModel(["One.", "Two."]), observers=[Tracing()])
agent.run_sync("Go")
assert "opentelemetry.sdk" not in sys.modules
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
agent.run_sync("Go")
""")
    assert (done.stderr, done.stdout.count('"name": "chat scripted"')) == ("", 1)


def test_a_missing_extra_says_what_to_install():
    done = python("import sys; sys.modules['opentelemetry'] = None; import agentrt.integrations.otel")
    assert done.stderr.endswith("install the extra agentrt[otel]\n")


@pytest.mark.real_time
async def test_an_interrupted_run_ends_its_spans_and_says_so(otel, tmp_path):
    began = asyncio.Event()

    async def wait() -> str:
        began.set()
        await asyncio.sleep(3600)

    agent = otel.agent([call("wait")], tools=[wait])
    async with SQLiteStore(tmp_path / "db", drain_s=0) as store:
        run = asyncio.create_task(agent.run("Go", conversation=store.conversation("c")))
        await began.wait()
    await run
    [span] = otel.spans("invoke_agent")
    assert span.attributes["agentrt.run.stop_cause"] == "interrupted"
    assert span.status.status_code is StatusCode.UNSET
    assert otel.open == 0


async def test_a_resume_that_is_refused_or_only_reads_has_no_span(otel):
    async def pay() -> str:
        return "paid"

    agent = otel.agent([call("pay"), "Done."], tools=[tool(pay, needs_approval=True)])
    paused = await agent.run("Go")
    approvals = {paused.pending[0].id: Approve()}
    changed = otel.agent([], tools=[tool(pay, needs_approval=True, description="In dollars.")])
    with pytest.raises(ConfigError, match="can only be denied"):
        await changed.resume(paused.conversation, approvals=approvals)
    assert len(otel.spans("invoke_agent")) == 1

    await agent.resume(paused.conversation, approvals=approvals)
    assert (await agent.resume(paused.conversation)).output == "Done."
    assert len(otel.spans("invoke_agent")) == 2
