"""Imported operations that take a multipart, text or file body, or return a file."""

import pytest

from tests.administration.openapi.documents import (
    FORM,
    TEXT,
    array,
    body,
    converted,
    document_of,
    published,
    query,
    record,
    sent,
)
from tests.client import unique
from tests.executor.kinds.test_http_files import parts_in
from tests.executor.pipeline.test_attachments import FIGURES, PDF, encoded
from tests.upstream import reply as upstream_reply

BINARY = {"type": "string", "format": "binary"}
MULTIPART = "multipart/form-data"


def test_a_multipart_body_becomes_one_parameter_for_each_part(api, upstream):
    schema = record(
        "file", file=BINARY, more=array(BINARY), purpose=TEXT, link=record(a=TEXT), meta=record(a=TEXT)
    )
    encoding = {"link": {"style": "deepObject", "explode": True}, "more": {"contentType": "text/csv"}}
    document = document_of({"requestBody": body({"allOf": [schema]}, MULTIPART, encoding=encoding)})
    assert converted(document).definition["parameters"]["required"] == ["file"]
    arguments = {
        "file": FIGURES,
        "more": [{"text": "1,2"}],
        "purpose": "p",
        "link": {"a": "1"},
        "meta": {"a": "2"},
    }
    assert sorted(parts_in(sent(api, upstream, document, arguments))) == [
        ("file", "q3.pdf", "application/pdf", PDF),
        ("link[a]", None, None, b"1"),
        ("meta", None, "application/json", b'{"a":"2"}'),
        ("more", "more.csv", "text/csv", b"1,2"),
        ("purpose", None, None, b"p"),
    ]


@pytest.mark.parametrize(
    ("content", "chosen"),
    [
        ({MULTIPART: record(a=BINARY), "application/json": record(a=TEXT)}, "json"),
        ({MULTIPART: record(a=TEXT), FORM: record(a=TEXT)}, "form"),
        ({MULTIPART: record(a={"contentMediaType": "image/png"}), FORM: record(a=TEXT)}, "multipart"),
        ({MULTIPART: {}}, "multipart"),
        ({"application/octet-stream": BINARY, "text/csv": TEXT}, "text"),
        ({"*/*": BINARY}, "file"),
    ],
)
def test_the_simplest_body_that_can_do_the_job_is_chosen(content, chosen):
    written = {"content": {media_type: {"schema": schema} for media_type, schema in content.items()}}
    assert converted(document_of({"requestBody": written})).definition["spec"]["body"] == chosen


def test_an_xml_body_is_text(api, upstream):
    document = document_of(
        {"parameters": [query("v", TEXT)], "requestBody": body(record(id=TEXT), "application/xml")}
    )
    assert (
        "Its fields are id"
        in converted(document).definition["parameters"]["properties"]["body"]["description"]
    )
    request = sent(api, upstream, document, {"v": "1", "body": "<a/>"})
    assert request.target == "/a?v=1"
    assert request.body == "<a/>"
    assert request.headers["Content-Type"] == "application/xml"


def test_a_binary_body_is_a_file(api, upstream):
    request = sent(
        api,
        upstream,
        document_of({"requestBody": body(BINARY, "application/octet-stream")}),
        {"body": FIGURES},
    )
    assert request.data == PDF
    assert request.headers["Content-Type"] == "application/octet-stream"


@pytest.mark.parametrize(
    ("content", "reply"),
    [
        ({"application/pdf": {}}, "attachment"),
        ({"image/*": None}, "attachment"),
        ({"text/csv": {"schema": BINARY}}, "attachment"),
        ({"text/csv": {"schema": TEXT}}, None),
        ({"application/zip": {}, "application/json": {}}, None),
        ({"application/octet-stream": {"schema": record(a=TEXT)}}, None),
        ({}, None),
    ],
)
def test_a_binary_reply_is_an_attachment(content, reply):
    responses = {"200": {"content": content}, "204": {}, "404": {"content": {"application/json": {}}}}
    assert (
        converted(document_of({"responses": responses}, method="get")).definition["spec"].get("reply")
        == reply
    )


@pytest.mark.parametrize(
    ("operation", "reply"),
    [
        ({"responses": {"200": {"schema": {"type": "file"}}}}, "attachment"),
        ({"produces": ["image/png"], "responses": {"200": {}}}, "attachment"),
        ({"responses": {"200": {"schema": TEXT}}}, None),
    ],
)
def test_a_binary_reply_in_swagger_is_an_attachment(operation, reply):
    document = {"swagger": "2.0", "produces": ["application/json"], "paths": {"/a": {"get": operation}}}
    assert converted(document).definition["spec"].get("reply") == reply


@pytest.mark.parametrize("was_a_file", [True, False])
def test_importing_again_keeps_the_shape_of_the_result(api, upstream, was_a_file):
    connection, prefix = api.connection("http", upstream.url), unique("t")
    for is_file in (was_a_file, not was_a_file):
        responses = {"200": {"content": {"application/pdf": {}} if is_file else {}}}
        document = document_of({"responses": responses}, method="get")
        [operation] = published(api, upstream.url, document, prefix, connection).values()
    upstream.answers(upstream_reply(body=b"\xff\0", Content_Type="application/pdf"))
    assert api.call(operation.name).result == ({"attachment": 0} if was_a_file else encoded(b"\xff\0"))
