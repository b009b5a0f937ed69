"""The built-in layers, and the types for annotating your own. `agentrt.extend` has all that they are written with."""

from agentrt.entries import Spend
from agentrt.extend import (
    CallNext,
    CallTool,
    Claim,
    Guard,
    Layer,
    Meter,
    ResponseCache,
    SharedMeter,
    ToolCallMeter,
    ToolLayer,
)
from agentrt.middleware.bad_calls import BadCallRecovery
from agentrt.middleware.cache.layer import Cache
from agentrt.middleware.cache.memory import MemoryCache
from agentrt.middleware.compaction.layer import Compaction
from agentrt.middleware.empty import EmptyReplyRecovery
from agentrt.middleware.fallback import Fallback
from agentrt.middleware.output import OutputValidation
from agentrt.middleware.rate_limit import RateLimiter
from agentrt.middleware.refusals import RefusalRecovery
from agentrt.middleware.retry import Retry

__all__ = [
    "BadCallRecovery",
    "Cache",
    "CallNext",
    "CallTool",
    "Claim",
    "Compaction",
    "EmptyReplyRecovery",
    "Fallback",
    "Guard",
    "Layer",
    "MemoryCache",
    "Meter",
    "OutputValidation",
    "RateLimiter",
    "RefusalRecovery",
    "ResponseCache",
    "Retry",
    "SharedMeter",
    "Spend",
    "ToolCallMeter",
    "ToolLayer",
]
