"""Spans and metrics by OpenTelemetry's GenAI semantic conventions: `Agent(..., observers=[Tracing()])`."""

try:
    import opentelemetry.trace  # noqa: F401
except ImportError as error:
    raise ImportError("tracing needs opentelemetry-api: install the extra agentrt[otel]") from error

from agentrt.integrations.otel._observer import Tracing

__all__ = ["Tracing"]
