"""One tool call, from the model's words to a result in the transcript.

A tool never runs on invalid arguments, and never before its start is durable.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from attrs import evolve

from agentrt._util import log
from agentrt._util.awaiting import is_cancellation
from agentrt._util.text import clip
from agentrt.context.calling import Caller
from agentrt.context.layers import CallTool, ToolLayer
from agentrt.context.run import RunContext
from agentrt.context.tool import ToolContext
from agentrt.core.entries import ToolStart
from agentrt.core.errors import ConfigError, InvalidToolArgs, StructuredOutputError, UnknownTool, never_began
from agentrt.core.events import ToolCompleted, ToolStarted
from agentrt.core.messages import Outcome, ToolCall, ToolResult
from agentrt.core.tool import FinishRun, Tool, ToolError
from agentrt.core.verdicts import Stop, StopCause, Verdict
from agentrt.history.view import OpenCall
from agentrt.schema.validate import Invalid
from agentrt.schema.values import UnusableResult, to_content, to_text
from agentrt.settings.policy import InvalidArgsPolicy, UnknownToolPolicy
from agentrt.tools.approval import denial, gate
from agentrt.tools.binding import binding_of
from agentrt.tools.builtin.recall import added_recall
from agentrt.tools.offer import Offer
from agentrt.tools.repair import repaired

_CUT = "The tool was not run: the reply hit the output limit before these arguments were complete. Try a shorter call."
_CHANGED = "The tool was not run: it has changed or been withdrawn since you made this call. Look at the tools again."
_UNUSABLE = "The tool ran, but its result could not be given to you."


async def run_call(state: OpenCall, layers: Sequence[ToolLayer], ctx: RunContext, offer: Offer) -> None:
    """Take one open call through the tool middleware, and append its result."""
    execution = _Execution(state, ctx, offer)
    if layers and offer.by_name.get(execution.call.name) is added_recall:
        layers = ()  # It reads only results that they have passed, and an allow-list cannot know of it.
    await execution.repair()
    if layers:
        execution.fits_schema = False  # They may change the arguments, even in place.
    handler: CallTool = execution.run
    for layer in reversed(layers):
        handler = partial(_through, layer, ctx, handler)
    try:
        result = execution.without_running() or await handler(execution.call)
    except BaseException as error:
        if execution.began is not None:
            if is_pause(error):
                execution.announce_end("paused", None, None)
            else:
                execution.announce_end("unknown", error, None)
        raise
    execution.announce_end(result.outcome, result.exception, result.text)
    if result.exception is not None or result.call_id != state.call.id or result.name != state.call.name:
        result = evolve(result, exception=None, call_id=state.call.id, name=state.call.name)
    await ctx.append(result)
    if execution.failure is not None:  # After the result, so that a resumed run asks the model again.
        raise execution.failure


def is_pause(error: BaseException) -> bool:
    """Whether `error` only says that a call waits for an approval."""
    return isinstance(error, Stop) and error.cause is StopCause.AWAITING_APPROVAL


async def _through(layer: ToolLayer, ctx: RunContext, call_next: CallTool, call: ToolCall) -> ToolResult:
    result = await layer(call, ctx, call_next)
    if not isinstance(result, ToolResult):
        raise ConfigError(f"tool middleware {layer!r} returned {type(result).__name__}, not a ToolResult")
    return result


class _Execution:
    """One open call, across however many times the tool middleware passes it on."""

    def __init__(self, state: OpenCall, ctx: RunContext, offer: Offer) -> None:
        self._state = state
        self._ctx = ctx
        self._offer = offer
        self._tools = offer.by_name
        # Rewriting and repair come first, so that middleware judges the call that would really run.
        self.call = state.call.detached()
        if (name := offer.target(state)) != self.call.name:
            self.call = evolve(self.call, name=name)
        if state.decisions and state.edited_arguments is not None:
            self.call = ToolCall(self.call.id, name, state.edited_arguments).detached()
        self.fits_schema = False
        """Whether the arguments are known to pass the tool's schema, so that they need no second check."""
        self._result: ToolResult | None = None
        self.began: float | None = None
        """When `ToolStarted` was emitted, on the monotonic clock. `None` until then."""
        self.failure: Exception | None = None
        """The error that the policy wants the run to fail with, once the result is on record."""

    async def repair(self) -> None:
        """Repair the arguments, if the policy says so. A call that was cut is not complete, however it looks."""
        tool = self._tool()
        if tool is None or self._state.cut or self._ctx.policy.invalid_args is not InvalidArgsPolicy.NORMALIZE:
            return
        self.fits_schema = self.call.malformed is None and binding_of(tool).plainly_takes(self.call.arguments)
        if not self.fits_schema:
            self.call = await repaired(self.call, tool)

    def without_running(self) -> ToolResult | None:
        """The result of a call that must not run: its tool has changed, or an earlier try may have had its effect."""
        state = self._state
        has_changed = self._offer.has_changed(state)
        if has_changed and state.pending:
            raise Stop(StopCause.AWAITING_APPROVAL)
        if state.started:
            tool = self._tool()
            is_safe = tool is not None and tool.idempotent and not has_changed
            return None if is_safe else ToolResult.unknown(self.call)
        if not has_changed:
            return None
        denied = next((decision for decision in state.decisions.values() if decision.decision == "deny"), None)
        if denied is not None:
            return denial(self.call, denied)
        return ToolResult.rejected(self.call, _CHANGED)

    async def run(self, call: ToolCall) -> ToolResult:
        """The innermost handler: check the call, see to its approval, record its start and run the tool."""
        self.call = call
        if self._state.cut:
            return ToolResult.rejected(call, _CUT)
        if (tool := self._tool()) is None:
            return self._unknown_tool()
        try:
            if call.malformed is not None:
                raise Invalid(f"they are not a JSON object: {clip(call.malformed, 400)}")
            arguments = await binding_of(tool).arguments(call, fits_schema=self.fits_schema)
        except Invalid as error:
            if self._ctx.policy.invalid_args is InvalidArgsPolicy.FAIL:
                self.failure = InvalidToolArgs(f"invalid arguments for {tool.name}: {error}")
            return ToolResult.rejected(call, f"Invalid arguments for {tool.name}: {error}")
        if tool.needs_approval or self._state.requests:
            fingerprint = self._offer.fingerprint_for_approval(tool.name)
            instead = await gate(self._state, call, arguments, tool, fingerprint, self._ctx, self._context)
            if instead is not None:
                return instead
        if self._state.requests and self._result is not None and not tool.idempotent:
            return self._result  # Middleware is trying again, and an approval is for one run of the tool.
        self._ctx.check_deadline()
        await self._ctx.append(ToolStart(self._state.call.id, time.time()))
        self._announce_start()
        if self._state.requests:
            self._result = ToolResult.unknown(call)  # In case middleware interrupts it.
        self._result = await self._invoke(tool, arguments)
        return self._result

    def _tool(self) -> Tool | None:
        """The tool to run. There is none if the model named one that it was not offered."""
        hidden = not self._state.offered and self.call.name == self._state.call.name
        return None if hidden else self._tools.get(self.call.name)

    def _unknown_tool(self) -> ToolResult:
        if self._ctx.policy.unknown_tool is UnknownToolPolicy.FAIL:
            self.failure = UnknownTool(f"the model called {self.call.name[:100]!r}, and there is no such tool")
        names = self._offer.names.near(self.call.name)
        which = "tools" if self._offer.names.are_few else "nearest tools"
        hint = f"The {which} are: {', '.join(names)}." if names else "No tools are available."
        if "search_tools" in self._tools and "call_tool" in self._tools:
            hint += " Any other must first be found with search_tools, and again if it has changed."
        return ToolResult.rejected(self.call, f"There is no tool named {self.call.name[:100]!r}. {hint}")

    async def _invoke(self, tool: Tool, arguments: dict[str, Any]) -> ToolResult:
        call = self.call
        caller = Caller(self._ctx, self._state.call.id)
        timeout = None
        try:
            if tool.timeout_s is None:
                with caller:
                    value = await binding_of(tool).call(arguments, self._context)
            else:
                async with asyncio.timeout(tool.timeout_s) as timeout:
                    with caller:
                        value = await binding_of(tool).call(arguments, self._context)
        except FinishRun as finish:
            return await self._finished(finish.output)
        except ToolError as error:
            outcome: Outcome = "unknown" if error.unknown else "error"
            return ToolResult(call.id, call.name, to_text(str(error)) or "The tool failed.", outcome, exception=error)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, Verdict) or is_cancellation(error) or self._ctx.is_ended_by(error):
                raise
            if self._state.child_entries and never_began(error):
                raise  # A sub-agent that cannot be resumed must keep its work and its approvals.
            if timeout is not None and timeout.expired():
                return evolve(ToolResult.unknown(call, f"timed out after {tool.timeout_s:g} s"), exception=error)
            self._log_failure(tool, error)
            # The model is told only the class, since the exception's text may hold secrets.
            return ToolResult(
                call.id, call.name, f"The tool failed with {type(error).__name__}.", "error", exception=error
            )
        return self._result_of(tool, value)

    def _result_of(self, tool: Tool, value: object) -> ToolResult:
        """The result for what a tool returned: the value whole, or an error."""
        call = self.call
        try:
            return ToolResult(call.id, call.name, to_content(value))
        except UnusableResult as error:
            self._log_failure(tool, error, result_type=error.type_name, reason=error.reason)
            return ToolResult(call.id, call.name, _UNUSABLE, "error", exception=error)

    def _log_failure(self, tool: Tool, error: BaseException, **details: object) -> None:
        ids = {"run_id": self._ctx.run_id, "call_id": self.call.id, "tool": tool.name}
        log.warn("tool_failed", error, capture=self._ctx.policy.capture.tool_io, **ids, **details)

    async def _finished(self, output: Any) -> ToolResult:
        """The result for `FinishRun`. On a run with a JSON format, a value of another form fails the run."""
        call = self.call
        form = self._ctx.response_format
        if form is None or form.kind == "text":
            return ToolResult(call.id, call.name, to_text(output), "finished", value=output)
        try:
            kept = await form.adopt(output)
        except Invalid as reason:
            self.failure = StructuredOutputError(f"the tool {call.name} gave FinishRun an invalid output: {reason}")
            return ToolResult(call.id, call.name, "The tool ran, but could not give the final answer.", "error")
        return ToolResult(call.id, call.name, kept.text, "finished", value=kept.value, is_lossy=kept.is_lossy)

    def _context(self) -> ToolContext:
        ctx = self._ctx
        call_id = self._state.call.id
        loop = asyncio.get_running_loop()
        loop_thread = threading.get_ident()

        def emit(name: str, data: Any) -> None:
            if threading.get_ident() == loop_thread:
                ctx.emit(name, data)
            elif not loop.is_closed():
                loop.call_soon_threadsafe(ctx.emit, name, data)

        return ToolContext(ctx.deps, ctx.tenant, call_id, f"{ctx.run_id}-{call_id}", ctx, emit)

    def _announce_start(self) -> None:
        if self.began is None:
            self.began = time.monotonic()
            call = self.call
            self._ctx.emit(ToolStarted, self._state.call.id, self._known_name(), call.arguments, self._state.call.name)

    def announce_end(self, outcome: Outcome, error: BaseException | None, text: str | None) -> None:
        """Emit `ToolCompleted`, and `ToolStarted` before it if the tool never ran, so that they come in pairs."""
        self._announce_start()
        duration = time.monotonic() - (self.began or 0)
        kind = None if error is None else type(error).__name__
        name = self._known_name()
        arguments = self.call.arguments
        self._ctx.emit(ToolCompleted, self._state.call.id, name, outcome, duration, kind, arguments, text)

    def _known_name(self) -> str | None:
        """The name for events. It is `None` if no tool has it, since the model could have written anything."""
        return self.call.name if self.call.name in self._tools else None
