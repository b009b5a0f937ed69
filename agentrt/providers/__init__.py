"""Models, and what it takes to write one."""

from agentrt.core.request import Model, Sink
from agentrt.providers.chat import OpenAIChat

__all__ = ["Model", "OpenAIChat", "Sink"]
