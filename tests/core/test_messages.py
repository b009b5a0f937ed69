import pytest

from agentrt import ConfigError, Note, Response, Stop, StopCause, ToolCall, ToolResult, Usage, UserMessage


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: ToolResult("a", "f", "No.", "denied"), "outcome must be one of"),
        (lambda: ToolResult("a", "f", {"balance": 5}), "content of a ToolResult"),
        (lambda: UserMessage(["See.", b"bytes"]), "content of a UserMessage"),
        (lambda: Note(5), "must be text"),
        (lambda: ToolCall(1, "f"), "must be text"),
        (lambda: ToolCall("a", "f", "{}"), "a dict"),
        (lambda: Response("Hi", request_id=7), "must be text"),
        (lambda: Usage(10 / 4), "not 2.5"),
        (lambda: Usage(cached_tokens=None), "not None"),
        (lambda: Stop(StopCause.FAILED), "unfinished run"),
    ],
)
def test_what_could_not_be_read_back_from_a_store_is_refused_when_it_is_made(build, says):
    with pytest.raises(ConfigError, match=says):
        build()


def test_a_list_of_parts_is_frozen():
    assert ToolResult("a", "f", ["x", "y"]).content == ("x", "y")
