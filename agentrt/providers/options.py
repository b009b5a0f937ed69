"""The keywords that every built-in model takes, with their checks and defaults."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from agentrt.core import fields
from agentrt.core.fields import checked, instance
from agentrt.core.prices import Pricing, pricing
from agentrt.providers.headers import Credential
from agentrt.providers.profile import Profile

if TYPE_CHECKING:
    import httpx


class ModelOptions(TypedDict, total=False):
    """The keywords that every built-in model takes. Leaving one out, or passing `None`, gives its default."""

    base_url: str | None
    """The URL that the dialect's path is added to. By default it is the host's."""
    api_key: Credential | None
    """A key, or an async function that gives a bearer token for each request. By default, the host's variable."""
    auth: httpx.Auth | None
    """Signs each request, in place of `api_key`."""
    profile: Mapping[str, Any] | None
    """Fields of `Profile`, which replace those from the table of profiles."""
    context_window: int | Literal["auto"] | None
    """In tokens, or `"auto"` for what the profile or a local server says. Setting it turns compaction on."""
    prices: Pricing | None
    """What tokens cost. By default, a public host's list prices, if the `prices` extra is installed."""
    stream: bool | None
    """Forces streaming on or off. By default a request streams if its deltas are read or its reply may be long."""
    first_token_timeout_s: float
    """Seconds until the model must produce something, which for an unstreamed reply is all of it. 300 by default."""
    idle_timeout_s: float
    """Seconds allowed between pieces of a reply. Pings do not count as pieces. 120 by default."""
    temperature: float | None
    """The sampling temperature. By default none is sent."""
    headers: Mapping[str, str] | None
    """Added to the default headers, or in place of those with the same name."""
    extra_body: Mapping[str, Any] | None
    """Merged into the request's JSON at every depth. A value of `None` removes a field."""
    http_client: httpx.AsyncClient | None
    """Your own client, in place of the shared pool. It is never closed for you."""


def _window(value: Any) -> Any:
    if value == "auto":
        return value
    try:
        return fields.integer(1)(value)
    except ValueError as error:
        raise ValueError(f'{error}, or "auto"') from None


def _from_httpx(name: str) -> fields.Check:
    """The check for an instance of that class of httpx's. Only a model that is given one needs to import httpx."""
    return lambda value: instance(getattr(import_module("httpx"), name), f"an httpx.{name}")(value)


def _url(value: Any) -> Any:
    if isinstance(value, str):
        return value
    return str(instance(import_module("httpx").URL, "a URL")(value))


_OPTIONS: dict[str, tuple[fields.Check, Any]] = {
    "base_url": (_url, None),
    "api_key": (instance(str | Callable, "text or an async function"), None),
    "auth": (_from_httpx("Auth"), None),
    "profile": (instance(Mapping, "a mapping of the facts to change"), {}),
    "context_window": (_window, None),
    "prices": (pricing, None),
    "stream": (fields.flag, None),
    "first_token_timeout_s": (fields.positive, 300),
    "idle_timeout_s": (fields.positive, 120),
    "temperature": (fields.number(0), None),
    "headers": (instance(Mapping, "a mapping"), {}),
    "extra_body": (instance(Mapping, "a mapping"), {}),
    "http_client": (_from_httpx("AsyncClient"), None),
}


def checked_options(owner: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Every option, with its default if it was not given."""
    hint = "max_tokens, effort, thinking and cache_lifetime go in AgentConfig; other fields in extra_body=."
    fields.check_keys(owner, options, _OPTIONS, hint)
    given = {}
    for key, (check, default) in _OPTIONS.items():
        if options.get(key) is None:
            given[key] = default
        else:
            given[key] = checked(key, check, options[key])
    fields.check_keys("profile", given["profile"], fields.settable(Profile))
    return given
