"""The documents of a folder."""

from __future__ import annotations

import mimetypes
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from agentrt import PDF, Audio, ConfigError, Document, Image, Video
from agentrt.cli.map.rows import Row

STATE_SUFFIX = ".agentrt"
"""What is added to the output's name for the folder that holds the job's state."""
IMAGES_SUFFIX = ".images"
"""What is added to the output's name for the folder of the images that the model makes."""
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__"}
_HIDDEN_PREFIXES = (".", "~$")  # Office keeps a `~$` file beside each document that is open.


def rows(folder: Path, glob: str | None, skipped: Collection[Path], *, inline: bool) -> Iterator[Row]:
    """A row with `name` and `text` for each file at any depth. A file is attached, unless it is text and `inline`."""
    pattern = "*" if glob is None else _pattern(glob)
    for path in _files(folder):
        name = path.relative_to(folder).as_posix()
        if path.resolve() in skipped or not Path(name.lower()).match(pattern):
            continue
        try:
            media = attachment(path)
        except ConfigError as error:
            raise ConfigError(f"{error}. To leave it out, move it or choose files with --glob") from None
        if inline and isinstance(media, Document) and media.text is not None:
            yield Row(str(path), [("name", name), ("text", media.text)], name)
        else:
            fields = [("name", name), ("text", "(the attached file)")]
            yield Row(str(path), fields, name, attachment=path, media_type=media.media_type)


def attachment(path: Path) -> Document | PDF | Image | Audio | Video:
    """The file as the kind of media that its content shows. Raises `ConfigError` if it shows none."""
    if not path.is_file():
        raise ConfigError(f"cannot use {path}: it is not an ordinary file, or it links to none")
    try:
        return Document.from_path(path)
    except ConfigError:
        # MP4 and WebM can hold sound or film, so there the name decides.
        named_type = mimetypes.guess_type(path)[0] or ""
        kinds: list[type[PDF | Image | Audio | Video]] = [PDF, Image, Video, Audio]
        if named_type.startswith("audio/"):
            kinds.reverse()
        for kind in kinds:
            with suppress(ConfigError):
                return kind.from_path(path)
        raise


def _pattern(glob: str) -> str:
    """The pattern for `Path.match`, in lower case. That matches at any depth, but takes `**` for exactly one folder."""
    pattern = glob.lower().removeprefix("./").removeprefix("**/")
    if not Path(pattern).parts or "**" in pattern:
        raise ConfigError(f"--glob {glob!r}: give a pattern such as '*.pdf', which matches at any depth without **")
    return pattern


def _files(folder: Path) -> Iterator[Path]:
    """The files in order of name, without hidden ones and without any job's output, images and state."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise ConfigError(f"cannot read {folder}: {error.strerror}") from None
    states = {name for name in names if name.endswith(STATE_SUFFIX)}
    for name in names:
        if name.startswith(_HIDDEN_PREFIXES) or name.lower() in _SYSTEM_NAMES:
            continue
        if name in states or name.removesuffix(IMAGES_SUFFIX) + STATE_SUFFIX in states:
            continue
        path = folder / name
        if not path.is_dir():
            yield path
        elif not path.is_symlink():  # A link may lead in a circle.
            yield from _files(path)
