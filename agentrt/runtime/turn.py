"""A turn: the request that is built from the transcript, and the reply that goes into it."""

from __future__ import annotations

from attrs import evolve

from agentrt.core.entries import SentWhole
from agentrt.core.errors import ConfigError
from agentrt.core.events import ResultSentWhole
from agentrt.core.messages import Response
from agentrt.core.request import Request
from agentrt.history.state import Phase
from agentrt.runtime.context_note import note_context
from agentrt.runtime.handoff import follow_handoff
from agentrt.runtime.input_check import check_input
from agentrt.runtime.large_results import RecallHidden, has_recall
from agentrt.runtime.prompt_cache import routing_key
from agentrt.runtime.run import Run


async def prepare_turn(run: Run) -> None:
    """Settle who takes the next turn, and what it may read, before any guard or model looks."""
    if run.transcript.handoff is not run.followed_handoff:
        await follow_handoff(run)
    if run.blueprint.input_validators:
        await check_input(run)
    # After a handoff, the note of an agent that is no longer active may have to be withdrawn.
    may_note = run.blueprint.context_notes or run.followed_handoff is not None
    if may_note and run.noted_prompts != run.transcript.prompt_count:
        await note_context(run)


async def take_turn(run: Run) -> None:
    """Ask the model. The reply becomes durable with whatever is appended next, before anything acts on it."""
    if run.transcript.unseen_previews:
        reply = await _ask_with_new_previews(run)
    else:
        reply = await run.stack(await next_request(run))
    if not isinstance(reply, Response):
        raise ConfigError(f"a middleware returned {type(reply).__name__}, not a Response")
    run.deltas.conclude(reply)
    if not reply.model:  # A layer wrote it. Without a model's name it would count as the application's own message.
        reply = evolve(reply, model=run.blueprint.model.name)
    run.writer.stage(run.toolbox.bind(reply, run.transcript.call_ids, run.agent))


async def _ask_with_new_previews(run: Run) -> Response:
    """Send previews only beside `recall`. Otherwise start over with whole results, so that every layer sees those."""
    if _has_room_to_recall(run) and has_recall((request := await next_request(run)).tools):
        run.large_results.needs_recall = True
        try:
            return await run.stack(request)
        except* RecallHidden:  # A layer may have passed the request on in a task group.
            pass
        finally:
            run.large_results.needs_recall = False
    call_ids = run.transcript.unseen_previews
    for call_id in call_ids:
        run.emit(ResultSentWhole, call_id)
    await run.append(SentWhole(call_ids))
    return await run.stack(await next_request(run))


def _has_room_to_recall(run: Run) -> bool:
    """Whether the run's limits let the next turn call a tool, and one more turn read its result."""
    state = run.transcript.run
    turns_left = run.config.max_turns - state.turns
    if state.phase is Phase.WRAPPING_UP or (turns_left == 1 and not run.config.force_final_answer):
        return False
    return run.meters.leave_room(tool_calls=1, model_calls=2)


async def next_request(run: Run) -> Request:
    """The request of the next turn, before any layer has seen it."""
    blueprint = run.blueprint
    if run.system is None:
        instructions = None if blueprint.instructions is None else await blueprint.instructions(run)
        parts = blueprint.system_prompt, instructions, run.transcript.run.start.date_line
        run.system = "\n\n".join(filter(None, parts))
    await run.resolve_tools()
    config = run.config
    return Request(
        blueprint.model,
        run.system or None,
        run.large_results.for_layers(run.transcript),
        run.tools,
        "none" if run.transcript.run.phase is Phase.WRAPPING_UP else "auto",
        blueprint.response_format,
        max_tokens=config.max_tokens,
        effort=config.effort,
        thinking=config.thinking,
        cache_prompt=config.cache_prompt,
        cache_lifetime=config.cache_lifetime,
        cache_key=routing_key(run.tenant, run.user),
        stable_system=len(blueprint.system_prompt),
        hosted_tools=run.toolbox.hosted,
    )
