"""`context_note`: what changes from message to message goes at the end of the prompt, so the cached start holds."""

from __future__ import annotations

from agentrt._util.awaiting import awaited
from agentrt.core.errors import ConfigError
from agentrt.core.messages import Note
from agentrt.runtime.run import Run

_SOURCE = "context_note"
_WITHDRAWN = "The last note about the context no longer applies."


async def note_context(run: Run) -> None:
    """Ask the agents' functions, and append their text unless it is what the model was last told."""
    texts = []
    for function in run.blueprint.context_notes:
        text = await awaited(function(run))
        if not isinstance(text, str | None):
            raise ConfigError(f"context_note must give text or None, not {type(text).__name__}")
        if text and text.strip():
            texts.append(text)
    note = "\n\n".join(texts) or _WITHDRAWN
    if note != _last_note(run):
        await run.append(Note(note, _SOURCE, pinned=True))
    run.noted_prompts = run.transcript.prompt_count


def _last_note(run: Run) -> str:
    for message in reversed(run.transcript.messages):
        if isinstance(message, Note) and message.source == _SOURCE:
            return message.text
    return _WITHDRAWN
