import pytest

from agentrt import tool

GOOGLE = "Returns:\n    Cents.\n\nRaises:\n    KeyError: Closed.\n\nUsage:\n    Ask first.\n\nExamples:\n    >>> pay(1)"
NUMPY = "Returns\n-------\nint\n    Cents.\n\nHouse rules\n-----------\nAsk first.\n\nExamples\n--------\n>>> pay(1)"
SPHINX = ":returns: Cents.\n:raises KeyError: Closed.\n\n.. warning:: Ask first.\n\nLast words."


def described(docstring):
    """The tool's description, and that of its parameter."""

    def pay(amount: int, fee: int = 0): ...

    pay.__doc__ = docstring
    made = tool(pay)
    return made.description, made.schema["properties"]["amount"].get("description")


@pytest.mark.parametrize("rest", [GOOGLE, NUMPY, SPHINX, "Some last words."])
@pytest.mark.parametrize(
    "entries",
    [
        "Args:\n    amount (int, optional): How\n        much.",
        "Keyword Args:\n\n  amount:\n    How\n\n    much.",
        "Args:\namount: How much.",
        ":param int amount: How\n    much.",
        ":param amount: How much.\n:type amount: list[int] | None",
    ],
)
def test_parameters_move_to_the_schema_and_the_rest_stays_as_written(entries, rest):
    assert described(f"Pay.\n\n{entries}\n\n{rest}") == (f"Pay.\n\n{rest}", "How much.")


@pytest.mark.parametrize("rest", [GOOGLE, NUMPY])
def test_numpy_parameters_move_to_the_schema(rest):
    entries = "Parameters\n----------\nfee, amount : int\n    How much."
    assert described(f"Pay.\n\n{entries}\n\n{rest}") == (f"Pay.\n\n{rest}", "How much.")


@pytest.mark.parametrize(
    "sections",
    [
        "Args:\n    amount: How much.\n    It is in cents.",
        "Args:\n    amount: How much.\n    Note: in cents.",
        "Args:\n    amount - in cents",
        "Args:\n    amount (in cents): How much.",
        "Args:\n    amount: in cents\n    amount: How much.",
        "Args:\n    **options: All in cents.",
        "Args: amount is in cents",
        "Parameters\n----------\namount : in cents",
        "Parameters\n----------\namount : int, in cents\n    How much.",
        "Parameters\n----------\namount : int\n    How much.\n\nAll is in cents.",
        ":param amount: How much,\nin cents.",
        ":param amount in cents",
        ":param amount: How much.\n:type amount: int, in cents",
        "```\nArgs:\n    other: in cents\n```",
        "Example:\n    Args:\n        other: in cents",
    ],
)
def test_text_in_an_odd_place_reaches_the_model_once(sections):
    assert str(described(f"Pay.\n\n{sections}")).count("in cents") == 1


def test_a_docstring_may_open_with_its_parameters():
    assert described("Args:\n        amount: How much.\n    ") == ("", "How much.")


def test_an_entry_under_a_misspelt_name_still_reaches_the_model():
    assert described("Pay.\n\nArgs:\n    ammount: In cents.") == ("Pay.\n\nammount: In cents.", None)
