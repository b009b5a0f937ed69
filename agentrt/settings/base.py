"""What `AgentConfig` and `RunPolicy` share: changing them, and reading and writing them."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from agentrt.core.fields import Checked, build, checked, group
from agentrt.settings import codec, files
from agentrt.settings.merge import merged


class Settings(Checked):
    """The methods that `AgentConfig` and `RunPolicy` share."""

    __slots__ = ()

    def merged(self, changes: Mapping[str, Any]) -> Self:
        """A copy with `changes` applied at every depth: `policy.merged({"retry": {"max_attempts": 2}})`."""
        copy: Self = build(type(self), merged(self, changes))
        return copy

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Settings from what `to_dict` gives. A field that is left out has its default."""
        settings: Self = checked(cls.__name__, group(cls), data)
        return settings

    @classmethod
    def from_json(cls, content: str) -> Self:
        """Settings from JSON text."""
        return cls.from_dict(files.parse(content, "JSON"))

    @classmethod
    def from_toml(cls, content: str) -> Self:
        """Settings from TOML text."""
        return cls.from_dict(files.parse(content, "TOML"))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Settings from a file: JSON if its name ends in `.json`, and otherwise TOML."""
        data = files.read_settings(Path(path))
        with files.naming(path):
            return cls.from_dict(files.anchored(data, Path(path)))

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data. A model is saved by name, and a function is a `ConfigError`."""
        return codec.to_dict(self)

    def to_json(self) -> str:
        """`to_dict`, as JSON text."""
        return json.dumps(self.to_dict(), indent=2)

    def to_toml(self) -> str:
        """`to_dict`, as TOML text. TOML has no null, so a field that is unset is left out."""
        return codec.to_toml(self.to_dict())
