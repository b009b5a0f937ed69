"""Keeping a test's requests away from real models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import SequenceMatcher
from typing import Any

from agentrt.agent.models import Models, in_use
from agentrt.core.errors import ConfigError
from agentrt.core.prices import Pricing
from agentrt.core.request import Model
from agentrt.runtime import replacing
from agentrt.testing.proxy import ModelProxy

_LIKENESS = 0.8
"""A key that names no model is taken to be misspelt if it is so like a model's name."""


@contextmanager
def override(*, model: Model | str | Mapping[Any, Model | str]) -> Iterator[None]:
    """Replace the models of every run that starts in the block: sub-agents', handoffs', fallbacks' and summaries' too.

    ```python
    agent = Agent("openai:gpt-5")
    with override(model=ScriptedModel(["Hello."])):
        assert (await agent.run("Hi")).output == "Hello."
    ```

    It covers the whole process, with any `Worker` or server that started earlier. Concurrent tasks or threads can
    differ if each has a block of its own.

    Args:
        model: The model to use for all, or a mapping that replaces only the models that its keys name. A key is a
            model, its `"host:model"` or its name.
    """
    with replacing.overrides.opened(_Replacements(model, replacing.overrides.enclosing())):
        yield


@contextmanager
def forbid_requests() -> Iterator[None]:
    """Make each request of a built-in model a `ConfigError`, in the whole process, before anything is sent.

    The error of a sub-agent, or of a run that a tool starts, also ends the run that called it.

    ```python
    @pytest.fixture(autouse=True)
    def no_real_models():
        with forbid_requests():
            yield
    ```
    """
    from agentrt.providers.connection import bans

    ban = object()
    bans.add(ban)
    try:
        yield
    finally:
        bans.remove(ban)


class _Replacements:
    """One block's models. Those that it does not name are left to the block around it."""

    def __init__(self, given: Model | str | Mapping[Any, Model | str], outer: replacing.Replace | None) -> None:
        resolve = Models().resolve
        self._outer = outer
        self._for_all: Model | None = None
        self._by_key: dict[Any, Model] = {}
        if isinstance(given, Mapping):
            self._by_key = {key: resolve(each) for key, each in given.items()}
        else:
            self._for_all = resolve(given)
        for key in self._by_key:
            if not isinstance(key, str | Model):
                raise ConfigError(f"override's keys are models or their names, not {type(key).__name__}")
        self._chosen: dict[int, tuple[Model, Model]] = {}
        """By id, each model that was asked about and the answer. Layers tell models apart by identity."""

    def __call__(self, model: Model) -> Model:
        if id(model) not in self._chosen:
            chosen = self._choose(model)
            self._chosen[id(model)] = model, chosen
            self._chosen.setdefault(id(chosen), (chosen, chosen))
        return self._chosen[id(model)][1]

    def _choose(self, model: Model) -> Model:
        replacement = self._for_all or self._named(model)
        if replacement is None:
            left = model if self._outer is None else self._outer(model)
            if left is model:
                self._check_spelling(model)
            return left
        if replacement.prices is None and model.prices is not None:
            return _Priced(replacement, model.prices).as_model()
        if self._named(replacement) not in (None, replacement):
            # A key names the replacement too. Only its own uses are replaced, so this use needs another object.
            return ModelProxy(replacement).as_model()
        return replacement

    def _named(self, model: Model) -> Model | None:
        for name in _names(model):
            for key, replacement in self._by_key.items():
                if key == name:
                    return replacement
        return None

    def _check_spelling(self, model: Model) -> None:
        """Raise `ConfigError` if a key was probably meant for this model, which is about to be used as it is."""
        for key in self._by_key:
            if not isinstance(key, str) or any(key in _names(each) for each in list(in_use.values())):
                continue
            spellings = (key, key.partition(":")[2])
            if any(SequenceMatcher(None, each, model.name).ratio() >= _LIKENESS for each in spellings):
                raise ConfigError(
                    f"override's key {key!r} names no agent's model; did you mean {model.spec or model.name!r}? "
                    "To leave that model as it is, map it to itself"
                )


def _names(model: Model) -> tuple[object, ...]:
    """What a key may be for this model, the most exact first."""
    return model, model.spec, f"{model.host}:{model.name}", model.name


class _Priced(ModelProxy):
    """A replacement with the original's prices, so that an application's cap in money works in its tests."""

    def __init__(self, replacement: Model, prices: Pricing) -> None:
        super().__init__(replacement)
        self.prices = prices
