"""Two agents' stacks as one, for a handoff. Each layer keeps its place among the built-in ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple, TypeVar

from agentrt.agent.assembly import BUILT_IN_LAYERS
from agentrt.context.layers import Layer
from agentrt.middleware import Compaction, OutputValidation
from agentrt.runtime.blueprint import Blueprint

T = TypeVar("T")
_OUTERMOST = -1


class _Places(NamedTuple):
    """A stack, by the positions in `BUILT_IN_LAYERS`."""

    built_in: dict[int, Layer]
    after: dict[int, list[Layer]]
    """The other layers, under the built-in one that they follow."""


def nested(outer: Sequence[T], inner: Sequence[T]) -> tuple[T, ...]:
    """The outer agent's middleware round the inner's.

    One that both have is repeated if the inner agent has its own before it, since those may change what it judges.
    """
    return (*outer, *dropwhile(lambda part: part in outer, inner))


def merged_layers(outer: Blueprint, inner: Blueprint) -> tuple[Layer, ...]:
    """One of each built-in layer, since two that retry would multiply the attempts, and all the others."""
    of_outer = _places(outer.layers, _OUTERMOST)
    # No layer of the inner agent's stands outside the outer's `middleware=`, or outside its check of the answer.
    first_place = BUILT_IN_LAYERS.index(OutputValidation if outer.output_validator else Compaction)
    of_inner = _places(inner.layers, first_place)
    layers = list(of_outer.after[_OUTERMOST])
    for place, kind in enumerate(BUILT_IN_LAYERS):
        outers = of_outer.built_in.get(place)
        chosen = outers if outers in outer.added_layers else of_inner.built_in.get(place)
        if chosen is None and kind is OutputValidation:
            chosen = outers
        if chosen is not None:
            layers.append(chosen)
        layers += nested(of_outer.after[place], of_inner.after[place])
    return _with_each_limiter_once(layers)


def _places(layers: Sequence[Layer], first_place: int) -> _Places:
    """A built-in layer that the application has moved further in counts as one of the others."""
    places = _Places({}, defaultdict(list))
    reached = _OUTERMOST
    for layer in layers:
        place = next((place for place, kind in enumerate(BUILT_IN_LAYERS) if isinstance(layer, kind)), _OUTERMOST)
        if place > reached:
            reached = place
            places.built_in[place] = layer
        else:
            places.after[max(reached, first_place)].append(layer)
    return places


def _with_each_limiter_once(layers: list[Layer]) -> tuple[Layer, ...]:
    """A request that passed one limiter twice could wait for itself. The innermost place is kept."""
    from agentrt.middleware import RateLimiter

    return tuple(
        layer
        for position, layer in enumerate(layers)
        if not (isinstance(layer, RateLimiter) and layer in layers[position + 1 :])
    )
