"""Slow imports, made on first use and off the event loop."""

import asyncio
import importlib
from types import ModuleType

_loaded: dict[str, ModuleType] = {}
_loading: dict[tuple[object, str], "asyncio.Future[ModuleType]"] = {}


async def load(name: str) -> ModuleType:
    if name not in _loaded:
        loop = asyncio.get_running_loop()
        if (loop, name) not in _loading:
            _loading[loop, name] = loop.run_in_executor(None, importlib.import_module, name)
        try:
            _loaded[name] = await asyncio.shield(_loading[loop, name])
        finally:
            _loading.pop((loop, name), None)
    return _loaded[name]
