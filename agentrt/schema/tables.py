"""The JSON form of tables, arrays and database rows. Their libraries are never imported.

A table is `{"columns": [...], "rows": [[...], ...]}`, which has room for names that repeat or are not strings. Tables
are read a column at a time, because reading a row would turn the integers beside a float into floats.
"""

from collections.abc import Iterable
from typing import Any

from agentrt.schema.scalars import Plain, seconds


def from_row(names: Iterable[Any], values: Iterable[Any], plain: Plain) -> Any:
    """An object of these names and values. If a name repeats, as in a join, it is a table of one row."""
    names = list(names)
    values = list(values)
    fields = dict(zip(names, values, strict=True))
    if len(fields) == len(names):
        return plain(fields)
    return plain({"columns": names, "rows": [values]})


def from_pandas_frame(frame: Any, plain: Plain) -> Any:
    """A table whose first columns are the index, unless that only counts the rows."""
    names = []
    columns = []
    if not _only_counts(frame.index):
        for level, name in enumerate(frame.index.names):
            names.append("index" if name is None else name)
            columns.append(_pandas_cells(frame.index.get_level_values(level)))
    for name, column in frame.items():
        names.append(name)
        columns.append(_pandas_cells(column))
    table = _table(names, columns, plain)
    if any(name is not None for name in frame.columns.names):
        return {"column_levels": plain(list(frame.columns.names)), **table}
    return table


def from_pandas_series(series: Any, plain: Plain) -> Any:
    """A table, or a list if the series has neither a name nor labels."""
    if series.name is not None:
        return from_pandas_frame(series.to_frame(), plain)
    if _only_counts(series.index):
        return plain(_pandas_cells(series))
    return from_pandas_frame(series.to_frame("value"), plain)


def from_pandas_index(index: Any, plain: Plain) -> Any:
    """A table, or a list if the index has no names."""
    if all(name is None for name in index.names):
        return plain(index.tolist())
    columns = [_pandas_cells(index.get_level_values(level)) for level in range(index.nlevels)]
    return _table(index.names, columns, plain)


def from_polars_frame(frame: Any, plain: Plain) -> Any:
    """A table."""
    return _table(frame.columns, [_polars_cells(column) for column in frame.get_columns()], plain)


def from_polars_series(series: Any, plain: Plain) -> Any:
    """A table of one column, or a list if the series has no name."""
    if series.name:
        return from_polars_frame(series.to_frame(), plain)
    return plain(_polars_cells(series))


def from_arrow_table(table: Any, plain: Plain) -> Any:
    """A table."""
    return _table(table.column_names, [_arrow_cells(column) for column in table.columns], plain)


def from_arrow_array(array: Any, plain: Plain) -> Any:
    """A list."""
    return plain(_arrow_cells(array))


def from_arrow_scalar(scalar: Any, plain: Plain) -> Any:
    """The value in it."""
    return plain(_arrow_cell(scalar))


def from_array(array: Any, plain: Plain) -> Any:
    """Nested lists for anything with `tolist`, or one value for a NumPy scalar. What is masked is `None`."""
    return plain(_array_cells(array))


def _table(names: Iterable[Any], columns: list[list[Any]], plain: Plain) -> dict[str, Any]:
    rows = zip(*map(plain, columns), strict=True)
    return {"columns": plain(list(names)), "rows": list(map(list, rows))}


def _only_counts(index: Any) -> bool:
    """Whether a pandas index is 0, 1, 2 and so on, with no name."""
    if index.names != [None]:
        return False
    return len(index) == 0 or (index.dtype.kind == "i" and index.tolist() == list(range(len(index))))


def _pandas_cells(column: Any) -> Any:
    dtype = column.dtype
    if hasattr(dtype, "pyarrow_dtype"):
        return _arrow_cells(column.array.__arrow_array__())
    if dtype.kind == "M" and getattr(dtype, "tz", None) is None:
        return _array_cells(column.to_numpy())  # This is far quicker than making a `Timestamp` for each cell.
    cells = column.tolist()
    if dtype.kind == "f" or not column.hasnans:
        return cells
    # pandas marks missing text with NaN, which would read as the text "NaN".
    return [None if is_missing else cell for cell, is_missing in zip(cells, column.isna().tolist(), strict=True)]


def _polars_cells(series: Any) -> Any:
    """The cells of a series. Its `to_list` drops nanoseconds, so the types that have them are read another way."""
    dtype = str(series.dtype)
    if "'ns'" not in dtype and "Time" not in dtype:
        return series.to_list()
    if dtype.startswith(("Datetime", "Time")):
        return series.dt.to_string("iso:strict").to_list()
    if dtype.startswith("Duration"):
        return [None if count is None else seconds(count) for count in series.dt.total_nanoseconds()]
    if dtype.startswith(("List", "Array")):
        return [None if inner is None else _polars_cells(inner) for inner in series]
    if dtype.startswith("Struct"):
        names = series.struct.fields
        rows = zip(*map(_polars_cells, series.struct.unnest().get_columns()), strict=True)
        records = [dict(zip(names, row, strict=True)) for row in rows]
        return [None if is_null else record for record, is_null in zip(records, series.is_null(), strict=True)]
    return series.to_list()


def _arrow_cells(array: Any) -> Any:
    if "[ns" in str(array.type):
        return [_arrow_cell(scalar) for scalar in array]
    return array.to_pylist()


def _arrow_cell(scalar: Any) -> Any:
    """The value of a scalar. Its `as_py` drops or refuses nanoseconds, so those are read another way."""
    kind = str(scalar.type)
    if "[ns" not in kind or not scalar.is_valid:
        return scalar.as_py()
    if kind.startswith(("timestamp", "time64")):
        return scalar.cast("string").as_py().replace(" ", "T")
    if kind.startswith("duration"):
        return seconds(scalar.value)
    if kind.startswith("struct"):
        return {name: _arrow_cell(field) for name, field in scalar.items()}
    if hasattr(scalar, "values"):  # A list or a map.
        return _arrow_cells(scalar.values)
    return _arrow_cell(scalar.value)  # A dictionary, a union or an extension type.


def _array_cells(array: Any) -> Any:
    """What `tolist` gives, but for the NumPy types where that drops the names of fields or the unit of a time."""
    dtype: Any = getattr(array, "dtype", None)
    code = getattr(dtype, "char", None)
    names = getattr(dtype, "names", None)
    if code == "M" and array.ndim == 1:
        return _datetime_cells(array)
    if not names and code not in ("M", "m", "g", "G"):  # Times, durations, and floats longer than Python's.
        return array.tolist()
    if array.ndim > 0:
        return [_array_cells(item) for item in array]
    if names:
        return {name: _array_cells(array[name]) if dtype[name].kind != "O" else array[name] for name in names}
    cell = array.tolist()
    if cell is None:
        return None
    if code == "m" and not isinstance(cell, int):
        return cell
    if dtype.name == "timedelta64[ns]":
        return seconds(cell)
    return str(array[()])


def _datetime_cells(array: Any) -> list[str | None]:
    texts = array.astype(str).tolist()
    return [None if text in (None, "NaT") else _without_zero_fraction(text) for text in texts]


def _without_zero_fraction(moment: str) -> str:
    whole, _, fraction = moment.partition(".")
    return moment if fraction.strip("0") else whole
