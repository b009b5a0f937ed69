"""Which deferred tools the model has been shown.

A search leaves the declarations in a note, and the notes in the prompt are the only record of them. So a resumption, a
rewind, a fork and a compaction need no other state.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from agentrt.core.messages import Message, Note
from agentrt.core.tool import Tool
from agentrt.history.transcript import Transcript
from agentrt.tools.binding import as_tool

_SOURCES = ("found_tools_1", "found_tools_2", "found_tools_3", "found_tools_4")
"""The notes take these in turn. The newest of each outlasts a compaction, so what stays in the prompt is bounded."""
_HEADING = "Tools that you can now use, through call_tool:"


def found_tools(deferred: Mapping[str, Tool], transcript: Transcript) -> tuple[Tool, ...]:
    """Those of `deferred` that the prompt declares as they are now, and those that an open call is bound to."""
    shown = _fingerprints(_notes(transcript.messages))
    # A compaction may have dropped the note in the very turn that made the call.
    shown |= {each.call.name: each.fingerprint for each in transcript.open_calls if each.offered and each.fingerprint}
    tools = (deferred[name] for name in shown if name in deferred)
    # A call's fingerprint has a suffix if a layer edited the tool.
    return tuple(as_tool(tool) for tool in tools if shown[tool.name].startswith(tool.fingerprint))


def note_for(tools: Iterable[Tool], transcript: Transcript) -> Note | None:
    """The note that declares these tools, but for those in a note that will outlast a compaction. `None` if all are."""
    notes = _notes(transcript.messages)
    position = _SOURCES.index(notes[-1].source) + 1 if notes else 0
    shown = _fingerprints(notes[1 - len(_SOURCES) :])
    lines = [declaration(tool) for tool in tools if shown.get(tool.name) != tool.fingerprint]
    if not lines:
        return None
    return Note("\n".join([_HEADING, *lines]), _SOURCES[position % len(_SOURCES)], pinned=True)


def declaration(tool: Tool) -> str:
    """The tool as the model reads it: one line of JSON."""
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.schema, "hash": tool.fingerprint}
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"), default=str)


def _notes(messages: Sequence[Message]) -> list[Note]:
    return [message for message in messages if type(message) is Note and message.source in _SOURCES]


def _fingerprints(notes: Iterable[Note]) -> dict[str, str]:
    """By name, the fingerprint of each tool as these notes last declared it."""
    shown: dict[str, str] = {}
    for note in notes:
        if "declares" not in note.memo:
            note.memo["declares"] = _declared_in(note)
        shown |= note.memo["declares"]
    return shown


def _declared_in(note: Note) -> dict[str, str]:
    declared = {}
    for line in note.content.split("\n")[1:]:
        with suppress(ValueError, KeyError, TypeError):  # The application may have edited the history.
            fields = json.loads(line)
            declared[fields["name"]] = str(fields["hash"])
    return declared
