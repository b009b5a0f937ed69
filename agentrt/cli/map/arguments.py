"""The arguments of `agentrt map`."""

from __future__ import annotations

from pathlib import Path

from attrs import frozen


@frozen(kw_only=True)
class Arguments:
    """What the command was given."""

    file: Path | None
    """The agent's file. Without one, `model` is given."""
    source: Path
    """The input file or folder."""
    prompt: str | None
    """The template. Without it, `prompt_file` is given."""
    prompt_file: Path | None
    """The file that holds the template."""
    output: Path
    """The JSON Lines file to write."""
    key: str | None
    """The column that names an item."""
    schema: Path | None
    """The file that holds the JSON Schema of an answer."""
    model: str | None
    """`"host:model"`, which wins over the file's."""
    tools: tuple[str, ...]
    """The modules or `.py` files that hold the tools."""
    concurrency: int
    """How many items may be under way at once."""
    max_cost: float | None
    """The job's cap in US dollars, across restarts."""
    glob: str | None
    """The pattern that a folder's files must match."""
    encoding: str | None
    """The input file's encoding, unless it has a byte-order mark. By default UTF-8."""
    redo_unanswered: bool
    """Whether to ask again where a run stopped without an answer."""
    replace: bool
    """Whether the output may lose answers that belong to another template, agent or input."""

    @property
    def own_files(self) -> set[Path]:
        """The files that are part of the command, and so are not documents if they lie in the input folder."""
        paths = [self.file, self.prompt_file, self.schema, self.output, *map(Path, self.tools)]
        return {path.resolve() for path in paths if path is not None}
