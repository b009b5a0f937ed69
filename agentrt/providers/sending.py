"""How the transport tells an attempt that its request is on its way."""

from contextvars import ContextVar

from agentrt.core.request import Sink

current_sink: ContextVar[Sink | None] = ContextVar("current_sink", default=None)
"""The sink of the attempt that this task is sending."""
