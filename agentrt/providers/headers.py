"""A model's request headers, its credential among them."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import quote_plus

from agentrt._util.awaiting import awaited
from agentrt.core.errors import ConfigError
from agentrt.providers.endpoint import Endpoint

if TYPE_CHECKING:
    import httpx

Credential: TypeAlias = str | Callable[[], Awaitable[str]]
"""A key, or an async function that gives a bearer token for each request."""

_AUTH_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
_SHORTEST_SECRET = 8


class Headers:
    """Builds a model's headers, and knows which of their values are secret.

    The user's own headers win over the key's, and those over the dialect's. A key from the environment is used only
    if no credential was given in any other way.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        credential: Credential | None,
        auth: httpx.Auth | None,
        key_header: str,
        of_dialect: Mapping[str, str],
        of_user: Mapping[str, str],
        client: httpx.AsyncClient | None,
    ) -> None:
        if credential is not None and auth is not None:
            raise ConfigError("a model takes api_key= or auth=, not both")
        self._own = {str(name).lower(): value for name, value in of_user.items()}
        self._base = {"content-type": "application/json", "user-agent": "agentrt", **of_dialect}
        in_client = False
        if client is not None:
            in_client = bool(client.auth) or any(name in client.headers for name in _AUTH_HEADERS)
        signed = auth is not None or in_client or any(name in self._own for name in _AUTH_HEADERS)
        if isinstance(credential, str):
            credential = credential.strip()
        elif credential is None and not signed:
            credential = endpoint.key()
        if not credential and not signed and endpoint.default_auth is not None:
            auth = endpoint.default_auth()
        self.auth = auth
        """What signs each request, if anything does."""
        self.has_credential = bool(credential or signed or auth)
        """Whether requests carry a credential of any kind."""
        self._endpoint = endpoint
        self._key_header = key_header
        self._may_look_again = credential is None
        self._credential = credential
        self._tokens = deque[str](maxlen=16)
        in_query = endpoint.url.query.values()
        self._secrets = [*self._own.values(), *in_query, *map(quote_plus, in_query)]
        self._key: dict[str, str] = {}
        self._fixed: dict[str | None, Mapping[str, str]] = {}
        if credential and isinstance(credential, str):
            self._use_key(credential)
        checked = self._build(self._key, None)
        chosen = self._own
        if client is not None:
            chosen = {**client.headers, "?": str(client.params), **self._own}
        self.shaping = sorted((name, value) for name, value in chosen.items() if name not in _AUTH_HEADERS)
        """The user's headers that could change a reply."""
        signer = credential if callable(credential) else auth
        signer_id = None if signer is None else id(signer)
        client_id = None if client is None else id(client)
        self.fingerprint = hash((*checked.items(), signer_id, client_id))
        """Equal, within this process, for models that send the same headers and credential."""

    def lack_of_key(self) -> str | None:
        """What to do, if the host needs a key and there is none. The environment may have gained one meanwhile."""
        endpoint = self._endpoint
        if not self.has_credential and self._may_look_again and (key := endpoint.key()):
            self._use_key(key)
            self.has_credential = True
            self.fingerprint = hash((self.fingerprint, key))
        if self.has_credential or not endpoint.needs_key:
            return None
        variables = " or ".join(endpoint.key_variables)
        or_set = f"set {variables}, or " if variables else ""
        return f"{endpoint.host} needs a key: {or_set}pass api_key="

    def _use_key(self, key: str) -> None:
        self._secrets.append(key)
        self._key[self._key_header] = f"Bearer {key}" if self._key_header == "authorization" else key
        self._fixed.clear()

    def fixed(self, beta: str | None) -> Mapping[str, str] | None:
        """The headers of every request, or `None` if each needs a fresh token."""
        if callable(self._credential):
            return None
        if beta not in self._fixed:
            self._fixed[beta] = self._build(self._key, beta)
        return self._fixed[beta]

    async def with_token(self, beta: str | None) -> Mapping[str, str]:
        """The headers of one request, with a fresh token. Raises `ConfigError` if that is blank or not text."""
        assert callable(self._credential)
        token: object = await awaited(self._credential())
        if not isinstance(token, str) or not token.strip():
            raise ConfigError("the api_key function must give the token as text")
        headers = self._build({"authorization": f"Bearer {token.strip()}"}, beta)
        self.keep_secret(headers)
        return headers

    def keep_secret(self, sent: Mapping[str, str]) -> None:
        """Note the credentials of a request, so that an error which quotes one does not show it."""
        for name in (*_AUTH_HEADERS, "x-amz-security-token"):
            if name in sent and sent[name] not in self._tokens:
                self._tokens.append(sent[name])

    def without_secrets(self, text: str) -> str:
        """`text` with `[secret]` for each credential, and each value of the user's headers or the URL's query.

        Values shorter than eight characters stay, as they could be ordinary words.
        """
        for secret in (*self._secrets, *self._tokens):
            secret = secret.removeprefix("Bearer ")
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[secret]")
        return text

    def _build(self, key: Mapping[str, str], beta: str | None) -> Mapping[str, str]:
        merged = {**self._base, **key, **self._own}
        if beta is not None and beta not in str(merged.get("anthropic-beta")):
            merged["anthropic-beta"] = ",".join(filter(None, [merged.get("anthropic-beta"), beta]))
        for name, value in merged.items():
            is_printable = isinstance(value, str) and value.isascii() and value.isprintable()
            if not (is_printable and re.fullmatch(r"[\w-]+", name)):
                culprit = f"header {name!r}" if name in self._own else "api_key"
                raise ConfigError(f"{culprit} must be printable ASCII text")
        return merged
