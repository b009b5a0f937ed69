"""Functions as tools, running the calls that a model makes, and the built-in tools."""

from agentrt.tools.builtin.plan import plan
from agentrt.tools.builtin.recall import recall

__all__ = ["plan", "recall"]
