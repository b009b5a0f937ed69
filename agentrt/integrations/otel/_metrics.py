"""The instruments, with the units and buckets that the conventions advise."""

from opentelemetry.context import Context
from opentelemetry.metrics import Meter
from opentelemetry.util.types import AttributeValue

from agentrt import Usage

Attributes = dict[str, AttributeValue]

_CALL_SECONDS = [0.01 * 2**power for power in range(14)]
_RUN_SECONDS = [0.1 * 2**power for power in range(13)]
_TOKENS = [4**power for power in range(14)]


class Instruments:
    def __init__(self, meter: Meter) -> None:
        self.run_duration, self.attempt_duration, self.tool_duration, self._input_sizes, self._output_sizes = (
            meter.create_histogram(f"gen_ai.{name}", unit, description, explicit_bucket_boundaries_advisory=buckets)
            for name, unit, description, buckets in (
                ("invoke_agent.duration", "s", "Duration of a run.", _RUN_SECONDS),
                ("client.inference.duration", "s", "Duration of a model request.", _CALL_SECONDS),
                ("execute_tool.duration", "s", "Duration of a tool call.", _CALL_SECONDS),
                ("client.inference.operation.input_tokens", "{token}", "Input tokens of one request.", _TOKENS),
                ("client.inference.operation.output_tokens", "{token}", "Output tokens of one request.", _TOKENS),
            )
        )
        self._totals = [
            meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}", description)
            for name, description in (
                ("input_tokens", "Input tokens, cached ones included."),
                ("output_tokens", "Output tokens, reasoning included."),
                ("cache_read.input_tokens", "Input tokens read from the provider's cache."),
                ("cache_write.input_tokens", "Input tokens written to the provider's cache."),
            )
        ]

    def count(self, usage: Usage, labels: Attributes, error: str | None, context: Context) -> None:
        sized = labels if error is None else {**labels, "error.type": error}
        self._input_sizes.record(usage.input_tokens, sized, context)
        self._output_sizes.record(usage.output_tokens, sized, context)
        totalled = {**labels, "gen_ai.token.modality": "unknown"}  # A `Usage` does not tell text from images.
        amounts = usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens
        for counter, amount in zip(self._totals, amounts, strict=True):
            if amount > 0:
                counter.add(amount, totalled, context)
