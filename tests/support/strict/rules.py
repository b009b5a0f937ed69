"""What every strict host is made of: a request, a list of rules, and the refusal that a broken rule gives.

A rule is a function of the request. It returns the host's error message, or `None` if it has no objection.
Messages use the host's own words where a source quotes them, and plain words otherwise.

A rule's source is one of:

- a file of an official SDK, such as `anthropic/types/...` (anthropic 2.25, openai 3.77, google-genai 3.12,
  groq 1.7, mistralai 3.14);
- a file of `pydantic_ai` (pydantic-ai-slim 2.85) or of `litellm` (1.116);
- a recorded exchange, by its id;
- a public thread on GitHub, as `owner/repository#number`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class Request:
    host: str
    model: str
    path: str
    headers: dict
    """Names are in lower case."""
    body: dict
    day: date = date.max
    """When it was sent. This matters only for a recording, since a host may have become stricter since."""

    @property
    def route(self):
        """The path without its query."""
        return self.path.partition("?")[0]


@dataclass(frozen=True)
class Rule:
    name: str
    source: str
    status: int
    hosts: tuple[str, ...] | None
    """`None` stands for every host of the dialect."""
    objection: Callable[[Request], str | None]


@dataclass(frozen=True)
class Refusal:
    rule: str
    status: int
    message: str
    source: str


class Rules(list):
    """The rules of one dialect, in the order in which they are applied."""

    def add(self, source, *, hosts=None, status=400):
        def register(objection):
            self.append(Rule(objection.__name__, source, status, hosts, objection))
            return objection

        return register

    def first_refusal(self, request):
        for rule in self:
            if rule.hosts is not None and request.host not in rule.hosts:
                continue
            message = rule.objection(request)
            if message is not None:
                return Refusal(rule.name, rule.status, message, rule.source)
        return None


def by_prefix(table, name, default=None):
    """The value of the longest key that `name` starts with."""
    matches = [prefix for prefix in table if name.startswith(prefix)]
    if not matches:
        return default
    return table[max(matches, key=len)]


def first_repeat(values):
    seen = set()
    for value in values:
        if value in seen:
            return value
        seen.add(value)
    return None


def parts_of(content):
    """A message's content as a list of parts, whether it came as a list, as a string or not at all."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []
