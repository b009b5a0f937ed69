"""Token counts."""

from __future__ import annotations

from attrs import frozen

from agentrt.core.errors import ConfigError
from agentrt.core.value import Value

BYTES_PER_TOKEN = 4
"""How many bytes of UTF-8 text an estimate counts as one token."""


@frozen(slots=False, eq=False, repr=False)  # Without slots, it is built and checked faster.
class Usage(Value):
    """What one attempt used, or a sum made with `+`. A count that is not an int, 0 or more, is a `ConfigError`."""

    input_tokens: int = 0
    """The whole prompt, cache reads and writes included."""
    cached_tokens: int = 0
    """The part of `input_tokens` that was read from the provider's prompt cache."""
    cache_write_tokens: int = 0
    """The part of `input_tokens` that was written to the provider's prompt cache."""
    output_tokens: int = 0
    """All that the model wrote, reasoning included."""
    searches: int = 0
    """The web searches that the host bills for."""
    file_searches: int = 0
    """The same for searches of files."""
    audio_tokens: int = 0
    """The part of `input_tokens` that is audio, where the host says so."""
    cached_audio_tokens: int = 0
    """The part of `audio_tokens` that is among `cached_tokens` too."""
    image_tokens: int = 0
    """The part of `output_tokens` that is images, where the host says so."""
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is kept for an hour."""

    def __attrs_post_init__(self) -> None:
        for count in vars(self).values():
            if type(count) is not int or count < 0:
                raise ConfigError(f"a count in Usage must be an int, 0 or more, not {count!r}")

    def __add__(self, other: Usage) -> Usage:
        if self is NO_USAGE:
            return other
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
            self.searches + other.searches,
            self.file_searches + other.file_searches,
            self.audio_tokens + other.audio_tokens,
            self.cached_audio_tokens + other.cached_audio_tokens,
            self.image_tokens + other.image_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
        )


NO_USAGE = Usage()
"""Every count at zero: nothing was used, or nothing was reported."""
