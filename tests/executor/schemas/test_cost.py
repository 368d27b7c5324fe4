"""A small request costs little to validate, repair, explain and record."""

import json

import pytest

from tests.executor.schemas.test_arguments import by_schema
from tests.work import counting_calls, counting_memory
from toolcrib import wsgi

FILTER = """
    from typing import TypedDict, Union

    class And(TypedDict):
        all: list["Filter"]

    class Or(TypedDict):
        any: list["Filter"]

    class Not(TypedDict):
        negate: "Filter"

    class Leaf(TypedDict):
        field: str
        value: int

    Filter = Union[And, Or, Not, Leaf]

    def search(where: Filter): return where
"""
PASSWORD = r"(?=.*[A-Z])(?=.*\d)"


def tagged_filter():
    """Three of the four branches have the same recursive property, so each level triples the ways to go wrong."""
    inner = {"$ref": "#/$defs/filter"}
    forms = [{"op": {"const": op}, "of": inner} for op in ("and", "or", "not")]
    forms.append({"op": {"const": "is"}, "value": {"type": "integer"}})
    branches = [{"type": "object", "properties": form, "required": list(form)} for form in forms]
    return {"properties": {"where": inner}, "$defs": {"filter": {"anyOf": branches}}}


def nested(depth, leaf, wrap):
    for _ in range(depth):
        leaf = wrap(leaf)
    return leaf


@pytest.mark.parametrize("depth", [6, 60])
def test_a_wrong_leaf_under_a_recursive_union_is_found_with_little_memory(api, depth):
    schema = tagged_filter()
    name = by_schema(api, schema.pop("properties"), **schema)
    where = nested(depth, {"op": "is", "value": "x"}, lambda inner: {"op": "not", "of": inner})
    api.call(name, {"where": 1})
    with counting_memory() as work:
        answer = api.call(name, {"where": where})
    assert answer.paths == ["where" + ".of" * depth + ".value"]
    assert work.peak_bytes < 2_000_000


def test_branches_without_a_tag_are_told_apart_by_their_names(api):
    name = api.tool(FILTER)
    where = nested(9, {"field": "age", "value": "x"}, lambda inner: {"negate": inner})
    assert api.call(name, {"where": where}).error["details"] == [
        {"path": "where" + ".negate" * 9 + ".value", "message": 'Must be an integer, not the string "x".'}
    ]


def test_alternatives_within_alternatives_make_a_short_message(api):
    branches = [{"type": "object", "properties": {"of": {"$ref": "#/$defs/n"}}} for _ in range(5)]
    name = by_schema(api, {"of": {"$ref": "#/$defs/n"}}, **{"$defs": {"n": {"anyOf": branches}}})
    answer = api.call(name, nested(40, 1, lambda inner: {"of": inner}))
    assert answer.error["message"].startswith("of: Fits none of the allowed forms.")
    assert len(answer.error["message"]) < 1600


def test_wrong_items_of_a_long_enum_cost_little_to_refuse_and_to_store(api):
    options = [f"product-code-{number}" for number in range(5000)]
    name = by_schema(api, {"codes": {"items": {"enum": options}}})
    api.call(name, {"codes": [0]})
    with counting_memory() as work:
        answer = api.call(name, {"codes": [0] * 200})
    assert answer.paths[:2] == ["codes[0]", "codes[1]"]
    assert "more problems" in answer.error["details"][-1]["message"]
    assert work.peak_bytes < 2_000_000
    assert len(json.dumps(api.record(answer)["error"])) < 18_000


def test_a_text_that_is_too_long_is_not_matched_against_a_backtracking_pattern(api):
    name = by_schema(api, {"word": {"pattern": PASSWORD, "maxLength": 64}})
    assert api.call(name, {"word": "a" * 10_000}).error["details"] == [
        {"path": "word", "message": "Must have at most 64 characters, not 10000."}
    ]
    assert api.call(name, {"word": "abc"}).error["message"].startswith("word: Must match the pattern")


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": PASSWORD},
        {"not": {"pattern": PASSWORD}},
        {"pattern": "^(?:(?=.*a).)*$"},
        {"if": {"pattern": PASSWORD}, "then": False},
    ],
)
def test_a_match_that_is_given_up_refuses_the_value_and_says_so(api, schema):
    answer = api.call(by_schema(api, {"word": schema}), {"word": "a" * 15_000})
    assert answer.paths == ["word"]
    assert "too costly" in answer.error["message"]


def test_a_long_text_that_matches_without_much_backtracking_is_accepted(api):
    name = by_schema(api, {"word": {"pattern": f"^{PASSWORD}"}, "late": {"pattern": "(?<=a)b"}})
    arguments = {"word": "a" * 200_000 + "A1", "late": "a" * 3000 + "b"}
    assert api.call(name, arguments).result == arguments


def test_a_long_text_is_accepted_if_each_step_of_its_pattern_reads_little(api):
    name = by_schema(api, {"text": {"pattern": "^(?:(?!<script).)*$"}})
    assert api.call(name, {"text": "a" * 50_000})["ok"] is True
    assert "Must match" in api.call(name, {"text": "a" * 20_000 + "<script"}).error["message"]


def test_the_cost_of_a_call_does_not_grow_with_the_square_of_its_secrets(api, monkeypatch):
    name = by_schema(api, {"pins": {"items": {"writeOnly": True}}, "notes": {"type": "array"}})
    application = wsgi.application
    requests = []

    def counted(environ, start_response):
        with counting_calls() as work:
            requests.append(work)
            return application(environ, start_response)

    monkeypatch.setattr(wsgi, "application", counted)

    def calls_for(count):
        pins = [f"pin-{10_000 + number}" for number in range(count)]
        answer = api.call(name, {"pins": pins, "notes": [f"got {pin}" for pin in pins]}).expect(200)
        calls = requests[-1].calls
        assert "pin-1" not in json.dumps(api.record(answer)["result"])
        return calls

    calls_for(1)
    assert calls_for(800) < 5 * calls_for(200)


def test_long_integers_are_compared_without_comparing_every_pair(api):
    name = by_schema(api, {"ids": {"uniqueItems": True}})
    ids = [10**30 + number for number in range(20_000)]
    assert api.call(name, {"ids": ids}, dry_run=True)["ok"] is True
    assert api.call(name, {"ids": [*ids[:1000], ids[0]]}).paths == ["ids"]


def test_a_value_that_is_too_costly_to_check_is_refused_and_told_so(api):
    name = by_schema(api, {"rows": {"items": {"enum": [[number] for number in range(5000)]}}})
    answer = api.call(name, {"rows": [[0]] * 5000})
    assert answer.refusal == (422, "invalid_input")
    assert "too costly" in answer.error["message"]


def test_thousands_of_values_are_repaired_and_the_first_repairs_are_noted(api):
    name = api.tool("def total(values: list[int]): return sum(values)")
    answer = api.call(name, {"values": ["1"] * 5000})
    assert answer.result == 5000
    assert api.record(answer)["repairs"][-1] == {"path": "", "repair": "Made 4,900 more repairs."}


def test_long_paths_do_not_make_a_long_error_or_record(api):
    tree = {"additionalProperties": {"$ref": "#/additionalProperties"}, "items": {"type": "integer"}}
    name = by_schema(api, {}, additionalProperties=tree)
    for item in ("x", "1", float("nan")):
        arguments = nested(30, [item] * 100, lambda inner: {"k" * 100: inner})
        answer = api.post(f"tools/{name}/invoke", content=json.dumps({"arguments": arguments}))
        record = api.record(answer)
        assert len(json.dumps([record["error"], record["repairs"]])) < 18_000


def test_a_result_is_checked_within_the_same_bounds(api):
    where = nested(50, {"op": "is", "value": "x"}, lambda inner: {"op": "not", "of": inner})
    name = api.tool("def echo(where): return {'where': where}", returns=tagged_filter())
    answer = api.call(name, {"where": where})
    assert answer.refusal == (424, "invalid_output")
    assert answer.paths == ["where" + ".of" * 50 + ".value"]


def test_a_document_with_a_flood_of_mistakes_gets_the_first(api):
    answer = api.put("roles/flooded", {"permissions": [0] * 15_000})
    assert answer.paths[0] == "permissions[0]"
    assert len(answer.text) < 25_000
