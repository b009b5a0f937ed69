"""Where a model is, and its key, from the arguments, the table of hosts and the environment.

A key from the environment goes only to its own host's URL.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, urlencode

from yarl import URL

from agentrt._util.text import nearest_first
from agentrt.core.errors import ConfigError
from agentrt.providers.hosts import HOSTS, Host
from agentrt.providers.profile import Profile

if TYPE_CHECKING:
    import httpx

_AZURE_VERSION = "2024-10-21"
_AZURE_VERSION_WITH_EFFORT = "2025-04-01-preview"  # The newest stable version does not know `reasoning_effort`.
_LEFT_AS_WRITTEN = "%/?:@!$&'()*+,;=[]"


class Endpoint(NamedTuple):
    """Where one model's requests go, and which credentials may go there."""

    host: str | None
    """Its name in `HOSTS`, or `None` for a server that is known only by its URL."""
    url: URL
    """The base URL, with any query that every request must have."""
    key_variables: tuple[str, ...] = ()
    """The environment variables whose key may be sent to this URL."""
    needs_key: bool = False
    """Whether a model with no credential is a `ConfigError`."""
    key_header: str | None = None
    """The header for the key, if it is not the dialect's own."""
    default_auth: Callable[[], httpx.Auth] | None = None
    """Makes what signs a request that has no other credential."""
    needs_version: bool = False
    """Whether Azure's `api-version` must be added to the query."""

    def key(self) -> str | None:
        """The first key that is set in `key_variables`."""
        for name in self.key_variables:
            if key := os.environ.get(name, "").strip():
                return key
        return None

    def url_of(self, path: str, sets_reasoning: bool) -> str:
        """The URL of a request to `path` under the base URL. The path may have a query of its own."""
        url = URL(self.bare + path, encoded=True).update_query(self.url.query)
        if self.needs_version:
            version = _AZURE_VERSION_WITH_EFFORT if sets_reasoning else _AZURE_VERSION
            url = url.update_query({"api-version": os.environ.get("OPENAI_API_VERSION") or version})
        if not url.query:
            return str(url)
        return f"{url.with_query(None)}?{urlencode(url.query)}"  # yarl would leave `/`, `:` and `?` unescaped.

    @property
    def bare(self) -> str:
        """The base URL, without a query or a final slash."""
        return _bare(self.url)


def host_named(name: str) -> Host:
    """The row of `HOSTS` with this name. Raises `ConfigError` if there is none."""
    if name not in HOSTS:
        raise ConfigError(f"unknown host {name!r}; the hosts are {', '.join(nearest_first(name, HOSTS))}")
    return HOSTS[name]


def host_at(base_url: str | None, default: str) -> str | None:
    """The host whose public server `base_url` is on. `None` for any other server, and `default` with no URL."""
    if base_url is None:
        return default
    url = _parse(base_url, "base_url")
    return next((name for name, row in HOSTS.items() if _is_public(row, url)), None)


def names_a_deployment(row: Host, base_url: str | None) -> bool:
    """Whether the URL is that of one Azure deployment, which serves only Chat Completions."""
    return row.versioned and "/deployments/" in str(base_url or os.environ.get(row.url_variable or "", ""))


def locate(model: str, host: str | None, base_url: str | None, profile: Profile) -> Endpoint:
    """The endpoint of `model`, given its host, its URL or both. Raises `ConfigError` if there is no valid URL."""
    url = None if base_url is None else _parse(base_url, "base_url")
    if host is None:
        assert url is not None
        return Endpoint(None, url)
    row = host_named(host)
    if host == "vertex" and "endpoints/" in model:
        raise ConfigError("vertex takes the name of a Gemini or Claude model, not of an endpoint")
    if row.for_account is not None:
        given = url
        in_variable = os.environ.get(row.url_variable or "", "").strip()
        if given is None and in_variable:
            given = _parse(in_variable, str(row.url_variable))
        row = row.for_account(row, profile, given)
    own = _own_url(row, model, profile.dialect)
    if url is None:
        if own is None:
            raise ConfigError(f"{host} has no URL: set {row.url_variable} or pass base_url=")
        url = own
    elif url.path == "/" and (row.url is None or row.for_account or _is_public(row, url)):
        url = _completed(url, row, model, profile.dialect)  # A bare server, as the vendors' SDKs take it.
    # A vendor's key may go to any path on the vendor's own server; on any other server, only to the URL that was set.
    is_public = _is_public(row, url)
    is_own = is_public or (own is not None and _bare(own) == _bare(url))
    key_variables = row.key_variables if is_own else ()
    default_auth = row.default_auth if is_own or row.signs_anywhere else None
    has_version = "api-version" in url.query or url.path.rstrip("/").endswith("/v1")
    return Endpoint(
        host,
        url,
        key_variables,
        needs_key=row.url is None or is_public,
        key_header=row.key_header,
        default_auth=default_auth,
        needs_version=row.versioned and not has_version,
    )


def _is_public(row: Host, url: URL) -> bool:
    if row.local or row.url is None:
        return False
    return url.scheme == "https" and url.port == 443 and url.raw_host in (row.url.split("/")[2], *row.other_servers)


def _own_url(row: Host, model: str, dialect: str) -> URL | None:
    """The host's URL when no `base_url` is given: the one in its URL variable, or else its usual one."""
    if row.url_variable is None or not (text := os.environ.get(row.url_variable, "").strip()):
        if row.url is None:
            return None
        url = URL(row.url)
        if dialect in row.other_paths:
            return url.with_path(row.other_paths[dialect])
        return url
    if "://" not in text and row.local and row.url:  # As in OLLAMA_HOST=0.0.0.0, box:11434 or :11434.
        if text.startswith(":"):
            text = f"127.0.0.1{text}"
        url = _parse(f"http://{text}", row.url_variable)
        url = url.with_port(url.explicit_port or URL(row.url).port)
    else:
        url = _parse(text, row.url_variable)
    return _completed(url, row, model, dialect)


def _completed(url: URL, row: Host, model: str, dialect: str) -> URL:
    """`url` with whatever part of the host's usual path it lacks."""
    usual = row.url_suffix
    if not usual and row.url and _is_public(row, url):
        usual = URL(row.url).path
    suffix = row.other_paths.get(dialect, usual).format(model=quote(model, safe=""))
    path = url.raw_path.rstrip("/")
    if (path.endswith("/v1") and not suffix.startswith("/v1/")) or "/deployments/" in path or "/publishers/" in path:
        return url
    shared = next(size for size in range(len(suffix), -1, -1) if path.endswith(suffix[:size]))
    return url.with_path(path + suffix[shared:], encoded=True, keep_query=True)


def _bare(url: URL) -> str:
    return str(url).partition("?")[0].rstrip("/")


def as_written(text: str) -> URL:
    """A URL that keeps its escapes. yarl alone turns `%3A` into `:`, which may change a route or spoil a signature."""
    url = URL(text)
    if "%" not in text:
        return url
    written = URL(text, encoded=True)
    return URL.build(
        scheme=url.scheme,
        authority=url.raw_authority,
        path=quote(written.raw_path, _LEFT_AS_WRITTEN),
        query_string=quote(written.raw_query_string, _LEFT_AS_WRITTEN),
        encoded=True,
    )


def _parse(text: str, source: str) -> URL:
    text = str(text).strip()
    try:
        url = as_written(text)
        host = url.host  # Decoding an international name may fail.
    except ValueError:
        raise ConfigError(f"{source} is not a valid URL") from None
    if not text.isprintable():  # The parser would drop a line break, and so join two lines into one URL.
        raise ConfigError(f"{source} is not a valid URL")
    if url.scheme not in ("http", "https") or not host:
        raise ConfigError(f"{source} must start with http:// or https:// and name a host")
    if "@" in url.raw_authority:
        raise ConfigError(f"{source} cannot hold a user or a password; pass them in headers=")
    return url
