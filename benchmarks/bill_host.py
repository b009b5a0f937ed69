"""A loopback host that speaks Anthropic's Messages API and bills by its rules for the prompt cache.

A token is four characters of JSON. Nothing expires, so this measures what a prompt's shape costs, not its timing.
"""

import hashlib
import json
import threading
from collections import Counter
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from typing import Any

Json = dict[str, Any]

PRICES = {"fresh": 1, "read": 0.1, "written": 1.25, "written_for_an_hour": 2, "output": 5}
LEAST_CACHED_TOKENS = 1024
LOOK_BACK_BLOCKS = 20
MOST_MARKS = 4


def as_blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def prompt_blocks(request: Json) -> list[Json]:
    """The prompt in the order in which it is cached: tools, system prompt, messages."""
    blocks = [tool for tool in request.get("tools", []) if not tool.get("defer_loading")]
    blocks += as_blocks(request.get("system", []))
    for message in request["messages"]:
        blocks += [{**block, "role": message["role"]} for block in as_blocks(message["content"])]
    if mark := request.get("cache_control"):
        blocks[-1] = {**blocks[-1], "cache_control": mark}
    return blocks


class PromptCache:
    """Remembers the prefixes that end at a mark."""

    def __init__(self) -> None:
        self._keys: set[bytes] = set()

    def charge(self, blocks: list[Json]) -> Counter[str]:
        """A prompt's tokens, by the price that each is billed at."""
        marks = [at for at, block in enumerate(blocks) if block.get("cache_control")]
        if len(marks) > MOST_MARKS:
            raise ValueError("The request has more cache marks than the API takes.")

        texts = [json.dumps({k: v for k, v in block.items() if k != "cache_control"}) for block in blocks]
        sizes = list(accumulate(len(text) // 4 for text in texts))
        keys, digest = [], hashlib.sha256()
        for text in texts:
            digest.update(text.encode())
            keys.append(digest.digest())

        reachable = [at for mark in marks for at in range(max(0, mark - LOOK_BACK_BLOCKS), mark + 1)]
        tokens = Counter(read=max((sizes[at] for at in reachable if keys[at] in self._keys), default=0))
        for mark in marks:
            if sizes[mark] >= LEAST_CACHED_TOKENS:
                self._keys.add(keys[mark])
                for_an_hour = blocks[mark]["cache_control"].get("ttl") == "1h"
                tokens["written_for_an_hour" if for_an_hour else "written"] += max(0, sizes[mark] - tokens.total())
        tokens["fresh"] = sizes[-1] - tokens.total()
        return tokens


class Host:
    """Answers each request with the one block that `reply` gives for it, and adds up `tokens`."""

    def __init__(self, reply: Callable[[Json], Json]) -> None:
        self.tokens: Counter[str] = Counter()
        self._reply = reply
        self._cache = PromptCache()
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                body = json.dumps(answer(request)).encode()
                self.send_response(200)
                self.send_header("content-type", "application/json")
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{server.server_address[1]}"

    @property
    def bill(self) -> float:
        """What was charged so far, in units of one fresh input token."""
        return sum(PRICES[kind] * count for kind, count in self.tokens.items())

    def _answer(self, request: Json) -> Json:
        block = self._reply(request)
        tokens = self._cache.charge(prompt_blocks(request))
        tokens["output"] = len(json.dumps(block)) // 4
        self.tokens += tokens
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [block],
            "stop_reason": "tool_use" if block["type"] == "tool_use" else "end_turn",
            "usage": {
                "input_tokens": tokens["fresh"],
                "cache_read_input_tokens": tokens["read"],
                "cache_creation_input_tokens": tokens["written"] + tokens["written_for_an_hour"],
                "output_tokens": tokens["output"],
            },
        }
