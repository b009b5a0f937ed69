"""How a server's failures are told."""

from agentrt import AgentError


class MCPServerError(AgentError):
    """An MCP server could not be started, reached or listed."""


class Fault(Exception):
    """A failure whose text is fit for a model: it holds no address, header or log line."""


class NotRun(Fault):
    """The request was never sent, or the server turned it away."""


def excerpt(text: str, limit: int = 300) -> str:
    """A server's words as one short line without control characters."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[:limit]).split())
    return f"{line}..." if len(text) > limit else line
