"""Seeded property tests of the validator over generated schemas and values. They count work, not time."""

import json
from random import Random

import jsonschema_rs
import pytest

from executor.schemas import shortcuts
from executor.schemas import validator as validator_module
from executor.schemas.messages import explain
from executor.schemas.repair import repair
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from tests.executor.schemas.generated import random_schema, random_value
from tests.work import counting_calls

ROUNDS_OF_REPAIR = 8
RECURSION = {"$ref": "#"}
# Each applies the whole schema to the members of a value, in a way that a naive validator repeats.
RECURSIVE_FORMS = [
    {"properties": {"a": RECURSION}},
    {"properties": {"a": RECURSION, "b": {"const": 1}}, "required": ["b"]},
    {"additionalProperties": RECURSION, "items": RECURSION},
    {"patternProperties": {"^(?!b)": RECURSION}},
    {"unevaluatedProperties": RECURSION, "unevaluatedItems": RECURSION},
    {"contains": RECURSION},
    {"not": {"not": {"items": RECURSION}}},
    {"if": {"properties": {"a": RECURSION}}, "then": {"required": ["b"]}, "else": {"items": RECURSION}},
]


def problems_of(validator, value):
    return validator.problems(value, check_json_value(value))


@pytest.mark.parametrize("always_walks", [False, True])
def test_the_verdict_is_that_of_the_library_in_every_draft(monkeypatch, always_walks):
    if always_walks:
        monkeypatch.setattr(validator_module, "MAX_LIBRARY_CALL", -1)
        monkeypatch.setattr(shortcuts, "_MIN_PARTS", 0)
    for seed in range(250):
        random = Random(seed)
        schema = random_schema(random)
        library = jsonschema_rs.validator_for(schema, validate_formats=True, offline=True)
        validator = Validator(schema)
        for _ in range(10):
            value = random_value(random, width=random.choice([3, 14]))
            details = explain(problems_of(validator, value), validator.outline)
            assert (details == []) == library.is_valid(value), (schema, value)


def test_work_does_not_multiply_with_each_level_and_output_is_bounded():
    """Each level may try its branches on all that lies below it, but no more than that."""
    for seed in range(30):
        random = Random(seed)
        keywords = random.sample(["allOf", "anyOf", "oneOf"], 2)
        forms = {keyword: random.choices(RECURSIVE_FORMS, k=random.randint(2, 4)) for keyword in keywords}
        schema = json.loads(json.dumps({"type": ["object", "array"], **forms}))
        value = random_value(random)
        depth = random.randint(5, 40)
        for _ in range(depth):
            value = random.choice([[value], {"a": value}, {"a": value, "b": "[]"}])
        arguments = {"a": value}
        validator = Validator(schema)
        calls_for_one_round = 20_000 + 5 * len(json.dumps(schema)) * check_json_value(value).parts * depth
        with counting_calls() as validating:
            problems = problems_of(validator, arguments)
        with counting_calls() as repairing:
            details = explain(repair(arguments, problems, validator, []), validator.outline)
        assert validating.calls < calls_for_one_round, seed
        assert repairing.calls < ROUNDS_OF_REPAIR * calls_for_one_round, seed
        assert len(json.dumps(details)) < 12_000, seed
        assert "too costly" not in json.dumps(details), seed


def test_problems_past_those_that_are_reported_cost_nothing():
    validator = Validator({"items": {"type": "integer"}})

    def calls_for(count):
        value = ["x"] * count
        size = check_json_value(value)
        with counting_calls() as work:
            explain(validator.problems(value, size), validator.outline)
        return work.calls

    assert calls_for(200) >= calls_for(50_000)


def test_a_valid_value_is_left_to_the_library():
    row = {"properties": {"word": {"pattern": "^(?=.*[A-Z])"}, "rows": RECURSION}}
    validator = Validator({"items": row, "uniqueItems": True})
    value = [{"word": f"Word {number}", "rows": []} for number in range(500)]
    size = check_json_value(value)
    validator.problems(value, size)
    with counting_calls() as work:
        assert validator.problems(value, size) == []
    assert work.calls < 20


def test_a_dynamic_reference_is_followed_by_the_way_to_it():
    def list_of(name):
        item = {"$dynamicAnchor": "item", "type": name}
        return {"$id": f"https://example.com/{name}", "$ref": "list", "$defs": {"item": item}}

    generic = {"$id": "https://example.com/list", "items": {"$dynamicRef": "#item"}}
    generic["$defs"] = {"item": {"$dynamicAnchor": "item"}}
    properties = {"words": list_of("string"), "counts": list_of("integer")}
    validator = Validator({"properties": properties, "$defs": {"list": generic}})
    assert problems_of(validator, {"words": ["a"], "counts": [1]}) == []
    assert problems_of(validator, {"words": [1]}) != []
    assert problems_of(validator, {"counts": ["a"]}) != []


def test_a_mistake_under_a_reference_to_the_meta_schema_has_its_path():
    validator = Validator({"items": {"$ref": "https://json-schema.org/draft/2020-12/schema"}})
    problems = problems_of(validator, [{"properties": {"n": {"minimum": "1"}}}])
    assert [problem.path for problem in problems] == [(0, "properties", "n", "minimum")]


@pytest.mark.parametrize("identifier", [{}, {"$id": "https://example.com/rows"}, {"$id": "rows.json"}])
def test_the_wrong_row_of_many_is_found_whatever_the_schema_is_called(identifier):
    row = {"$anchor": "row", "properties": {"n": {"$ref": "#/$defs/n"}}}
    schema = {**identifier, "items": {"$ref": "#row"}, "$defs": {"row": row, "n": {"type": "integer"}}}
    problems = problems_of(Validator(schema), [{"n": 1}] * 500 + [{"n": []}])
    assert [problem.path for problem in problems] == [(500, "n")]


@pytest.mark.parametrize(("keyword", "is_valid"), [("dependentSchemas", True), ("dependencies", False)])
def test_only_the_newer_keyword_for_dependent_schemas_evaluates_properties(keyword, is_valid):
    validator = Validator({keyword: {"a": {"properties": {"a": {}}}}, "unevaluatedProperties": False})
    assert (problems_of(validator, {"a": 1}) == []) == is_valid


def test_a_reference_that_loops_in_place_ends():
    validator = Validator({"allOf": [RECURSION], "anyOf": [{"$ref": "#"}], "type": "object"})
    assert problems_of(validator, 1)[0].keyword == "type"
