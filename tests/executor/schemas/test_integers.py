"""A whole number that is written like a float reaches a tool as an integer, where the schema asks for one."""

import json
import sqlite3
from random import Random

import pytest

from executor.schemas.budget import TooCostly
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from tests.client import unique
from tests.executor.schemas.generated import DRAFTS, random_schema, random_value
from tests.work import counting_calls

INTEGER = {"type": "integer"}
NUMBER = {"type": "number"}
TAGGED = {
    "oneOf": [
        {"properties": {"unit": {"const": "piece"}, "amount": INTEGER}},
        {"properties": {"unit": {"const": "kg"}, "amount": NUMBER}},
    ]
}
CONDITIONAL = {"if": {"required": ["whole"]}, "then": {"properties": {"n": INTEGER}}}


def converted(schema, value):
    validator = Validator(schema)
    size = check_json_value(value)
    assert validator.problems(value, size) == []
    return validator.with_integers(value, size)


def parameters(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize(
    ("schema", "sent", "received"),
    [
        (INTEGER, "42.0", "42"),
        (INTEGER, "1e3", "1000"),
        (INTEGER, "-0.0", "0"),
        (INTEGER, "1e23", "1" + "0" * 23),
        (NUMBER, "42.0", "42.0"),
        ({}, "42.0", "42.0"),
        ({"type": ["integer", "null"]}, "42.0", "42"),
        ({"type": ["integer", "number"]}, "42.0", "42.0"),
        ({"enum": [1, 2.5]}, "1.0", "1"),
        ({"enum": [1.0, True]}, "1.0", "1.0"),
        ({"const": 7}, "7.0", "7"),
        ({"const": {"a": [7]}}, '{"a": [7.0]}', '{"a": [7]}'),
        ({"enum": [[1, 2], [3, 4.0]]}, "[3.0, 4.0]", "[3, 4.0]"),
        ({"$ref": "#/$defs/count"}, "42.0", "42"),
        ({"allOf": [NUMBER, INTEGER]}, "42.0", "42"),
        ({"anyOf": [{"type": "string"}, INTEGER]}, "42.0", "42"),
        ({"anyOf": [INTEGER, NUMBER]}, "42.0", "42.0"),
        ({"anyOf": [INTEGER, NUMBER | {"maximum": 1}]}, "42.0", "42"),
        ({"not": {"type": "integer", "maximum": 1}}, "42.0", "42.0"),
        (TAGGED, '{"unit": "piece", "amount": 2.0}', '{"unit": "piece", "amount": 2}'),
        (TAGGED, '{"unit": "kg", "amount": 2.0}', '{"unit": "kg", "amount": 2.0}'),
        (CONDITIONAL, '{"whole": true, "n": 2.0}', '{"whole": true, "n": 2}'),
        (CONDITIONAL, '{"n": 2.0}', '{"n": 2.0}'),
        ({"items": {"items": INTEGER}}, "[[1.0, 2], []]", "[[1, 2], []]"),
        ({"prefixItems": [NUMBER], "items": INTEGER}, "[1.0, 2.0]", "[1.0, 2]"),
        ({"prefixItems": [NUMBER], "unevaluatedItems": INTEGER}, "[1.0, 2.0]", "[1.0, 2]"),
        ({"contains": INTEGER | {"minimum": 2}}, "[1.0, 2.0]", "[1.0, 2]"),
        ({"patternProperties": {"^n": INTEGER}}, '{"n1": 1.0, "x": 1.0}', '{"n1": 1, "x": 1.0}'),
        (
            {"properties": {"x": {}}, "additionalProperties": INTEGER},
            '{"n": 1.0, "x": 1.0}',
            '{"n": 1, "x": 1.0}',
        ),
    ],
)
def test_only_what_the_schema_calls_an_integer_is_converted(schema, sent, received):
    arguments = {"v": json.loads(sent)}
    result = converted(parameters(v=schema) | {"$defs": {"count": INTEGER}}, arguments)
    assert json.dumps(result["v"]) == received
    assert repr(arguments["v"]) == repr(json.loads(sent))


def test_a_converted_value_is_still_valid_and_equal():
    changed = 0
    for seed in range(400):
        random = Random(seed)
        validator = Validator(random_schema(random))
        for _ in range(10):
            value = json.loads(json.dumps({"a": random_value(random), "b": 1}), parse_int=float)
            size = check_json_value(value)
            if not validator.problems(value, size):
                result = validator.with_integers(value, size)
                assert result == value
                assert validator.problems(result, check_json_value(result)) == []
                changed += repr(result) != repr(value)
    assert changed > 0


def test_a_long_list_under_a_union_is_converted_within_the_budget():
    lines = [{"unit": "piece", "amount": 2.0} for _ in range(15_000)]
    result = converted(parameters(lines={"items": {"anyOf": [TAGGED, {"type": "null"}]}}), {"lines": lines})
    assert {type(line["amount"]) for line in result["lines"]} == {int}


def test_work_does_not_multiply_with_each_level():
    schema = {"anyOf": [{"properties": {"a": {"$ref": "#"}, name: INTEGER}} for name in "bc"]}
    value = {"b": 1.0}
    for _ in range(25):
        value = {"a": value, "b": 1.0}
    with counting_calls() as work:
        assert ".0" not in json.dumps(converted(schema, value))
    assert work.calls < 100_000


def test_the_work_has_a_bound():
    levels = {str(level): {"allOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(40)}
    validator = Validator(parameters(n=INTEGER, x={"$ref": "#/$defs/0"}) | {"$defs": levels | {"40": {}}})
    value = {"n": 1.0, "x": 1.0}
    with pytest.raises(TooCostly):
        validator.with_integers(value, check_json_value(value))


@pytest.mark.parametrize(
    ("written", "path"),
    [
        ("42.0", "/bins/42"),
        ("4.2e1", "/bins/42"),
        ('"42.0"', "/bins/42"),
        ("9007199254740993.0", "/bins/9007199254740993"),
    ],
)
def test_an_http_tool_sends_an_integer(api, upstream, written, path):
    spec = {"connection": api.connection("http", upstream.url), "path": "/bins/{id}"}
    name = api.define("http", spec, parameters=parameters(id=INTEGER))["name"]
    api.post(f"tools/{name}/invoke", content=f'{{"arguments": {{"id": {written}}}}}').expect(200)
    api.call(name, f'{{"id": {written}}}').expect(200)
    assert [request.path for request in upstream.requests] == [path, path]


def test_a_sql_tool_binds_an_integer(api, tmp_path):
    sqlite3.connect(tmp_path / "empty.db").execute("CREATE TABLE t (x)").connection.close()
    connection = api.connection("sql", f"sqlite:///{tmp_path}/empty.db")
    spec = {"connection": connection, "query": "SELECT :n / 2 AS half", "rows": "one"}
    name = api.define("sql", spec, parameters=parameters(n=INTEGER))["name"]
    assert api.call(name, {"n": 7.0}).result == {"half": 3}


@pytest.mark.parametrize("draft", [4, 2020])
def test_code_without_annotations_gets_an_integer(api, draft):
    schema = parameters(n={"items": INTEGER}) | {"$schema": DRAFTS[draft]}
    assert api.run("def f(n): return repr(n)", {"n": [3.0]}, parameters=schema).result == "[3]"


def test_the_cache_takes_both_spellings_for_one_call(api):
    name = api.tool("def f(n: int): return n", cache={"ttl_seconds": 60})
    api.call(name, {"n": 42}).expect(200)
    assert api.call(name, {"n": 42.0})["cached"] is True


def test_an_idempotency_key_takes_both_spellings_for_one_call(api, upstream):
    name = api.payment_tool(upstream)
    key = {"Idempotency-Key": unique("key")}
    api.call(name, {"cents": 42.0}, key).expect(200)
    api.call(name, {"cents": 42}, key).expect(200)
    assert [request.body for request in upstream.requests] == ['{"cents":42}']
