"""An agent behind AG-UI."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from agentrt import Conversation, RunHandle, StopCause, StoreError
from agentrt.integrations._ag_ui_events import AGUITranslator
from agentrt.integrations._ag_ui_history import ag_ui_messages
from agentrt.integrations._ag_ui_input import AGUIInput
from agentrt.integrations._chat import Chat, check_parsed
from agentrt.integrations._chat_history import encodable
from agentrt.integrations._chat_input import Json, unanswered
from agentrt.integrations._chat_response import ChatResponse
from agentrt.integrations._wire import json_frame
from agentrt.integrations.asgi import Show

if TYPE_CHECKING:
    from agentrt.stores import DetachedRun, StoredConversation

__all__ = ["AGUIChat", "AGUIInput", "AGUIResponse"]

# A client refuses a stream that starts in mid run, so an id says only whether it has had the end.
_END = "end"
_IDS = {"RUN_STARTED": "start", "RUN_FINISHED": _END, "RUN_ERROR": _END}
# After these errors the run may still go on, so a client that reconnects must get a replay, and not a 204.
_CODES_OF_UNFINISHED_RUNS = (StopCause.INTERRUPTED.value, StoreError.__name__)


class AGUIResponse(ChatResponse):
    """An `SSEResponse` in AG-UI's events, as the answer to `request`. A reconnect replays the run.

    `AGUIChat` makes one for each request. Make your own to choose the run yourself.

    The stream ends with `RUN_FINISHED` if the run succeeded, was cancelled or waits for an approval. Otherwise it ends
    with `RUN_ERROR`, whose `code` is the stop cause or the error's class. The keywords are those of `SSEResponse`.
    """

    def __init__(
        self,
        run: RunHandle[Any] | DetachedRun,
        request: AGUIInput,
        *,
        after: int = 0,
        show: Iterable[Show] = (),
        keep_alive_s: float = 15,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        translator = AGUITranslator(request)
        super().__init__(run, translator, after=after, show=show, keep_alive_s=keep_alive_s, headers=headers)
        ids = [message["id"] for message in unanswered(request.messages)]
        self._not_read = ids if request.resume else ids[:-1]
        """The ids of the user's messages that `request.prompt()` and `request.approvals()` pass over."""

    def _position(self, last_id: str) -> int | None:
        return None if last_id == _END else self._after

    def _frames(self, translated: Iterable[Json], *, is_last: bool = False) -> str:
        text = ""
        for event in translated:
            event_id = _IDS.get(event["type"])
            if event_id == _END and event.get("code") in _CODES_OF_UNFINISHED_RUNS:
                event_id = None
            text += json_frame(event, event_id)
            if event["type"] == "RUN_STARTED" and self._not_read:
                text += json_frame({"type": "CUSTOM", "name": "messages_not_read", "value": self._not_read})
        return text


class AGUIChat(Chat):
    """Answers an AG-UI client from a stored conversation: messages, decisions, Stop, Regenerate and reconnects.

    ```python
    chat = AGUIChat(agent, show=["approvals"])

    @app.post("/ag-ui")
    async def ag_ui(http: Request) -> AGUIResponse:
        request = AGUIInput.parse(await http.body())
        return await chat.respond(request, store.conversation(request.thread_id, tenant="acme", user="ann"))
    ```
    """

    async def respond(self, request: AGUIInput, conversation: StoredConversation, **options: Any) -> AGUIResponse:
        """Do what the request asks, and stream the run. `options` are keywords of `Agent.stream`, such as `deps`.

        Decisions are recorded as those of the conversation's user. Raises an `AgentError`, for `status_of`.
        """
        check_parsed(request, AGUIInput)
        if request.reconnects:
            chosen = await self._newest_run(conversation)
        else:
            chosen = await self._take(request._ask(conversation.user), conversation, options)
        response = AGUIResponse(chosen.run, request, show=self._show, keep_alive_s=self._keep_alive_s)
        response._not_read = []  # A chat reads them all.
        stops = chosen.is_own and not self._resumable
        return response._in_chat(conversation, chosen.answered, self._browser_tools, stops=stops)

    async def messages(self, conversation: Conversation, *, limit: int | None = None) -> list[dict[str, Any]]:
        """The conversation as AG-UI's messages, for a page that loads. `limit` counts the items of its activity."""
        return encodable(ag_ui_messages(await self._history(conversation, limit)))
