"""The `--schema` file."""

from __future__ import annotations

import json
from pathlib import Path

from agentrt import ConfigError, ResponseFormat
from agentrt.cli.map.files import text_of

_SHAPING_KEYWORDS = {"type", "properties", "required", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}


def response_format(path: Path) -> ResponseFormat:
    """The format that the file's JSON Schema describes. Raises `ConfigError`, with the file's name, if it has none."""
    try:
        schema = json.loads(text_of(path))
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}, line {error.lineno}: it is not JSON ({error.msg})") from None
    # An example of an answer is a valid schema too, and one that any answer passes.
    if not isinstance(schema, dict) or not _SHAPING_KEYWORDS & schema.keys():
        raise ConfigError(f'{path}: it is not a JSON Schema, such as {{"type": "object", "properties": {{...}}}}')
    try:
        return ResponseFormat.json_schema(schema)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
