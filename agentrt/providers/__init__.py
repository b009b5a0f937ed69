"""Models, and what it takes to write one."""

from importlib import import_module
from typing import TYPE_CHECKING, Unpack

from agentrt._util.imports import on_first_use
from agentrt.core.errors import Adaptation, ConfigError
from agentrt.core.request import Model, Sink
from agentrt.providers.endpoint import host_named, names_a_deployment
from agentrt.providers.hosts import HOSTS
from agentrt.providers.http import HttpModel
from agentrt.providers.options import ModelOptions, checked_options
from agentrt.providers.profile import Profile
from agentrt.providers.profiles import profile_for

if TYPE_CHECKING:
    from agentrt.providers.anthropic import Anthropic
    from agentrt.providers.chat import OpenAIChat
    from agentrt.providers.clouds import AWSAuth, GoogleAuth
    from agentrt.providers.gemini import Gemini
    from agentrt.providers.responses import OpenAIResponses
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "agentrt.providers.anthropic": ["Anthropic"],
            "agentrt.providers.chat": ["OpenAIChat"],
            "agentrt.providers.clouds": ["AWSAuth", "GoogleAuth"],
            "agentrt.providers.gemini": ["Gemini"],
            "agentrt.providers.responses": ["OpenAIResponses"],
        },
    )

__all__ = [
    "AWSAuth",
    "Adaptation",
    "Anthropic",
    "Gemini",
    "GoogleAuth",
    "Model",
    "OpenAIChat",
    "OpenAIResponses",
    "Profile",
    "Sink",
    "model",
]

_DIALECTS = {"chat": "OpenAIChat", "responses": "OpenAIResponses", "anthropic": "Anthropic", "gemini": "Gemini"}
"""Each dialect's class, which is in the folder of the dialect's name."""


def model(spec: str, **options: Unpack[ModelOptions]) -> HttpModel:
    """The model that `"host:model"` names, in the dialect that its profile gives.

    ```python
    from agentrt import Agent, providers

    agent = Agent(providers.model("openai:gpt-6.1-sol", context_window=400_000))
    ```

    Args:
        spec: A host, a colon, and the model's name on that host. `docs/models.md` lists the hosts.
        **options: The keywords of `OpenAIChat`, except `host`.

    Raises:
        ConfigError: The host is unknown, an option is invalid, or the host needs a key or a URL and has none.
    """
    host, colon, name = spec.partition(":")
    if not colon:
        raise ConfigError(f'a model is named as "host:model", not {spec!r}; the hosts are {", ".join(HOSTS)}')
    host = host.strip().lower()
    name = name.strip()
    given = checked_options("a model", options)
    dialect = profile_for(host, name, None, given["profile"]).dialect
    if names_a_deployment(host_named(host), given["base_url"]):
        dialect = "chat"
    kind: type[HttpModel] = getattr(import_module(f"{__name__}.{dialect}"), _DIALECTS[dialect])
    return kind(name, host=host, **options)
