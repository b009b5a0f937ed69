"""A model's request headers, its credential among them."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeAlias

import httpx

from agentrt.core.awaiting import awaited
from agentrt.core.errors import ConfigError
from agentrt.providers.endpoint import Endpoint

Credential: TypeAlias = str | Callable[[], Awaitable[str]]

_AUTH_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
_SHORTEST_SECRET = 8


class Headers:
    def __init__(
        self,
        endpoint: Endpoint,
        credential: Credential | None,
        key_header: str | None,
        of_dialect: Mapping[str, str],
        of_user: Mapping[str, str],
        client: httpx.AsyncClient | None,
    ) -> None:
        self._own = {str(name).lower(): value for name, value in of_user.items()}
        self._base = {"content-type": "application/json", "user-agent": "agentrt", **of_dialect}
        if not endpoint.quirks.keeps_alive:
            self._base["connection"] = "close"
        signed = any(
            name in self._own or (client and (client.auth or name in client.headers)) for name in _AUTH_HEADERS
        )
        if isinstance(credential, str):
            credential = credential.strip()
        elif credential is None and not signed:
            credential = endpoint.key()
        if not credential and endpoint.needs_key and not signed:
            variables = " or ".join(endpoint.key_variables)
            raise ConfigError(f"{endpoint.host} needs a key: {f'set {variables}, or ' * bool(variables)}pass api_key=")
        self.has_credential = bool(credential or signed)
        self._credential, self._tokens = credential, deque[str](maxlen=8)
        self._secrets = [*self._own.values(), *endpoint.url.params.values()]
        auth = {}
        if credential and isinstance(credential, str):
            self._secrets.append(credential)
            name = endpoint.quirks.key_header or key_header
            auth = {name: credential} if name else {"authorization": f"Bearer {credential}"}
        checked = self._build(auth)
        chosen = {**client.headers, "?": str(client.params), **self._own} if client else self._own
        self.shaping = sorted((name, value) for name, value in chosen.items() if name not in _AUTH_HEADERS)
        """The user's headers that could change a reply."""
        self.fingerprint = hash((*checked.raw, id(credential) if callable(credential) else 0, client and id(client)))
        self.fixed = None if callable(credential) else checked
        """`None` if each request needs a fresh token."""

    async def with_token(self) -> httpx.Headers:
        assert callable(self._credential)
        token: object = await awaited(self._credential())
        if not isinstance(token, str) or not token.strip():
            raise ConfigError("the api_key function must give the token as text")
        if (token := token.strip()) not in self._tokens:
            self._tokens.append(token)
        return self._build({"authorization": f"Bearer {token}"})

    def without_secrets(self, text: str) -> str:
        for secret in (*self._secrets, *self._tokens):
            if len(secret := secret.removeprefix("Bearer ")) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[secret]")
        return text

    def _build(self, auth: Mapping[str, str]) -> httpx.Headers:
        merged = {**self._base, **auth, **self._own}
        for name, value in merged.items():
            if not (
                isinstance(value, str) and value.isascii() and value.isprintable() and re.fullmatch(r"[\w-]+", name)
            ):
                raise ConfigError(
                    f"{f'header {name!r}' if name in self._own else 'api_key'} must be printable ASCII text"
                )
        return httpx.Headers(merged, encoding="ascii")
