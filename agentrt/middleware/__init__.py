"""The types for writing layers, guards and meters."""

from agentrt.core.context import CallNext, CallTool, Claim, Guard, Layer, Meter, ToolLayer
from agentrt.core.entries import Spend

__all__ = ["CallNext", "CallTool", "Claim", "Guard", "Layer", "Meter", "Spend", "ToolLayer"]
