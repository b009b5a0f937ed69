"""What a layer, a guard or a meter is written with.

The built-in layers and guards import nothing of agentrt but this module, `agentrt.entries` and `agentrt.events`. So
any of them can be copied into an application and changed there.

```python
from agentrt.extend import TURN, CallNext, Request, Response, RunContext, request_tokens


async def report_size(request: Request, ctx: RunContext, call_next: CallNext) -> Response:
    if request.purpose == TURN:
        ctx.emit("prompt_size", request_tokens(request))
    return await call_next(request)
```
"""

from agentrt._util import imports, log
from agentrt._util.jsonio import json_in
from agentrt.context.budget import BUDGET_CAUSES
from agentrt.context.cache import OwnedCache
from agentrt.context.layers import CallNext, CallTool, Guard, Layer, ToolLayer
from agentrt.context.meters import Claim, Meter, SharedMeter, ToolCallMeter
from agentrt.context.run import RunContext
from agentrt.core.caching import CachePolicy, ResponseCache
from agentrt.core.compaction import SUMMARY, cut_position, result_size
from agentrt.core.errors import (
    ConfigError,
    ContextOverflow,
    EmptyResponse,
    LimitExceeded,
    ModelError,
    PromptChanged,
    StructuredOutputError,
)
from agentrt.core.fields import checked, instance, integer, optional, positive
from agentrt.core.hosted import Citation, Hosted, HostedCall
from agentrt.core.messages import (
    DATE,
    KeptOutput,
    Message,
    Note,
    Outcome,
    Response,
    ToolCall,
    ToolResult,
    UserMessage,
    new_call_id,
)
from agentrt.core.request import PLAIN_REPLY_TOKENS, TURN, AnswerFormat, Model, Request, Sink
from agentrt.core.tool import Tool, ToolError
from agentrt.core.usage import BYTES_PER_TOKEN, Usage
from agentrt.core.verdicts import Refuse, Stop, StopCause, Verdict, WrapUp
from agentrt.history.estimate import message_tokens, prompt_tokens, request_tokens, text_tokens
from agentrt.history.transcript import Transcript, checkpointed
from agentrt.schema.formats import ResponseFormat
from agentrt.schema.validate import Invalid
from agentrt.settings.config import COMPACT_FRACTION

__all__ = [
    "BUDGET_CAUSES",
    "BYTES_PER_TOKEN",
    "COMPACT_FRACTION",
    "DATE",
    "PLAIN_REPLY_TOKENS",
    "SUMMARY",
    "TURN",
    "AnswerFormat",
    "CachePolicy",
    "CallNext",
    "CallTool",
    "Citation",
    "Claim",
    "ConfigError",
    "ContextOverflow",
    "EmptyResponse",
    "Guard",
    "Hosted",
    "HostedCall",
    "Invalid",
    "KeptOutput",
    "Layer",
    "LimitExceeded",
    "Message",
    "Meter",
    "Model",
    "ModelError",
    "Note",
    "Outcome",
    "OwnedCache",
    "PromptChanged",
    "Refuse",
    "Request",
    "Response",
    "ResponseCache",
    "ResponseFormat",
    "RunContext",
    "SharedMeter",
    "Sink",
    "Stop",
    "StopCause",
    "StructuredOutputError",
    "Tool",
    "ToolCall",
    "ToolCallMeter",
    "ToolError",
    "ToolLayer",
    "ToolResult",
    "Transcript",
    "Usage",
    "UserMessage",
    "Verdict",
    "WrapUp",
    "checked",
    "checkpointed",
    "cut_position",
    "dump_reply",
    "instance",
    "integer",
    "json_in",
    "load_reply",
    "log_warning",
    "message_tokens",
    "new_call_id",
    "optional",
    "positive",
    "prompt_tokens",
    "request_tokens",
    "result_size",
    "text_tokens",
]

_CODEC = "agentrt.history.codec"
"""It is slow to import, so it is loaded on first use and off the event loop."""


async def dump_reply(reply: Response) -> bytes:
    """A reply as JSON, in the form in which stores keep it. It holds the reply's text, so treat it as payload."""
    codec = await imports.load(_CODEC)
    text: str = codec.dump_entry(reply)
    return text.encode()


async def load_reply(data: bytes) -> Response:
    """The reply that `dump_reply` wrote. Raises `ConfigError` for anything else."""
    codec = await imports.load(_CODEC)
    entry = codec.load_entry(data)
    if not isinstance(entry, Response):
        raise ConfigError(f"the data holds a {type(entry).__name__}, not a Response")
    return entry


def log_warning(event: str, error: BaseException | None = None, /, **fields: object) -> None:
    """Write a warning with these fields to agentrt's log.

    Of `error`, only the class and the files and lines of its traceback are logged, since its text may hold a payload.
    """
    log.warn(event, error, capture=False, **fields)
