"""The instruments, with the units and buckets that the conventions advise."""

from collections.abc import Sequence

from opentelemetry.context import Context
from opentelemetry.metrics import Counter, Histogram, Meter
from opentelemetry.util.types import AttributeValue

from agentrt import Usage

Attributes = dict[str, AttributeValue]

_CALL_SECONDS = [0.01 * 2**power for power in range(14)]
_RUN_SECONDS = [0.1 * 2**power for power in range(13)]
_TOKENS = [4**power for power in range(14)]


class Instruments:
    """The histograms and counters of one `Tracing`."""

    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, description: str, buckets: Sequence[float]) -> Histogram:
            return meter.create_histogram(
                f"gen_ai.{name}", unit, description, explicit_bucket_boundaries_advisory=buckets
            )

        def counter(name: str, description: str) -> Counter:
            return meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}", description)

        self.run_duration = histogram("invoke_agent.duration", "s", "Duration of a run.", _RUN_SECONDS)
        self.attempt_duration = histogram(
            "client.inference.duration", "s", "Duration of a model request.", _CALL_SECONDS
        )
        self.tool_duration = histogram("execute_tool.duration", "s", "Duration of a tool call.", _CALL_SECONDS)
        self._input_sizes = histogram(
            "client.inference.operation.input_tokens", "{token}", "Input tokens of one request.", _TOKENS
        )
        self._output_sizes = histogram(
            "client.inference.operation.output_tokens", "{token}", "Output tokens of one request.", _TOKENS
        )
        self._input = counter("input_tokens", "Input tokens, cached ones included.")
        self._output = counter("output_tokens", "Output tokens, reasoning included.")
        self._cache_read = counter("cache_read.input_tokens", "Input tokens read from the provider's cache.")
        self._cache_write = counter("cache_write.input_tokens", "Input tokens written to the provider's cache.")

    def count(self, usage: Usage, labels: Attributes, error: str | None, context: Context) -> None:
        """Record the tokens of one attempt."""
        sized = labels if error is None else {**labels, "error.type": error}
        self._input_sizes.record(usage.input_tokens, sized, context)
        self._output_sizes.record(usage.output_tokens, sized, context)
        totalled = {**labels, "gen_ai.token.modality": "unknown"}  # A `Usage` does not tell text from images.
        for counter, amount in (
            (self._input, usage.input_tokens),
            (self._output, usage.output_tokens),
            (self._cache_read, usage.cached_tokens),
            (self._cache_write, usage.cache_write_tokens),
        ):
            if amount > 0:
                counter.add(amount, totalled, context)
