"""One attempt's request, once it has been encoded."""

from __future__ import annotations

from attrs import define

from agentrt._util.jsonio import loads
from agentrt.core.request import AnswerFormat, Request, Sink
from agentrt.core.tool import Tool
from agentrt.providers.body import Body
from agentrt.providers.decoder import Decoder
from agentrt.providers.target import Target


@define(eq=False, repr=False)
class Outgoing:
    """A request as it will be sent, and what it takes to decode the reply."""

    request: Request
    """As `answers.for_host` gave it."""
    target: Target
    """The model that it was encoded for."""
    answer_tool: Tool | None
    """Its final-answer tool, if it has one."""
    asked_format: AnswerFormat | None
    """The form of the answer, however the host is asked for it."""
    url: str
    """Where it is posted."""
    beta: str | None
    """The features to name in `anthropic-beta`."""
    body: Body
    """What is posted."""
    decoder_class: type[Decoder]
    """The dialect's decoder."""
    decoder: Decoder | None = None
    """`None` until a response comes. With many runs waiting, the garbage collector would visit all that it holds."""

    def open_decoder(self, sink: Sink) -> Decoder:
        """Make the decoder for the reply, which pushes its deltas to `sink`."""
        self.decoder = self.decoder_class(self.request, self.target, sink, self.answer_tool, self.asked_format)
        return self.decoder

    def on_the_wire(self) -> object:
        """Equal for two requests that say the same, in whatever order their settings stand."""
        settings, *arrays = self.body
        return self.url, self.beta, loads(settings + b"}"), b"".join(arrays)
