"""Descriptions from docstrings."""

import inspect
import re

_CAUTIONS = ("note", "notes", "warning", "warnings")
_GOOGLE_CAUTION = r"(?m)^(?:Notes?|Warnings?|Important|Caution): *\n(?:(?: +.*)?(?:\n|\Z))+"


def describe(docstring: str) -> tuple[str, dict[str, str]]:
    """The description in a Google, NumPy or Sphinx docstring, and that of each parameter."""
    docstring = inspect.cleandoc(docstring)
    if "\n" not in docstring:
        return docstring, {}
    import docstring_parser

    # The parser drops Google-style sections that it does not know.
    cautions = [" ".join(section.split()) for section in re.findall(_GOOGLE_CAUTION, docstring)]
    parsed = docstring_parser.parse("\n" + re.sub(_GOOGLE_CAUTION, "", docstring))
    described = {
        name.strip(): " ".join(parameter.description.split())
        for parameter in parsed.params
        if parameter.description
        for name in parameter.arg_name.split(",")
    }
    cautions += [f"{meta.args[0].title()}: {meta.description}" for meta in parsed.meta if meta.args[0] in _CAUTIONS]
    summary = (parsed.description or "").strip()
    description = "\n\n".join([summary, *cautions]).strip()
    return description, described
