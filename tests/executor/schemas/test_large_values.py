"""The limits on validation leave room for large values under ordinary schemas."""

import json

import pytest

from executor.schemas import budget
from executor.schemas import validator as validator_module
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value

TEXT = {"type": "string"}
NOT_BLANK = {"type": "string", "pattern": r"^(?!\s*$).+"}
RECURSION = {"$ref": "#"}
COUNT = 2000


def record(**properties):
    return {"properties": properties, "required": list(properties), "additionalProperties": False}


def nullable(schema):
    return {"anyOf": [schema, {"type": "null"}]}


def variants(text):
    return [record(id={"type": "integer"}, note=nullable(text), kind={"const": f"k{n}"}) for n in range(20)]


ROW = record(
    id={"type": "integer"},
    mail=nullable({"format": "email"}),
    price={"minimum": 0, "multipleOf": 0.01},
    sku={"pattern": r"^[A-Z]+-\d+$"},
)
ROWS = [{"id": n, "mail": f"u{n}@example.com", "price": n / 100, "sku": f"AB-{n}"} for n in range(COUNT)]
EVENTS = [{"id": n, "note": "word", "kind": f"k{n % 20}"} for n in range(COUNT)]
WORDS = [f"Word{n}" for n in range(COUNT)]
CASES = {
    "rows": (nullable({"items": ROW}), ROWS),
    "rows with an $id": ({"items": {"$id": "https://example.com/row", **ROW}}, ROWS),
    "rows by name": ({"patternProperties": {"^(?!_)": ROW}}, dict(zip(WORDS, ROWS, strict=True))),
    "lookaheads": ({"items": {"allOf": [{"pattern": f"^(?=.*{letter})"} for letter in "Word"]}}, WORDS),
    "repeated lookahead": ({"items": {"pattern": "^(?:(?!--).)*$"}}, WORDS),
    "oneOf": ({"items": {"oneOf": variants(TEXT)}}, EVENTS),
    "oneOf with lookahead": ({"items": {"oneOf": variants(NOT_BLANK)}}, EVENTS),
    "anyOf with lookahead": ({"items": {"anyOf": variants(NOT_BLANK)}}, EVENTS),
    "constants": ({"items": {"oneOf": [{"const": n} for n in range(250)]}}, [n % 250 for n in range(COUNT)]),
    "tree": ({"anyOf": [{"type": "integer"}, {"type": "array", "items": RECURSION}]}, [[[1, 2]] * COUNT]),
    "long ids": ({"items": {"type": "integer"}, "uniqueItems": True}, [2**62 + n for n in range(COUNT)]),
}


@pytest.mark.parametrize("case", CASES)
def test_each_part_of_an_ordinary_value_pays_for_itself(monkeypatch, case):
    """Without the fixed allowance, what holds for 2,000 members holds for any number of them."""
    monkeypatch.setattr(budget, "_FOR_ANY_VALUE", 0)
    monkeypatch.setattr(validator_module, "MAX_LIBRARY_CALL", -1)
    schema, value = CASES[case]
    assert Validator(json.loads(json.dumps(schema))).problems(value, check_json_value(value)) == []


def test_a_result_near_the_limit_on_size_is_checked_to_its_last_row(api):
    code = """
        def rows(last: float):
            prices = [1.25] * 60_000 + [last]
            return [{"id": n, "mail": "ann@example.com", "price": p, "sku": "AB-1"} for n, p in enumerate(prices)]
    """
    name = api.tool(code, returns={"items": ROW})
    assert len(api.call(name, {"last": 1}).result) == 60_001
    assert api.call(name, {"last": -1}).paths == ["[60000].price"]
