"""Recording real models once, and replaying them."""

from __future__ import annotations

import os
from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from attrs import evolve

from agentrt.core.errors import ConfigError, ModelError
from agentrt.core.messages import Response
from agentrt.core.request import Model, Request, Sink
from agentrt.runtime import replacing
from agentrt.testing.proxy import ModelProxy
from agentrt.testing.steady import items_of

if TYPE_CHECKING:
    from agentrt.testing.tape import Tape


@contextmanager
def recording(path: str | os.PathLike[str]) -> Iterator[None]:
    """Replay the models' replies from a file, with no network and no key. If there is no file, record them in it.

    ```python
    def test_a_refund():
        with recording("tests/recordings/refund.json"):
            assert "refund" in agent.run_sync("My tea never came.").output
    ```

    It covers the same runs as `override`. Tools run for real. The file is written only if the block does not raise.

    Raises:
        AssertionError: From a run, if its request is not in the file. The message has a diff.
        ConfigError: The file is damaged, or it is missing and the environment variable `CI` is set.
    """
    from agentrt.testing.tape import Tape  # It loads the codec, which is slow to import.

    file = Path(path).absolute()
    tape = Tape(file)
    is_replay = file.exists()
    if is_replay:
        tape.load()
    elif os.environ.get("CI", "").lower() not in ("", "0", "false"):
        raise ConfigError(f"{file} is missing, and nothing is recorded while CI is set: record it first, and commit it")
    wrap = _Replaying if is_replay else _Recording
    wrapped: dict[int, _Taped] = {}

    def replace(model: Model) -> Model:
        if isinstance(model, _Taped):
            return model
        if id(model) not in wrapped:  # Layers tell models apart by identity.
            wrapped[id(model)] = wrap(model, tape)
        return wrapped[id(model)].as_model()

    with replacing.recordings.opened(replace):
        yield
    if not is_replay:
        tape.save()


class _Taped(ModelProxy):
    """A model whose replies go to a tape, or come from it."""

    is_recorded = True

    def __init__(self, real: Model, tape: Tape) -> None:
        super().__init__(real)
        self._tape = tape
        self._cache_scope = uuid4().hex

    @property
    def identity(self) -> str:
        """New in each block. A reply that a response cache had from before the block would be missing from the file."""
        return f"{self._real.identity} {self._cache_scope}"


class _Recording(_Taped):
    async def complete(self, request: Request, sink: Sink) -> Response:
        try:
            response = await self._real.complete(evolve(request, model=self._real), sink)
        except ModelError as error:
            if error.adaptation is None:  # Otherwise the same request is about to be sent in another form.
                self._tape.add(items_of(request), error)
            raise
        except CancelledError:  # Such as the loser of a hedge, which must lose in the replay too.
            lost = ModelError("this request was cancelled while it was being recorded", retryable=True)
            self._tape.add(items_of(request), lost)
            raise
        self._tape.add(items_of(request), response)
        if self._real.context_window is not None:
            self._tape.windows[self._real.name] = self._real.context_window
        return response


class _Replaying(_Taped):
    @property
    def context_window(self) -> int | None:
        return self._real.context_window or self._tape.windows.get(self._real.name)

    def lack_of_key(self) -> None:
        """A replay needs no key."""

    async def find_window(self) -> None:
        """The server is not asked: the file has what it said."""

    async def complete(self, request: Request, sink: Sink) -> Response:
        return self._tape.play(items_of(request))
