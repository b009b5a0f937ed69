"""Where a model is, and its key, from the arguments, the table of hosts and the environment.

A key from the environment goes only to its own host's URL.
"""

from __future__ import annotations

import os
from typing import NamedTuple
from urllib.parse import quote

import httpx

from agentrt.core.errors import ConfigError, nearest_first
from agentrt.providers.hosts import HOSTS, Host, Quirks


class Endpoint(NamedTuple):
    host: str | None
    url: httpx.URL
    quirks: Quirks
    key_variables: tuple[str, ...]
    needs_key: bool

    def key(self) -> str | None:
        return next((key for name in self.key_variables if (key := os.environ.get(name, "").strip())), None)


def host_named(name: str) -> Host:
    if name not in HOSTS:
        raise ConfigError(f"unknown host {name!r}; the hosts are {', '.join(nearest_first(name, HOSTS))}")
    return HOSTS[name]


def locate(model: str, host: str | None, base_url: str | None, default_host: str) -> Endpoint:
    given = None if base_url is None else _parse(base_url, "base_url")
    if host is None and given is not None:
        host = next((name for name, row in HOSTS.items() if not row.local and _same(row.url, given)), None)
        if host is None:
            return Endpoint(None, given, Quirks(), (), False)
    row = host_named(host := host or default_host)
    own = _own_url(row, model)
    if (url := given or own) is None:
        raise ConfigError(f"{host} has no URL: set {row.url_variable} or pass base_url=")
    if row.api_version and "api-version" not in url.params and not url.path.rstrip("/").endswith("/v1"):
        url = url.copy_set_param("api-version", os.environ.get(row.api_version[0]) or row.api_version[1])
    is_own = own is not None and _same(str(own), url)
    is_public = not row.local and (_same(row.url, url) or (row.url is None and is_own))
    return Endpoint(host, url, row.quirks, row.key_variables if is_own else (), is_public)


def _own_url(row: Host, model: str) -> httpx.URL | None:
    if row.url_variable is None or not (text := os.environ.get(row.url_variable, "").strip()):
        return None if row.url is None else httpx.URL(row.url)
    if "://" not in text and row.local and row.url:  # As in OLLAMA_HOST=0.0.0.0 or box:11434.
        url = _parse(f"http://{text}", row.url_variable)
        url = url.copy_with(port=url.port or httpx.URL(row.url).port)
    else:
        url = _parse(text, row.url_variable)
    path, suffix = url.path.rstrip("/"), row.url_suffix.format(model=quote(model, safe=""))
    return url if path.endswith((suffix, "/v1")) else url.copy_with(path=path + suffix)


def _same(known: str | None, url: httpx.URL) -> bool:
    return known is not None and known.partition("?")[0].rstrip("/") == str(url).partition("?")[0].rstrip("/")


def _parse(text: str, source: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip() if isinstance(text, str) else text)
    except (httpx.InvalidURL, TypeError):
        raise ConfigError(f"{source} is not a valid URL") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"{source} must start with http:// or https:// and name a host")
    if url.userinfo:
        raise ConfigError(f"{source} cannot hold a user or a password; pass them in headers=")
    return url
