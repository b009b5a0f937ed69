"""The proxy that the environment sets for a server."""

from __future__ import annotations

import ipaddress
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from yarl import URL

from agentrt.core.errors import ConfigError

if TYPE_CHECKING:
    import httpx


def proxy_for(url: URL) -> httpx.Proxy | None:
    """The proxy for `url`, or `None` to connect directly.

    Raises `ConfigError` for a proxy that cannot be used, since going round it might break the network's rules.
    """
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    kind = url.scheme if proxies.get(url.scheme) else "all"
    if not (proxy := proxies.get(kind, "").strip()):
        return None
    if proxy_bypass(url.host_port_subcomponent or "") or _is_exempt(url.host or "", proxies.get("no", "")):
        return None
    import httpx

    with suppress(ValueError, httpx.InvalidURL):
        if "://" not in proxy:
            proxy = f"http://{proxy}"
        parsed = httpx.Proxy(proxy)
        if parsed.url.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", parsed.url.host):
            return parsed
    # The URL is not shown, since it may hold a password.
    raise ConfigError(
        f"{kind.upper()}_PROXY is not a valid http:// or https:// URL, and agentrt can use no other kind of proxy: "
        f"put {url.host} in NO_PROXY, or give the model an http_client= that can use it"
    )


def _is_exempt(host: str, no_proxy: str) -> bool:
    """Whether `NO_PROXY` names the host in a form that urllib misses: a range, IPv6, or with dots or blanks."""
    host = host.rstrip(".")
    for entry in no_proxy.lower().replace(",", " ").split():
        entry = entry.strip(".")
        if host == entry or host.endswith(f".{entry}"):
            return True
        with suppress(ValueError):  # The host or the entry is a name, not an address.
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
    return False
