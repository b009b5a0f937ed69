import json
import os
import re
from contextlib import suppress
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS

TOKEN = rb'"(?:[^"\\]|\\.)*"|[\w.]+|[^\w]'
VALUES = [*rb'null true -1 0 1e999 0.5 [] {} [[1]] [{}] [null] ["x"] {"a":[]} "" "x" "\ud83d"'.split(), b"9" * 400]


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_are_taken(name):
    target, seeds = TARGETS[name]
    assert seeds and all(map(target, seeds))


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=int(os.environ.get("AGENTRT_FUZZ_EXAMPLES", 300)))
@given(st.randoms(use_true_random=True), st.binary(max_size=8))
def test_only_our_own_errors_come_out(name, random, noise):
    target, seeds = TARGETS[name]
    seed = random.choice(seeds)
    if random.random() < 0.7 and (values := values_in(seed)):  # The text stays JSON, so the input gets further in.
        start, end = random.choice(values)
        other = slice(*random.choice(values))
        target(seed[:start] + random.choice([seed[other], random.choice(VALUES)]) + seed[end:])
        return
    tokens = re.findall(TOKEN, seed)
    for _ in range(random.choice([1, 1, 2, 4])):
        tokens[random.randrange(len(tokens))] = random.choice(
            [noise, random.choice(tokens), b"\n", b"\xff", b"", *VALUES]
        )
    target(b"".join(tokens))


@cache
def values_in(seed):
    """Where each value of a JSON object or a TOML table starts and ends."""
    text, spans = seed.decode("latin-1"), []
    for key in re.finditer(r'": ?| = ', text):
        with suppress(ValueError):
            spans.append((key.end(), json.JSONDecoder().raw_decode(text, key.end())[1]))
    return spans
