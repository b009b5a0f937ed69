"""Events in, spans and metrics out.

An observer is called in the context of the work, so a span that it makes current is the parent of whatever that work
starts. Content comes only from payload fields, which are `None` without capture.
"""

from __future__ import annotations

from contextlib import ExitStack
from contextvars import ContextVar
from functools import lru_cache
from time import time_ns

from attrs import asdict, frozen
from opentelemetry import context, metrics, trace
from opentelemetry.metrics import Histogram, MeterProvider
from opentelemetry.trace import SpanKind, StatusCode, Tracer, TracerProvider

from agentrt import ConfigError, Response, StopCause, Usage, events
from agentrt.integrations.otel import _content
from agentrt.integrations.otel._metrics import Attributes, Instruments

_PROVIDERS = {"azure": "azure.ai.openai", "google": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}
_NOTED = (
    events.RetryScheduled,
    events.FallbackUsed,
    events.RateLimited,
    events.CacheHit,
    events.ReplyReissued,
    events.OutputRejected,
    events.HistoryCompacted,
    events.CompactionFailed,
    events.ApprovalRequested,
    events.ApprovalAnswered,
    events.WrapUpStarted,
    events.HandedOff,
    events.PromptCacheMissed,
    events.ResultShortened,
    events.ResultSentWhole,
)
_UNREPORTED = Usage()

# A run's state lives in its task's context: it goes when the task does, and every `Tracing` finds the same one.
_current_run: ContextVar[_Run | None] = ContextVar("traced_run", default=None)


class Tracing:
    """An observer that makes OpenTelemetry spans and metrics for runs, attempts and tool calls.

    ```python
    agent = Agent(model, name="support", observers=[Tracing()])
    await agent.run("Where is order 1042?")  # The span "invoke_agent support", with one for each attempt and call.
    ```

    One instance serves any number of agents, and their sub-agents. Spans hold prompts, replies, arguments and results
    only if the agent's policy captures them.

    Args:
        tracer_provider: Where spans go. By default the global provider, which may be set later.
        meter_provider: The same for metrics.
    """

    def __init__(
        self, *, tracer_provider: TracerProvider | None = None, meter_provider: MeterProvider | None = None
    ) -> None:
        for name, given, kind in (
            ("tracer_provider", tracer_provider, TracerProvider),
            ("meter_provider", meter_provider, MeterProvider),
        ):
            if given is not None and not isinstance(given, kind):
                raise ConfigError(f"{name} must be an OpenTelemetry {kind.__name__}, not {type(given).__name__}")
        self._tracer = trace.get_tracer("agentrt", tracer_provider=tracer_provider)
        self._instruments = Instruments(metrics.get_meter("agentrt", meter_provider=meter_provider))

    def __call__(self, event: events.Event) -> None:
        """Take one event. The agent calls this, in the task that does the work."""
        run = _current_run.get()
        while run is not None and (run.ended or run.id != event.run_id):
            run = run.outer
        if run is None:
            if isinstance(event, events.RunStarted):
                _current_run.set(_Run(self._tracer, self._instruments, event))
        elif event.seq > run.seq:  # A sub-agent's event comes again from each ancestor.
            run.seq = event.seq
            run.take(event)


class _Operation:
    """A span that is current until it ends. `labels` are its few-valued attributes, which its metrics get too."""

    def __init__(
        self, tracer: Tracer, duration: Histogram, name: str, kind: SpanKind, labels: Attributes, more: Attributes
    ) -> None:
        self.labels = labels
        self._duration = duration
        self._began = time_ns()
        self._before = context.get_current()
        self.span = tracer.start_span(name, self._before, kind, {**labels, **more}, start_time=self._began)
        self.context = trace.set_span_in_context(self.span, self._before)
        context.attach(self.context)

    def end(self, attributes: Attributes, error: str | None, message: str | None = None) -> None:
        """End the span and record its duration. `error` is its `error.type`, and `message` describes that."""
        # Middleware may have left this context already, or entered it in another task, so a token cannot undo it.
        if context.get_current() is self.context:
            context.attach(self._before)
        labels = self.labels
        now = max(time_ns(), self._began)
        try:
            self.span.set_attributes(attributes)
            if error is not None:
                labels = {**labels, "error.type": error}
                self.span.set_attribute("error.type", error)
                description = None if message is None else _content.encodable(message)
                self.span.set_status(StatusCode.ERROR, description)
            self._duration.record((now - self._began) / 1e9, labels, self.context)
        finally:
            self.span.end(now)


class _Run:
    """The open spans of one run, from its `RunStarted` to its terminal event."""

    def __init__(self, tracer: Tracer, instruments: Instruments, event: events.RunStarted) -> None:
        self.id = event.run_id
        self.seq = event.seq
        """That of the last event taken."""
        self.ended = False
        self.outer = _current_run.get()
        """The run in whose context this one began, such as a sub-agent's parent."""
        while self.outer is not None and self.outer.ended:  # Runs that start each other must not pile up.
            self.outer = self.outer.outer
        self._tracer = tracer
        self._instruments = instruments
        self._conversation = event.conversation_id
        self._agent: Attributes = {"gen_ai.agent.name": event.agent} if event.agent else {}
        self._open: dict[int | str, _Operation] = {}
        """Attempts by number, and tool calls by id."""
        more: Attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.conversation.id": event.conversation_id,
            "agentrt.run.id": event.run_id,
            "agentrt.run.resumed": event.resumed,
        }
        if event.tenant is not None:
            more["agentrt.tenant"] = event.tenant
        name = f"invoke_agent {event.agent}" if event.agent else "invoke_agent"
        self._operation = _Operation(tracer, instruments.run_duration, name, SpanKind.INTERNAL, self._agent, more)

    def take(self, event: events.Event) -> None:
        if isinstance(event, events.ModelStarted):
            self._start_attempt(event)
        elif isinstance(event, events.ModelCompleted):
            self._end_attempt(event)
        elif isinstance(event, events.ToolStarted):
            self._start_tool(event)
        elif isinstance(event, events.ToolCompleted):
            self._end_tool(event)
        elif isinstance(event, events.HostedToolUsed):
            self._note_hosted_call(event)
        elif isinstance(event, events.RunCompleted | events.RunFailed):
            self._end(event)
        elif isinstance(event, _NOTED):
            self._operation.span.add_event(f"agentrt.{type(event).__name__}", _fields(event))

    def _start_attempt(self, event: events.ModelStarted) -> None:
        model = _describe_model(event.provider, event.server, event.model)
        more: Attributes = {
            "gen_ai.conversation.id": self._conversation,
            "agentrt.attempt": event.attempt,
            "agentrt.purpose": event.purpose,
        }
        if event.max_tokens is not None:
            more["gen_ai.request.max_tokens"] = event.max_tokens
        duration = self._instruments.attempt_duration
        attempt = _Operation(self._tracer, duration, model.name, SpanKind.CLIENT, model.labels, more)
        self._open[event.attempt] = attempt
        if event.request is not None and attempt.span.is_recording():
            attempt.span.set_attributes(_content.of_request(event.request))

    def _end_attempt(self, event: events.ModelCompleted) -> None:
        if (attempt := self._open.pop(event.attempt, None)) is None:
            return
        usage = event.usage
        attributes = _spend(usage, event.cost_usd)
        error = event.error
        if event.status is not None and event.status >= 400:  # A lower status says nothing of the failure.
            error = str(event.status)
        try:
            attributes["gen_ai.response.finish_reasons"] = (_content.finish_reason(event.finish or "error"),)
            if usage.cached_tokens:
                attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cached_tokens
            if usage.cache_write_tokens:
                attributes["gen_ai.usage.cache_creation.input_tokens"] = usage.cache_write_tokens
            if event.estimated:
                attributes["agentrt.usage.estimated"] = True
            if event.request_id is not None:
                attributes["gen_ai.response.id"] = event.request_id
            if event.response is not None and attempt.span.is_recording():
                attributes["gen_ai.output.messages"] = _content.of_response(event.response)
            # The conventions keep a client's own counts out of the metrics.
            reported = _UNREPORTED if event.estimated else usage
            self._instruments.count(reported, attempt.labels, error, attempt.context)
        finally:
            attempt.end(attributes, error, event.message)

    def _start_tool(self, event: events.ToolStarted) -> None:
        name = event.name or "_OTHER"  # An invented name is payload, and has no bound on its values.
        labels: Attributes = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function", **self._agent}
        more: Attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.conversation.id": self._conversation,
            "gen_ai.tool.call.id": event.call_id,
        }
        if event.arguments is not None:
            more["gen_ai.tool.call.arguments"] = _content.dumps(event.arguments)
        if event.requested_name and event.requested_name != name:
            more["agentrt.tool.requested_name"] = _content.encodable(event.requested_name)
        self._open[event.call_id] = _Operation(
            self._tracer, self._instruments.tool_duration, f"execute_tool {name}", SpanKind.INTERNAL, labels, more
        )

    def _note_hosted_call(self, event: events.HostedToolUsed) -> None:
        """A span under the attempt's. It has no length or metric, since hosts do not say how long a call took."""
        attributes: Attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.conversation.id": self._conversation,
            "gen_ai.tool.name": event.kind,
            "gen_ai.tool.type": "datastore" if event.kind == "file_search" else "extension",
            **self._agent,
        }
        if event.input is not None:
            attributes["gen_ai.tool.call.arguments"] = _content.dumps(event.input)
        attempt = self._open.get(event.attempt, self._operation)
        self._tracer.start_span(f"execute_tool {event.kind}", attempt.context, SpanKind.INTERNAL, attributes).end()

    def _end_tool(self, event: events.ToolCompleted) -> None:
        if (call := self._open.pop(event.call_id, None)) is None:
            return
        attributes: Attributes = {"agentrt.tool.outcome": event.outcome}
        if event.outcome not in ("ok", "finished", "paused"):
            call.end(attributes, event.error or event.outcome, event.result)
            return
        if event.result is not None:
            attributes["gen_ai.tool.call.result"] = _content.encodable(event.result)
        call.end(attributes, None)

    def _end(self, event: events.RunCompleted | events.RunFailed) -> None:
        self.ended = True
        attributes = _spend(event.usage, event.cost_usd)
        attributes["agentrt.run.turns"] = event.turns
        error = None
        message = None
        if isinstance(event, events.RunFailed):
            cause = StopCause.FAILED
            error = event.error
            message = event.message
        else:
            cause = event.stop_cause
            if event.text:
                attributes["gen_ai.output.messages"] = _content.of_response(Response(event.text))
        attributes["agentrt.run.stop_cause"] = cause.value
        self._operation.labels = {**self._agent, "agentrt.run.stop_cause": cause.value}
        with ExitStack() as stack:  # Every span ends, even if a processor raises.
            stack.callback(self._operation.end, attributes, error, message)
            for stray in self._open.values():  # Work that outlives its run sends no more events.
                stack.callback(stray.end, {}, "abandoned")
            self._open.clear()


@frozen
class _ModelSpan:
    """What the spans of all attempts on one model have in common."""

    name: str
    labels: Attributes


@lru_cache(maxsize=256)
def _describe_model(provider: str | None, server: str | None, model: str) -> _ModelSpan:
    operation = "generate_content" if provider == "google" else "chat"
    labels: Attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider) if provider else "unknown",
        "gen_ai.request.model": model,
    }
    address, _, port = (server or "").rpartition(":")
    if address and port.isdecimal():
        labels |= {"server.address": address.strip("[]"), "server.port": int(port)}
    return _ModelSpan(f"{operation} {model}", labels)


def _spend(usage: Usage, cost_usd: float | None) -> Attributes:
    attributes: Attributes = {}
    if usage.input_tokens or usage.output_tokens:
        attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
        attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
    if usage.searches:
        attributes["agentrt.usage.searches"] = usage.searches
    if usage.file_searches:
        attributes["agentrt.usage.file_searches"] = usage.file_searches
    if cost_usd is not None:
        attributes["agentrt.cost_usd"] = cost_usd
    return attributes


def _fields(event: events.Event) -> Attributes:
    """An event's own fields, as far as they are plain values."""
    attributes: Attributes = {}
    for name, value in asdict(event, recurse=False).items():
        if name in ("run_id", "parent_run_id", "seq", "time"):
            continue
        if isinstance(value, StopCause):
            attributes[name] = value.value
        elif isinstance(value, str):
            attributes[name] = _content.encodable(value)
        elif isinstance(value, int | float):
            attributes[name] = value
    return attributes
