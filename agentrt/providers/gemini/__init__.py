"""Google's Gemini API, and Vertex AI."""

from urllib.parse import quote

from agentrt.providers.gemini.decode import GeminiDecoder
from agentrt.providers.gemini.encode import encode
from agentrt.providers.http import HttpModel


class Gemini(HttpModel):
    """A model that speaks Google's Gemini API, directly or on Vertex AI.

    ```python
    from agentrt import Agent
    from agentrt.providers import Gemini

    agent = Agent(Gemini("gemini-3.8-flash", temperature=0.5))
    ```

    Args:
        name: The model's name on its host.
        host: The host whose URL, key and profile to use, such as `"vertex"`. By default it is `"google"` or, with
            a `base_url`, the host whose public server that is on, if any.
        base_url: All that stands before `/models/`. By default it is the host's.
        api_key: A key, or an async function that gives a bearer token for each request. By default it comes from the
            host's environment variable, whose key is sent only to that host.
        auth: An `httpx.Auth`, in place of `api_key`.
        profile: Fields of `Profile`, which replace those from the table of profiles.
        context_window: In tokens, or `"auto"`. Setting it turns compaction on.
        prices: What tokens cost. By default, a public host's list prices, if the `prices` extra is installed.
        stream: Forces streaming on or off. By default a request streams if its deltas are read or it may take long.
        first_token_timeout_s: Seconds until the model must produce something. 300 by default.
        idle_timeout_s: Seconds allowed between pieces of a reply. 120 by default.
        temperature: The sampling temperature. By default none is sent.
        headers: Added to the default headers, or in place of those with the same name.
        extra_body: Merged into the request's JSON at every depth. A value of `None` removes a field.
        http_client: Your own `httpx.AsyncClient`. It is never closed for you.

    Raises:
        ConfigError: An option is unknown or invalid, or the host needs a key or a URL and has none.
    """

    _dialect = "gemini"
    _default_host = "google"
    _encode = staticmethod(encode)
    _decoder = GeminiDecoder
    _arrays = ("contents", "tools")
    _key_header = "x-goog-api-key"

    def _path(self, streamed: bool) -> str:
        name = quote(self.name.rpartition("/")[2], safe="@")  # Google also writes `publishers/google/models/NAME`.
        method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
        return f"/models/{name}:{method}"
