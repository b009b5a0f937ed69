import os
import random

import pytest

from tests.fuzz.mutations import mutated
from tests.fuzz.targets import TARGETS

EXAMPLES = int(os.environ.get("AGENTRT_FUZZ_EXAMPLES", 300))
WITH_A_STORE = ("vercel", "ag_ui")
"""These are slow, so they get a tenth as many."""


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_are_taken(name):
    target, seeds = TARGETS[name]
    assert seeds and all(map(target, seeds))


@pytest.mark.parametrize("name", TARGETS)
def test_only_our_own_errors_come_out(name):
    target, seeds = TARGETS[name]
    rng = random.Random(name)
    for _ in range(EXAMPLES // 10 if name in WITH_A_STORE else EXAMPLES):
        data = mutated(rng.choice(seeds), rng, rng.randbytes(rng.randrange(9)))
        try:
            target(data)
        except Exception as failure:
            failure.add_note(f"The input was {data!r}")
            raise
