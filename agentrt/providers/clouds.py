"""Credentials for Amazon Bedrock and Google's Vertex AI, as `httpx.Auth`.

The vendors' own libraries find and refresh them. That can read files and wait on the network, so it runs in a thread.
"""

from __future__ import annotations

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from importlib.util import find_spec
from typing import Any

import httpx

from agentrt.core.errors import ConfigError, ModelError

_SIGNED_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token")
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def _require(module: str, extra: str, other_way: str) -> None:
    package = module.partition(".")[0]
    if find_spec(package) is None or find_spec(module) is None:
        raise ConfigError(f"{extra} needs credentials: install the extra agentrt[{extra}], or {other_way}")


class _CloudAuth(httpx.Auth, ABC):
    def __init__(self, credentials: Any) -> None:
        self._credentials = credentials
        self._lock = threading.Lock()
        """Held while credentials are found or refreshed, so that a crowd of requests does that once."""

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        """Add the credential's headers to `request`. Raises `ModelError` if no credential can be loaded."""
        request.headers.update(await asyncio.to_thread(self._headers_for, request))
        yield request

    @abstractmethod
    def _headers_for(self, request: httpx.Request) -> dict[str, str]:
        """The headers that authenticate `request`. It runs in a thread, so it may block."""


class AWSAuth(_CloudAuth):
    """Signs each request for Bedrock with SigV4. `bedrock:` models use one unless they have a bearer token.

    ```python
    from botocore.credentials import Credentials

    from agentrt import providers

    auth = providers.AWSAuth("eu-west-1", Credentials("an access key", "its secret"))
    url = "https://bedrock-mantle.eu-west-1.api.aws"
    claude = providers.model("bedrock:anthropic.claude-opus-5-5", base_url=url, auth=auth)
    ```

    Args:
        region: The AWS region that signatures are made for.
        credentials: botocore's, such as `boto3.Session(profile_name="prod").get_credentials()`. Without them,
            botocore looks where the AWS command line does, at the first request.

    Raises:
        ConfigError: The extra `agentrt[bedrock]` is not installed, or an argument is of the wrong type.
    """

    def __init__(self, region: str, credentials: Any = None) -> None:
        _require("botocore", "bedrock", "set AWS_BEARER_TOKEN_BEDROCK")
        if not isinstance(region, str) or not (credentials is None or hasattr(credentials, "get_frozen_credentials")):
            raise ConfigError("AWSAuth takes a region, and then optionally botocore's Credentials")
        super().__init__(credentials)
        self._region = region

    def _headers_for(self, request: httpx.Request) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        signed = AWSRequest(request.method, str(request.url), data=request.content)
        SigV4Auth(self._current(), "bedrock-mantle", self._region).add_auth(signed)
        return {name: signed.headers[name] for name in _SIGNED_HEADERS if name in signed.headers}

    def _current(self) -> Any:
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.session import get_session

        try:
            with self._lock:
                self._credentials = self._credentials or get_session().get_credentials()
                if self._credentials is not None:
                    return self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            passing = any(word in type(error).__name__ for word in ("Retrieval", "Connect", "Timeout"))
            raise _failure("AWS", error, retryable=passing) from error
        raise ModelError("no AWS credentials were found: set AWS_BEARER_TOKEN_BEDROCK or AWS_PROFILE, or pass auth=")


class GoogleAuth(_CloudAuth):
    """Gives each request for Vertex AI an OAuth token. `vertex:` models use one unless they have another credential.

    Args:
        credentials: google-auth's. Without them, the application's default credentials are found at the first request.

    Raises:
        ConfigError: The extra `agentrt[vertex]` is not installed, or `credentials` is of the wrong type.
    """

    def __init__(self, credentials: Any = None) -> None:
        _require("google.auth", "vertex", "pass a token as api_key=")
        if not (credentials is None or hasattr(credentials, "refresh")):
            raise ConfigError("GoogleAuth takes google-auth's Credentials; a token goes in the model's api_key=")
        super().__init__(credentials)

    def _headers_for(self, request: httpx.Request) -> dict[str, str]:
        import google.auth
        from google.auth import exceptions
        from google.auth.credentials import with_scopes_if_required
        from google.auth.transport.requests import Request

        headers: dict[str, str] = {}
        try:
            with self._lock:
                found = self._credentials or google.auth.default(scopes=[_GOOGLE_SCOPE])[0]
                self._credentials = with_scopes_if_required(found, [_GOOGLE_SCOPE])
                if not self._credentials.valid:
                    self._credentials.refresh(Request())
                self._credentials.apply(headers)
        except exceptions.DefaultCredentialsError as error:
            raise ModelError(
                "no Google credentials were found: set GOOGLE_APPLICATION_CREDENTIALS, "
                "run `gcloud auth application-default login`, or pass auth="
            ) from error
        except exceptions.GoogleAuthError as error:
            passing = error.retryable or isinstance(error, exceptions.TransportError)
            raise _failure("Google", error, retryable=passing) from error
        return headers


def _failure(vendor: str, error: Exception, *, retryable: bool) -> ModelError:
    """Only the error's class is shown, since its text can hold the output of a credential helper."""
    return ModelError(f"the {vendor} credentials could not be loaded ({type(error).__name__})", retryable=retryable)
