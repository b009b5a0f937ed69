"""The files that users write: settings and prompts."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentrt.core.errors import ConfigError

MAX_FILE_CHARACTERS = 2**24
"""The length of the longest settings or prompt file. A longer one is a `ConfigError`."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the file's name before any `ConfigError`."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, without any byte-order mark. Raises a `ConfigError` that names the file."""
    with naming(path):
        try:
            with path.expanduser().open(encoding="utf-8-sig") as file:
                content = file.read(MAX_FILE_CHARACTERS + 1)
        except UnicodeDecodeError:
            raise ConfigError("it is not UTF-8; save it again with that encoding") from None
        except (OSError, ValueError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ConfigError(f"it cannot be read: {reason}") from None
        if len(content) > MAX_FILE_CHARACTERS:
            raise ConfigError(f"it is longer than the limit of {MAX_FILE_CHARACTERS:,} characters")
        return content


def parse(content: str | bytes, language: str) -> dict[str, Any]:
    """The object that `content` holds, where `language` is "JSON" or "TOML". Raises `ConfigError`."""
    import tomllib

    if not isinstance(content, str | bytes):
        raise ConfigError(f"expected {language} text, not {type(content).__name__}; for a path use from_file")
    try:
        if isinstance(content, str):
            content = content.removeprefix("\ufeff")
        else:
            content = content.decode("utf-8-sig")
        if language == "JSON":
            data = json.loads(content, object_pairs_hook=_once_each)
        else:
            data = tomllib.loads(content)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"it is not valid {language}: {error}") from None
    if not isinstance(data, dict):
        raise ConfigError(f"it must hold an object, not {type(data).__name__}")
    return data


def read_settings(path: Path) -> dict[str, Any]:
    """The object that a file holds: JSON if its name ends in `.json`, and otherwise TOML. Raises `ConfigError`."""
    content = read_text(path)
    language = "JSON" if path.suffix.lower() == ".json" else "TOML"
    with naming(path):
        return parse(content, language)


def anchored(config: Any, path: Path) -> Any:
    """`config` with its prompt file taken as relative to the settings file at `path`."""
    name = config.get("system_prompt_file") if isinstance(config, dict) else None
    if not isinstance(name, str) or not name or name.startswith("~"):
        return config
    folder = path.expanduser().absolute().parent
    return {**config, "system_prompt_file": str(folder / name)}


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice")
        found[key] = value
    return found
