"""Slow imports, made on first use and off the event loop."""

import asyncio
import importlib
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType

_loaded: dict[str, ModuleType] = {}
_loading: dict[tuple[object, str], "asyncio.Future[ModuleType]"] = {}


async def load(name: str) -> ModuleType:
    """Import the module `name` in a thread. Callers on one event loop share a single import."""
    if name not in _loaded:
        loop = asyncio.get_running_loop()
        key = (loop, name)
        if key not in _loading:
            _loading[key] = loop.run_in_executor(None, importlib.import_module, name)
        try:
            # The shield keeps one cancelled caller from cancelling the import for the others.
            _loaded[name] = await asyncio.shield(_loading[key])
        finally:
            _loading.pop(key, None)
    return _loaded[name]


def on_first_use(package: str, names: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """A `__getattr__` for `package`, which imports a name when it is asked for. `names` has each module's names.

    Assign it only `if not TYPE_CHECKING`, since a type checker that saw it would accept any misspelt name.
    """
    modules = {name: module for module in names for name in names[module]}

    def attribute(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules[name]), name)

    return attribute
