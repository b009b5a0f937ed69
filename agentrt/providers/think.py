"""Open models may write their reasoning into their text, between tags, at its start."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Tags(NamedTuple):
    """The pair of marks that a model writes round its reasoning."""

    opening: str
    """What comes before the reasoning, such as `<think>`."""
    closing: str
    """What comes after it."""
    is_text: bool = True
    """False for a model's control tokens, which its chat template refuses in a message."""


_TAGS = (
    *(
        Tags(f"<{name}>", f"</{name}>")
        for name in ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
    ),
    Tags("[THINK]", "[/THINK]"),
    Tags("◁think▷", "◁/think▷"),
    Tags("<|begin_of_thought|>", "<|end_of_thought|>"),
    Tags("<|START_THINKING|>", "<|END_THINKING|>"),
    Tags("<|channel>thought", "<channel|>", is_text=False),
    Tags("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>", is_text=False),
)
_BY_CLOSING = {tags.closing: tags for tags in _TAGS}
_FIRST_CHARACTERS = {tags.opening[0] for tags in _TAGS}
_MOST_BLOCKS = 8
_FENCES = ("```", "~~~")


class Split(NamedTuple):
    """What a piece of text turned out to be. Either part may be empty."""

    reasoning: str = ""
    """What stood between the tags."""
    text: str = ""
    """What belongs to the reply's own text."""
    takes_back: bool = False
    """What was given as `text` so far has turned out to be reasoning, and is in `reasoning`."""


class _State(enum.Enum):
    START = "nothing but blanks, or part of an opening tag, has come"
    INSIDE = "between the tags"
    AFTER = "in the blanks after the closing tag"
    WATCHING = "there was no opening tag, and a lone closing tag may still come"
    DONE = "everything from here on is ordinary text"


class ThinkSplitter:
    """Splits text that arrives in pieces into reasoning and ordinary text.

    Some chat templates write the opening tag themselves, so the reply has only the closing one. With `lone`, such a
    tag counts if it is alone on its line and outside a code fence.
    """

    def __init__(self, *, lone: bool) -> None:
        self.lone = lone
        """Whether a closing tag with no opening one still counts."""
        self.tags: Tags | None = None
        """Those that the reply used."""
        self._state = _State.START
        self._held = ""
        """The end of the text so far, which may be the start of a tag."""
        self._earlier: list[str] = []
        self._line: list[str] = []
        self._fence: str | None = None

    @property
    def is_open(self) -> bool:
        """Whether an opening tag has come, and its closing tag has not."""
        return self._state is _State.INSIDE

    @property
    def done(self) -> bool:
        """Whether all further text is ordinary text, so that it need not be fed."""
        return self._state is _State.DONE

    def feed(self, piece: str) -> Split:
        """Take the next piece. An end that may be the start of a tag is held back until that is known."""
        split = self._step(piece)
        if self._state is not _State.AFTER:
            return split
        reasoning = [split.reasoning]
        text = ""
        for _ in range(_MOST_BLOCKS):  # What follows a closing tag is read at once, and may open another.
            if self._state is _State.AFTER and self._held:
                more = self._step("")
                reasoning.append(more.reasoning)
                text = more.text
        return Split("".join(reasoning), text, split.takes_back)

    def _step(self, piece: str) -> Split:
        text = self._held + piece
        self._held = ""
        match self._state:
            case _State.START | _State.AFTER:
                return self._start(text)
            case _State.INSIDE:
                return self._inside(text)
            case _:
                return self._watch(text)

    def flush(self) -> Split:
        """The rest, once the text has ended."""
        state = self._state
        self._state = _State.DONE
        if state is _State.INSIDE:
            return Split(reasoning=self._held)
        if state is _State.AFTER:
            return Split(text=self._held)
        if state is _State.START:
            return Split(text="".join(self._earlier) + self._held)
        if state is _State.WATCHING and self._ends_reasoning("".join(self._line)):
            return Split("".join(self._earlier), takes_back=True)
        return Split()

    def _start(self, text: str) -> Split:
        start = text.lstrip()
        self._earlier.append(text[: len(text) - len(start)])
        if self.tags is not None:  # More reasoning may follow, in the same tags.
            return self._again(start, self.tags)
        if not start or start[0] in _FIRST_CHARACTERS:
            for tags in _TAGS:
                if start.startswith(tags.opening):
                    self.tags = tags
                    self._state = _State.INSIDE
                    return self._inside(start.removeprefix(tags.opening))
                if tags.opening.startswith(start):
                    self._held = start
                    return Split()
        text = "".join(self._earlier) + start
        self._earlier = []
        self._state = _State.WATCHING
        return self._watch(text)

    def _inside(self, text: str) -> Split:
        assert self.tags is not None
        closing = self.tags.closing
        reasoning, closed, rest = text.partition(closing)
        if closed:
            self._state = _State.AFTER
            self._held = rest.lstrip()
            return Split(reasoning)
        for start in range(max(0, len(text) - len(closing) + 1), len(text)):
            if text[start] == closing[0] and closing.startswith(text[start:]):
                self._held = text[start:]
                return Split(text[:start])
        return Split(text)

    def _again(self, text: str, tags: Tags) -> Split:
        if text.startswith(tags.opening):
            self._state = _State.INSIDE
            return self._inside(text.removeprefix(tags.opening))
        if tags.opening.startswith(text):
            self._held = text
            return Split()
        self._state = _State.DONE
        return Split(text=text)

    def _watch(self, text: str) -> Split:
        lines = text.split("\n") if self.lone else [text]
        *ended, last = lines
        for number, end in enumerate(ended):
            line = "".join(self._line) + end
            self._line = []
            if self._ends_reasoning(line):
                rest = "\n".join([*ended[number + 1 :], last])
                self._state = _State.AFTER
                self._held = rest.lstrip()
                return Split("".join(self._earlier), takes_back=True)
            self._earlier.append(line + "\n")
        self._line.append(last)
        if not self.lone:
            self._state = _State.DONE
        return Split(text=text)

    def _ends_reasoning(self, line: str) -> bool:
        """Take one complete line, and say whether it is a lone closing tag."""
        line = line.strip()
        if self._fence is not None:
            if line.startswith(self._fence):
                self._fence = None
        elif line.startswith(_FENCES):
            fence = line[: len(line) - len(line.lstrip(line[0]))]
            self._fence = None if fence in line[len(fence) :] else fence
        elif line in _BY_CLOSING and self.lone:
            earlier = "".join(self._earlier)
            if _BY_CLOSING[line].opening not in earlier:  # Otherwise it closes a pair that the text quotes.
                self.tags = _BY_CLOSING[line]
                return True
            self.lone = False
        return False
