"""The size of the schema that a model reads."""

from unittest import mock

import pytest

from administration.import_export.openapi import schemas
from administration.import_export.openapi.importing import OpenApiImporter
from administration.import_export.openapi.tool_schema import CUT_MARK, MAX_CHARACTERS
from registry import jsontext
from registry.identity import SYNC
from tests.administration.openapi.documents import (
    INTEGER,
    TEXT,
    Converted,
    array,
    body,
    document_of,
    published,
    record,
    ref,
)


def web(count, **more):
    """Returns schemas of which each leads to all the others, and the last has `more` properties."""
    named = {
        f"S{number}": record("n", n=INTEGER, next=ref(f"S{(number + 1) % count}"), first=ref("S0"))
        | {"additionalProperties": False, "description": f"Part {number}. " + "Word. " * 50}
        for number in range(count)
    }
    named[f"S{count - 1}"]["properties"] |= more
    return named


def tree(depth, leaf=INTEGER):
    """Returns a schema with 8 ** depth leaves, none of them shared."""
    return record(**{f"branch_{n}": tree(depth - 1, leaf) for n in range(8)}) if depth else dict(leaf)


def down(depth, value, step="branch_7"):
    return {step: down(depth - 1, value, step)} if depth else value


def test_a_small_schema_is_whole():
    name = TEXT | {"description": "One. Two.", "example": "a"}
    tool = Converted(
        record(a=ref("Pair"), b=ref("Pair"), c=ref("Once")), Pair=array(name), Once=array(INTEGER)
    )
    assert tool.notes == []
    assert tool.parameters["properties"]["value"]["properties"]["c"] == array(INTEGER)
    assert tool.parameters["$defs"] == {"Pair": array(TEXT | {"description": "One. Two.", "examples": ["a"]})}


def test_descriptions_give_way_before_any_rule():
    tool = Converted(tree(2, INTEGER | {"description": "A [count](https://a.example). " + "Word. " * 100}))
    assert len(jsontext.dumps(tool.parameters)) <= MAX_CHARACTERS
    assert "some descriptions" in tool.description
    assert tool.parameters["properties"]["value"]["properties"]["branch_7"]["properties"][
        "branch_7"
    ] == INTEGER | {"description": "A count."}
    assert not tool.accepts(down(2, "text"))


@pytest.mark.parametrize(
    ("schema", "named", "valid", "invalid"),
    [
        pytest.param(tree(4), {}, down(4, 1), down(1, 1), id="wide"),
        pytest.param(ref("S0"), web(500), {"n": 1, "next": {"n": 2}}, {"n": 1, "next": {}}, id="long"),
        pytest.param(TEXT | {"enum": [f"code{n}" for n in range(9000)]}, {}, "code8999", 1, id="enum"),
        pytest.param(
            {"oneOf": [record("k", k={"const": n}, rest=tree(2)) for n in range(60)], "nullable": True},
            {},
            {"k": 59, "rest": down(2, 1)},
            "text",
            id="oneOf",
        ),
    ],
)
def test_a_large_schema_is_cut_and_says_so(schema, named, valid, invalid):
    tool = Converted(schema, **named)
    text = jsontext.dumps(tool.parameters)
    assert len(text) <= MAX_CHARACTERS
    assert CUT_MARK in text
    assert CUT_MARK in tool.description
    assert tool.accepts(valid)
    assert not tool.accepts(invalid)


def test_a_small_parameter_stays_whole_beside_a_large_one():
    tool = Converted(record(options=tree(4), lines=array(record(price=record(product=record(name=TEXT))))))
    assert not tool.accepts({"lines": [{"price": {"product": {"name": 1}}}]})


def test_what_is_cut_is_sent_and_its_secrets_are_masked(api, upstream):
    rare = record(login=ref("Login"), **{f"field_{n}": dict(INTEGER) for n in range(2000)})
    components = {"schemas": {"Login": record(password={"format": "password"})}}
    document = document_of({"requestBody": body(record(rare=rare, name=TEXT))}, components=components)
    [operation] = published(api, upstream.url, document).values()
    answer = api.call(operation.name, {"name": "Ada", "rare": {"login": {"password": "open sesame"}}})
    assert "open sesame" in upstream.requests[0].body
    assert api.record(answer)["arguments"] == {"name": "Ada", "rare": "[masked]"}


def test_the_work_follows_the_operations_that_are_chosen(api, upstream):
    connection = api.connection("http", upstream.url)

    def translations(count, chosen):
        paths = {f"/{n}": {"post": {"requestBody": body(tree(1))}} for n in range(count)}
        with mock.patch.object(schemas, "translate", wraps=schemas.translate) as translate:
            importer = OpenApiImporter(SYNC, {"openapi": "3.1.0", "paths": paths}, connection)
            for operation in importer.candidates[:chosen]:
                importer.preview(operation)
        return translate.call_count

    assert translations(100, chosen=4) == 2 * translations(2, chosen=2) > 0


def test_operations_share_the_work_on_the_schemas_that_they_share(api, upstream):
    named = web(30)
    paths = {f"/{name}": {"post": {"requestBody": body(ref(name))}} for name in named}
    document = {"openapi": "3.1.0", "paths": paths, "components": {"schemas": named}}
    importer = OpenApiImporter(SYNC, document, api.connection("http", upstream.url))
    with mock.patch.object(schemas, "translate", wraps=schemas.translate) as translate:
        for operation in importer.candidates:
            importer.preview(operation)
    assert translate.call_count < 5 * len(named)
    alone = OpenApiImporter(SYNC, document, importer.connection.name)
    alone.preview(alone.candidates[-1])
    assert alone.candidates[-1].definition == importer.candidates[-1].definition
