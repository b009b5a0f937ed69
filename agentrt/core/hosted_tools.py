"""The hosted tools, with the options that hosts share. Imported on first use."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from attrs import frozen

from agentrt.core.errors import ConfigError
from agentrt.core.fields import integer, one_of, setting
from agentrt.core.hosted import Hosted, HostedKind

_DOMAIN = re.compile(r"[^\s/:@*,]+\.[^\s/:@*,]+")
_PLACES = ("city", "region", "country", "timezone")


def _texts(value: Any) -> tuple[str, ...]:
    """An empty list is refused, since a host would take it for no restriction."""
    if (
        isinstance(value, list | tuple | set | frozenset)
        and value
        and all(isinstance(each, str) and each for each in value)
    ):
        return tuple(value) if isinstance(value, Sequence) else tuple(sorted(value))
    raise ValueError("a list of at least one text")


def _domains(value: Any) -> tuple[str, ...]:
    domains = _texts(value)
    if not all(map(_DOMAIN.fullmatch, domains)):
        raise ValueError('a list of domains such as "example.com", with no scheme, path or wildcard')
    return domains


def _location(value: Any) -> dict[str, str]:
    if isinstance(value, Mapping) and value and all(key in _PLACES and isinstance(value[key], str) for key in value):
        return dict(value)
    raise ValueError(f"a mapping with text for some of {', '.join(_PLACES)}")


def _json_object(value: Any) -> dict[str, Any]:
    try:
        copy = json.loads(json.dumps(dict(value) if isinstance(value, Mapping) else None, allow_nan=False))
    except (TypeError, ValueError):
        copy = None
    if not copy:
        raise ValueError("a JSON object that is not empty")
    return dict(copy)


@frozen(kw_only=True, eq=False, repr=False)
class _WebTool(Hosted):
    allowed_domains: Sequence[str] | None = setting(_domains, None)
    """Only these domains and their subdomains are used. A host that cannot promise that does not get the tool."""
    blocked_domains: Sequence[str] | None = setting(_domains, None)
    """These are never used, under the same rule. Give at most one of the two lists."""
    max_uses: int | None = setting(integer(1), None)
    """The most uses in one attempt, under the same rule."""

    @property
    def restrictions(self) -> dict[str, list[str]]:
        """Its list of domains, if it has one."""
        lists = {"allowed_domains": self.allowed_domains, "blocked_domains": self.blocked_domains}
        return {name: list(domains) for name, domains in lists.items() if domains}

    @property
    def most_uses(self) -> int | None:
        """Its `max_uses`."""
        return self.max_uses

    def __attrs_post_init__(self) -> None:
        if self.allowed_domains and self.blocked_domains:
            raise ConfigError(f"{type(self).__name__} takes allowed_domains or blocked_domains, not both")


@frozen(kw_only=True, eq=False, repr=False)
class WebSearch(_WebTool):
    """The host searches the web, and the reply cites what it used. Each search has a fee.

    ```python
    from agentrt.tools import WebSearch

    agent = Agent(model, tools=[WebSearch(allowed_domains=["python.org"])])
    result = await agent.run("What is new in Python?")
    print([citation.link for citation in result.citations])
    ```
    """

    kind: ClassVar[HostedKind] = "web_search"
    """What its calls are reported as."""
    user_location: Mapping[str, str] | None = setting(_location, None, payload=True)
    """Roughly where the user is: any of `city`, `region`, `country` (two letters) and `timezone`."""


@frozen(kw_only=True, eq=False, repr=False)
class WebFetch(_WebTool):
    """The host reads the pages whose URLs are in the conversation."""

    kind: ClassVar[HostedKind] = "web_fetch"
    """What its calls are reported as."""


@frozen(kw_only=True, eq=False, repr=False)
class CodeExecution(Hosted):
    """The model writes code, and the host runs it in its own sandbox."""

    kind: ClassVar[HostedKind] = "code_execution"
    """What its calls are reported as."""


@frozen(eq=False, repr=False)
class FileSearch(Hosted):
    """The host searches files that you have already put in its stores."""

    kind: ClassVar[HostedKind] = "file_search"
    """What its calls are reported as."""
    stores: Sequence[str] = setting(_texts)
    """The ids of OpenAI's vector stores, the names of Gemini's stores, or both. Each host gets its own."""
    max_results: int | None = setting(integer(1), None)
    """The most passages that one search gives."""


@frozen(kw_only=True, eq=False, repr=False)
class ImageGeneration(Hosted):
    """The model can make images. They are in the reply's and the result's `media`."""

    kind: ClassVar[HostedKind] = "image_generation"
    """What its calls are reported as."""
    aspect_ratio: str | None = setting(one_of("1:1", "3:2", "2:3"), None)
    """The width to the height: `"1:1"`, `"3:2"` or `"2:3"`. By default the model chooses."""


@frozen(eq=False, repr=False)
class HostedTool(Hosted):
    """Any other tool of a host, in that host's own JSON. Only models of its dialect can have it.

    ```python
    from agentrt.tools import HostedTool

    maps = HostedTool("gemini", {"googleMaps": {}})
    ```
    """

    dialect: str = setting(one_of("chat", "responses", "anthropic", "gemini"))
    """`"chat"`, `"responses"`, `"anthropic"` or `"gemini"`."""
    spec: Mapping[str, Any] = setting(_json_object, payload=True)
    """One item of the request's `tools`, which is sent as it is."""
