"""The hosts behind `"host:model"`: where each is, and what it takes for a key. What it accepts is in `profiles`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

from attrs import evolve, field, frozen
from yarl import URL

from agentrt.core.errors import ConfigError
from agentrt.providers.profile import Profile

if TYPE_CHECKING:
    import httpx


@frozen(eq=False, repr=False)
class Host:
    """Where one host is, and how it takes a credential."""

    url: str | None
    """Its usual base URL. `None` if that depends on the account."""
    key_variables: tuple[str, ...]
    """The environment variables that may hold its key. The first that is set wins."""
    url_variable: str | None = None
    """The environment variable that may hold another base URL."""
    url_suffix: str = ""
    """Added to the variable's value. `{model}` stands for the model's name."""
    local: bool = field(default=False, kw_only=True)
    """It needs no key."""
    key_header: str | None = field(default=None, kw_only=True)
    """In place of the dialect's own. In `authorization`, a key is a bearer token."""
    versioned: bool = field(default=False, kw_only=True)
    """It needs Azure's `?api-version=`, except under `/v1`."""
    other_paths: Mapping[str, str] = field(factory=dict, kw_only=True)
    """Where on the same server its other dialects are, if not in the same place."""
    other_servers: tuple[str, ...] = field(default=(), kw_only=True)
    """Other names of its public server, to which its key may also go."""
    for_account: Callable[[Host, Profile, URL | None], Host] | None = field(default=None, kw_only=True)
    """For a cloud: this row, filled in from the account's region and project, and any URL that was given."""
    default_auth: Callable[[], httpx.Auth] | None = field(default=None, kw_only=True)
    """For a cloud: what signs a request that has no other credential."""
    signs_anywhere: bool = field(default=False, kw_only=True)
    """`default_auth` gives a signature that holds for one request only, so it may go to any `base_url`."""


def _variable(*names: str) -> str | None:
    """The value of the first of these that is set. It goes into a URL, so it must be a plain name."""
    for name in names:
        if value := os.environ.get(name, "").strip():
            if not re.fullmatch(r"[\w.:-]+", value, re.ASCII):
                raise ConfigError(f"{name} must be a plain name, not {value[:80]!r}")
            return value
    return None


def _bedrock(row: Host, profile: Profile, given: URL | None) -> Host:
    from agentrt.providers.clouds import AWSAuth

    in_url = re.search(r"bedrock-mantle\.([a-z0-9-]+)\.", str(given.host)) if given else None
    if in_url:
        region: str | None = in_url[1]
    else:
        region = _variable("AWS_REGION", "AWS_DEFAULT_REGION") or _configured_aws_region()
    path = {"anthropic": "/anthropic/v1", "responses": "/openai/v1"}.get(profile.dialect, "/v1")
    if region is None:
        if given is None:
            raise ConfigError("bedrock needs a region: set AWS_REGION, or pass base_url=")
        return evolve(row, url_suffix=path)
    url = f"https://bedrock-mantle.{region}.api.aws{path}"
    return evolve(row, url=url, url_suffix=path, default_auth=lambda: AWSAuth(region), signs_anywhere=True)


def _configured_aws_region() -> str | None:
    if find_spec("botocore") is None:
        return None
    from botocore.exceptions import BotoCoreError
    from botocore.session import get_session

    try:
        region: str | None = get_session().get_config_variable("region")
    except BotoCoreError as error:
        raise ConfigError(f"cannot read the AWS configuration: {error}") from None
    return region


def _vertex(row: Host, profile: Profile, given: URL | None) -> Host:
    from agentrt.providers.clouds import GoogleAuth

    project = _variable("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
    location = _variable("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global"
    if project is None and (given is None or given.path == "/"):
        raise ConfigError("vertex needs a project: set GOOGLE_CLOUD_PROJECT, or pass the whole path in base_url=")
    publisher = "anthropic" if profile.dialect == "anthropic" else "google"
    path = f"/v1/projects/{project}/locations/{location}/publishers/{publisher}"
    if given is not None and re.fullmatch(r"([a-z0-9-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com", str(given.host)):
        server = str(given.host)
    elif location == "global":
        server = "aiplatform.googleapis.com"
    elif location in ("us", "eu"):
        server = f"aiplatform.{location}.rep.googleapis.com"
    else:
        server = f"{location}-aiplatform.googleapis.com"
    return evolve(row, url=f"https://{server}{path}", url_suffix=path, default_auth=GoogleAuth)


HOSTS: dict[str, Host] = {
    "openai": Host("https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "anthropic": Host("https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", "/v1"),
    "google": Host(
        "https://generativelanguage.googleapis.com/v1beta",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "/v1beta",
        other_paths={"chat": "/v1beta/openai"},
    ),
    "azure": Host(
        None,
        ("AZURE_OPENAI_API_KEY",),
        "AZURE_OPENAI_ENDPOINT",
        "/openai/deployments/{model}",
        key_header="api-key",
        versioned=True,
        other_paths={"responses": "/openai/v1"},
    ),
    "bedrock": Host(
        None, ("AWS_BEARER_TOKEN_BEDROCK",), "BEDROCK_BASE_URL", key_header="authorization", for_account=_bedrock
    ),
    "vertex": Host(None, (), "GOOGLE_VERTEX_BASE_URL", key_header="authorization", for_account=_vertex),
    "openrouter": Host("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    "groq": Host("https://api.groq.com/openai/v1", ("GROQ_API_KEY",), "GROQ_BASE_URL", "/openai/v1"),
    "mistral": Host("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",)),
    "deepseek": Host("https://api.deepseek.com", ("DEEPSEEK_API_KEY",), other_paths={"anthropic": "/anthropic/v1"}),
    "cerebras": Host("https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",), "CEREBRAS_BASE_URL", "/v1"),
    "xai": Host("https://api.x.ai/v1", ("XAI_API_KEY",)),
    "together": Host("https://api.together.xyz/v1", ("TOGETHER_API_KEY",), other_servers=("api.together.ai",)),
    "huggingface": Host("https://router.huggingface.co/v1", ("HF_TOKEN",)),
    "ollama": Host("http://127.0.0.1:11434/v1", ("OLLAMA_API_KEY",), "OLLAMA_HOST", "/v1", local=True),
    "llamacpp": Host("http://127.0.0.1:8080/v1", ("LLAMA_API_KEY",), "LLAMACPP_BASE_URL", "/v1", local=True),
    "vllm": Host("http://127.0.0.1:8000/v1", ("VLLM_API_KEY",), "VLLM_BASE_URL", "/v1", local=True),
    "lmstudio": Host("http://127.0.0.1:1234/v1", ("LM_API_TOKEN",), "LMSTUDIO_BASE_URL", "/v1", local=True),
}
"""Every host, by the name that stands before the colon in `"host:model"`."""
