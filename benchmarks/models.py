"""The real model that a benchmark of answers asks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentrt import providers
from agentrt.providers import Model


@contextmanager
def chosen_model(name: str | None) -> Iterator[Model]:
    """The model named as `HOST:MODEL` or, without a name, the small local one, which is served meanwhile."""
    if name:
        yield providers.model(name)
        return
    sys.path.append(str(Path(__file__).resolve().parents[1] / "docs/examples"))
    import local_model

    with local_model.serve() as server:
        yield providers.model(f"llamacpp:{server.name}", base_url=server.base_url, temperature=0)
