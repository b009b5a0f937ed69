"""A request to a model, and the model that replies to it."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Hashable
from typing import Any, Literal, Protocol, runtime_checkable

from attrs import field, frozen

from agentrt.core.caching import CachePolicy
from agentrt.core.errors import Adaptation
from agentrt.core.hosted import Hosted
from agentrt.core.media import Media
from agentrt.core.messages import KeptOutput, Message, Response, as_tuple, transient
from agentrt.core.prices import Pricing
from agentrt.core.tool import NO_TOOLS, ToolList, as_tool_list
from agentrt.core.usage import NO_USAGE, Usage

TURN = "turn"
"""The `purpose` of a request for the conversation itself, as opposed to a side call."""
PLAIN_REPLY_TOKENS = 8192
"""The cap of a reply without thinking, where one must be given and the request has none."""
THINKING_REPLY_TOKENS = 32_000
"""The cap of a reply with thinking, where one must be given and the request has none."""
CacheLifetime = Literal["5m", "1h"]
"""How long a provider keeps a prompt in its cache: its usual few minutes, or an hour."""


class Effort(enum.Enum):
    """How hard a model reasons. A model that lacks the level gets the nearest that it has."""

    LOW = "low"
    """The least reasoning, for the quickest and cheapest replies."""
    MEDIUM = "medium"
    """More reasoning than `LOW`, and less than `HIGH`."""
    HIGH = "high"
    """More reasoning than `MEDIUM`, for hard tasks."""
    XHIGH = "xhigh"
    """More reasoning than `HIGH`, on a model that has such a level."""
    MAX = "max"
    """The most reasoning that the model offers."""


class AnswerFormat(Protocol):
    """The form that an answer must take, as a request knows it. `ResponseFormat` is one."""

    @property
    def kind(self) -> Literal["text", "json_object", "json_schema"]:
        """Plain text, any JSON object, or JSON of `schema`."""

    @property
    def schema(self) -> dict[str, Any] | None:
        """The JSON Schema, for the kind `json_schema`."""

    @property
    def name(self) -> str:
        """What providers call the schema."""

    @property
    def from_types(self) -> bool:
        """Whether a Python type gave the schema, so that an object has only the properties that it lists."""

    @property
    def memo(self) -> dict[str, Any]:
        """Work done on the schema, such as its form for a host. It can always be done again."""

    async def parse(self, answer: str) -> Any:
        """The value of a model's answer, checked in full. Raises `Invalid`."""

    def render(self, value: Any) -> str:
        """The answer that stands for `value`."""

    async def adopt(self, value: Any) -> KeptOutput:
        """Make a value that the application gave the output. Raises `Invalid` if it does not have this form."""


class Sink(Protocol):
    """Where a model pushes a reply as it arrives."""

    wanted: bool
    """Whether anyone reads the deltas. If not, a model may fetch its reply in one piece."""
    sent: bool
    """Whether the request may have reached the host. It starts true, and a model that knows better may set it.

    A request that was sent, was not refused, and has no usage on record is charged its estimated input.
    """
    searched: Usage = NO_USAGE
    """The searches that a cancelled attempt had made. A model sets it before the cancellation goes on."""
    began: bool = False
    """A model that holds its first pieces back sets this before `drain`, so that it is not taken for stalled."""

    def text(self, piece: str) -> None:
        """Add a piece to the reply's text."""

    def reasoning(self, piece: str) -> None:
        """Add a piece to the model's reasoning."""

    def tool_call(self, index: int, name: str, piece: str) -> None:
        """A piece of the JSON arguments of the reply's `index`th call."""

    def discard(self) -> None:
        """Withdraw every piece so far, as when text turns out to have been reasoning."""

    async def drain(self) -> None:
        """Wait while the reader is behind. Call it after each chunk from the network."""


@runtime_checkable
class Model(Protocol):
    """What an agent asks for replies. For a provider of your own, subclass this, set `name` and write `complete`.

    ```python
    class Parrot(Model):
        name = "parrot"

        async def complete(self, request: Request, sink: Sink) -> Response:
            text = request.messages[-1].text
            sink.text(text)
            return Response(text)


    result = await Agent(Parrot()).run("Hello")
    assert result.output == "Hello"
    ```
    """

    name: str
    """What events, errors and the transcript call the model."""
    host: str | None = None
    """The name of the service, such as `"openai"`. Events show it as `provider`."""
    server: str | None = None
    """Where requests go, as `"host:port"`, for events and traces."""
    context_window: int | None = None
    """The size of the model's window, in tokens. Setting it turns compaction on."""
    prices: Pricing | None = None
    """A `Prices`, or a function from a `Usage` to US dollars. A budget of money needs it."""
    least_max_tokens: int = 1
    """The lowest cap on output tokens that the model accepts."""
    usual_max_tokens: int = PLAIN_REPLY_TOKENS
    """The cap that a budget gives a request which has none."""
    has_own_tools: bool = False
    """Whether its host may run tools that no request lists, as a search model's does. It is then never hedged."""

    @property
    def identity(self) -> str:
        """All about this model that shapes its replies, for cache keys. By default no two objects share one."""
        identity: str = vars(self).setdefault("_identity", os.urandom(16).hex())
        return identity

    @property
    def spec(self) -> str:
        """The name under which settings are saved."""
        return self.name

    @property
    def account(self) -> Hashable:
        """The endpoint, model and credential. Models with one account share a breaker and a rate limit."""
        return self.identity

    def check(self, request: Request) -> None:
        """Raise `ConfigError` if no request with these settings could work. It is called when an agent is built."""
        return

    def lack_of(self, tool: Hosted, request: Request) -> str | None:
        """Why the model cannot have this hosted tool, with all of its options, in this request. `None` if it can."""
        return "it has no hosted tools"

    def lack_of_media(self, media: Media) -> str | None:
        """What about this the model cannot be sent, such as `"audio"`. By default `None`, which means that it can."""
        return None

    async def complete(self, request: Request, sink: Sink) -> Response:
        """Make one attempt. Return a whole reply or raise `ModelError`."""
        raise NotImplementedError

    async def aclose(self) -> None:
        """Release connections. The model may be used again afterwards."""
        return


def model_name(model: Model | str) -> str:
    """A layer may put a name in `Request.model`, in place of a model."""
    return model if isinstance(model, str) else model.name


@frozen(slots=False)  # Without slots, it is built faster.
class Request:
    """What a model is asked. It is frozen, so a layer passes on a changed copy, made with `attrs.evolve`."""

    model: Model = field(eq=model_name)
    """The model to ask. A layer may put another in its place."""
    system: str | None = field(default=None, repr=False)
    """The system prompt, with the run's instructions and the date."""
    messages: tuple[Message, ...] = field(default=(), converter=as_tuple, repr=False)
    """The conversation as the model sees it, oldest first."""
    tools: ToolList = field(default=NO_TOOLS, converter=as_tool_list, repr=False)
    """The functions that the model is offered, as a tuple of `Tool`."""
    tool_choice: Literal["auto", "none", "required"] = "auto"
    """Whether the model may call a tool (`"auto"`), may not (`"none"`), or must (`"required"`)."""
    response_format: AnswerFormat | None = None
    """The form that the answer must take, or `None` for any text."""
    max_tokens: int | None = None
    """The cap on the reply's output tokens. `None` leaves it to the provider. A budget may lower it."""
    effort: Effort | None = None
    """How hard the model reasons. `None` leaves it to the model."""
    thinking: bool | None = None
    """Turns reasoning on or off. `None` leaves it to `effort`, and then to the model."""
    cache_prompt: bool = True
    """Whether the prompt is marked for the provider's cache, where the dialect has such marks."""
    cache_policy: CachePolicy | None = None
    """How the response cache is used for this request. `None` follows the run's policy."""
    purpose: str = TURN
    """`"turn"`, or what a side call is for."""
    least_max_tokens: int = 1
    """A budget that cannot allow this cap stops the request instead of lowering it further."""
    refresh_cache: bool = False
    """Ask the model even if the cache has a reply, and store the new one."""
    hold_deltas: bool = False
    """Stream nothing: the reader gets the reply only after every layer has passed it."""
    stable_system: int | None = None
    """How many leading characters of `system` are the same in every run; `None` for all."""
    hosted_tools: tuple[Hosted, ...] = field(default=(), converter=as_tuple, repr=False)
    """The tools that the host may run. `tools` has their fallbacks, and a model gets only one of each pair."""
    most_searches: int | None = None
    """A budget's bound on this request's searches, for a host that takes one."""
    cache_lifetime: CacheLifetime = "5m"
    """How long the provider is asked to keep the prompt in its cache, where it offers a choice."""
    cache_key: str | None = None
    """For a host that routes by it: requests with one key go to the same prompt cache. The host can read it."""
    follows_turn: bool = False
    """It is a side call at the end of the last turn's prompt, and is sent only if it begins as that prompt did."""
    adaptations: tuple[Adaptation, ...] = transient(())
    """The changes that the model proposed when earlier tries of this request were refused."""
    on_output: Callable[[], object] | None = transient()
    """Called when an attempt has its first piece of text, reasoning or a call, before any reader sees that.

    Setting it makes the request stream, even if nobody reads the deltas. What it raises ends the attempt.
    """

    @property
    def reasons(self) -> bool:
        """Whether the request turns reasoning on."""
        if self.thinking is not None:
            return self.thinking
        return self.effort is not None
