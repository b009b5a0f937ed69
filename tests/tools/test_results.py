import contextlib
import functools
import itertools
import json
import sqlite3
import subprocess
import sys
import threading
from collections import UserList, namedtuple
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

import asyncpg
import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
import sqlalchemy
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretStr, field_serializer
from structlog.testing import capture_logs

from agentrt import Agent, Answer, ConfigError, tool
from agentrt.schema.values import to_plain, to_text
from agentrt.testing import ScriptedModel, call
from tests.support.runs import call_results

BIG = 2**62 + 1
MOMENT = "2020-01-02T03:04:05.123456789"
NANOSECONDS = pd.Timestamp(MOMENT).value
JOIN = "SELECT 1 AS id, 2 AS id"


async def result_of(value):
    async def get() -> Any:
        return value

    [result] = await call_results([get], call("get"))
    return result


async def data_of(value):
    """The JSON that the model gets when a tool returns this value."""
    result = await result_of([value])
    assert result.outcome == "ok"
    return json.loads(result.text)[0]


def table(columns, *rows):
    return {"columns": columns, "rows": list(rows)}


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
async def test_a_table_keeps_every_row_and_digit(make):
    texts = [f"{number} " + "long " * 30 for number in range(200)]
    frame = make({"id": [BIG] * 200, "share": [0.5] * 200, "text": texts})
    assert await data_of(frame) == table(["id", "share", "text"], *([BIG, 0.5, text] for text in texts))


TWO_LEVELS = pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["kind", "n"])
PANDAS = [
    (pd.DataFrame([[1, 2]], columns=["a", "a"]), table(["a", "a"], [1, 2])),
    (pd.DataFrame([[1, 2]], columns=[1, "1"]), table([1, "1"], [1, 2])),
    (pd.DataFrame(columns=["a"]), table(["a"])),
    (pd.DataFrame({"a": [1]}, index=[7]), table(["index", "a"], [7, 1])),
    (pd.DataFrame({"n": [5, 6]}, index=TWO_LEVELS), table(["kind", "n", "n"], ["a", 1, 5], ["a", 2, 6])),
    (
        pd.DataFrame([[5, 6]], columns=TWO_LEVELS),
        {"column_levels": ["kind", "n"], **table([["a", 1], ["a", 2]], [5, 6])},
    ),
    (pd.Series([1, 2], index=["x", "x"]), table(["index", "value"], ["x", 1], ["x", 2])),
    (pd.Series([1], name="n"), table(["n"], [1])),
    (pd.Series([BIG, None], dtype="Int64"), [BIG, None]),
    (pd.Series(["a", None]), ["a", None]),
    (pd.Series(["a", None], dtype="category"), ["a", None]),
    (pd.Series([0.5, None]), [0.5, "NaN"]),
    (pd.Series(pd.to_datetime([MOMENT, None])), [MOMENT, None]),
    (pd.Series(pd.to_datetime(["2020-01-02"])), ["2020-01-02T00:00:00"]),
    (pd.Series(pd.to_datetime([MOMENT, None], utc=True)), [f"{MOMENT}+00:00", None]),
    (pd.Series(pd.to_timedelta([-1, None, 10**18 + 1])), [-1e-9, None, "1000000000.000000001"]),
    (pd.Series([NANOSECONDS, None], dtype="timestamp[ns][pyarrow]"), [MOMENT, None]),
    (pd.Series(pd.period_range("2020-01", periods=1, freq="M")), ["2020-01"]),
    (TWO_LEVELS, table(["kind", "n"], ["a", 1], ["a", 2])),
    (pd.Index(["a"]), ["a"]),
    (pd.array([1, None]), [1, None]),
    ([pd.NA, pd.NaT], [None, None]),
]
POLARS_MOMENTS = pl.Series([NANOSECONDS, None]).cast(pl.Datetime("ns"))
POLARS = [
    (pl.Series("n", [BIG, None]), table(["n"], [BIG], [None])),
    (POLARS_MOMENTS, [MOMENT, None]),
    (POLARS_MOMENTS.implode(), [[MOMENT, None]]),
    (POLARS_MOMENTS.to_frame("at").to_struct(), [{"at": MOMENT}, {"at": None}]),
    (POLARS_MOMENTS.dt.time(), [MOMENT[11:], None]),
    (pl.Series([1, None]).cast(pl.Duration("ns")), [1e-9, None]),
    (pl.Series([Decimal("1.10")]), ["1.10"]),
]
ARROW = [
    (pa.table([[1], [2]], names=["a", "a"]), table(["a", "a"], [1, 2])),
    (pa.chunked_array([[1], [None]]), [1, None]),
    (pa.array([NANOSECONDS, None], pa.timestamp("ns")).dictionary_encode(), [MOMENT, None]),
    (pa.array([{"at": [1]}], pa.struct({"at": pa.list_(pa.time64("ns"))})), [{"at": ["00:00:00.000000001"]}]),
    (pa.scalar(1, pa.duration("ns")), 1e-9),
    (pa.scalar({"a": 1}), {"a": 1}),
]
RECORDS = np.array([(1, MOMENT, "x")], dtype=[("id", "i8"), ("at", "M8[ns]"), ("any", "O")])
NUMPY = [
    (np.arange(2000).reshape(2, -1), [list(range(1000)), list(range(1000, 2000))]),
    (RECORDS, [{"id": 1, "at": MOMENT, "any": "x"}]),
    (RECORDS.view(np.recarray)[0], {"id": 1, "at": MOMENT, "any": "x"}),
    (np.ma.array([(1, 2)], dtype="i8,i8", mask=[(False, True)]), [{"f0": 1, "f1": None}]),
    (np.ma.array([1, 2], mask=[False, True]), [1, None]),
    (np.ma.array([[MOMENT, MOMENT, "NaT"]], dtype="M8[ns]", mask=[[False, True, False]]), [[MOMENT, None, None]]),
    ([np.datetime64(MOMENT), np.datetime64("NaT", "ns"), np.ma.masked], [MOMENT, None, None]),
    ([np.timedelta64(1, "ns"), np.timedelta64(1, "h"), np.timedelta64(2, "M")], [1e-9, 3600, "2 months"]),
    ([np.int64(BIG), np.bool_(True), np.float32("inf"), np.str_("a"), np.array(1)], [BIG, True, "Infinity", "a", 1]),
]


class Parcel(msgspec.Struct, rename="camel", tag=True):
    sent_on: date
    note: str | msgspec.UnsetType = msgspec.UNSET


class Exported:
    def to_dict(self):
        return {"a": 1}


class Masked(Exported):
    def __repr__(self):
        return "Masked(***)"


OTHERS = [
    (Parcel(date(2020, 1, 2)), {"type": "Parcel", "sentOn": "2020-01-02"}),
    (namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
    (SimpleNamespace(a=UserList([1])), {"a": [1]}),
    (Exported(), {"a": 1}),
    (Masked(), "Masked(***)"),
    (timedelta(hours=1, microseconds=1), 3600.000001),
]


@pytest.mark.parametrize(("value", "data"), PANDAS + POLARS + ARROW + NUMPY + OTHERS)
async def test_a_value_arrives_whole(value, data):
    assert await data_of(value) == data


async def test_sqlite_rows_keep_their_names():
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        rows = [database.execute(query).fetchone() for query in ("SELECT 1 AS id", JOIN)]
    assert await data_of(rows) == [{"id": 1}, table(["id", "id"], [1, 2])]


async def test_sqlalchemy_rows_keep_their_names():
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        rows = [connection.exec_driver_sql(query).one() for query in ("SELECT 1 AS count", JOIN)]
    engine.dispose()
    expected = [{"count": 1}, table(["id", "id"], [1, 2])]
    assert await data_of(rows) == expected
    assert await data_of([row._mapping for row in rows]) == expected


@pytest.mark.real_time
async def test_asyncpg_records_keep_their_names(postgres):
    connection = await asyncpg.connect(postgres.new_database())
    try:
        rows = [await connection.fetchrow(query) for query in ("SELECT 1.10 AS price", JOIN)]
    finally:
        await connection.close()
    assert await data_of(rows) == [{"price": "1.10"}, table(["id", "id"], [1, 2])]


class Account(BaseModel):
    price: Decimal = Field(Decimal("12345678901234567.890"), serialization_alias="Price")
    token: SecretStr = SecretStr("SECRET")
    card: str = "SECRET"
    lock: Any = Field(default_factory=threading.Lock, exclude=True)
    photo: bytes = b""
    extra: Any = None

    @field_serializer("card", when_used="json")
    def mask(self, card):
        return "****"


class Encoded(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex")
    raw: bytes


@dataclass(frozen=True)
class Upload:
    raw: bytes


ACCOUNT = {"Price": "12345678901234567.890", "token": "**********", "card": "****", "photo": "", "extra": None}
BINARY = "<1 bytes of binary data>"


@pytest.mark.parametrize(
    ("fields", "data"),
    [
        ({}, {}),
        ({"photo": b"\xff"}, {"photo": BINARY}),
        ({"extra": np.arange(2)}, {"extra": [0, 1]}),
        ({"extra": pd.DataFrame({"a": [1]})}, {"extra": table(["a"], [1])}),
        ({"extra": [{"at": pd.Timestamp(MOMENT)}, pd.NaT]}, {"extra": [{"at": MOMENT}, None]}),
        ({"extra": [Account(photo=b"\xff")]}, {"extra": [{**ACCOUNT, "photo": BINARY}]}),
        ({"extra": Upload(b"\xff")}, {"extra": {"raw": BINARY}}),
        ({"extra": RootModel[bytes](b"\xff")}, {"extra": BINARY}),
        ({"extra": Encoded(raw=b"\xff"), "photo": b"\xff"}, {"extra": {"raw": "ff"}, "photo": BINARY}),
    ],
)
async def test_one_field_of_a_model_does_not_cost_the_others(fields, data):
    account = Account(**fields)
    assert await data_of(account) == {**ACCOUNT, **data}
    assert account.photo == fields.get("photo", b"")


class Session:
    def __init__(self):
        self.password = "SECRET"


class Unprintable:
    def __str__(self):
        raise OSError("SECRET")


CYCLE = []
CYCLE.append(CYCLE)
DEEP = functools.reduce(lambda inner, _: [inner], range(200), [])


@pytest.mark.parametrize(
    ("value", "type_name"),
    [
        (Session(), "Session"),
        ({"hits": [Session()]}, "Session"),
        ({Session(): 1}, "Session"),
        (Account(extra=Session()), "Session"),
        (pd.DataFrame({"a": [Session()]}), "Session"),
        (Account(extra=itertools.count()), "count"),
        (Account(extra={1: "a", "1": "b"}), "dict"),
        (lambda: "SECRET", "function"),
        (functools.partial(print, "SECRET"), "partial"),
        (Upload, "type"),
        (threading.Lock(), "lock"),
        (pl.LazyFrame({"a": [1]}), "LazyFrame"),
        (Unprintable(), "Unprintable"),
        (CYCLE, "list"),
        (DEEP, "list"),
        ({1: "a", "1": "b"}, "dict"),
    ],
)
async def test_a_result_that_cannot_be_whole_fails_the_call(value, type_name):
    with capture_logs() as logs:
        result = await result_of(value)
    assert result.outcome == "error"
    assert result.text == "The tool ran, but its result could not be given to you."
    [line] = logs
    assert (line["event"], line["tool"], line["result_type"]) == ("tool_failed", "get", type_name)
    assert "SECRET" not in str(line)
    assert isinstance(to_text(value), str)


def test_a_value_that_is_only_shown_gets_stand_ins():
    assert to_plain([CYCLE, Unprintable(), {1: "a", "1": "b"}]) == [["..."], "<Unprintable>", {"1": "b"}]


async def test_an_answer_that_cannot_be_whole_is_refused_and_the_call_still_waits():
    model = ScriptedModel([call("ask"), "Done."])
    agent = Agent(model, tools=[tool(lambda: None, name="ask", needs_approval=True)])
    paused = await agent.run("Go.")
    [pending] = paused.pending
    with pytest.raises(ConfigError, match="Session"):
        await agent.resume(paused.conversation, approvals={pending.id: Answer([Session()])})
    await agent.resume(paused.conversation, approvals={pending.id: Answer(np.arange(2))})
    assert model.requests[-1].messages[-1].text == "[0,1]"


def test_converting_imports_no_library():
    code = "import sys, agentrt.schema.values as v; v.to_content([(1,), {2}]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pandas", "polars", "pyarrow", "pydantic", "msgspec", "sqlalchemy"} & set(modules)


async def test_a_models_infinities_and_a_pydantic_dataclasss_exclusions_hold():
    class Reading(pydantic.BaseModel):
        typed: float
        loose: dict

    @pydantic.dataclasses.dataclass
    class Account:
        name: str
        password: str = pydantic.Field(exclude=True)

    def read():
        return [Reading(typed=float("nan"), loose={"a": [float("inf")]}), Account("a", "SECRET")]

    [result] = await call_results([read], call("read"))
    assert result.text == '[{"typed":"NaN","loose":{"a":["Infinity"]}},{"name":"a"}]'


async def test_a_repr_that_leaves_data_out_fails_the_call():
    class Wrapper:
        def __repr__(self):
            return f"Wrapper({np.arange(5000)!r})"

    [result] = await call_results([tool(lambda: Wrapper(), name="read")], call("read"))
    assert result.outcome == "error"
