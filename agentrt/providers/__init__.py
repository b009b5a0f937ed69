"""Models, and what it takes to write one."""

from typing import Unpack

from agentrt.core.errors import Adaptation, ConfigError
from agentrt.core.request import Model, Sink
from agentrt.providers.anthropic import Anthropic
from agentrt.providers.chat import OpenAIChat
from agentrt.providers.clouds import AWSAuth, GoogleAuth
from agentrt.providers.endpoint import host_named, names_a_deployment
from agentrt.providers.gemini import Gemini
from agentrt.providers.hosts import HOSTS
from agentrt.providers.http import HttpModel, ModelOptions, checked_options
from agentrt.providers.profile import Profile
from agentrt.providers.profiles import profile_for
from agentrt.providers.responses import OpenAIResponses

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

_DIALECTS: dict[str, type[HttpModel]] = {
    "chat": OpenAIChat,
    "responses": OpenAIResponses,
    "anthropic": Anthropic,
    "gemini": Gemini,
}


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
    return _DIALECTS[dialect](name, host=host, **options)
