"""The agent: one tool that reads, and one that needs a person's approval."""

from agentrt import Agent, AgentConfig, ToolError, tool

SYSTEM = "You are a helpful assistant. Use the tools to answer."
ORDERS = {"1042": "shipped on Monday", "1043": "still being packed"}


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


def build_agent(model) -> Agent:
    config = AgentConfig(system_prompt=SYSTEM, max_turns=6, max_tokens=1024)
    return Agent(model, tools=[order_status, refund_order], config=config)
