"""Turns the values of pandas and NumPy into plain Python values.

This module never imports either library. It does nothing until a tool's code or its environment has.
"""

import sys
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from executor.sdk.durations import iso_seconds

_SECONDS_PER_UNIT = {"W": 604800, "D": 86400, "h": 3600, "m": 60, "s": 1}
_DECIMAL_PLACES = {"ms": 3, "us": 6, "ns": 9, "ps": 12, "fs": 15, "as": 18}
_LABELLED_RESULTS = (None, "count", "proportion")  # A Series of any other name is a column of a table.

_YEARS = range(1900, 2101)


class Unconvertible(ValueError):
    pass


def to_plain_value(value: Any) -> Any:
    """Return a table as rows, an array as a list, a scalar as Python's own, and anything else unchanged."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _from_numpy(numpy, value)
    if numpy and isinstance(value, numpy.dtype):
        return str(value)
    return _from_pandas(pandas, value) if pandas else value


def _from_numpy(numpy: Any, value: Any) -> Any:
    if value is numpy.ma.masked:
        return None
    if isinstance(value, numpy.matrix):  # Each row of a matrix is a matrix again.
        return numpy.asarray(value)
    if isinstance(value, numpy.ndarray) and value.ndim:
        return _items(value)
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if isinstance(value, numpy.ndarray):
        return value[()]
    if value.dtype.kind in "mM":
        return _time_as_text(numpy, value)
    if value.dtype.kind == "f":
        # A float32 that shows as 0.1 would widen to 0.10000000149011612.
        if value.itemsize < 8:
            return float(numpy.format_float_scientific(value))
        return float(value) if float(value) == value or numpy.isnan(value) else str(value)
    return complex(value) if value.dtype.kind == "c" else value.item()


def _items(array: Any) -> list[Any]:
    """`tolist` is much quicker, but would turn times into integers, and widen short floats."""
    return list(array.tolist() if array.dtype.kind in "biuU" or array.dtype == "float64" else array)


def _time_as_text(numpy: Any, value: Any) -> str | None:
    if numpy.isnat(value):
        return None
    if value.dtype.kind == "M":
        return str(numpy.datetime_as_string(value))
    unit, step = numpy.datetime_data(value.dtype)
    count = int(value.astype("int64")) * step
    if unit == "generic":
        raise Unconvertible("it holds a timedelta64 without a unit")
    if unit in ("Y", "M"):
        return f"{'-' if count < 0 else ''}P{abs(count)}{unit}"
    if unit in _SECONDS_PER_UNIT:
        return iso_seconds(Decimal(count * _SECONDS_PER_UNIT[unit]))
    return iso_seconds(Decimal(f"{count}e-{_DECIMAL_PLACES[unit]}"))


def _from_pandas(pandas: Any, value: Any) -> Any:
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, pandas.DataFrame):
        return _rows(value)
    if isinstance(value, pandas.Series):
        is_column = value.name not in _LABELLED_RESULTS
        is_from_zero = isinstance(value.index, pandas.RangeIndex) and value.index.equals(
            pandas.RangeIndex(len(value))
        )
        if _only_numbers_rows(value.index) and (is_column or is_from_zero):
            return _cells(value)
        _require_unique(value.index, "a Series with two labels")
        return dict(zip(value.index, _cells(value), strict=True))
    if isinstance(value, pandas.MultiIndex):
        return list(value)
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return _cells(pandas.Series(value))
    if isinstance(value, pandas.Timedelta):
        return value.to_timedelta64()  # As a timedelta it would lose its nanoseconds.
    is_text = isinstance(value, pandas.Period | pandas.Interval | pandas.api.extensions.ExtensionDtype)
    return str(value) if is_text else value


def _rows(frame: Any) -> list[dict[Any, Any]]:
    """Read column by column, because a row of integers and floats would become all floats."""
    _require_unique(frame.columns, "a DataFrame with two columns")
    columns = {name: _cells(column) for name, column in frame.items()}
    labels = {}
    if not _only_numbers_rows(frame.index):
        for level, given in enumerate(frame.index.names):
            unnamed = "index" if frame.index.nlevels == 1 else f"level_{level}"
            name = unnamed if given is None else given
            cells = _cells(frame.index.get_level_values(level).to_series())
            if name in labels or columns.get(name, cells) != cells:
                raise Unconvertible(f"it holds a DataFrame whose index and column are both named {name!r}")
            labels[name] = cells
    columns = labels | columns
    return [{name: cells[row] for name, cells in columns.items()} for row in range(len(frame))]


def _only_numbers_rows(index: Any) -> bool:
    """Filtering and sorting leave old row numbers behind. pandas does not mark them, so their values decide."""
    if index.names != [None] or index.dtype != "int64":
        return False
    if index.empty:
        return True
    least, greatest = int(index.min()), int(index.max())
    # A slice of numbered rows, and any one or two that a filter leaves, have a RangeIndex.
    is_range = isinstance(index, sys.modules["pandas"].RangeIndex)
    are_years = not is_range and least in _YEARS and greatest in _YEARS and index.is_unique
    return least >= 0 and not are_years


def _cells(column: Any) -> list[Any]:
    """pandas marks a missing value with NaN, even in a column of text."""
    is_numeric = type(column.dtype).__module__.startswith("numpy") and column.dtype.kind in "biuf"
    cells: Iterable[Any] = _items(column.to_numpy()) if is_numeric else column.array
    return [None if is_missing else cell for cell, is_missing in zip(cells, column.isna(), strict=True)]


def _require_unique(labels: Any, what: str) -> None:
    if not labels.is_unique:
        raise Unconvertible(f"it holds {what} of the same name; rename one, or use reset_index()")
