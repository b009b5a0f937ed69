"""Exit codes."""

from enum import IntEnum


class Status(IntEnum):
    OK = 0
    ERROR = 1
    MISTAKE = 2
    INCOMPLETE = 3
    AWAITING_APPROVAL = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141
