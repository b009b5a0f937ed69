"""A user's program for type checkers to read. Exactly the lines that end in `# wrong` are errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, assert_type

from agentrt import Agent, RunContext, Tool, ToolContext, Toolset, tool


class Shop: ...


class Outlet(Shop): ...


class Bank: ...


@tool
def add(a: int, b: int = 1) -> int:
    return a + b


@tool
def now() -> str:
    return ""


@tool
def show(value: object) -> str:
    return str(value)


@tool
def stock(ctx: ToolContext[Shop], item: str) -> int:
    return 0


@tool(timeout_s=5)
async def balance(ctx: ToolContext[Bank], account: int) -> float:
    return 0


@tool
def price(item: str, ctx: ToolContext[Shop]) -> int:
    return 0


@tool
def anywhere(ctx: ToolContext) -> str:
    return ctx.call_id


def plain(ctx: ToolContext[Shop], item: str) -> int:
    return 0


class Till:
    @tool
    def total(self, cents: int) -> str:
        return str(cents)

    @tool(sequential=True)
    def sell(self, ctx: ToolContext[Shop], item: str) -> None: ...

    def method(self, item: str) -> None: ...

    def __call__(self, item: str) -> None: ...


@dataclass
class Holder:
    held: Tool


async def calls(shop: ToolContext[Shop], bank: ToolContext[Bank]) -> None:
    assert_type(add(1, b=2), int)
    assert_type(now(), str)
    assert_type(show(value=1), str)
    assert_type(stock(ctx=shop, item="tea"), int)
    assert_type(price(item="tea", ctx=shop), int)
    assert_type(await balance(bank, 1), float)
    assert_type(Till().total(cents=1), str)
    Till.total(Till(), 1)
    assert_type(tool(add, name="plus")(1), int)
    Till().sell(shop, "tea")
    Holder(add).held("anything")
    add("one")  # wrong
    add()  # wrong
    stock(bank, "tea")  # wrong
    await balance(bank, "one")  # wrong
    Till().total("one")  # wrong


def for_shop(ctx: RunContext[Shop]) -> list[Tool]:
    return [stock, add]


def bank_only(ctx: RunContext[Shop]) -> list[Tool[Bank]]:
    return [balance]


async def agents(function: Callable[..., Any]) -> None:
    bare: list[Tool] = [add, stock, balance, Till().sell, Tool("raw", "", {}, plain)]
    unannotated = [add, now, stock]
    Agent("a:b", tools=bare)
    Agent("a:b", tools=unannotated)
    Agent("a:b", tools=[plain, Till(), Till().method, partial(plain, item="tea"), Holder, function, lambda: 1])
    await Agent("a:b", tools=[add, now, show]).run("Go.", deps=Bank())
    await Agent("a:b", tools=[stock, add]).run("Go.", deps=Outlet())
    await Agent("a:b", tools=[stock]).run("Go.", deps=Bank())  # wrong
    shop = Agent[Shop]("a:b", tools=[add, now, show, stock, price, anywhere, plain, Till().sell, Toolset(for_shop)])
    toolset = Toolset(for_shop)
    wrapped = tool(plain)
    renamed = tool(stock, name="left")
    Agent[Outlet]("a:b", tools=[stock, toolset, shop.as_tool(description="Sells.")])
    Agent[Shop]("a:b", tools=[Toolset(lambda ctx: [stock, plain])])
    Agent[Shop]("a:b", tools=[stock, plain, balance])  # wrong
    Agent[Bank]("a:b", tools=[stock])  # wrong
    Agent[Bank]("a:b", tools=[price])  # wrong
    Agent[Bank]("a:b", tools=[wrapped])  # wrong
    Agent[Bank]("a:b", tools=[renamed])  # wrong
    Agent[Bank]("a:b", tools=[Till().sell])  # wrong
    Agent[Bank]("a:b", tools=[Toolset(for_shop)])  # wrong
    Agent[Shop]("a:b", tools=[Toolset(bank_only)])  # wrong
    await shop.run("Go.", deps=Shop(), tools=[balance])  # wrong
    await shop.run("Go.", deps=Bank())  # wrong
