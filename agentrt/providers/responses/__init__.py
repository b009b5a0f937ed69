"""OpenAI's Responses API, with nothing stored on the server."""

from agentrt.providers.http import HttpModel
from agentrt.providers.responses.decode import ResponsesDecoder
from agentrt.providers.responses.encode import encode


class OpenAIResponses(HttpModel):
    """A model that speaks OpenAI's Responses API, with nothing stored on the server.

    ```python
    from agentrt import Agent
    from agentrt.providers import OpenAIResponses

    agent = Agent(OpenAIResponses("gpt-6.1-sol", context_window=400_000))
    ```

    Args:
        name: The model's name on its host.
        host: The host whose URL, key and profile to use, such as `"llamacpp"`. By default it is `"openai"` or, with
            a `base_url`, the host whose public server that is on, if any.
        base_url: All that stands before `/responses`. By default it is the host's.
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

    _dialect = "responses"
    _default_host = "openai"
    _encode = staticmethod(encode)
    _decoder = ResponsesDecoder
    _arrays = ("input", "tools")

    def _path(self, streamed: bool) -> str:
        return "/responses"
