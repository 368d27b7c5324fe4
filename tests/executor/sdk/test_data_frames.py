"""The values of pandas and NumPy, as a function tool may return them."""

import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from executor.sdk.results import NotJSON, to_json

STOCK = pd.DataFrame({"sku": ["a", "b", "a"], "count": [1, 2, 3]})
YEARS = pd.Series({2029: 5, 2030: 6})
LONG = pd.DataFrame({"v": range(3000)})

CONVERTED = {
    "rows": (STOCK.head(2), [{"sku": "a", "count": 1}, {"sku": "b", "count": 2}]),
    "no rows": (STOCK.head(0), []),
    "filtered rows": (STOCK[STOCK["count"] > 2], [{"sku": "a", "count": 3}]),
    "groups": (STOCK.groupby("sku").sum(), [{"sku": "a", "count": 4}, {"sku": "b", "count": 2}]),
    "two levels": (STOCK.head(1).assign(n=7).set_index(["sku", "count"]), [{"sku": "a", "count": 1, "n": 7}]),
    "two levels of columns": (
        STOCK.head(1).groupby("sku").agg(["sum"]),
        [{"sku": "a", '["count", "sum"]': 1}],
    ),
    "labels without a name": (STOCK.describe().head(1), [{"index": "count", "count": 3.0}]),
    "an index that is a column too": (STOCK.head(1).set_index("sku", drop=False), [{"sku": "a", "count": 1}]),
    "a large integer beside a float": (
        pd.DataFrame({"id": [2**53 + 1], "share": [0.5]}),
        [{"id": 2**53 + 1, "share": 0.5}],
    ),
    "missing cells": (
        pd.DataFrame(
            {
                "text": ["a", None],
                "float": np.array([0.1, np.nan], "float32"),
                "int": pd.array([1, None], "Int64"),
                "flag": pd.array([True, None], "boolean"),
                "kind": pd.Categorical([3, None]),
                "at": pd.to_datetime(["2030-01-02T03:00Z", None]),
                "list": [[1, 2], None],
            }
        ),
        [
            {"text": "a", "float": 0.1, "int": 1, "flag": True, "kind": 3}
            | {"at": "2030-01-02T03:00:00+00:00", "list": [1, 2]},
            dict.fromkeys(("text", "float", "int", "flag", "kind", "at", "list")),
        ],
    ),
    "a column": (STOCK["sku"][1:], ["b", "a"]),
    "a plain series": (pd.Series([1.5, np.inf]), [1.5, "Infinity"]),
    "a row": (STOCK.iloc[1], {"sku": "b", "count": 2}),
    "counts": (STOCK["sku"].value_counts(), {"a": 2, "b": 1}),
    "counts of integers": (pd.Series([7, 7, 9]).value_counts(), {"7": 2, "9": 1}),
    "counts of 0 and 1": (pd.Series([0, 0, 1]).value_counts(), {"0": 2, "1": 1}),
    "types": (STOCK.astype({"sku": "category"}).dtypes, {"sku": "category", "count": "int64"}),
    "integer labels": (YEARS, {"2029": 5, "2030": 6}),
    "groups of years": (LONG[:2].groupby([2030, 2031]).v.sum(), {"2030": 0, "2031": 1}),
    "rows of years": (LONG[:2].groupby([2030, 2030]).sum(), [{"index": 2030, "v": 1}]),
    "negative labels": (LONG[:2].groupby([-1, 1]).v.sum(), {"-1": 0, "1": 1}),
    "months": (LONG[:1].groupby(pd.to_datetime(["2030-07-01"]).month).v.sum(), {"7": 0}),
    "sorted rows": (LONG.sort_values("v", ascending=False).head(2), [{"v": 2999}, {"v": 2998}]),
    "scattered rows": (LONG.v[LONG.v.isin([3, 4, 2030])], [3, 4, 2030]),
    "rows whose numbers look like years": (
        [LONG.v[2030:2032], LONG[LONG.v == 2030]],
        [[2030, 2031], [{"v": 2030}]],
    ),
    "an index and an array": ([STOCK.columns, STOCK["sku"].unique()], [["sku", "count"], ["a", "b"]]),
    "scalars of pandas": (
        [pd.NA, pd.NaT, pd.Timedelta(1, "ns"), pd.Period("2030Q1"), pd.Interval(0, 5)],
        [None, None, "PT0.000000001S", "2030Q1", "(0, 5]"],
    ),
    "scalars of NumPy": (
        [np.int64(7), np.uint64(2**64 - 1), np.bool_(True), np.float32(0.1), np.float16("nan"), np.str_("a")],
        [7, 2**64 - 1, True, 0.1, "NaN", "a"],
    ),
    "keys": ({np.int64(1): np.array(2)}, {"1": 2}),
    "arrays": ([np.eye(2, dtype=int), np.array([0.1], "float32")], [[[1, 0], [0, 1]], [0.1]]),
    "a matrix": (np.array([[0.5]], "float32").view(np.matrix), [[0.5]]),
    "masked": ([np.ma.array([1, 2], mask=[0, 1], dtype=kind) for kind in "if"], [[1, None], [1.0, None]]),
    "structured": (np.array([(1, "a")], [("n", int), ("s", "U1")]), [{"n": 1, "s": "a"}]),
    "times": (
        np.array(["2030-01-02T03:04:05.000000006", "NaT"], "datetime64[ns]"),
        ["2030-01-02T03:04:05.000000006", None],
    ),
    "durations": (
        [np.timedelta64(90, "m"), np.timedelta64(-3, "M"), np.timedelta64(1500, "ms"), timedelta(-1, 1)],
        ["PT1H30M", "-P3M", "PT1.5S", "-PT23H59M59S"],
    ),
}


@pytest.mark.parametrize("case", CONVERTED)
def test_converted(case):
    value, expected = CONVERTED[case]
    assert json.dumps(to_json(value, 10)) == json.dumps(expected)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (pd.concat([STOCK, STOCK], axis=1), "two columns"),
        (STOCK.set_index("sku")["count"], "two labels"),
        (STOCK.rename_axis("count"), "both named 'count'"),
        (STOCK.groupby("sku"), "DataFrameGroupBy"),
        (np.array([1j]), "complex"),
    ],
)
def test_what_would_lose_data_is_refused(value, cause):
    with pytest.raises(NotJSON, match=cause):
        to_json(value, 10)
