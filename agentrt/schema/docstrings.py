"""Descriptions from docstrings.

Only the entries that describe parameters are taken out of a docstring. Every other line stays where the author put
it, so a line that is not understood still reaches the model.
"""

import inspect
import re

_PARAMETERS = r"(?i)(?:(?:keyword|other|optional|required) )?(?:args|arguments|params|parameters)|attributes"
_NAMES = r"(?P<names>\w+(?: *, *\w+)*)"
_GOOGLE_ENTRY = rf"{_NAMES} *(?:\((?P<type>.*?)\))? *:(?: +(?P<text>.*))?"
_NUMPY_ENTRY = rf"{_NAMES}(?: *: *(?P<type>.*))?(?P<text>)"
_SPHINX_ENTRY = (
    r"[:@](?:param|parameter|arg|argument|key|keyword|attribute|ivar|var) +"
    r"(?:(?P<type>[^:]+) )?(?P<names>\w+) *:(?P<text>.*)"
)
_SPHINX_TYPE = r"[:@](?:type|vartype) +\w+ *:(.*)"
_TYPE_WORD = (
    r"[A-Z]\w*|\w+(?:\.\w+)+|str|string|int|integer|float|number|bool|boolean|bytes|list|dict|tuple|set|object"
    r"|date|datetime|time|timedelta|optional|required|or|of"
)
_SHORT_CAUTION = r"(?m)^(Notes?|Warnings?|Important|Caution)(?::\n +|\n-{3,}\n)(\S.*)(?=\n\n\S|\Z)"


def describe(docstring: str) -> tuple[str, dict[str, str]]:
    """A Google, NumPy or Sphinx docstring without its parameters' entries, and the description of each parameter."""
    docstring = inspect.cleandoc(docstring)
    if "\n" not in docstring:
        return docstring, {}
    reader = _Reader(docstring)
    description = "\n".join(reader.other_lines()).strip()
    description = re.sub(r"\n{3,}", "\n\n", description)
    description = re.sub(_SHORT_CAUTION, r"\1: \2", description)
    return description, reader.described


class _Reader:
    """Goes through a docstring once, and sorts its lines into the parameters' entries and the rest."""

    def __init__(self, docstring: str) -> None:
        self._lines = [line.rstrip() for line in docstring.split("\n")]
        self._place = 0
        self.described: dict[str, str] = {}
        """The description of each parameter that has been read so far."""

    def other_lines(self) -> list[str]:
        """Read to the end, and give the lines that describe no parameter."""
        kept = []
        in_fence = False
        while self._has_more():
            line = self._peek()
            if line.startswith("```"):
                in_fence = not in_fence
            if in_fence:
                kept += self._take(1)
            elif re.fullmatch(_PARAMETERS, line.removesuffix(":")) and self._at_numpy_heading():
                kept += self._numpy_section()
            elif re.fullmatch(_PARAMETERS, line.removesuffix(":")) and line.endswith(":"):
                kept += self._google_section()
            elif line.startswith((":", "@")):
                kept += self._sphinx_field()
            else:
                kept += self._take(1)
        return kept

    # Each of the next four methods reads one part of the docstring, and gives the lines of it that must stay.

    def _google_section(self) -> list[str]:
        heading = self._take(1)
        while self._has_more() and not self._peek():
            self._take(1)
        depth = _indent(self._peek())
        kept = []
        while self._has_more():
            line = self._peek()
            if depth == 0 and (not line or re.fullmatch(r"[A-Z][\w ]*:", line)):
                break  # Entries that are not indented end at a blank line or a heading.
            if line and _indent(line) < depth:
                break
            kept += self._entry(_GOOGLE_ENTRY)
        return _section(heading, kept)

    def _numpy_section(self) -> list[str]:
        heading = self._take(2)
        kept = []
        while self._has_more() and not self._at_numpy_heading():
            if re.fullmatch(r"[A-Z][\w ]*:", self._peek()):
                break  # It is a heading in Google's style.
            kept += self._entry(_NUMPY_ENTRY)
        return _section(heading, kept)

    def _sphinx_field(self) -> list[str]:
        declared = re.fullmatch(_SPHINX_TYPE, self._peek())
        if declared and _is_only_a_type(declared[1]):
            self._take(1)
            return []
        return self._entry(_SPHINX_ENTRY)

    def _entry(self, pattern: str) -> list[str]:
        lines = self._take_block()
        entry = re.fullmatch(pattern, lines[0].strip())
        if entry is None:
            return lines
        words = " ".join([entry["text"] or "", *lines[1:]]).split()
        is_only_a_type = _is_only_a_type(entry["type"] or "")
        if not words:
            return [] if entry["type"] and is_only_a_type else lines
        if not is_only_a_type:
            words.append(f"({entry['type']})")
        for name in entry["names"].replace(",", " ").split():
            earlier = self.described.get(name, "")
            self.described[name] = " ".join([earlier, *words]).strip()
        # "Note: ..." looks like an entry. A name in capitals may be either, so its text goes to both places.
        is_doubtful = pattern != _SPHINX_ENTRY and re.match(r"[A-Z]\w", entry["names"]) and not entry["type"]
        return lines if is_doubtful else []

    def _has_more(self) -> bool:
        return self._place < len(self._lines)

    def _peek(self, ahead: int = 0) -> str:
        place = self._place + ahead
        return self._lines[place] if place < len(self._lines) else ""

    def _at_numpy_heading(self) -> bool:
        return bool(self._peek() and re.fullmatch(r"-{3,}|={3,}", self._peek(1)))

    def _take(self, count: int) -> list[str]:
        lines = self._lines[self._place : self._place + count]
        self._place += count
        return lines

    def _take_block(self) -> list[str]:
        """The next line, with the lines after it that are indented further."""
        first = self._peek()
        count = 1
        if first:
            for ahead, line in enumerate(self._lines[self._place + 1 :], start=1):
                if line and _indent(line) <= _indent(first):
                    break
                if line:
                    count = ahead + 1
        return self._take(count)


def _section(heading: list[str], kept: list[str]) -> list[str]:
    """What stays of a section of parameters. Its heading stays only if there is text under it."""
    return [*heading, *kept] if any(kept) else [""]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_only_a_type(text: str) -> bool:
    """Whether the text in a type's place says no more than the schema does. "in cents" says more."""
    words = re.findall(r"[^\s,|\[\]()`~]+", text)
    return all(re.fullmatch(_TYPE_WORD, word) and not word.isupper() for word in words)
