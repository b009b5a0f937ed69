"""What the agent's models must be able to do. It is checked before anything is sent."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentrt import PDF, Agent, ConfigError, Image
from agentrt.cli.map import folders
from agentrt.cli.map.items import Item
from agentrt.extend import Model


def check_prices(agent: Agent[Any, Any]) -> None:
    """Raise `ConfigError` if the model has no prices, and say how a file gives them."""
    if agent.model.prices is None:
        raise ConfigError(
            f"--max-cost needs the prices of {agent.model.name}. Give them in an agent file's [model] table, in "
            "dollars for a million tokens, as prices = { input = 1, output = 5 }, or install the extra agentrt[prices] "
            "if it is a listed model"
        )


def check_attachments(agent: Agent[Any, Any], items: Iterable[Item]) -> None:
    """Raise `ConfigError` for the first item with a file that the agent cannot be sent."""
    for item in items:
        assert item.attachment is not None
        media = folders.attachment(Path(item.attachment))
        models = _chain(agent)
        unable = [model for model in models if model.lack_of_media(media)]
        if isinstance(media, Image | PDF) and len(unable) < len(models):
            continue  # These need only one model that takes them. Other media need every model of the chain.
        if unable:
            raise ConfigError(
                f"{item.place}: {unable[0].name} cannot be sent {unable[0].lack_of_media(media)}. "
                "Use another model, or choose files with --glob"
            )


def _chain(agent: Agent[Any, Any]) -> list[Model]:
    """The agent's model, and then its fallbacks."""
    fallback = agent.policy.fallback
    if fallback is None:
        return [agent.model]
    return [agent.model, *(Agent(model).model for model in fallback.models)]
