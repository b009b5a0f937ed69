"""Each model gets a hosted tool if it can have it, and otherwise that tool's fallback."""

from __future__ import annotations

from attrs import evolve

from agentrt.core.errors import ConfigError
from agentrt.core.request import Request


def for_its_model(request: Request) -> Request:
    """The request with only one of each hosted tool and its fallback. Raises `ConfigError` if one can have neither.

    A run's tools always include the fallbacks, so that a call of one can be resumed whichever model made it.
    """
    hosted_tools = []
    unneeded = []
    for hosted in request.hosted_tools:
        lack = request.model.lack_of(hosted, request)
        if lack is None:
            hosted_tools.append(hosted)
            unneeded.append(hosted.fallback)
        elif hosted.fallback is None:
            name = type(hosted).__name__
            raise ConfigError(
                f"{request.model.name} cannot have {name}: {lack}. "
                f"Use another model, or give {name}(fallback=...) a function"
            )
    tools = [tool for tool in request.tools if not any(tool is fallback for fallback in unneeded)]
    return evolve(request, tools=tools, hosted_tools=hosted_tools)
