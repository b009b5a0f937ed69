"""Logs, through structlog.

They follow the application's structlog configuration if it has one, and otherwise go to the standard library's
`agentrt` logger if that has a handler. With neither, nothing is printed and structlog is not imported.
"""

import logging
import sys
import traceback
from typing import Any

_STANDARD = logging.getLogger("agentrt")


def warn(event: str, error: BaseException | None = None, *, capture: bool = False, **fields: Any) -> None:
    """Log a warning named `event`, with `fields`.

    Without `capture`, an exception is logged as its class, files and lines, since its text may hold a payload.
    """
    logger = _logger()
    if logger is None:
        return
    if error is not None:
        frames = traceback.walk_tb(error.__traceback__)
        fields["error"] = type(error).__name__
        fields["where"] = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames][-20:]
        if capture:
            fields["detail"] = str(error)
    logger.warning(event, **fields)


def _logger() -> Any:
    configured = "structlog" in sys.modules and sys.modules["structlog"].is_configured()
    if not configured and not (_STANDARD.hasHandlers() and _STANDARD.isEnabledFor(logging.WARNING)):
        return None
    import structlog

    if configured:
        return structlog.get_logger("agentrt")
    processors: Any = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.KeyValueRenderer(key_order=["event"]),
    ]
    return structlog.wrap_logger(_STANDARD, processors, structlog.stdlib.BoundLogger)
