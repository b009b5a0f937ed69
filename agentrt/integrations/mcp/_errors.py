"""The errors for a server's failures."""

from agentrt import AgentError


class MCPServerError(AgentError):
    """An MCP server could not be started, reached or listed. For a child process, the text ends with its stderr."""


class Fault(Exception):
    """A failure whose text is fit for a model: it holds no address, header or log line."""


class NotRun(Fault):
    """The request was never sent, or the server turned it away."""


def excerpt(text: str, limit: int = 300) -> str:
    """A server's words as one short line without control characters."""
    printable = "".join(character if character.isprintable() else " " for character in text[:limit])
    line = " ".join(printable.split())
    return f"{line}..." if len(text) > limit else line
