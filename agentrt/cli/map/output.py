"""The output file.

A line is appended only after the ledger has it, and the file is rebuilt from the ledger as a command starts and ends.
So no crash leaves a key missing or doubled for good. A rebuild never drops a line that this command did not write, and
drops an answer only with `--replace`.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentrt import ConfigError, MapOutcome
from agentrt.cli import images
from agentrt.cli.map import identity
from agentrt.cli.map.arguments import Arguments
from agentrt.cli.map.folders import IMAGES_SUFFIX, STATE_SUFFIX
from agentrt.cli.map.ledger import Ledger
from agentrt.cli.text import safe_json


class Output:
    """The JSON Lines file, and the folder of state beside it. Raises `ConfigError` if the path cannot be used."""

    def __init__(self, arguments: Arguments, ledger: Ledger) -> None:
        self._name = arguments.output
        self._path = arguments.output.resolve()
        self._replace = arguments.replace
        self._ledger = ledger
        self._images = Path(f"{self._name}{IMAGES_SUFFIX}")
        self._state = Path(f"{self._path}{STATE_SUFFIX}")
        self.store = self._state / "store.db"
        """The file that holds the items' conversations."""
        if str(self._name) == "-" or (self._name.exists() and not self._name.is_file()):
            raise ConfigError(f"--output {self._name}: it must be an ordinary file, so that the job can be resumed")
        if not self._path.parent.is_dir():
            raise ConfigError(f"--output {self._name}: there is no folder {self._name.parent}")
        if self._path.exists():
            if arguments.source.exists() and self._path.samefile(arguments.source):
                raise ConfigError(f"--output {self._name}: that is the input")
            if self._path.stat().st_size and not self._state.is_dir():
                raise ConfigError(
                    f"{self._name} exists, and there is no {self._state.name} to show that this command wrote it; "
                    "move it, or choose another --output"
                )

    @contextmanager
    def writing(self, job: str) -> Iterator[None]:
        """Take the output for `job`, and leave it in the input's order however the block ends."""
        self._state.mkdir(exist_ok=True)
        self._ledger.attach(self._state / "lines.db", job)
        self._check_lines(job)
        self._rebuild(failures=False)
        self._ledger.forget_failures()
        try:
            yield
        finally:
            self._check_lines(job)  # Someone may have written to it meanwhile.
            self._rebuild(failures=True)

    def add(self, outcome: MapOutcome[Any, Any]) -> None:
        """Append an item's answer or error."""
        fields = _fields(outcome, self._images)
        line = safe_json(json.dumps(fields, ensure_ascii=False)).encode() + b"\n"
        self._ledger.record(outcome.item, line, failed="error" in fields, cost_usd=fields.get("cost_usd"))
        with self._path.open("ab") as file:
            file.write(line)

    def _check_lines(self, job: str) -> None:
        """Raise `ConfigError` if a rebuild would lose something."""
        if not self._path.exists():
            return
        advice = "choose another --output, or add --replace to drop"
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                written = self._ledger.written(line)
                if written is None:
                    raise ConfigError(
                        f"{self._name}, line {number}: this command did not write it. Move the file and run the "
                        "command again, which writes the stored answers at no cost, or choose another --output"
                    )
                if written.failed or self._replace:
                    continue
                if changed := identity.differences(job, written.job):
                    raise ConfigError(f"{self._name} has answers from another {' and '.join(changed)}; {advice} them")
                if not written.in_input:
                    raise ConfigError(
                        f"{self._name}, line {number}: the item with the key {written.key!r:.80} has changed or left "
                        f"the input; {advice} such answers and keep the rest"
                    )

    def _rebuild(self, *, failures: bool) -> None:
        """Put a new file in the old one's place in one step, so that a reader sees one or the other."""
        draft = self._state / "draft"
        with draft.open("wb") as file:
            file.writelines(self._ledger.lines(failures=failures))
            file.flush()
            os.fsync(file.fileno())
        if self._path.exists():
            shutil.copymode(self._path, draft)
        draft.replace(self._path)


def error_text(outcome: MapOutcome[Any, Any]) -> str:
    """An item's error, as the output and the list of failures give it."""
    result = outcome.result
    if result is not None and result.pending:
        return f"IncompleteRun: a call waits for approval in the conversation {result.conversation.id}"
    return f"{type(outcome.error).__name__}: {outcome.error}"


def _fields(outcome: MapOutcome[Any, Any], image_folder: Path) -> dict[str, Any]:
    fields: dict[str, Any] = {"key": outcome.item.key}
    if outcome.error is not None:
        return {**fields, "error": error_text(outcome)}
    result = outcome.result
    assert result is not None
    fields["output"] = outcome.output
    if result.cost_usd is not None:
        fields["cost_usd"] = round(result.cost_usd, 10)
    if result.citations:
        sources = dict.fromkeys((each.title, each.link) for each in result.citations)
        fields["sources"] = [{"title": title, "url": url} for title, url in sources]
    if result.media:
        fields["images"] = [str(images.save(media.data, image_folder)) for media in result.media if media.data]
    return fields
