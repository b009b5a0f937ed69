"""What the responses of both chat protocols share."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from agentrt import AgentError, Conversation, RunHandle, StopCause, events
from agentrt.entries import ChatApproval
from agentrt.integrations._browser_tools import BrowserTools
from agentrt.integrations._chat_input import Json
from agentrt.integrations._chat_replay import items_since_start
from agentrt.integrations._wire import Message, Receive, Send, Wire
from agentrt.integrations.asgi import Show, SSEResponse

if TYPE_CHECKING:
    from agentrt.stores import DetachedRun


class Translator:
    """Turns the events of one response into a protocol's: `feed` each of them, and then call `end` or `fail`."""

    def __init__(self, answered: Collection[str]) -> None:
        self.answered = answered
        """The approvals that the request answers. A log repeats what led to them, which the client has seen."""
        self.browser_calls: set[str] = set()
        """The ids of the calls that are left to the client."""
        self.waiting: dict[str, events.ApprovalRequested] = {}
        """By id, the approvals that have no answer."""
        self.ending: events.RunCompleted | events.RunFailed | None = None
        """The newest terminal event, unless a resumption has followed it."""
        self.agent: str | None = None
        """The name of the agent that speaks."""
        self.has_own_reply = False
        """Whether the newest text is the application's and not a model's, as that of `Refuse` is."""
        self.side_attempts: set[int] = set()
        """The attempts that are not for a turn, such as a summary's. Their hosted calls are in no message."""
        self._model_attempts: set[int] = set()

    def note(self, event: events.Event) -> None:
        """Keep the fields above up to date."""
        match event:
            case events.RunStarted():
                self.ending = None
                self.agent = event.agent
            case events.HandedOff():
                self.agent = event.to_agent
            case events.RunCompleted() | events.RunFailed():
                self.ending = event
            case events.ApprovalRequested():
                self.waiting[event.approval_id] = event
            case events.ApprovalAnswered():
                self.waiting.pop(event.approval_id, None)
            case events.ModelStarted():
                self._model_attempts.add(event.attempt)
                if event.purpose != "turn":
                    self.side_attempts.add(event.attempt)
            case events.TextDelta():
                self.has_own_reply = event.attempt not in self._model_attempts
            case events.ToolCompleted():
                self.has_own_reply = False

    def is_answer_of_this_request(self, event: events.Event) -> bool:
        """Whether the client has yet to see the run from this event on."""
        return isinstance(event, events.ApprovalAnswered) and event.approval_id in self.answered

    def feed(self, event: events.Event) -> Iterator[Json]:
        """What to send for `event`. A terminal event gives nothing yet, since a resumption may follow it."""
        raise NotImplementedError

    def end(self) -> Iterator[Json]:
        """The stream's last events. A client takes a stream that just stops for a success, so there always is one."""
        match self.ending:
            case None:
                return self.fail("StreamFailed", None)
            case events.RunFailed(error=error, message=message):
                return self.fail(error, message)
            case events.RunCompleted(stop_cause=StopCause.INTERRUPTED):
                return self.fail(StopCause.INTERRUPTED.value, "A shutdown interrupted the run. It can be resumed.")
        return self.stop(self.ending.stop_cause)

    def stop(self, cause: StopCause) -> Iterator[Json]:
        """The last events of a run that neither failed nor was interrupted."""
        raise NotImplementedError

    def fail(self, code: str, message: str | None) -> Iterator[Json]:
        """The last events of a stream that ends with an error."""
        raise NotImplementedError


def plain(event: events.Event, name: str) -> Any:
    """A field of an event as JSON data."""
    return json.loads(events.to_json(event))[name]


class ChatResponse(SSEResponse):
    """An `SSEResponse` whose events go through a `Translator`."""

    def __init__(
        self,
        run: RunHandle[Any] | DetachedRun,
        translator: Translator,
        *,
        after: int,
        show: Iterable[Show],
        keep_alive_s: float,
        headers: Mapping[str, str] | None,
    ) -> None:
        super().__init__(run, after=after, show=show, keep_alive_s=keep_alive_s, headers=headers)
        self._translator = translator
        self._conversation = run.conversation if isinstance(run, RunHandle) else None
        self._stops_on_leaving = False
        self._answered_calls: set[str] = set()
        self._browser_tools: BrowserTools | None = None
        self._looked_up: set[str] = set()
        """The approvals that have been read from the conversation."""

    def _in_chat(
        self, conversation: Conversation, answered: Collection[str], browser_tools: BrowserTools, *, stops: bool
    ) -> Self:
        """Take what a `Chat` knows beyond the request. With `stops`, the run is cancelled if the client leaves."""
        self._conversation = conversation
        self._translator.answered = answered
        self._browser_tools = browser_tools if browser_tools.names else None
        self._stops_on_leaving = stops
        return self

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Answer one ASGI request, until the stream ends or the client leaves."""
        background = self.background
        self.background = None  # The run must not go on while those tasks do.
        await super().__call__(scope, receive, send)
        # A server that shuts down cancels this task, so its runs are left for another to resume.
        if self._stops_on_leaving and not isinstance(self._run, RunHandle):
            with suppress(AgentError):
                await self._run.cancel()
        if background is not None:
            await background()

    def _source(self, last_id: str) -> AbstractAsyncContextManager[Any] | None:
        source = super()._source(last_id)
        return None if source is None else self._with_waiting_calls(source)

    @asynccontextmanager
    async def _with_waiting_calls(self, source: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
        async with source as given, aclosing(self._then_waiting_calls(given)) as extended:
            yield extended

    async def _then_waiting_calls(self, given: AsyncIterable[events.Event]) -> AsyncGenerator[events.Event, None]:
        """The events, and then the approvals that were asked for before the first of them and still wait."""
        async for event in given:
            yield event
        self._stops_on_leaving = False
        ending = self._translator.ending
        is_waiting = isinstance(ending, events.RunCompleted) and ending.stop_cause is StopCause.AWAITING_APPROVAL
        if ending is None or not is_waiting or self._conversation is None:
            return
        for call in await self._conversation.pending():
            if call.id not in self._translator.waiting:
                head = ending.run_id, None, ending.seq, ending.time
                call_id = call.id.partition("/")[0].partition("#")[0]
                yield events.ApprovalRequested(*head, call.id, call_id, call.name, call.arguments)

    async def _send(self, wire: Wire, event: events.Event) -> None:
        if isinstance(event, events.ApprovalRequested | events.ApprovalAnswered) and event.parent_run_id is None:
            await self._look_up(event)
        if isinstance(event, events.ApprovalAnswered) and event.decision == "answer":
            self._answered_calls.add(event.call_id)
        if self._is_the_browsers(event):
            await wire.write(self._encode(event))
        else:
            await super()._send(wire, event)

    async def _look_up(self, event: events.ApprovalRequested | events.ApprovalAnswered) -> None:
        """Learn whether the call is left to the browser. Only the conversation says which agent made it."""
        if self._browser_tools is None or self._conversation is None or event.approval_id in self._looked_up:
            return
        items = await items_since_start(self._conversation, event.run_id)
        self._looked_up.update(item.approval_id for item in items if isinstance(item, ChatApproval))
        self._translator.browser_calls |= self._browser_tools.calls_in(items)

    def _is_the_browsers(self, event: events.Event) -> bool:
        """Whether the event asks the browser to run a tool, or has the result that it gave."""
        calls = self._translator.browser_calls
        if isinstance(event, events.ApprovalRequested):
            return event.call_id in calls
        if isinstance(event, events.ToolCompleted) and event.outcome != "ok":
            return False
        if isinstance(event, events.ToolStarted | events.ToolCompleted):
            return event.call_id in calls and event.call_id in self._answered_calls
        return False

    def _encode(self, event: events.Event) -> str:
        if event.parent_run_id is not None:  # A sub-agent's.
            return ""
        self._translator.note(event)
        return self._frames(self._translator.feed(event))

    def _encode_end(self) -> str:
        return self._frames(self._translator.end(), is_last=True)

    def _encode_failure(self, error: str, message: str | None) -> str:
        self._stops_on_leaving = False
        return self._frames(self._translator.fail(error, message), is_last=True)

    def _frames(self, translated: Iterable[Json], *, is_last: bool = False) -> str:
        """The protocol's events on the wire."""
        raise NotImplementedError
