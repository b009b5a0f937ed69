"""Finding and reading the skills in folders. It is done once, so every run is offered the same bytes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from attrs import frozen

from agentrt.core.errors import ConfigError
from agentrt.tools.skills.files import Unreadable, is_listed, read_text, readable_files
from agentrt.tools.skills.front_matter import parse

_MOST_SKILLS = 500
_MOST_LISTED_FILES = 100
_LARGEST_SKILL = 100_000
_DEEPEST = 3
_SKILL_FILE = "skill.md"


@frozen
class Skill:
    """One skill, as it was when its folder was read."""

    name: str
    """What the model calls it."""
    description: str
    """When to use it."""
    text: str
    """What the model reads once it has loaded the skill: the instructions, and the names of its files."""
    folder: Path
    """Where its `SKILL.md` is."""
    root: Path
    """The folder that the application named, which no link may lead out of."""


def find_skills(folders: Iterable[str | os.PathLike[str]]) -> dict[str, Skill]:
    """The skills by name, in the order of their names. Raises `ConfigError` for any that cannot be used."""
    skills: dict[str, Skill] = {}
    for folder in folders:
        root = _root(folder)
        try:
            paths = list(islice(_skill_files(root, _DEEPEST), _MOST_SKILLS + 1))
        except OSError as error:
            raise ConfigError(f"the skills in {root} cannot be read: {error}") from None
        if not paths:
            raise ConfigError(f"{root} holds no skill: there is no SKILL.md in it, or up to {_DEEPEST} folders down")
        if len(skills) + len(paths) > _MOST_SKILLS:
            raise ConfigError(f"{root} brings the skills past the limit of {_MOST_SKILLS}")
        for path in paths:
            skill = _read(root, path)
            other = skills.setdefault(skill.name, skill)
            if other.folder != skill.folder:
                raise ConfigError(f"{path}: the skill in {other.folder} is named {skill.name!r} too")
    return dict(sorted(skills.items()))


def _root(folder: object) -> Path:
    if not isinstance(folder, str | os.PathLike) or folder == "":
        raise ConfigError(f"Skills takes the path of a folder, not {folder!r}")
    expanded = os.path.expanduser(folder)
    if not os.path.isdir(expanded):
        raise ConfigError(f"Skills takes a folder that is a skill or holds skills, and {expanded} is not a folder")
    return Path(os.path.realpath(expanded))


def _skill_files(folder: Path, depth: int) -> Iterator[Path]:
    children = sorted(child for child in folder.iterdir() if is_listed(child.name))
    if own := [child for child in children if child.name.lower() == _SKILL_FILE]:
        yield own[0]
    elif depth:
        for child in filter(Path.is_dir, children):
            if not child.is_symlink():
                yield from _skill_files(child, depth - 1)
            elif os.path.lexists(child / "SKILL.md"):  # Reading it says whether the link may be followed.
                yield child / "SKILL.md"


def _read(root: Path, path: Path) -> Skill:
    try:
        name, description, body = parse(read_text(root, path, _LARGEST_SKILL))
    except Unreadable as error:
        raise ConfigError(f"{path}: {error}") from None
    others = (file for file in readable_files(root, path.parent) if file != path.name)
    files = list(islice(others, _MOST_LISTED_FILES + 1))
    if len(files) > _MOST_LISTED_FILES:
        files[-1] = "(and more)"
    text = f"The instructions of the skill {name}:\n\n{body}"
    if files:
        text += "\n\nIts files, which read_skill_file can read:\n" + "\n".join(files)
    return Skill(name, description, text, Path(os.path.realpath(path.parent)), root)
