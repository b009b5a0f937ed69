"""The front matter of a `SKILL.md`. YAML is only parsed into nodes, so no object is built and no alias is expanded."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

import yaml

from agentrt.tools.skills.files import Unreadable

_LONGEST_FRONT_MATTER = 16_000
_LONGEST_DESCRIPTION = 1_024
_NAME = re.compile(r"\w[\w .:-]{0,63}")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_YAML_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = frozenset(_YAML_TAG + kind for kind in ("str", "int", "float", "bool", "timestamp"))

# A top-level key whose value starts on the same line, with the indented lines that continue it.
_FIELD = re.compile(r"^([\w-]+):[ \t]+(\S.*(?:\n+[ \t]+\S.*)*)", re.MULTILINE)
_COMMENT = re.compile(r"[ \t]#(?:[ \t].*)?$", re.MULTILINE)
# People write `Use when: asked`, `issue #12` and `[file] [format]`. YAML would refuse these, or cut them short.
_PROSE = re.compile(r":(?:\s|$)|\s#|^[`@%]")
# They also start with `[BETA] Handles`, `"Gift" cards` or `**Always**`, which are no list, quotation or alias.
_MARKED_UP = re.compile(r'\[[^\[\]]*\] +\S|"[^"\\]*" +\S|\*\*')
_QUOTE_IT = "If a value has quotes or brackets in it, put > after its key and the text, indented, on the next line"
_YAML_OPENINGS = tuple("\"'|>[{&*!#")


class SkillText(NamedTuple):
    """What a `SKILL.md` says."""

    name: str
    """What the model calls the skill."""
    description: str
    """When to use it, on one line."""
    body: str
    """The instructions, after the front matter."""


def parse(text: str) -> SkillText:
    """Raises `Unreadable`, with the reason, unless the front matter has a name and a description."""
    opening, _, rest = text.lstrip().partition("\n")
    if opening.rstrip() != "---":
        raise Unreadable("it must begin with front matter: a line of ---, then name: and description:, then ---")
    closing = _CLOSING.search(rest)
    if closing is None:
        raise Unreadable("its front matter has no closing line of ---")
    if closing.start() > _LONGEST_FRONT_MATTER:
        raise Unreadable(f"its front matter is longer than the limit of {_LONGEST_FRONT_MATTER:,} characters")
    first_line = text.count("\n", 0, len(text) - len(rest)) + 1
    source = rest[: closing.start()].replace("\xa0", " ")  # Text pasted from a web page has no-break spaces.
    fields = _fields(source, first_line)
    name = _text_of(fields, "name")
    if not _NAME.fullmatch(name):
        raise Unreadable(f"its name must be up to 64 letters, digits and hyphens, not {name[:80]!r}")
    description = _text_of(fields, "description")
    if len(description) > _LONGEST_DESCRIPTION:
        raise Unreadable(f"its description has {len(description):,} characters; the limit is {_LONGEST_DESCRIPTION:,}")
    return SkillText(name, description, rest[closing.end() :].strip())


def _fields(source: str, first_line: int) -> yaml.MappingNode:
    try:
        node = yaml.compose(_FIELD.sub(_with_prose_quoted, source), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # An unclosed quotation or list is noticed far from where it starts. A block's start says nothing.
        is_in_block = "block" in (error.context or "")
        mark = error.problem_mark if is_in_block else error.context_mark or error.problem_mark
        where = "" if mark is None else f" at line {first_line + mark.line}"
        why = ", ".join(filter(None, (error.context, error.problem)))
        raise Unreadable(f"its front matter is not valid YAML{where}: {why}. {_QUOTE_IT}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise Unreadable(f"its front matter is not valid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise Unreadable("its front matter is nested too deeply") from None
    if not isinstance(node, yaml.MappingNode):
        raise Unreadable("its front matter must be lines of `key: value`, with a name and a description")
    return node


def _with_prose_quoted(field: re.Match[str]) -> str:
    value = _COMMENT.sub("", field[2])
    is_prose = not field[2].startswith(_YAML_OPENINGS) and _PROSE.search(value)
    if not is_prose and not _MARKED_UP.match(value):
        return field[0]
    quoted = json.dumps(" ".join(value.split()), ensure_ascii=False)
    return f"{field[1]}: {quoted}" + "\n" * value.count("\n")  # Later errors keep their line numbers.


def _text_of(fields: yaml.MappingNode, key: str) -> str:
    values = [value for name, value in fields.value if name.value == key]
    if len(values) > 1:
        raise Unreadable(f"its front matter has {key} twice")
    if not values or values[0].tag == _YAML_TAG + "null":
        raise Unreadable(f"its front matter has no {key}")
    if not isinstance(values[0], yaml.ScalarNode) or values[0].tag not in _TEXT_TAGS:
        raise Unreadable(f"its {key} must be text; put it in quotes")
    # YAML reads an escaped emoji as two surrogates, which this joins.
    written: str = values[0].value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if not written.strip():
        raise Unreadable(f"its {key} is empty")
    return " ".join(written.split())
