"""Which JSON form each class has, judged by the protocols that it offers.

An object's attributes may be secret, so they are read only where its class declares them as its data.
"""

import dataclasses
import datetime
import enum
import functools
import re
import types
from collections import UserString
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, MappingView, Sequence, Set
from typing import Any

import attrs

from agentrt.schema import scalars, tables
from agentrt.schema.dumping import from_model
from agentrt.schema.scalars import Plain

Converter = Callable[[Any, Plain], Any]
"""Gives the JSON data for a value, with the help of a function that does so for the value's parts."""

_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial)
_ADDRESS_OR_GAP = r" at 0x[0-9a-fA-F]{6,}[>;,]|, \.\.\.,|\[\d+ rows x \d+ columns\]|Length: \d+, dtype"
"""Signs that a `repr` is not the data: a memory address, or what numpy and pandas print where they leave some out."""


class NoForm(Exception):
    """A value has neither data nor text to give. The message says why, and holds nothing of the value."""


@functools.lru_cache(maxsize=512)
def converter_for(kind: type) -> Converter:
    """The converter for instances of this class."""
    return _for_scalar(kind) or _for_record(kind) or _for_table(kind) or _for_collection(kind) or _from_other


def _for_scalar(kind: type) -> Converter | None:
    if issubclass(kind, enum.Enum):
        return lambda member, plain: plain(member.value)
    if issubclass(kind, int):
        return scalars.from_int
    if issubclass(kind, float):
        return scalars.from_float
    if issubclass(kind, str | UserString):
        return lambda text, plain: str(text)
    if issubclass(kind, bytes | bytearray):
        return scalars.from_bytes
    if issubclass(kind, datetime.date | datetime.time):
        return scalars.from_moment
    if issubclass(kind, datetime.timedelta):
        return scalars.from_duration
    if kind.__name__ == "NAType":  # The missing value of pandas.
        return lambda missing, plain: None
    return None


def _for_record(kind: type) -> Converter | None:
    if _offers(kind, "as_py"):  # Some of Arrow's scalars are mappings too.
        return tables.from_arrow_scalar
    # A record of asyncpg has a mapping's methods. So has an XML element, but they do not give all of its data.
    if issubclass(kind, Mapping) or (_descends_from(kind, "Record") and _offers(kind, "keys", "values")):
        return lambda mapping, plain: tables.from_row(mapping.keys(), mapping.values(), plain)
    if _offers(kind, "_asdict", "_fields", "__iter__"):  # A named tuple, or a row of SQLAlchemy.
        return lambda row, plain: tables.from_row(row._fields, row, plain)
    if _offers(kind, "model_dump"):
        return from_model
    if _offers(kind, "__fields__", "dict"):  # A model of Pydantic 1.
        return lambda model, plain: plain(model.dict(by_alias=True))
    if _offers(kind, "__pydantic_fields__") and dataclasses.is_dataclass(kind):
        return _by_attributes(_shown_fields(kind))
    if dataclasses.is_dataclass(kind):
        return _by_attributes({field.name: field.name for field in dataclasses.fields(kind)})
    if attrs.has(kind):
        return _by_attributes({field.alias: field.name for field in attrs.fields(kind)})
    if _offers(kind, "__struct_fields__"):
        return _from_struct
    if kind is types.SimpleNamespace:
        return lambda namespace, plain: plain(vars(namespace))
    return None


def _for_table(kind: type) -> Converter | None:
    if _offers(kind, "iloc", "columns", "items"):
        return tables.from_pandas_frame
    if _offers(kind, "iloc", "to_frame"):
        return tables.from_pandas_series
    if _offers(kind, "get_level_values"):
        return tables.from_pandas_index
    if _offers(kind, "get_columns", "iter_rows"):
        return tables.from_polars_frame
    if _offers(kind, "to_list", "to_frame", "dtype"):
        return tables.from_polars_series
    if _offers(kind, "to_pylist", "column_names"):
        return tables.from_arrow_table
    if _offers(kind, "to_pylist", "type"):
        return tables.from_arrow_array
    if _offers(kind, "tolist"):
        return tables.from_array
    return None


def _for_collection(kind: type) -> Converter | None:
    if issubclass(kind, Sequence) and _offers(kind, "keys"):  # A row of sqlite3.
        return lambda row, plain: tables.from_row(row.keys(), row, plain)
    if issubclass(kind, Set) and not issubclass(kind, MappingView):
        return lambda items, plain: sorted(plain(list(items)), key=str)
    if issubclass(kind, list | tuple | MappingView) or (issubclass(kind, Sequence) and not _has_own_str(kind)):
        return lambda items, plain: plain(list(items))
    return None


def _offers(kind: type, *names: str) -> bool:
    return all(hasattr(kind, name) for name in names)


def _descends_from(kind: type, name: str) -> bool:
    return any(base.__name__ == name for base in kind.__mro__)


def _has_own_str(kind: Any) -> bool:
    return kind.__str__ is not object.__str__


def _by_attributes(names: Mapping[Any, str]) -> Converter:
    """A converter that gives each attribute in the values of `names` under its key."""
    return lambda value, plain: plain({key: getattr(value, name) for key, name in names.items()})


def _shown_fields(kind: Any) -> dict[str, str]:
    """By key, the attributes of a Pydantic dataclass that it does not exclude."""
    declared = kind.__pydantic_fields__
    names = [field.name for field in dataclasses.fields(kind)]
    return {name: name for name in names if name not in declared or not declared[name].exclude}


def _from_struct(struct: Any, plain: Plain) -> Any:
    """A msgspec `Struct`, with its tag and under the names that it would be encoded with."""
    fields = {}
    config = struct.__struct_config__
    if config.tag_field is not None:
        fields[config.tag_field] = config.tag
    for key, name in zip(struct.__struct_encode_fields__, struct.__struct_fields__, strict=True):
        item = getattr(struct, name)
        if type(item).__name__ != "UnsetType":
            fields[key] = item
    return plain(fields)


def _from_other(value: Any, plain: Plain) -> Any:
    """The object's own text or, failing that, its `to_dict()`. The text comes first since it may mask a secret."""
    kind = value.__class__
    if isinstance(value, Iterator | AsyncIterator):
        raise NoForm("an iterator may never end; give a list")
    if isinstance(value, _CODE):
        raise NoForm("it is code, not data")
    if isinstance(value, Awaitable) or _offers(kind, "collect", "explain"):
        raise NoForm("it has yet to be awaited or collected")
    if _offers(kind, "__array__", "to_dict"):  # The text of an array, such as xarray's, leaves out the middle.
        return plain(value.to_dict())
    text = str(value)
    if _has_own_str(kind) or not re.search(_ADDRESS_OR_GAP, text):
        return text
    if _offers(kind, "to_dict"):
        return plain(value.to_dict())
    raise NoForm("it has no text or data form of its own")
