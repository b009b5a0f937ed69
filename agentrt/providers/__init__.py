"""Models, and what it takes to write one."""

from typing import Unpack

from agentrt.core.errors import ConfigError
from agentrt.core.request import Model, Sink
from agentrt.providers.anthropic import Anthropic
from agentrt.providers.chat import OpenAIChat
from agentrt.providers.endpoint import host_named
from agentrt.providers.gemini import Gemini
from agentrt.providers.hosts import HOSTS
from agentrt.providers.http import HttpModel, ModelOptions
from agentrt.providers.responses import OpenAIResponses

__all__ = ["Anthropic", "Gemini", "Model", "OpenAIChat", "OpenAIResponses", "Sink", "model"]

_DIALECTS: dict[str, type[HttpModel]] = {
    "chat": OpenAIChat,
    "responses": OpenAIResponses,
    "anthropic": Anthropic,
    "gemini": Gemini,
}


def model(spec: str, **options: Unpack[ModelOptions]) -> Model:
    """The model that `"host:model"` names, with any of the options that its class takes."""
    host, colon, name = spec.partition(":")
    if not colon:
        raise ConfigError(f'a model is named as "host:model", not {spec!r}; the hosts are {", ".join(HOSTS)}')
    host = host.strip().lower()
    return _DIALECTS[host_named(host).dialect](name.strip(), host=host, **options)
