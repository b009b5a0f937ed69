"""No compaction removes a pinned note, so a tool that pins one must keep it within the model's window."""

from __future__ import annotations

from typing import Any

from agentrt.context.run import RunContext
from agentrt.core.request import Model


def known_window(ctx: RunContext) -> int | None:
    """The window of the active agent's model in tokens, if that or its profile gives one."""
    run: Any = ctx  # The blueprint belongs to the runtime, which this package cannot import.
    return window_of(run.blueprint.model)


def window_of(model: Model) -> int | None:
    """The model's window in tokens, if it or its profile gives one."""
    profile = getattr(model, "profile", None)
    window: int | None = model.context_window or getattr(profile, "context_window", None)
    return window
