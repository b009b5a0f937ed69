"""Token counts."""

from __future__ import annotations

from attrs import frozen

from agentrt.core.errors import ConfigError

BYTES_PER_TOKEN = 4
"""For estimates."""


@frozen
class Usage:
    """`input_tokens` is the whole prompt, cache reads and writes included. `output_tokens` includes reasoning."""

    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0

    def __attrs_post_init__(self) -> None:
        for count in (self.input_tokens, self.cached_tokens, self.cache_write_tokens, self.output_tokens):
            if type(count) is not int or count < 0:
                raise ConfigError(f"a count in Usage must be an int, 0 or more, not {count!r}")

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
        )


NO_USAGE = Usage()
