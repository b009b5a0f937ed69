import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS

TOKEN = rb'"(?:[^"\\]|\\.)*"|[\w.]+|[^\w]'
JUNK = [
    b"null",
    b"true",
    b"-1",
    b"1e999",
    b"9" * 400,
    b"0.5",
    b"[]",
    b"{}",
    b"[[1]]",
    b'{"a":[]}',
    b'""',
    b'"\\ud83d"',
    b"\n",
    b"\xff",
    b"",
]


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=int(os.environ.get("AGENTRT_FUZZ_EXAMPLES", 150)))
@given(st.randoms(use_true_random=True), st.binary(max_size=8))
def test_only_our_own_errors_come_out(name, random, noise):
    target, seeds = TARGETS[name]
    tokens = re.findall(TOKEN, random.choice(seeds))
    values = [n for n, token in enumerate(tokens) if token.strip(b" \n:,=")]
    for _ in range(random.choice([1, 1, 2, 4])):
        tokens[random.choice(values)] = random.choice([noise, random.choice(tokens), *JUNK])
    target(b"".join(tokens))
