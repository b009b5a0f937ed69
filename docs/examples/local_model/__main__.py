"""Serve the local model until Ctrl-C, for programs in another terminal: `python -m local_model`."""

import sys
from contextlib import suppress

from . import Unavailable, serve


def main() -> None:
    try:
        with suppress(KeyboardInterrupt), serve() as server:
            print("The model is ready. Leave this running, and in another terminal:\n")
            print(f"export MODEL=llamacpp:{server.name} LLAMACPP_BASE_URL={server.base_url}", flush=True)
            sys.exit(f"llama-server exited with status {server.process.wait()}.")
    except Unavailable as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
