"""Some models write their reasoning inline, in `<think>` tags at the start of the answer."""

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkSplitter:
    """Splits text that arrives in pieces into reasoning and answer."""

    def __init__(self) -> None:
        self._held = ""
        self._blank: list[str] = []
        self._thinking = self._thought = False
        self.done = False
        """Everything from here on is answer."""

    def feed(self, piece: str) -> tuple[str, str]:
        text, self._held = self._held + piece, ""
        if self._thinking:
            return self._inside(text)
        start = text.lstrip()
        if self._thought:
            self.done = bool(start)
            return "", start
        self._blank.append(text[: len(text) - len(start)])
        if start.startswith(_OPEN):
            self._thinking, self._blank = True, []
            return self._inside(start.removeprefix(_OPEN))
        self._held = start
        return ("", "") if _OPEN.startswith(start) else self.flush()

    def flush(self) -> tuple[str, str]:
        held, self.done = "".join([*self._blank, self._held]), True
        return (held, "") if self._thinking else ("", held)

    def _inside(self, text: str) -> tuple[str, str]:
        reasoning, closed, after = text.partition(_CLOSE)
        if closed:
            self._thinking, self._thought = False, True
            return reasoning, self.feed(after)[1]
        start = text.rfind("<")
        if start >= 0 and _CLOSE.startswith(text[start:]):
            reasoning, self._held = text[:start], text[start:]
        return reasoning, ""
