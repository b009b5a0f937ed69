"""`Skills`, and the two tools that it offers."""

from __future__ import annotations

import os
from pathlib import PureWindowsPath
from typing import Any

from agentrt._util.text import nearest_first
from agentrt.context.tool import ToolContext
from agentrt.core.messages import Note
from agentrt.core.tool import ToolError
from agentrt.history.estimate import message_tokens
from agentrt.tools.function import tool
from agentrt.tools.skills.files import Unreadable, read_text
from agentrt.tools.skills.finding import Skill, find_skills
from agentrt.tools.toolset import Toolset
from agentrt.tools.window import known_window

_LARGEST_FILE = 2_000_000
_LONGEST_PATH = 1_000
_PAGE = 20_000
_SOURCE = "skill:"

_ABOUT_LOADING = "Load a skill's instructions. When a task matches one of these skills, load it before you begin:"
_ABOUT_READING = "Read a text file of a skill, by its path in the skill's folder. A long one goes on from `offset`."


class Skills(Toolset[Any]):
    """The skills in a folder, in the Agent Skills format. It offers `load_skill` and `read_skill_file`.

    ```python
    agent = Agent(model, tools=[Skills("skills")])
    ```

    The prompt has only each skill's name and description, until the model loads one. Nothing is ever run, and nothing
    outside the folder is read. Every `SKILL.md` is read here, once.

    Args:
        folder: A skill's folder, or one that holds skills.
        more: Other such folders.

    Raises:
        ConfigError: A folder has no skill, or a `SKILL.md` cannot be used. The message names the file.
    """

    def __init__(self, folder: str | os.PathLike[str], *more: str | os.PathLike[str]) -> None:
        self._skills = find_skills((folder, *more))
        lines = [f"- {skill.name}: {skill.description}" for skill in self._skills.values()]
        catalog = "\n".join([_ABOUT_LOADING, *lines])
        tools = (
            tool(self._load, name="load_skill", description=catalog, idempotent=True),
            tool(self._read, name="read_skill_file", description=_ABOUT_READING, idempotent=True),
        )
        super().__init__(lambda ctx: tools)

    async def _load(self, ctx: ToolContext, name: str) -> str:
        skill = self._named(name)
        # A result would be lost in a compaction, but a pinned note is not.
        note = Note(skill.text, _SOURCE + skill.name, pinned=True)
        notes = (each for each in ctx.run.transcript.messages if isinstance(each, Note))
        # Only the newest note of each name stays, and it may be another agent's skill or an older version.
        loaded = {each.source: each for each in notes if each.source.startswith(_SOURCE)}
        if loaded.get(note.source) == note:
            return f"The skill {skill.name} is loaded already. Follow its instructions."
        loaded[note.source] = note
        window = known_window(ctx.run)
        if window is not None and sum(map(message_tokens, loaded.values())) > window // 2:
            return skill.text  # Pinned, it could leave the conversation too long to ever go on.
        await ctx.run.append(note)
        return f"The skill {skill.name} is loaded. Its instructions follow."

    def _read(self, name: str, path: str, offset: int = 0) -> str:
        skill = self._named(name)
        relative = PureWindowsPath(path[:_LONGEST_PATH])  # It knows both kinds of slash, and drives.
        if len(path) > _LONGEST_PATH or relative.anchor or any(part.startswith(".") for part in relative.parts):
            raise ToolError("Give a path within the skill's folder, with no `..` and no hidden file.")
        try:
            text = read_text(skill.root, skill.folder.joinpath(*relative.parts), _LARGEST_FILE)
        except Unreadable as error:
            raise ToolError(f"The file was not read: {error}.") from None
        if not 0 <= offset <= len(text):
            raise ToolError(f"The offset must be from 0 to {len(text)}, the length of the file.")
        end = offset + _PAGE
        if end >= len(text):
            return text[offset:] or "[The file has no more text.]"
        return f"{text[offset:end]}\n[The file has {len(text)} characters. Read on with offset={end}.]"

    def _named(self, name: str) -> Skill:
        if name not in self._skills:
            nearest = ", ".join(nearest_first(name, self._skills)[:10])
            raise ToolError(f"There is no skill of that name. The nearest are: {nearest}.")
        return self._skills[name]
