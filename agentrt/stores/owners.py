"""Whose a stored conversation is. One that has a user opens only for that user, and one that has none only for none."""

from __future__ import annotations

import enum
from typing import Final, TypeAlias

from agentrt.core.errors import ConfigError, WrongUser
from agentrt.core.fields import checked, optional, text
from agentrt.stores.database import quoted

_LONGEST_NAME = 256


class AnyUser(enum.Enum):
    """The type of `ANY_USER`. It is not text, so nothing that a client sends can be taken for it."""

    ANY_USER = enum.auto()
    """The only value."""

    def __repr__(self) -> str:
        return "ANY_USER"


ANY_USER: Final = AnyUser.ANY_USER
"""As `user=`, it opens a conversation whoever its user is. It is for workers and operators, never for a request."""
User: TypeAlias = str | AnyUser | None
"""What `user=` takes: a user's id, `None` for conversations that have no user, or `ANY_USER`."""


def checked_text(what: str, value: object) -> str:
    """A title or a key. Raises `ConfigError` unless it is text of 1 to 256 characters."""
    given = checked(what, text, value)
    if not 0 < len(given) <= _LONGEST_NAME:
        raise ConfigError(f"{what} must have 1 to {_LONGEST_NAME} characters")
    return str(given)


def checked_name(what: str, value: object) -> str:
    """The same for an id or a name, which must also fit in an index."""
    name = checked_text(what, value)
    if len(quoted(name)) > 4 * _LONGEST_NAME:
        raise ConfigError(f"{what} must have 1 to {_LONGEST_NAME} characters, or up to 170 if they are not ASCII")
    return name


def optional_name(what: str, value: object) -> str | None:
    """As `checked_name`, but it may be `None`."""
    if checked(what, optional(text), value) is None:
        return None
    return checked_name(what, value)


def checked_user(value: object) -> User:
    """A value of `user=`."""
    return ANY_USER if value is ANY_USER else optional_name("user", value)


def check_access(what: str, asked: User, actual: str | None) -> None:
    """Raise `WrongUser` unless `user=asked` opens what belongs to `actual`. The error never names the owner."""
    if asked is ANY_USER or asked == actual:
        return
    if asked is None:
        raise WrongUser(f"{what} has a user: pass that user=, or ANY_USER from a worker or an operator's script")
    raise WrongUser(f"{what} does not belong to user {asked!r}")
