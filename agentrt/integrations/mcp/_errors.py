"""The errors for a server's failures."""

import json
from typing import Any

from agentrt import AgentError, ToolError
from agentrt._util.json_size import MAX_VALUES

SENT_TOO_MANY_VALUES = f"it sent a message of more than {MAX_VALUES:,} JSON values"


class MCPServerError(AgentError):
    """An MCP server could not be started, reached or listed. For a child process, the text ends with its stderr."""


class Fault(Exception):
    """A failure whose text is fit for a model: it holds no address, header or log line."""


class NotRun(Fault):
    """The request was never sent, or the server turned it away."""


class SessionEnded(NotRun):
    """The server turned the request away because it does not know the session, so a new session may send it again."""


def check_encodable(arguments: dict[str, Any]) -> None:
    """Raise `ToolError` for arguments on which the SDK would fail, in the writer that all calls share."""
    try:
        json.dumps(arguments, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ToolError("The tool was not run: an argument holds half of a Unicode surrogate pair.") from None


def excerpt(text: str, limit: int = 300) -> str:
    """A server's words as one short line without control characters."""
    printable = "".join(character if character.isprintable() else " " for character in text[:limit])
    line = " ".join(printable.split())
    return f"{line}..." if len(text) > limit else line
