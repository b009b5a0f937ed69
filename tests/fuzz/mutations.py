"""Changes to an input that mostly keep its form, so that it gets further into a parser than random bytes do."""

import json
import re
from contextlib import suppress
from functools import lru_cache

TOKEN = rb'"(?:[^"\\]|\\.)*"|[\w.]+|[^\w]'
VALUES = [*rb'null true -1 0 1e999 0.5 [] {} [[1]] [{}] [null] ["x"] {"a":[]} "" "x" "\ud83d"'.split(), b"9" * 400]
VALUES += [b"12345678901234567.89", b"1e-" + b"9" * 30, b"NaN", b"9" * 5000, rb'"\u0000"', b"[" * 600 + b"]" * 600]


def mutated(seed, random, noise):
    """`seed` with one value or a few tokens replaced. `noise` is some bytes that may be put in."""
    if random.random() < 0.7 and (values := values_in(seed)):
        start, end = random.choice(values)
        other = slice(*random.choice(values))
        return seed[:start] + random.choice([seed[other], random.choice(VALUES)]) + seed[end:]
    tokens = re.findall(TOKEN, seed) or [b""]
    for _ in range(random.choice([1, 1, 2, 4])):
        tokens[random.randrange(len(tokens))] = random.choice(
            [noise, random.choice(tokens), b"\n", b"\xff", b"\0", b"", *VALUES]
        )
    return b"".join(tokens)


@lru_cache(maxsize=256)
def values_in(seed):
    """Where each value of a JSON object or a TOML table starts and ends."""
    text, spans = seed.decode("latin-1"), []
    for key in re.finditer(r'": ?| = ', text):
        with suppress(ValueError, RecursionError):
            spans.append((key.end(), json.JSONDecoder().raw_decode(text, key.end())[1]))
    return spans
