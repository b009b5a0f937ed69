"""A commit that is put together from parts."""

from __future__ import annotations

from typing import Any


class Write:
    """Statements and their parameters. The later statements run only if the first gives a row."""

    def __init__(self, first: str, **parameters: Any) -> None:
        self.statements: tuple[str, ...] = (first,)
        """What `Lane.write` takes."""
        self.parameters = parameters
        """The values for all the statements."""

    def add(self, statement: str, **parameters: Any) -> None:
        """Add a statement, which must be `{guarded}`, and the parameters that only it needs."""
        self.statements += (statement,)
        self.parameters |= parameters
