"""The prompt template. It is filled in one pass, so an item's text is never read as a template."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

from agentrt import ConfigError
from agentrt.cli.map.rows import Row

# A name has no double quote and is not blank, so the braces of a JSON example are only text.
_NAME = r'[^{}"\s][^{}"\n]*'
_BRACES = re.compile(r"\{\{(?P<text> *NAME)\}\}|\{ *(?P<column>NAME)\}".replace("NAME", _NAME))


class Template:
    """Text in which `{column}` stands for an item's value, and `{{word}}` for `{word}`."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        """The template, without the white space round it."""
        found = list(_BRACES.finditer(self.text))
        self.columns = [each["column"].strip() for each in found if each["column"]]
        """The columns that it uses."""
        self._doubled = [each["text"].strip() for each in found if each["text"]]
        if not self.text:
            raise ConfigError("the prompt template is empty")

    def fill(self, row: Row) -> str:
        """The row's prompt. Raises `ConfigError` if it lacks a column."""
        for name in self._doubled:
            if row.has(name):  # Other tools write a field so, and every item would be sent without its value.
                raise ConfigError(f"the template has {{{{{name}}}}}; for the value of that column, write {{{name}}}")

        def filled(found: re.Match[str]) -> str:
            if found["text"]:
                return "{" + found["text"] + "}"
            return _as_text(row.value(found["column"].strip()))

        return _BRACES.sub(filled, self.text)


def _as_text(value: Any) -> str:
    if value is None:
        return ""  # It is what an empty cell becomes when a table is saved as JSON.
    if isinstance(value, str | Decimal):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=_inner_number)


def _inner_number(number: Decimal) -> float | str:
    """Inside an array or an object, a number that a float would round goes as text."""
    return float(number) if Decimal(repr(float(number))) == number else str(number)
