"""The agents. Triage looks orders up and hands refunds to billing, whose refunds need a person's approval."""

import re

from attrs import evolve

from agentrt import Agent, AgentConfig, Refuse, ToolError, tool

TRIAGE = "You are the order desk. Use the tools to answer. For a refund, call transfer_to_billing."
BILLING = "You are the billing desk. For a refund, call refund_order. Use the tools to answer."
HANDOFF = "transfer_to_billing"
ORDERS = {"1042": "shipped on Monday", "1043": "still being packed"}
CARD_NUMBER = re.compile(r"\b\d{4}([ -]?\d{4}){3}\b")


def _check(order_id: str) -> None:
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id!r}.")


@tool(idempotent=True)
async def order_status(order_id: str) -> str:
    """Look up where an order is."""
    _check(order_id)
    return f"Order {order_id}: {ORDERS[order_id]}."


@tool(needs_approval=True)
async def refund_order(order_id: str) -> str:
    """Refund an order."""
    _check(order_id)
    return f"Order {order_id} has been refunded."


def keep_cards_from_the_model(message, ctx) -> None:
    if CARD_NUMBER.search(message.text):
        raise Refuse("Please do not send card numbers. The order's number is all that we need.")


async def hide_the_handoff(request, ctx, call_next):
    """Leave out the reply that handed off, and its results. A small model would report them and do no refund."""
    messages = []
    is_handoff = False
    for message in request.messages:
        if message.role != "tool":
            is_handoff = message.role == "assistant" and any(call.name == HANDOFF for call in message.tool_calls)
        if not is_handoff:
            messages.append(message)
    return await call_next(evolve(request, messages=messages))


def build_agent(model) -> Agent:
    """The triage agent. Its limits and its validator also hold after a handoff."""
    billing = Agent(
        model,
        name="billing",
        tools=[order_status, refund_order],
        middleware=[hide_the_handoff],
        config=AgentConfig(system_prompt=BILLING, max_tokens=1024),
    )
    return Agent(
        model,
        name="triage",
        tools=[order_status, billing.as_handoff(description="Refund an order.")],
        input_validator=keep_cards_from_the_model,
        config=AgentConfig(system_prompt=TRIAGE, max_turns=8, max_tokens=1024),
    )
