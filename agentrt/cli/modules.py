"""The tools of a `--tools` module."""

from __future__ import annotations

import importlib
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from agentrt import ConfigError, Tool
from agentrt.extend import Hosted


def tools_of(source: str) -> list[Any]:
    """What `__all__` names or, without it, the module's public `Tool`s, hosted tools and own functions."""
    try:
        module = _imported(source)
        if hasattr(module, "__all__"):
            found = [getattr(module, name) for name in module.__all__]
        else:
            found = [item for name, item in vars(module).items() if not name.startswith("_") and _is_own(item, module)]
    except (Exception, SystemExit) as error:
        raise ConfigError(f"--tools {source}: {_described(error)}") from None
    # A function that a `Tool` wraps is not offered bare, which would be a way round its approval.
    wrapped = {id(item.fn) for item in found if isinstance(item, Tool)}
    # A hosted tool's fallback is not offered by itself either, which would be a way round its restrictions.
    wrapped |= {id(item.fallback) for item in found if isinstance(item, Hosted)}
    tools = {id(item): item for item in found if id(item) not in wrapped}  # One with two names is offered once.
    if not tools:
        raise ConfigError(f"--tools {source}: it has no public function or Tool")
    return list(tools.values())


def _imported(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(source)
    path = Path(source).expanduser().absolute()
    if not path.is_file():
        raise ConfigError("there is no such file")
    sys.path.insert(0, str(path.parent))
    module = importlib.import_module(path.stem)
    if not path.samefile(getattr(module, "__file__", None) or path.parent):
        raise ConfigError(f"another module is named {path.stem}; rename the file")
    return module


def _is_own(item: object, module: ModuleType) -> bool:
    """Whether it is a `Tool`, a hosted tool, or a function that the module defines and did not merely import."""
    if isinstance(item, Tool | Hosted):
        return True
    return callable(item) and inspect.isfunction(inspect.unwrap(item)) and item.__module__ == module.__name__


def _described(error: BaseException) -> str:
    """The error in one line, with the place in the module where it arose."""
    if isinstance(error, ConfigError):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
