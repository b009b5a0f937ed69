"""An asyncio agent runtime: one small loop, typed events, and middleware round each model call."""

from typing import TYPE_CHECKING

from agentrt._util.imports import on_first_use
from agentrt.agent.agent import Agent
from agentrt.context.result import RunResult
from agentrt.context.run import RunContext
from agentrt.context.tool import ToolContext
from agentrt.core.approvals import Answer, Approve, Deny, PendingCall
from agentrt.core.caching import CachePolicy, ResponseCache
from agentrt.core.capture import PayloadCapture
from agentrt.core.entries import Record
from agentrt.core.errors import (
    AgentError,
    CapReached,
    ConfigError,
    ContextOverflow,
    ConversationBusy,
    EmptyResponse,
    IncompleteRun,
    InvalidToolArgs,
    LimitExceeded,
    ModelError,
    StoreError,
    StructuredOutputError,
    UnknownTool,
)
from agentrt.core.hosted import Citation
from agentrt.core.media import PDF, Audio, Document, Image, Video
from agentrt.core.messages import Note, Prompt, Response, ToolCall, ToolResult, UserMessage
from agentrt.core.prices import Prices
from agentrt.core.request import Effort, Request
from agentrt.core.tool import FinishRun, Tool, ToolError
from agentrt.core.usage import Usage
from agentrt.core.verdicts import Refuse, Stop, StopCause, WrapUp
from agentrt.history.conversation import Conversation
from agentrt.runtime.handle import RunHandle
from agentrt.schema.formats import ResponseFormat
from agentrt.settings.config import COMPACT_FRACTION, AgentConfig
from agentrt.settings.policy import (
    FallbackPolicy,
    InvalidArgsPolicy,
    RetryPolicy,
    Rewrite,
    RunLimits,
    RunPolicy,
    UnknownToolPolicy,
)
from agentrt.tools.function import tool
from agentrt.tools.toolset import Toolset

if TYPE_CHECKING:
    from agentrt.agent.file import AgentFile, MCPServerSettings
    from agentrt.agent.mapping.job import MapJob
    from agentrt.agent.mapping.outcome import MapOutcome
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "agentrt.agent.file": ["AgentFile", "MCPServerSettings"],
            "agentrt.agent.mapping.job": ["MapJob"],
            "agentrt.agent.mapping.outcome": ["MapOutcome"],
        },
    )

__all__ = [
    "COMPACT_FRACTION",
    "PDF",
    "Agent",
    "AgentConfig",
    "AgentError",
    "AgentFile",
    "Answer",
    "Approve",
    "Audio",
    "CachePolicy",
    "CapReached",
    "Citation",
    "ConfigError",
    "ContextOverflow",
    "Conversation",
    "ConversationBusy",
    "Deny",
    "Document",
    "Effort",
    "EmptyResponse",
    "FallbackPolicy",
    "FinishRun",
    "Image",
    "IncompleteRun",
    "InvalidArgsPolicy",
    "InvalidToolArgs",
    "LimitExceeded",
    "MCPServerSettings",
    "MapJob",
    "MapOutcome",
    "ModelError",
    "Note",
    "PayloadCapture",
    "PendingCall",
    "Prices",
    "Prompt",
    "Record",
    "Refuse",
    "Request",
    "Response",
    "ResponseCache",
    "ResponseFormat",
    "RetryPolicy",
    "Rewrite",
    "RunContext",
    "RunHandle",
    "RunLimits",
    "RunPolicy",
    "RunResult",
    "Stop",
    "StopCause",
    "StoreError",
    "StructuredOutputError",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "Toolset",
    "UnknownTool",
    "UnknownToolPolicy",
    "Usage",
    "UserMessage",
    "Video",
    "WrapUp",
    "tool",
]
