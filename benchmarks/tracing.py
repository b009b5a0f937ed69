"""What `Tracing` adds to a turn, beside the same spans and metrics made by hand with the SDK. Usage: tracing.py"""

import asyncio
import gc
import random
import sys
import time
from statistics import median, quantiles
from typing import Any

from agentrt import Agent, Request, Response, RunResult
from agentrt.integrations.otel import Tracing
from agentrt.testing import ScriptedModel, call
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.trace import SpanKind

from report import figure, header, row
from script import PROMPT, SYSTEM, WORD
from tools import TOOLS
from workloads import WORKLOADS

W1 = WORKLOADS["W1"]
RUNS, SAMPLES, LIMIT = 5, 200, 1.3


class Backend(SpanProcessor):
    """The SDK with no exporter, whose cost would be the same on both sides and flatter the ratio."""

    def __init__(self) -> None:
        self.kept: list[ReadableSpan] | None = []
        self.reader = InMemoryMetricReader()
        self.tracers, self.meters = TracerProvider(), MeterProvider([self.reader])
        self.tracers.add_span_processor(self)

    def on_end(self, span: ReadableSpan) -> None:
        if self.kept is not None:
            self.kept.append(span)

    def shape(self) -> object:
        """What was made so far, without ids and times. Nothing is kept afterwards."""
        spans, self.kept = self.kept or [], None
        metrics = self.reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        return [(span.name, span.kind, span.parent is None, sorted(span.attributes)) for span in spans], {
            metric.name: [(p.attributes, getattr(p, "count", None) or p.value) for p in metric.data.data_points]
            for metric in metrics
        }


class ByHand:
    """`with` blocks round the run, the model and the tools, for the path on which nothing fails."""

    def __init__(self, backend: Backend) -> None:
        self.tracer, meter = backend.tracers.get_tracer("hand"), backend.meters.get_meter("hand")
        self.run_s = meter.create_histogram("gen_ai.invoke_agent.duration")
        self.model_s = meter.create_histogram("gen_ai.client.inference.duration")
        self.tool_s = meter.create_histogram("gen_ai.execute_tool.duration")
        self.input_sizes = meter.create_histogram("gen_ai.client.inference.operation.input_tokens")
        self.output_sizes = meter.create_histogram("gen_ai.client.inference.operation.output_tokens")
        self.inputs = meter.create_counter("gen_ai.client.inference.usage.input_tokens")
        self.outputs = meter.create_counter("gen_ai.client.inference.usage.output_tokens")
        self.agent = agent(middleware=[self.model], tool_middleware=[self.tool])

    async def run(self, prompt: str) -> RunResult:
        began, attributes = time.monotonic(), {"gen_ai.operation.name": "invoke_agent", "agentrt.run.resumed": False}
        with self.tracer.start_as_current_span("invoke_agent", attributes=attributes) as span:
            result = await self.agent.run(prompt)
            span.set_attributes(
                {
                    "gen_ai.conversation.id": result.conversation.id,
                    "gen_ai.usage.input_tokens": result.usage.input_tokens,
                    "gen_ai.usage.output_tokens": result.usage.output_tokens,
                    "agentrt.run.id": result.run_id,
                    "agentrt.run.turns": W1.units,
                    "agentrt.run.stop_cause": result.stop_cause.value,
                }
            )
            self.run_s.record(time.monotonic() - began, {"agentrt.run.stop_cause": result.stop_cause.value})
        return result

    async def model(self, request: Request, ctx: Any, call_next: Any) -> Response:
        began, name = time.monotonic(), request.model.name
        labels = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "unknown", "gen_ai.request.model": name}
        attributes = {
            **labels,
            "gen_ai.conversation.id": ctx.conversation_id,
            "agentrt.attempt": 1,
            "agentrt.purpose": request.purpose,
        }
        with self.tracer.start_as_current_span(f"chat {name}", kind=SpanKind.CLIENT, attributes=attributes) as span:
            response = await call_next(request)
            usage, totalled = response.usage, {**labels, "gen_ai.token.modality": "unknown"}
            span.set_attributes(
                {
                    "gen_ai.usage.input_tokens": usage.input_tokens,
                    "gen_ai.usage.output_tokens": usage.output_tokens,
                    "gen_ai.response.finish_reasons": (response.finish,),
                }
            )
            self.input_sizes.record(usage.input_tokens, labels)
            self.output_sizes.record(usage.output_tokens, labels)
            self.inputs.add(usage.input_tokens, totalled)
            self.outputs.add(usage.output_tokens, totalled)
            self.model_s.record(time.monotonic() - began, labels)
        return response

    async def tool(self, tool_call: Any, ctx: Any, call_next: Any) -> Any:
        began, labels = time.monotonic(), {"gen_ai.tool.name": tool_call.name, "gen_ai.tool.type": "function"}
        attributes = {
            **labels,
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.conversation.id": ctx.conversation_id,
            "gen_ai.tool.call.id": tool_call.id,
        }
        with self.tracer.start_as_current_span(f"execute_tool {tool_call.name}", attributes=attributes) as span:
            result = await call_next(tool_call)
            span.set_attribute("agentrt.tool.outcome", result.outcome)
            self.tool_s.record(time.monotonic() - began, labels)
        return result


def agent(**options: Any) -> Agent:
    def step(request: Request) -> Any:
        model.requests.clear()
        done = sum(message.role == "tool" for message in request.messages)
        return call("lookup", key=f"key {done}", size=32) if done < W1.script.turns else WORD * W1.script.deltas

    model = ScriptedModel(step)
    return Agent(model, tools=TOOLS, config={"system_prompt": SYSTEM}, **options)


async def cost(subject: Agent | ByHand) -> float:
    gc.collect(1)
    start = time.process_time()
    for _ in range(RUNS):
        if (await subject.run(PROMPT)).output != WORD * W1.script.deltas:
            sys.exit("wrong answer")
    return (time.process_time() - start) / RUNS / W1.units * 1e6


async def main() -> None:
    ours, theirs = Backend(), Backend()
    cases: dict[str, Agent | ByHand] = {
        "no tracing": agent(),
        "by hand": ByHand(theirs),
        "`Tracing`": agent(observers=[Tracing(tracer_provider=ours.tracers, meter_provider=ours.meters)]),
        "`Tracing` with no SDK": agent(observers=[Tracing()]),
    }
    for case in cases.values():
        await cost(case)
    if ours.shape() != theirs.shape():
        sys.exit("the two sides do not make the same spans and metrics")
    # Each sample takes every case, in a new order, so that the machine's load falls on all alike.
    samples = [{n: await cost(cases[n]) for n in random.sample([*cases], len(cases))} for _ in range(SAMPLES)]
    added = {name: [sample[name] - sample["no tracing"] for sample in samples] for name in cases}

    header("Tracing", "what", "CPU µs/turn", "added")
    for name in cases:
        row(name, figure(median(sample[name] for sample in samples)), figure(median(added[name])))
    low, ratio, high = quantiles(a / b for a, b in zip(added["`Tracing`"], added["by hand"], strict=True))
    print(f"\n`Tracing` adds {ratio:.2f}x what the hand-written code adds (quartiles {low:.2f} and {high:.2f}).")
    if ratio > LIMIT:
        sys.exit(f"that is over the limit of {LIMIT}x")


if __name__ == "__main__":
    asyncio.run(main())
