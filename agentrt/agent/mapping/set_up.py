"""Errors that no item is to blame for: a bad key, no credit, an unknown model, a broken store."""

from __future__ import annotations

import re

from agentrt.context.layers import CallTool
from agentrt.context.run import RunContext
from agentrt.core.errors import ConfigError, ModelError, StoreError
from agentrt.core.messages import ToolCall, ToolResult

_STATUSES = (401, 402, 403, 404, 429)
"""When such an error is not worth a retry, it is about the key, the credit or the model's name."""


def is_about_set_up(error: BaseException) -> bool:
    """Whether the error would come for any item."""
    if not isinstance(error, ModelError):
        # A `ConfigError` before a run begins is about the item's prompt, since the job has checked all else.
        return isinstance(error, StoreError) or (isinstance(error, ConfigError) and error.partial is not None)
    if error.causes:
        return all(is_about_set_up(cause) for cause in error.causes)
    if error.retryable or error.prompt_refused:
        return False
    if error.status == 400:  # So Gemini answers a bad key, and Anthropic an account without credit.
        from agentrt.providers.wordings import SPENT_QUOTA

        return re.search(f"api.?key|{SPENT_QUOTA}", str(error), re.IGNORECASE) is not None
    return error.status in _STATUSES


async def fail_with_sub_agent(call: ToolCall, ctx: RunContext, call_next: CallTool) -> ToolResult:
    """A tool layer that fails the item if a sub-agent's model is badly set up.

    Otherwise the model would be told, and each item would pay for an answer without the sub-agent and keep it.
    """
    result = await call_next(call)
    cause = None if result.exception is None else result.exception.__cause__
    if isinstance(cause, ModelError) and is_about_set_up(cause) and _is_sub_agents(call, ctx):
        raise cause
    return result


def _is_sub_agents(call: ToolCall, ctx: RunContext) -> bool:
    return any(state.call.id == call.id and state.child_entries for state in ctx.transcript.open_calls)
