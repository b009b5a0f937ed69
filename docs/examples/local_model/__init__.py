"""A real tool-calling model with no API key: granite-4.0-350m on llama-server, for Linux and macOS.

    with local_model.serve() as server:
        model = OpenAIChat(server.name, base_url=server.base_url)

The first use downloads both into the checkout's `.cache/local-model/`, or into `$AGENTRT_MODEL_DIR`.
"""

from .cache import Unavailable
from .server import Server, serve

__all__ = ["Server", "Unavailable", "serve"]
