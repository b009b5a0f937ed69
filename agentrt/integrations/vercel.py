"""An agent behind the Vercel AI SDK's `useChat`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from agentrt import Conversation, RunHandle
from agentrt.integrations._chat import Chat, check_parsed
from agentrt.integrations._chat_history import encodable
from agentrt.integrations._chat_input import Json
from agentrt.integrations._chat_replay import Past
from agentrt.integrations._chat_response import ChatResponse
from agentrt.integrations._chat_turn import Chosen
from agentrt.integrations._vercel_events import VercelTranslator
from agentrt.integrations._vercel_history import ui_messages
from agentrt.integrations._vercel_input import VercelInput
from agentrt.integrations._wire import frame, json_frame
from agentrt.integrations.asgi import Show

if TYPE_CHECKING:
    from agentrt.stores import DetachedRun, StoredConversation

__all__ = ["VercelChat", "VercelInput", "VercelResponse"]


class VercelResponse(ChatResponse):
    """An `SSEResponse` in the AI SDK's UI message stream, as the answer to `request`. Without one it is a replay.

    `VercelChat` makes one for each request. Make your own to choose the run yourself.

    The stream ends with `finish`, with `abort` if the run was cancelled, or with `error`. The keywords are those of
    `SSEResponse`.
    """

    def __init__(
        self,
        run: RunHandle[Any] | DetachedRun,
        request: VercelInput | None = None,
        *,
        show: Iterable[Show] = (),
        keep_alive_s: float = 15,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        translator = VercelTranslator(request or VercelInput(""))
        headers = {"x-vercel-ai-ui-message-stream": "v1", **(headers or {})}
        super().__init__(run, translator, after=0, show=show, keep_alive_s=keep_alive_s, headers=headers)

    def _source(self, last_id: str) -> AbstractAsyncContextManager[Any] | None:
        # The stream has no ids. A 204 tells the client that there is nothing to pick up.
        return None if isinstance(self._run, Past) else super()._source("")

    def _frames(self, translated: Iterable[Json], *, is_last: bool = False) -> str:
        text = "".join(map(json_frame, translated))
        return text + frame("[DONE]") if is_last else text


class VercelChat(Chat):
    """Answers `useChat` from a stored conversation: messages, approvals, Stop, Regenerate, edits and reconnects.

    ```python
    chat = VercelChat(agent, show=["approvals"])

    @app.post("/api/chat")
    async def post(http: Request) -> VercelResponse:
        request = VercelInput.parse(await http.body())
        return await chat.respond(request, store.conversation(request.thread_id, tenant="acme", user="ann"))
    ```
    """

    async def respond(self, request: VercelInput, conversation: StoredConversation, **options: Any) -> VercelResponse:
        """Do what the request asks, and stream the run. `options` are keywords of `Agent.stream`, such as `deps`.

        Decisions are recorded as those of the conversation's user. Raises an `AgentError`, for `status_of`.
        """
        check_parsed(request, VercelInput)
        chosen = await self._take(request._ask(conversation.user), conversation, options)
        return self._response(chosen, request, conversation)

    async def reconnect(self, conversation: StoredConversation) -> VercelResponse:
        """The answer to `resumeStream()`: the newest run from its start, or 204 if its events are not all kept."""
        chosen = await self._newest_run(conversation)
        return self._response(chosen, None, conversation)

    async def messages(self, conversation: Conversation, *, limit: int | None = None) -> list[dict[str, Any]]:
        """The conversation as `UIMessage`s, for a page that loads. `limit` counts the items of its activity."""
        return encodable(ui_messages(await self._history(conversation, limit)))

    def _response(self, chosen: Chosen, request: VercelInput | None, conversation: Conversation) -> VercelResponse:
        response = VercelResponse(chosen.run, request, show=self._show, keep_alive_s=self._keep_alive_s)
        stops = chosen.is_own and not self._resumable
        return response._in_chat(conversation, chosen.answered, self._browser_tools, stops=stops)
