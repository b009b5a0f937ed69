"""The tools of a Model Context Protocol server, as ordinary tools. The SDK is loaded when a client is opened."""

from agentrt.integrations.mcp._client import MCPClient
from agentrt.integrations.mcp._errors import MCPServerError

__all__ = ["MCPClient", "MCPServerError"]
