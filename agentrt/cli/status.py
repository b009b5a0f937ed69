"""Exit codes."""

from enum import IntEnum


class Status(IntEnum):
    """The code with which the command exits."""

    OK = 0
    """A whole answer, or nothing went wrong."""
    ERROR = 1
    """Something failed, such as a model, a store or an MCP server."""
    MISTAKE = 2
    """The command, the agent's file or the tools are wrong."""
    INCOMPLETE = 3
    """There is no whole answer: for `map`, to some item. For `check`, an answer is wrong."""
    AWAITING_APPROVAL = 4
    """A call waits for a decision, and there is no terminal to ask on."""
    INTERRUPTED = 130
    """A signal or a shutdown stopped the work. Shells use this code for Ctrl-C."""
    PIPE_CLOSED = 141
    """The reader closed the pipe. Shells use this code for SIGPIPE."""
