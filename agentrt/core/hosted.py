"""Tools that a model's host runs, and what they leave in a reply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeAlias

from attrs import field, frozen

from agentrt.core.errors import ConfigError
from agentrt.core.fields import Checked, function, setting
from agentrt.core.value import Value

HostedKind: TypeAlias = Literal[
    "web_search", "web_fetch", "code_execution", "file_search", "image_generation", "mcp", "tool_search", "other"
]
"""What a hosted call did, in the same words for every host."""


@frozen(kw_only=True, eq=False, repr=False)
class Hosted(Checked):
    """The base of `WebSearch` and the other tools that a host runs itself. They go in `tools=` beside functions."""

    kind: ClassVar[HostedKind] = "other"
    """What its calls are reported as."""
    fallback: Callable[..., Any] | None = setting(function, None)
    """A function or a `Tool` to offer a model that cannot have this tool. Without one, that is a `ConfigError`."""

    @property
    def restrictions(self) -> dict[str, list[str]]:
        """The options that limit what it may reach, by name. Its fallback is called with them."""
        return {}

    @property
    def most_uses(self) -> int | None:
        """How often one attempt may use it, if that is bounded."""
        return None


@frozen(eq=False, repr=False)
class HostedCall(Value):
    """A tool call that the host ran while it wrote a reply."""

    kind: HostedKind
    """What it did."""
    input: dict[str, Any] = field(factory=dict, repr=False, hash=False)
    """What the host says of its input, such as a `query` or `code`. The keys are the host's own."""


@frozen(eq=False, repr=False)
class Citation(Value):
    """A source for a stretch of a reply's text. Its URL and title come from the web or from a file: trust neither."""

    url: str | None = field(default=None, repr=False)
    """Where the source is, or `None` for a file. It may have any scheme, so make a link only from `link`."""
    title: str | None = field(default=None, repr=False)
    """The page's title or the file's name, if the host gave one."""
    start: int | None = None
    """Where the stretch begins in `.text`, in characters, or `None` if that is not known."""
    end: int | None = None
    """Where it ends, so that it is `text[start:end]`."""

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.url, str | None) and isinstance(self.title, str | None)):
            raise ConfigError("a Citation's url and title must be text")

    @property
    def link(self) -> str | None:
        """The URL if it is safe to make a link of: `http` or `https`, with no space or control character."""
        url = self.url or ""
        is_web = url.lower().startswith(("http://", "https://"))
        return url if is_web and url.isprintable() and " " not in url else None

    def within(self, length: int) -> Citation:
        """This citation, without its offsets unless they are a stretch of a text of that length."""
        if type(self.start) is int and type(self.end) is int and 0 <= self.start < self.end <= length:
            return self
        return Citation(self.url, self.title)

    def shifted(self, by: int) -> Citation:
        """This citation, for a text that has so many more characters at its start."""
        if self.start is None or self.end is None:
            return self
        return Citation(self.url, self.title, self.start + by, self.end + by)
