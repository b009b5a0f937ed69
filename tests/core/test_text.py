"""Hints at a misspelt name."""

from itertools import permutations

from agentrt._util.text import nearest_first


def test_names_that_tie_come_in_one_order_however_they_were_given():
    for names in permutations(["look", "a", "b", "c"]):
        assert nearest_first("lok", names) == ["look", "a", "b", "c"]
