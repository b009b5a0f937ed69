"""Serve the example on this machine: `python -m service [host:name]`.

With no argument it runs on the local model. With one it uses that model, and downloads nothing.
"""

import argparse
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import local_model
import uvicorn

from agentrt import AgentError
from agentrt.providers import OpenAIChat

from .app import create_app
from .shop import build_agent

HOST = "127.0.0.1"


def local(stack: ExitStack) -> OpenAIChat:
    server = stack.enter_context(local_model.serve())
    # A proxy cannot reach this machine's loopback address.
    bypass = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if bypass != "*":
        os.environ["no_proxy"] = f"{bypass},{HOST}" if bypass else HOST
    return OpenAIChat(server.name, base_url=server.base_url, host="llamacpp", temperature=0, context_window=4096)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m service", description=__doc__)
    parser.add_argument("model", nargs="?", metavar="host:name", help="for example openai:gpt-6.1-sol")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--database", type=Path, default=Path(".cache/service.db"))
    options = parser.parse_args()
    options.database.parent.mkdir(parents=True, exist_ok=True)
    try:
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            app = create_app(build_agent(options.model or local(stack)), options.database)
            uvicorn.run(app, host=HOST, port=options.port, access_log=False)
    except (local_model.Unavailable, AgentError) as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
