"""A turn: the request that is built from the transcript, and the reply that goes into it."""

from __future__ import annotations

from attrs import evolve

from agentrt.core.errors import ConfigError
from agentrt.core.messages import Response, new_call_id
from agentrt.core.request import Request
from agentrt.runtime.run import Run

_APPROVAL_ID_MARKS = frozenset("/#")  # An approval's id is built from call ids with these.


async def take_turn(run: Run) -> None:
    """Ask the model. The reply becomes durable with whatever is appended next, before anything acts on it."""
    if run.system is None:
        parts = run.blueprint.system_prompt, await run.blueprint.instructions(run), run.transcript.run.start.date_line
        run.system = "\n\n".join(filter(None, parts))
    reply = await run.stack(_next_request(run))
    if not isinstance(reply, Response):
        raise ConfigError(f"a middleware returned {type(reply).__name__}, not a Response")
    run.deltas.conclude(reply)
    run.writer.stage(_for_transcript(run, reply))


def _next_request(run: Run) -> Request:
    blueprint, config = run.blueprint, run.config
    return Request(
        blueprint.model,
        run.system or None,
        run.transcript.messages,
        blueprint.tools,
        "auto" if run.transcript.run.wrap_up is None else "none",
        run.response_format,
        max_tokens=config.max_tokens,
        effort=config.effort,
        thinking=config.thinking,
        cache_prompt=config.cache_prompt,
        stable_system=len(blueprint.system_prompt),
    )


def _for_transcript(run: Run, reply: Response) -> Response:
    """Give each call an id that no other call in the conversation has, and mark those not offered."""
    calls, taken = [], set[str]()
    for call in reply.tool_calls:
        is_new = call.id not in taken and call.id not in run.transcript.call_ids
        if not (call.id and is_new and _APPROVAL_ID_MARKS.isdisjoint(call.id)):
            call = evolve(call, id=new_call_id())
        taken.add(call.id)
        calls.append(call)
    not_offered = run.not_offered(calls)
    if reply.model and not_offered == reply.not_offered and tuple(calls) == reply.tool_calls:
        return reply
    model = reply.model or run.blueprint.model.name
    return evolve(reply, tool_calls=tuple(calls), not_offered=not_offered, model=model)
