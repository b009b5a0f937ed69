"""A run as an AG-UI stream."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from agentrt import RunHandle, StopCause, StoreError
from agentrt.events import Event
from agentrt.integrations._ag_ui_events import Json, Translator
from agentrt.integrations._ag_ui_input import AGUIInput
from agentrt.integrations._wire import frame
from agentrt.integrations.asgi import Show, SSEResponse

if TYPE_CHECKING:
    from agentrt.stores import DetachedRun

__all__ = ["AGUIInput", "AGUIResponse"]

# A client refuses a stream that starts in mid run, so an id says only whether it has had the end.
_END = "end"
_IDS = {"RUN_STARTED": "start", "RUN_FINISHED": _END, "RUN_ERROR": _END}
# After these errors the run may still go on, so a client that reconnects must get a replay, and not a 204.
_CODES_OF_UNFINISHED_RUNS = (StopCause.INTERRUPTED.value, StoreError.__name__)


class AGUIResponse(SSEResponse):
    """An `SSEResponse` in AG-UI's events, as the answer to `request`. A reconnect replays the run.

    ```python
    @app.post("/ag-ui")
    async def ag_ui(http: Request) -> AGUIResponse:
        request = AGUIInput.parse(await http.body())
        conversation = store.conversation(request.thread_id, tenant="acme", user="ann")
        if request.resume:
            run = agent.stream_resume(conversation, approvals=request.approvals(by="ann"))
        else:
            run = agent.stream(request.prompt(), conversation=conversation)
        return AGUIResponse(await run.detach(), request)
    ```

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
        super().__init__(run, after=after, show=show, keep_alive_s=keep_alive_s, headers=headers)
        self._translator = Translator(request)

    def _position(self, last_id: str) -> int | None:
        return None if last_id == _END else self._after

    def _encode(self, event: Event) -> str:
        if event.parent_run_id is not None:  # A sub-agent's.
            return ""
        return _frames(self._translator.feed(event))

    def _encode_end(self) -> str:
        return _frames(self._translator.end())

    def _encode_failure(self, error: str, message: str | None) -> str:
        return _frames(self._translator.fail(error, message))


def _frames(events: Iterable[Json]) -> str:
    text = ""
    for event in events:
        event_id = _IDS.get(event["type"])
        if event_id == _END and event.get("code") in _CODES_OF_UNFINISHED_RUNS:
            event_id = None
        text += frame(json.dumps(event, separators=(",", ":")), event_id)
    return text
