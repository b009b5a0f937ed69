"""Ollama drops part of a prompt that is too long, and answers as if it had not."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from agentrt.core.errors import ContextOverflow
from agentrt.core.estimate import request_tokens
from agentrt.core.messages import Response
from agentrt.core.request import Request


async def refuse_cut_prompt(
    request: Request, response: Response, name: str, get_json: Callable[[str], Awaitable[Any]]
) -> None:
    """Raise `ContextOverflow` if the server read only part of the prompt."""
    read = response.usage.input_tokens
    if read and request_tokens(request) > max(2048, 4 * read):
        raise ContextOverflow(f"Ollama read only {read:,} tokens of the prompt: raise OLLAMA_CONTEXT_LENGTH.")
