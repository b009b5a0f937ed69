"""`Value` gives what attrs would have generated."""

import attrs
from attrs import field, frozen

from agentrt import Usage
from agentrt.core.value import Value


def classes(**options):
    @frozen(**options)
    class Parent(Value):
        name: str
        secret: str = field(default="", repr=False)
        memo: str = field(default="", eq=False)
        table: dict = field(factory=dict, hash=False)

    @frozen(**options)
    class Child(Parent):
        pass

    return Parent, Child


def observed(parent, child):
    first = parent("a")
    others = [
        parent("a"),
        parent("b"),
        parent("a", secret="s"),
        parent("a", memo="m"),
        parent("a", table={1: 2}),
        child("a"),
        "a",
    ]
    return [(first == other, first != other, hash(first) == hash(other), repr(other)) for other in others]


def test_it_compares_hashes_and_shows_as_attrs_does():
    assert observed(*classes(eq=False, repr=False)) == observed(*classes())


def subclasses(kind):
    for each in kind.__subclasses__():
        yield each
        yield from subclasses(each)


def test_no_field_has_an_option_that_it_would_ignore():
    fields = [each for kind in subclasses(Value) if attrs.has(kind) for each in attrs.fields(kind)]
    assert len(fields) > 200
    assert [each.name for each in fields if each.eq_key or callable(each.repr) or each.hash] == []


def test_a_subclass_of_usage_adds_each_count_to_its_own_kind():
    @frozen
    class Flat(Usage):
        output_tokens: int = 100

    assert Usage(input_tokens=1) + Flat() == Usage(input_tokens=1, output_tokens=100)
