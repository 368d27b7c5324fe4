"""Discriminators, allOf and readOnly."""

import json

import pytest

from tests.administration.openapi.documents import (
    INTEGER,
    TEXT,
    Converted,
    array,
    body,
    document_of,
    record,
    ref,
    sent,
)

KIND = {"propertyName": "kind"}
BOTH = [ref("Van"), ref("Bike")]
VAN, BIKE = record(kind=TEXT, load=INTEGER), record(kind=TEXT, gears=INTEGER)
APART = {"Van": VAN, "Bike": BIKE}
INHERITING = {"Van": {"allOf": [ref("Vehicle"), VAN]}, "Bike": {"allOf": [ref("Vehicle"), BIKE]}}
BASE = record("kind", kind=TEXT)


def mapped(**mapping):
    return {"discriminator": KIND | {"mapping": mapping}}


def test_a_value_that_fits_two_branches_is_sent(api, upstream):
    operation = {"requestBody": body({"oneOf": BOTH, "discriminator": KIND})}
    bike = {"kind": "Bike", "gears": 3}
    request = sent(api, upstream, document_of(operation, components={"schemas": APART}), {"body": bike})
    assert json.loads(request.body) == bike


@pytest.mark.parametrize(
    ("vehicle", "others", "tag"),
    [
        pytest.param({"oneOf": BOTH, "discriminator": KIND}, APART, "Bike", id="names"),
        pytest.param({"anyOf": BOTH, "discriminator": KIND}, APART, "Bike", id="anyOf"),
        pytest.param({"oneOf": BOTH} | mapped(b=ref("Bike")["$ref"]), APART, "b", id="mapping"),
        pytest.param({"oneOf": BOTH} | mapped(b="Bike", c="Bike"), APART, "c", id="two names"),
        pytest.param({"oneOf": BOTH} | mapped(v="Van"), APART, "Bike", id="partial mapping"),
        pytest.param({"oneOf": [ref("Van")]} | mapped(b="Bike"), APART, "b", id="mapped only"),
        pytest.param(
            {"oneOf": BOTH, "discriminator": KIND},
            APART | {"Bike": record(kind={"const": "b"}, gears=INTEGER)},
            "b",
            id="own constant",
        ),
        pytest.param(
            {"oneOf": [ref("Van"), record(kind={"enum": ["b"]}, gears=INTEGER)], "discriminator": KIND},
            APART,
            "b",
            id="in place",
        ),
        pytest.param(
            {"oneOf": [ref("Van"), ref("Light")], "discriminator": KIND},
            APART | {"Light": {"oneOf": [ref("Bike")], "discriminator": KIND}},
            "Bike",
            id="nested",
        ),
        pytest.param(BASE | {"discriminator": KIND}, INHERITING, "Bike", id="on the parent"),
        pytest.param(BASE | {"discriminator": "kind"}, INHERITING, "Bike", id="Swagger"),
        pytest.param(BASE | mapped(v="Van", b="Bike"), INHERITING, "b", id="parent with mapping"),
        pytest.param(BASE | {"oneOf": BOTH, "discriminator": KIND}, INHERITING, "Bike", id="circular"),
        pytest.param(
            record(kind={"enum": ["Van", "Bike"], "readOnly": True}) | {"discriminator": KIND},
            INHERITING,
            "Bike",
            id="shared enum",
        ),
        pytest.param(
            BASE | {"discriminator": KIND, "additionalProperties": False},
            INHERITING | {"Tandem": {"allOf": [ref("Bike")], "x-discriminator-value": "t"}},
            "t",
            id="grandchild of a closed parent",
        ),
    ],
)
def test_the_discriminator_chooses_the_schema(vehicle, others, tag):
    tool = Converted(ref("Vehicle"), Vehicle=vehicle, **others)
    assert tool.accepts({"kind": tag, "gears": 3})
    assert not tool.accepts({"kind": tag, "gears": "three"})
    assert not tool.accepts({"kind": "Boat"})


def test_a_subtype_is_not_sent_back_to_the_choice():
    tool = Converted(ref("Bike"), Vehicle=BASE | {"oneOf": BOTH, "discriminator": KIND}, **INHERITING)
    assert tool.parameters["properties"]["value"] == record("kind", kind=TEXT, gears=INTEGER)


def test_a_broken_mapping_refuses_no_value():
    tool = Converted({"oneOf": BOTH} | mapped(b="Cycle"), **APART)
    assert tool.accepts({"kind": "b"})


@pytest.mark.parametrize(
    "schema",
    [
        record("id", "name", id={"allOf": [ref("Id")]}, name=TEXT),
        record("id", "name", id={"allOf": [TEXT, {"readOnly": True}]}, name=TEXT),
        record("id", "name", id=ref("Id") | {"description": "Given by us."}, name=TEXT),
        {"allOf": [record(id=ref("Id")), record("id", "name", name=TEXT)]},
        {"allOf": [record("id", "name", id=TEXT, name=TEXT), record(id={"readOnly": True})]},
        ref("Stored") | {"required": ["id", "name"]},
        {"oneOf": [record("id", "name", name=TEXT)], "properties": {"id": ref("Id")}},
    ],
)
def test_a_read_only_property_is_not_required(schema):
    tool = Converted(schema, Id=TEXT | {"readOnly": True}, Stored=record(id=ref("Id")))
    assert tool.accepts({"name": "a"})
    assert not tool.accepts({})


@pytest.mark.parametrize(
    ("parts", "valid", "invalid"),
    [
        ([record(a=TEXT) | {"additionalProperties": False}, record(b=TEXT)], {"a": "", "b": ""}, {"c": ""}),
        ([record(a={"minimum": 1}), record(a={"minimum": 0, "maximum": 2})], {"a": 1}, {"a": 0}),
        ([{"enum": [1, 2]}, {"enum": [2, 3]}], 2, 3),
        ([{"type": "number"}, INTEGER], 2, 2.5),
        ([INTEGER, {"type": "number"}], 2, 2.5),
        ([{"pattern": "a"}, {"pattern": "b"}], "ab", "b"),
        ([array({"minimum": 1}), array(INTEGER)], [1], [0]),
        ([{"anyOf": [TEXT, INTEGER]}, {"anyOf": [TEXT, array(TEXT)]}], "a", 1),
        ([{"if": TEXT, "then": {"maxLength": 1}}, {"if": INTEGER, "else": {"minLength": 1}}], "a", ""),
        ([ref("Loop"), TEXT], "a", 1),
    ],
)
def test_all_the_parts_hold(parts, valid, invalid):
    tool = Converted({"allOf": parts}, Loop={"allOf": [ref("Loop")]})
    assert tool.accepts(valid)
    assert not tool.accepts(invalid)
