"""Google's Gemini API, and Vertex AI."""

from urllib.parse import quote

from agentrt.providers.gemini.decode import GeminiDecoder
from agentrt.providers.gemini.encode import encode
from agentrt.providers.http import HttpModel


class Gemini(HttpModel):
    """`base_url` is all that stands before `/models/`."""

    _dialect = "gemini"
    _default_host = "google"
    _encode = staticmethod(encode)
    _decoder = GeminiDecoder
    _arrays = ("contents", "tools")
    _key_header = "x-goog-api-key"

    def _path(self, streamed: bool) -> str:
        name = quote(self.name.rpartition("/")[2], safe="@")  # Google also writes `publishers/google/models/NAME`.
        return f"/models/{name}:" + ("streamGenerateContent?alt=sse" if streamed else "generateContent")
