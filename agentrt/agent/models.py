"""An agent's models, by name."""

from __future__ import annotations

import weakref
from typing import Any

from agentrt.core.errors import ConfigError
from agentrt.core.fields import checked, text
from agentrt.core.request import Model

_MOST_NAMES = 256
in_use: weakref.WeakValueDictionary[int, Model] = weakref.WeakValueDictionary()
"""By id, the models of all of the process's agents. `override` tells a misspelt key by them."""


class Models:
    """The models that an agent uses. A name is turned into a model once."""

    def __init__(self) -> None:
        self._named: dict[str, Model] = {}
        self._used: weakref.WeakValueDictionary[int, Model] = weakref.WeakValueDictionary()

    def resolve(self, model: Any) -> Model:
        """The object for a `"host:model"` or a `Model`, which `aclose` will close. Raises `ConfigError`."""
        if isinstance(model, str):
            if model not in self._named:
                from agentrt import providers

                if len(self._named) >= _MOST_NAMES:
                    oldest = next(iter(self._named))
                    del self._named[oldest]
                self._named[model] = providers.model(model)
            model = self._named[model]
        if id(model) not in self._used:
            if not isinstance(model, Model) or isinstance(model, type):
                raise ConfigError(
                    f'a model is "host:model" or an instance of a Model subclass, not {type(model).__name__}'
                )
            checked("a model's name", text, model.name)
            self._used[id(model)] = model
            in_use[id(model)] = model
        resolved: Model = model
        return resolved

    async def aclose(self) -> None:
        """Release the connections of every model that has been resolved and still exists."""
        for model in list(self._used.values()):
            await model.aclose()
