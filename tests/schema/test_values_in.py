"""Arguments and answers become the right Python value, by the rules of their own types."""

import json
import sys
import types
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, TypedDict, Unpack

import attrs
import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    Json,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from agentrt import (
    Agent,
    Approve,
    ConfigError,
    Conversation,
    FinishRun,
    StructuredOutputError,
    providers,
    tool,
)
from agentrt.testing import ScriptedModel, call
from tests.support.dialects import reply
from tests.support.runs import call_results
from tests.support.server import Server

LONG = "12345678901234567.89"


async def received(hint, written):
    """What a tool gets for this JSON text, or else what the model is told."""
    got = []

    async def take(value):
        got.append(value)

    take.__annotations__ = {"value": hint}
    [result] = await call_results([take], call("take", f'{{"value": {written}}}'))
    return got[0] if got else result


async def output(hint, answer, **options):
    return (await Agent(ScriptedModel(lambda request: answer), output_type=hint, **options).run("go")).output


class Invoice(BaseModel):
    total: float


class CreditNote(BaseModel):
    total: float
    refers_to: str


@attrs.define
class Voucher:
    total: float
    code: str


class Ticket(BaseModel, populate_by_name=True):
    level: Literal["low", "high"] = Field(alias="Level")

    @field_validator("level", mode="before")
    @classmethod
    def lower(cls, value):
        return value.lower()


class Price(BaseModel, populate_by_name=True):
    model_config = ConfigDict(strict=True)
    amount: Decimal = Field(alias="Amount")
    note: Any = None


class Renamed(BaseModel):
    amount: Decimal

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"amount": data["sum"]}


class Typed(BaseModel):
    amount: Decimal = Field(validation_alias=AliasPath("sums", 0))

    @field_validator("amount", mode="before")
    @classmethod
    def without_separators(cls, value):
        return value.replace(".", "") if isinstance(value, str) else value


class Hidden(BaseModel):
    count: int = Field(0, validation_alias=AliasChoices("count", "n"))
    skipped: SkipJsonSchema[int] = 0


class Count(BaseModel):
    kind: Literal["count"]
    value: int


class Switch(BaseModel):
    kind: Literal["switch"]
    value: bool


@dataclass
class Line:
    amount: Decimal


@pytest.mark.parametrize(
    ("hint", "written", "expected"),
    [
        (Ticket, '{"Level": "HIGH"}', Ticket(level="high")),
        (list[Ticket], '[{"level": "Low"}]', [Ticket(level="low")]),
        (HttpUrl, '"https://example.com/a"', HttpUrl("https://example.com/a")),
        (SecretStr, '"abc"', SecretStr("abc")),
        (Json[list[int]], '"[1]"', [1]),
        (Invoice | CreditNote, '{"total": 5, "refers_to": "7"}', CreditNote(total=5, refers_to="7")),
        (Invoice | Voucher, '{"total": 5, "code": "x"}', Voucher(5.0, "x")),
        (Invoice | Voucher, '{"total": 5}', Invoice(total=5)),
        (set[int] | list[int], "[1, 1]", [1, 1]),
        (Annotated[list[Voucher], Field(max_length=1)], '[{"total": 5, "code": "x"}]', [Voucher(5.0, "x")]),
        (float | Decimal, LONG, Decimal(LONG)),
        (Decimal, "19.90", Decimal("19.90")),
        (list[Line], f'[{{"amount": {LONG}}}]', [Line(Decimal(LONG))]),
        (Price, '{"amount": 19.90, "note": 1.50}', Price(amount=Decimal("19.90"), note=1.5)),
        (Price, f'{{"Amount": {LONG}}}', Price(amount=Decimal(LONG))),
        (Renamed, f'{{"sum": {LONG}}}', Renamed(sum=LONG)),
        (Annotated[Decimal, Field(gt=0)], LONG, Decimal(LONG)),
        (Typed, '{"sums": [19.90]}', Typed(sums=[Decimal("19.90")])),
        (Annotated[datetime, Field(description="When.")], '"20240115"', datetime(2024, 1, 15)),
        (int | float, "2.00", 2.0),
        (int, "1e30", 10**30),
        (Annotated[int, Field(gt=0)], "12345678901234567891.0", 12345678901234567891),
        (float, "3.14159265358979323846", 3.141592653589793),
        (Any, "[1.50]", [1.5]),
        (dict, '{"a": 1.50}', {"a": 1.5}),
        (tuple, "[1.50]", (1.5,)),
    ],
)
async def test_the_right_value_arrives_as_an_argument_and_as_the_output(hint, written, expected):
    assert repr(await received(hint, written)) == repr(expected)
    assert repr(await output(hint, written)) == repr(expected)


@pytest.mark.parametrize(
    ("hint", "written", "says"),
    [
        (Invoice, '{"total": true}', "total: it must be a number"),
        (Count | Switch, '{"kind": "switch", "value": 1}', "true or false"),
        (Count | Switch, '{"kind": "count", "value": true}', "must be a number"),
        (Invoice, '{"total": 9007199254740993}', "more digits"),
        (Hidden, '{"n": true}', "must be a number"),
        (Hidden, '{"skipped": true}', "must be a number"),
        (float, "9007199254740993", "more digits"),
        (int, "1.00000000000000000001", "whole number"),
        (dict[int, str], '{"1": "a", "01": "b"}', "mean the same"),
        (Ticket, '{"level": "urgent"}', "level: Input should be 'low' or 'high'"),
    ],
)
async def test_a_value_that_would_change_is_refused(hint, written, says):
    assert says in (await received(hint, written)).text


@pytest.mark.parametrize("dialect", [providers.OpenAIChat, providers.OpenAIResponses, providers.Anthropic])
async def test_digits_survive_the_wire_an_approval_and_storage(dialect):
    paid = []

    @tool(needs_approval=True)
    async def pay(amount: Decimal, fee: Decimal) -> None:
        paid.extend([str(amount), str(fee)])

    asks = reply(dialect, calls=[("c", "pay", {"amount": 111, "fee": 222})])

    def with_digits(seen):
        sent = asks(seen) if callable(asks) else asks
        sent.chunks = [chunk.replace(b"111", LONG.encode()).replace(b"222", b"1.10") for chunk in sent.chunks]
        return sent

    async with Server(with_digits) as server, Agent(dialect("m", base_url=server.url), tools=[pay]) as agent:
        paused = await agent.run("go")
    [pending] = paused.pending
    assert pending.arguments == {"amount": LONG, "fee": 1.1}
    restored = Conversation.from_json(paused.conversation.to_json())
    await Agent(ScriptedModel(["Paid."]), tools=[pay]).resume(restored, approvals={pending.id: Approve()})
    assert paid == [LONG, "1.10"]
    async with Server(reply(dialect, "Yes.")) as server, Agent(dialect("m", base_url=server.url), tools=[pay]) as agent:
        await agent.run("Paid?", conversation=restored)
    assert LONG.encode() in server.requests[0].body


# Signatures


@pytest.fixture
def load(monkeypatch):
    def load(source):
        monkeypatch.setitem(sys.modules, "users_tools", module := types.ModuleType("users_tools"))
        exec(source, vars(module))
        return module

    return load


@pytest.mark.parametrize("hint", ["ToolContext", "ToolContext[Shop]", "agentrt.ToolContext | None"])
async def test_a_context_that_is_imported_only_for_type_checking(load, hint):
    module = load(f"def whose(ctx: '{hint}', order: int): return ctx.call_id")
    [result] = await call_results([module.whose], call("whose", order=7))
    assert result.text == result.call_id


@pytest.mark.parametrize(("decorator", "base"), [("", "BaseModel"), ("@dataclass", "")])
@pytest.mark.parametrize("hint", ["Basket", "'Later'"])
async def test_a_class_that_is_defined_further_down(load, decorator, base, hint):
    module = load(f"""
from dataclasses import dataclass
from pydantic import BaseModel
from agentrt import tool
{decorator}
class Basket({base}):
    lines: list["Line"]
@tool(timeout_s=5)
def total(basket: {hint}):
    return basket.lines[0].cents
{decorator}
class Line({base}):
    cents: int
Later = Basket
""")
    assert "cents" in json.dumps(module.total.schema)
    [result] = await call_results([module.total], call("total", basket={"lines": [{"cents": 5}]}))
    assert result.text == "5"


async def test_all_that_a_field_says_holds():
    def send(
        sender: Annotated[str, Field(alias="from", title="Sender", examples=["a"], description="Who.")],
        copies: Annotated[int, Field(default=2, le=3)],
        times: int = Field(1, gt=0),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ):
        """Send.

        Args:
            sender: An address.
        """
        tags.append("sent")
        return [sender, copies, times, tags]

    schema = tool(send).schema
    assert schema["required"] == ["from"]
    said = {"type": "string", "title": "Sender", "examples": ["a"], "description": "An address. Who."}
    assert schema["properties"]["from"] == said
    arguments = [{"from": "a"}, {"from": "a"}, {"from": "a", "times": 0}, {"from": "a", "copies": 4}]
    first, second, *wrong = await call_results([send], *(call("send", each) for each in arguments))
    assert first.text == second.text == '["a",2,1,["sent"]]'
    assert [result.outcome for result in wrong] == ["rejected", "rejected"]


async def test_another_librarys_note_is_passed_over():
    assert await received(Annotated[int, {"unit": "cm"}, Field(gt=0)], "1") == 1


async def test_keywords_unpacked_from_a_typed_dict():
    class Paper(TypedDict):
        copies: int
        size: NotRequired[str]

    def print_job(name: str, **paper: Unpack[Paper]):
        return paper

    assert tool(print_job).schema["required"] == ["name", "copies"]
    [result] = await call_results([print_job], call("print_job", name="a", copies=2))
    assert result.text == '{"copies":2}'


# Repairs


class Changes(TypedDict, total=False):
    nickname: str


def purge(user: str = "everyone", ticket: Ticket | None = None, changes: Changes | None = None):
    return [user, ticket and ticket.level]


@pytest.mark.parametrize(
    ("written", "told"),
    [
        ('{"arguments": {"user": "ann"}}', '["ann",null]'),
        ('{"purge": {"user": "ann"}}', '["ann",null]'),
        ('{"user": null}', '["everyone",null]'),
        ('{"user": "a\n\tb"}', '["a\\n\\tb",null]'),
        ('{"ticket": "{\\"level\\": \\"HIGH\\"}"}', '["everyone","high"]'),
        ('{"keep": {"user": "ann"}}', None),
        ('{"changes": {"nickname": null}}', None),
        ('{"usr": null}', None),
        ('{"user": "ann"', None),
    ],
)
async def test_by_default_arguments_are_repaired_only_where_they_have_one_meaning(written, told):
    [result] = await call_results([purge], call("purge", written))
    assert result.outcome == ("ok" if told else "rejected")
    assert told in (None, result.text)


async def test_a_repair_leaves_alone_an_argument_that_pydantic_takes():
    def look(order: Annotated[str, BeforeValidator(lambda it: it if isinstance(it, str) else f"#{it}")], page: int):
        return [order, page]

    [result] = await call_results([look], call("look", order=5, page="1"))
    assert result.text == '["#5",1]'


# Typed output


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Which order?", "Which order?"),
        ("42", "42"),
        ("[1] says so.", "[1] says so."),
        ("Run:\n```\nls\n```", "Run:\n```\nls\n```"),
        ("{name} is missing.", "{name} is missing."),
        ('Send this?\n```json\n{"total": 5}\n```\nSay yes.', 'Send this?\n```json\n{"total": 5}\n```\nSay yes.'),
        ('It said:\n```\n"hello"\n```', 'It said:\n```\n"hello"\n```'),
        ('{"value": "Which order?"}', "Which order?"),
        ('Here it is.\n```json\n{"total": 5}\n```', Invoice(total=5)),
    ],
)
async def test_a_union_with_str_takes_plain_text(answer, expected):
    assert await output(Invoice | str, answer) == expected


class Filters(BaseModel):
    limit: int = 10


@pytest.mark.parametrize(
    ("hint", "answer"),
    [
        (Invoice | str, '{"total": "much"}'),
        (Invoice | str, '{"total": '),
        (Invoice, 'Either\n```json\n{"total": 5}\n```\nor\n```json\n{"total": 6}\n```'),
        (Invoice, '{"total": 4}, or\n```json\n{"total": 5}\n```'),
        (Filters | None, '{"value": {"limit": "many"}}'),
        (Filters | None, '{"value": {"limit": 5}, "note": "hi"}'),
    ],
)
async def test_a_broken_or_ambiguous_answer_is_refused(hint, answer):
    with pytest.raises(StructuredOutputError):
        await output(hint, answer)


class Login(BaseModel):
    name: str = Field(validation_alias="userName")
    token: SecretStr


LOGIN = '{"userName": " a ", "token": "abc"}'


def trimmed(login, ctx):
    return login.model_copy(update={"name": login.name.strip(), "token": SecretStr("from the vault")})


async def test_a_validators_replacement_is_the_output_and_is_never_read_back_changed():
    agent = Agent(ScriptedModel([LOGIN]), output_type=Login, output_validator=trimmed)
    result = await agent.run("go")
    assert (result.output.name, result.output.token.get_secret_value()) == ("a", "from the vault")
    assert (await agent.resume(result.conversation)).output is result.output
    saved = result.conversation.to_json()
    assert "vault" not in saved
    with pytest.raises(StructuredOutputError, match="does not hold whole"):
        await agent.resume(Conversation.from_json(saved))


async def test_a_replacement_with_a_wrong_field_is_an_error():
    with pytest.raises(ConfigError, match="invalid output"):
        await output(Invoice, '{"total": 5}', output_validator=lambda it, _: it.model_copy(update={"total": "much"}))


async def test_a_layer_that_rewrites_the_answer_wins_over_the_validators_value():
    async def cap(request, ctx, call_next):
        return attrs.evolve(await call_next(request), text='{"total": 1}')

    assert await output(Invoice, '{"total": 5}', output_validator=lambda *_: None, middleware=[cap]) == Invoice(total=1)


class Order(BaseModel):
    invoice: Invoice


@dataclass
class Numbered:
    amount: float
    number: int = field(init=False, default=7)


async def test_finish_run_takes_any_true_instance():
    value = Numbered(float("nan"))
    assert (await finished_with(value, Numbered))[1].output is value


async def test_a_needless_wrapper_does_not_turn_an_answer_into_defaults():
    assert await output(Filters, '{"value": {"limit": 5}}') == Filters(limit=5)


async def finished_with(value, hint):
    def finish() -> None:
        raise FinishRun(value)

    agent = Agent(ScriptedModel([call("finish")]), tools=[finish], output_type=hint)
    return agent, await agent.run("go")


@pytest.mark.parametrize(
    ("value", "hint", "expected"),
    [
        (Invoice(total=5), Invoice, Invoice(total=5)),
        ({"total": 5}, Invoice, Invoice(total=5)),
        ([Line(Decimal("1.10"))], list[Line], [Line(Decimal("1.10"))]),
        ([{"amount": "1.10"}], list[Line], [Line(Decimal("1.10"))]),
        ("12", int | str, "12"),
    ],
)
async def test_finish_run_gives_a_value_of_the_output_type_in_any_process(value, hint, expected):
    agent, result = await finished_with(value, hint)
    assert result.output == expected
    assert (await agent.resume(Conversation.from_json(result.conversation.to_json()))).output == expected


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        ("text", Invoice),
        (True, int),
        (CreditNote(total=5, refers_to="7"), Invoice),
        ([Invoice(total=5)], list[Line]),
        ([CreditNote(total=5, refers_to="7")], list[Invoice]),
        ({"userName": "a", "token": SecretStr("abc")}, Login),
        (object(), Invoice | str),
        (Order(invoice=Invoice(total=5)).model_copy(update={"invoice": {"total": 5}}), Order),
    ],
)
async def test_finish_run_with_another_type_fails_the_run(value, hint):
    with pytest.raises(StructuredOutputError, match="finish gave FinishRun an invalid output"):
        await finished_with(value, hint)
