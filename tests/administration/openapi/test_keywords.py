"""Keywords of every age and spelling, none of which may cost an operation."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from administration.import_export.openapi.keywords import _KNOWN
from tests.administration.openapi.documents import INTEGER, TEXT, Converted, array, record, ref


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a b"),
        ({"pattern": r"^[+-\d]+$"}, "+1-", ","),
        ({"pattern": r"^[^[\]]+$"}, "a", "["),
        ({"pattern": r"^{[a-c]{2}}$"}, "{ab}", "ab"),
        ({"pattern": r"^\<a\>\_$"}, "<a>_", "a_"),
        ({"pattern": r"^[^]$"}, "\n", "ab"),
        ({"pattern": r"/^abc$/i"}, "ABC", "abd"),
        ({"pattern": r"^(?!x)[\s-z]$"}, "-", "y"),
        ({"patternProperties": {r"^[\w-.]+$": INTEGER}}, {"a.b": 1}, {"a.b": "x"}),
        ({"type": "Integer", "maximum": "10"}, 10, 11),
        ({"type": ["int", None]}, None, "a"),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"minimum": 1, "exclusiveMinimum": False}, 1, 0),
        ({"exclusiveMaximum": 1}, 0, 1),
        ({"type": "string", "enum": [1, True]}, "1", "2"),
        ({"type": "integer", "enum": ["1"]}, 1, 2),
        (array(TEXT) | {"enum": ["a", "b"]}, ["b"], ["c"]),
        ({"items": [TEXT], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"prefixItems": [TEXT], "items": INTEGER}, ["a", 1], ["a", "b"]),
        ({"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}, {"a": 1, "b": 1}, {"c": 1}),
        ({"type": "string", "x-nullable": True}, None, 1),
        ({"const": "a", "type": "string", "nullable": True}, None, "b"),
        (ref("Name") | {"nullable": True}, None, 1),
        (ref("Name") | {"maxLength": 1}, "a", "ab"),
        ({"$ref": "#name"}, "a", 1),
        ({"$dynamicRef": "#name"}, "a", 1),
        ({"$ref": "https://shop.example/name"}, "a", 1),
        ({"required": ["a", "a", 1]}, {"a": 1, "1": 1}, {"a": 1}),
        ({"type": "string", "description": 5, "examples": {"a": 1}, "id": 7, "properties": None}, "a", 1),
        ({"if": {"required": ["a"]}, "then": record(b=ref("Name"))}, {"b": 1}, {"a": 1, "b": 1}),
        ({"not": {"enum": ["a"]}}, "b", "a"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, 1, "a"),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": 1}, {"a": 1, "b": 1}),
        ({"oneOf": [TEXT, INTEGER], "anyOf": [TEXT, array(TEXT)]}, "a", 1),
        ({"allOf": [record(a=TEXT), record(b=TEXT)], "unevaluatedProperties": False}, {"b": ""}, {"c": ""}),
        (record(a=False), {}, {"a": 1}),
    ],
)
def test_what_has_a_plain_meaning_is_translated(schema, valid, invalid):
    tool = Converted(schema, Name=TEXT | {"$anchor": "name", "$id": "https://shop.example/name"})
    assert tool.notes == []
    assert tool.accepts(valid)
    assert not tool.accepts(invalid)


@pytest.mark.parametrize(
    ("schema", "valid", "note"),
    [
        ({"pattern": "(a"}, "b", 'Left out pattern: "(a"'),
        ({"type": "file"}, 1, "Left out type"),
        ({"minLength": -1}, "", "Left out minLength"),
        ({"multipleOf": 0}, 3, "Left out multipleOf"),
        ({"maximum": float("inf")}, 3, "Left out maximum"),
        ({"required": True}, {}, "Left out required"),
        ({"properties": []}, {}, "Left out properties"),
        ({"type": "integer", "enum": ["one"]}, 1, "Left out enum"),
        ({"patternProperties": {"(": {}}, "additionalProperties": False}, {"a": 1}, "patternProperties"),
        ({"not": ref("Name")}, 1, "Left out not"),
        ({"if": ref("Name"), "else": False}, "a", "Left out if"),
        (array({"$recursiveRef": "#"}), [1], "Left out $recursiveRef"),
        (array(ref("Gone")), [1], "which the document does not have"),
        (array({"$ref": "other.yaml#/A"}), [1], "another file"),
    ],
)
def test_what_has_none_is_dropped_with_a_note(schema, valid, note):
    tool = Converted(schema, Name=TEXT)
    assert note in "".join(tool.notes)
    assert tool.accepts(valid)


VALUES = st.recursive(
    st.sampled_from(
        [None, True, False, 0, -1, 2.5, "", "string", "array", "a", "[", "\ud800", ref("A"), ref("B")]
    ),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(sorted({*_KNOWN, "dependencies", "propertyName", "mapping"})), inner, max_size=4
        )
    ),
    max_leaves=12,
)
SCHEMAS = st.dictionaries(st.sampled_from(sorted({*_KNOWN, "dependencies", "example"})), VALUES, max_size=5)


@settings(max_examples=80)
@given(SCHEMAS, SCHEMAS)
def test_any_keywords_make_a_valid_schema(first, second):
    check = Converted(ref("A"), A=first, B=second)
    assert check.parameters["type"] == "object"
