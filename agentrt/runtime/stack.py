"""A run's layers, linked from the outermost to the attempt."""

from __future__ import annotations

from collections.abc import Awaitable

from attrs import evolve

from agentrt.context.layers import CallNext, Layer
from agentrt.core.messages import Response
from agentrt.core.request import TURN, Request
from agentrt.runtime.attempt import attempt
from agentrt.runtime.rehearsal import Rehearsal, current_rehearsal
from agentrt.runtime.run import Run


def stack_for(run: Run) -> CallNext:
    """What takes a request through every layer of the run."""
    stack = _Link(run, None, None)
    for layer in reversed(run.blueprint.layers):
        stack = _Link(run, layer, stack)
    return stack


class _Link:
    """A layer in its place, or with none the attempt. One object, since the collector visits each for every run."""

    __slots__ = ("_call_next", "_layer", "_run")

    def __init__(self, run: Run, layer: Layer | None, call_next: CallNext | None) -> None:
        self._run = run
        self._layer = layer
        self._call_next = call_next

    def __call__(self, request: Request) -> Awaitable[Response]:
        run = self._run
        if (rehearsal := current_rehearsal.get()) is not None and rehearsal.ctx is run:
            return self._rehearsed(request, rehearsal)
        if request is not run.toolbox.innermost:  # Most layers pass on the request that they got.
            # A layer may name a model, and the next one gets the object. It may also bring one that a test replaces.
            if isinstance(request.model, str) or run.replace is not None:
                if (model := run.resolve_model(request.model)) is not request.model:
                    request = evolve(request, model=model)
            if request.purpose == TURN:
                run.toolbox.innermost = request
        if self._layer is None or self._call_next is None:
            return attempt(run, request)
        return self._layer(request, run, self._call_next)

    def _rehearsed(self, request: Request, rehearsal: Rehearsal) -> Awaitable[Response]:
        run = self._run
        if self._layer is None or self._call_next is None:
            return rehearsal.stop(request)
        if self._layer not in run.blueprint.own_layers:
            return self._call_next(request)
        return self._layer(evolve(request, model=run.resolve_model(request.model)), run, self._call_next)
