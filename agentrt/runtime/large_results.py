"""A large result reaches the model as a preview, if the model can get the rest with `recall`.

That is decided when the result arrives. If `recall` turns out to be missing from the very request that would first show
the preview, the result goes whole after all. Once a model has replied to either form, it stays.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import evolve

from agentrt.context.run import RunContext
from agentrt.core.errors import ConfigError
from agentrt.core.events import ResultShortened
from agentrt.core.messages import Message, Preview, Response, ToolResult
from agentrt.core.request import TURN, Model, Request
from agentrt.core.tool import Tool
from agentrt.core.usage import BYTES_PER_TOKEN
from agentrt.history.excerpts import preview_of
from agentrt.history.transcript import Transcript
from agentrt.history.view import OpenCall
from agentrt.runtime.blueprint import Blueprint
from agentrt.runtime.toolbox import Toolbox
from agentrt.tools.builtin.recall import added_recall, recall, source_of
from agentrt.tools.window import window_of

_SHORTER_THAN_ANY_PREVIEW = 100
"""In characters. The fixed words of a preview are longer than this."""
_SMALL = 1000
"""In characters. A preview of less would save nothing."""


class RecallHidden(BaseException):
    """A layer took `recall`, or a new preview, out of a request. No layer's `except Exception` may stop this."""


class LargeResults:
    """The large results of one agent's part of a run."""

    __slots__ = ("_blueprint", "_is_blocked", "_pages", "_reply", "_toolbox", "_whole_chars", "needs_recall")

    def __init__(self, blueprint: Blueprint, toolbox: Toolbox) -> None:
        self._blueprint = blueprint
        self._toolbox = toolbox
        self._reply: Response | None = None
        self._whole_chars = 0
        """How much of that reply's results goes whole."""
        self._is_blocked = False
        """Whether a layer has hidden `recall`, or tool middleware has refused it."""
        self.needs_recall = False
        """Whether the next attempt at a turn is the first to show a preview."""
        self._pages: dict[str, tuple[ToolResult, ToolResult]] = {}
        """By call id, each result of `recall` as the transcript has it, and as layers get it."""

    def limit(self) -> int | None:
        """The run's limit, lowered to suit the smallest known window, since any fallback may get the same prompt."""
        limit = self._blueprint.policy.limits.max_result_chars
        if limit is None:
            return None
        # A quarter of a window, at four characters a token, is as many characters as the window has tokens.
        return min(limit, self._window() or limit)

    def _window(self) -> int | None:
        """The smallest that is known. A server may tell its window only when it is first asked, so this is not kept."""
        return min(filter(None, map(window_of, self._blueprint.chain())), default=None)

    def _take_room(self, size: int, reply: Response | None) -> bool:
        """Count a result that would go whole, unless those of its reply would then pass half of the window.

        More than that would be cut by a compaction, and the model could not read the rest.
        """
        if reply is not self._reply:
            self._reply = reply
            self._whole_chars = 0
        window = self._window()
        if window is not None and self._whole_chars + size > window * BYTES_PER_TOKEN // 2:
            return False
        self._whole_chars += size
        return True

    def with_preview(self, result: ToolResult, ctx: RunContext) -> ToolResult:
        """The result as it goes into the transcript, which must follow at once: the preview holds its number."""
        if result.preview is not None:  # Middleware has given a result from a transcript.
            result = evolve(result, preview=None)
        call = ctx.transcript.open_call(result.call_id)
        if call is None:
            return result
        if result.name == recall.name and _was_refused(result, call):
            self._is_blocked = True
        size = len(result.text)
        if size < _SHORTER_THAN_ANY_PREVIEW:
            return result
        offer = self._toolbox.offer
        tool = offer.by_name.get(result.name)
        if tool is None:
            tool = offer.by_name.get(offer.target(call))
        own_limit = "run" if tool is None else tool.max_result_chars
        limit = self.limit() if own_limit == "run" else own_limit
        if limit is None:
            return result
        if size <= limit and (size < _SMALL or own_limit != "run" or self._take_room(size, ctx.transcript.run.reply)):
            return result
        wraps_up_next = ctx.config.force_final_answer and ctx.transcript.run.turns >= ctx.config.max_turns
        if self._is_blocked or wraps_up_next or not self._can_offer((*ctx.tools, *offer.tools)):
            return result
        text = preview_of(result, ctx.transcript.hidden_count + 1, limit)
        if len(text) >= size:
            return result
        ctx.emit(ResultShortened, result.call_id, None if tool is None else tool.name, size, limit)
        return evolve(result, preview=Preview(text, limit))

    def offer_recall(self, ctx: RunContext) -> None:
        """Add `recall` to the run's tools if it can be. It goes last, so that the others keep their cached places."""
        if not has_recall(ctx.tools) and self._can_offer(ctx.tools):
            self._toolbox.add(added_recall, ctx)

    def for_layers(self, transcript: Transcript) -> tuple[Message, ...]:
        """The prompt, with what `recall` read under the name of the tool that gave it, as a layer may go by that."""
        if not (transcript.hidden_count and self._blueprint.own_layers):
            return transcript.messages
        messages = list(transcript.messages)
        for position, message in enumerate(messages):
            if isinstance(message, ToolResult) and message.name == recall.name:
                messages[position] = self._renamed_page(message, transcript)
        return tuple(messages)

    def _renamed_page(self, page: ToolResult, transcript: Transcript) -> ToolResult:
        known = self._pages.get(page.call_id)
        if known is None or known[0] is not page:  # A compaction may have shortened it.
            name = source_of(page, transcript)
            known = page, page if name is None else evolve(page, name=name)
            self._pages[page.call_id] = known
        return known[1]

    def as_sent(self, request: Request, transcript: Transcript) -> Request:
        """A request that has passed every layer, with those results under the name `recall` again, as hosts require.

        Raises `RecallHidden` if it would show a new preview to a model that cannot get the rest.
        """
        if self.needs_recall and request.purpose == TURN:
            self._check_recall(request, transcript)
        if not self._pages:
            return request
        messages = list(request.messages)
        for position, message in enumerate(messages):
            if isinstance(message, ToolResult) and message.call_id in self._pages:
                page, renamed = self._pages[message.call_id]
                # The transcript's own object keeps its wire form from turn to turn.
                messages[position] = page if message is renamed else evolve(message, name=recall.name)
        return evolve(request, messages=tuple(messages))

    def _check_recall(self, request: Request, transcript: Transcript) -> None:
        if request.tool_choice == "none" or not has_recall(request.tools):
            self._is_blocked = True
            raise RecallHidden
        # A layer that withholds a result has replaced its preview, and `recall` must not be a way around that layer.
        new_previews = _pointing_to_recall(transcript.messages, set(transcript.unseen_previews))
        if new_previews != _pointing_to_recall(request.messages, new_previews):
            raise RecallHidden
        self.needs_recall = False

    def _can_offer(self, tools: tuple[Tool, ...]) -> bool:
        if recall.name in self._toolbox.deferred:
            return False
        if any(tool.name == recall.name for tool in tools):
            return has_recall(tools)
        return all(self._takes_recall(model, tools) for model in self._blueprint.chain())

    def _takes_recall(self, model: Model, tools: tuple[Tool, ...]) -> bool:
        """Whether one more function costs the model none of its hosted tools, and suits the agent's settings."""
        config = self._blueprint.config
        hosted = self._toolbox.hosted
        without = Request(model, tools=tools, hosted_tools=hosted, effort=config.effort, thinking=config.thinking)
        request = evolve(without, tools=(*tools, recall))
        if any(model.lack_of(each, request) and not model.lack_of(each, without) for each in hosted):
            return False
        if not tools:
            try:
                model.check(request)
            except ConfigError:
                return False
        return True


def _pointing_to_recall(messages: Sequence[Message], call_ids: set[str]) -> set[str]:
    """Those of `call_ids` whose results name `recall`, as a preview does. They are near the end."""
    found: set[str] = set()
    for each in reversed(messages):
        if len(found) == len(call_ids):
            break
        if isinstance(each, ToolResult) and each.call_id in call_ids and recall.name in each.text:
            found.add(each.call_id)
    return found


def has_recall(tools: Iterable[Tool]) -> bool:
    """Whether the built-in `recall` is among these under its own name. A layer may have edited its declaration."""
    return any(tool.name == recall.name and tool.fn is recall.fn for tool in tools)


def _was_refused(result: ToolResult, call: OpenCall) -> bool:
    """Whether tool middleware gave this error in place of running a sound call."""
    if call.started or not result.is_error:
        return False
    return call.offered and not call.cut and not result.text.startswith("Invalid arguments")
