"""Fill the cache: `python -m local_model.fetch DIR`, which `cache.ensure` runs.

Progress goes to stderr. A failed download prints its reason to stdout and exits with EX_UNAVAILABLE.
"""

import fcntl
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .cache import Cache, Unavailable
from .convert import convert
from .download import download_model
from .install import install_server


def fetch(cache: Cache) -> None:
    cache.root.mkdir(parents=True, exist_ok=True)
    with _locked(cache.root / "lock"), _emptied(cache.scratch):
        if not cache.model.exists():
            source = download_model(cache.scratch / "model")
            print("Converting the model to GGUF ...", file=sys.stderr)
            part = cache.scratch / cache.model.name
            convert(source, part)
            with part.open("rb+") as file:
                os.fsync(file)
            part.replace(cache.model)
            shutil.rmtree(source)
        if not cache.has_server():
            install_server(cache)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """One fetch at a time. The kernel releases the lock however its holder ends."""
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another process that is fetching the model ...", file=sys.stderr)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def _emptied(folder: Path) -> Iterator[None]:
    """Nothing that an interrupted fetch left is trusted, and nothing is left behind."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    try:
        fetch(Cache(Path(sys.argv[1])))
    except Unavailable as error:
        print(error)
        sys.exit(os.EX_UNAVAILABLE)
