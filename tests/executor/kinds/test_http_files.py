"""HTTP tools that fetch a file, or send a multipart, text or file body."""

import base64
import email.policy
import io
import json
import random

import pytest
from django.core.files.uploadhandler import MemoryFileUploadHandler
from django.http.multipartparser import MultiPartParser

from executor.connections import http_files, multipart
from executor.connections.http_transport import Response
from executor.connections.multipart import Part
from executor.sdk.files import File, is_file_name
from tests.executor.pipeline.test_attachments import FIGURES, PDF, PNG, encoded, summary
from tests.upstream import reply

SECRET = "s3cr3t/key+value"


@pytest.fixture
def define(api, upstream):
    connection = api.connection("http", upstream.url, secret_headers={"X-Key": SECRET})

    def saved(properties=None, bind=None, **spec):
        fields = {"parameters": {"type": "object", "properties": properties}} if properties else {}
        fields |= {"bind": bind} if bind else {}
        return api.define("http", {"connection": connection, "path": "/a"} | spec, **fields)

    return saved


def parts_in(request):
    """Returns the name, file name, type and content of each part, as the standard library reads them."""
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get("content-type"),
            part.get_payload(decode=True),
        )
        for part in email.message_from_bytes(head + request.data, policy=email.policy.HTTP).iter_parts()
    ]


def test_a_fetched_file_keeps_its_bytes_and_gets_a_name_and_a_type(api, upstream, define):
    name = define(path="/files/{file}", reply="attachment")["name"]
    for file, content, headers, expected in [
        (
            "7",
            PDF,
            {"Content_Type": "application/pdf", "Content_Disposition": 'attachment; filename="q3.pdf"'},
            FIGURES,
        ),
        ("q3.pdf", PDF, {"Content_Type": "application/octet-stream"}, FIGURES),
        ("7", PNG, {"Content_Type": "nonsense"}, {"name": None, "media_type": "image/png"}),
        ("a b.json", b'{"a": 1}', {}, {"name": "a b.json", "media_type": "application/json"}),
    ]:
        upstream.answers(reply(body=content, **headers))
        answer = api.call(name, {"file": file})
        assert answer.result == {"attachment": 0}
        assert answer["attachments"] == [expected | {"data": encoded(content)}]
    assert upstream.requests[0].headers["Accept"] == "*/*"


def test_an_error_is_not_a_file(api, upstream, define):
    name = define(reply="attachment", error_when={"path": "ok", "not_equals": True}, reply_headers=["ETag"])[
        "name"
    ]
    upstream.answers(
        reply(404),
        reply(body={"ok": False, "error": "gone"}),
        reply(body=PDF, Content_Type="application/pdf", ETag="1"),
    )
    assert api.call(name).error["code"] == "not_found"
    assert "gone" in api.call(name).error["message"]
    assert api.call(name).result == {"body": {"attachment": 0}, "headers": {"ETag": "1"}}


def test_the_connections_secret_does_not_leave_in_a_file(api, upstream, define):
    name = define(reply="attachment")["name"]

    def fetched(content, media_type):
        disposition = f"attachment; filename*=UTF-8''{SECRET.replace('/', '%2F')}.bin"
        upstream.answers(reply(body=content, Content_Type=media_type, Content_Disposition=disposition))
        [file] = api.call(name)["attachments"]
        assert file["name"] == "[masked].bin"
        return base64.b64decode(file["data"])

    assert fetched(b"key: s3cr3t&#x2F;key+value", "text/html") == b"key: [masked]"
    assert (
        fetched(b"\xff" + SECRET.encode() + b"\xfe", "application/pdf")
        == b"\xff" + b"*" * len(SECRET) + b"\xfe"
    )
    assert fetched(f"({SECRET})".encode("utf-16"), "text/csv").decode("utf-16") == f"({'*' * len(SECRET)})"


@pytest.mark.parametrize(
    ("disposition", "name"),
    [
        ('attachment; filename="../../etc/passwd"', "passwd"),
        ('attachment; filename="C:\\\\a\\\\b.txt"', "b.txt"),
        ("attachment; filename=e.txt; filename*=UTF-8''%E2%82%AC.txt", "€.txt"),
        ("attachment; filename*=UTF-8''a%0D%0Ab", "a__b"),
        ('inline; filename="größe.txt"'.encode().decode("latin-1"), "größe.txt"),
        ('attachment; filename=".."', None),
    ],
)
def test_the_upstreams_name_for_a_file_is_made_safe(disposition, name):
    assert http_files.name_of(Response(200, {"content-disposition": disposition}, b""), "/a", str) == name


def test_any_content_disposition_gives_a_safe_name_or_none():
    chance = random.Random(1)
    pieces = [
        "filename",
        "*",
        "*0",
        "*1*",
        "=",
        ";",
        '"',
        "'",
        "utf-8",
        "idna",
        "%",
        "%00",
        "%ff",
        "/",
        "\\",
        "..",
        "\xe9",
        " ",
    ]
    for _ in range(3000):
        header = "attachment; filename" + "".join(chance.choices(pieces, k=chance.randrange(12)))
        name = http_files.name_of(Response(200, {"content-disposition": header}, b""), "/a", str)
        assert name is None or is_file_name(name), header


def test_a_multipart_body_has_fields_json_and_files(api, upstream, define):
    properties = {name: {} for name in ("notes", "scans", "title", "tags", "meta", "passed")}
    placements = {"notes": {"file": True}, "scans": {"file": True, "name": "scan[]"}}
    name = define(properties, method="POST", body="multipart", arguments=placements)["name"]
    arguments = {
        "notes": {"name": "größe.md", "text": "# Größe"},
        "scans": [{"data": encoded(PNG)}, "plain"],
        "title": "Q3",
        "tags": [1, True],
        "meta": {"a": [1]},
        "passed": FIGURES,
    }
    record = api.record(api.call(name, arguments).expect(200))
    assert sorted(parts_in(upstream.requests[0]), key=lambda part: part[0]) == [
        ("meta", None, "application/json", b'{"a":[1]}'),
        ("notes", "größe.md", "text/markdown", "# Größe".encode()),
        ("passed", "q3.pdf", "application/pdf", PDF),
        ("scan[]", "scan[].png", "image/png", PNG),
        ("scan[]", "scan[].txt", "text/plain", b"plain"),
        ("tags", None, None, b"1"),
        ("tags", None, None, b"true"),
        ("title", None, None, b"Q3"),
    ]
    assert record["exchanges"][0]["request"]["body"]["passed"] == summary(PDF, "q3.pdf", "application/pdf")
    assert FIGURES["data"] not in json.dumps(record)


def test_no_part_can_replace_a_bound_one(api, upstream, define):
    properties = {"form": {}, "who": {"type": "string"}}
    spec = {"method": "POST", "body": "multipart", "arguments": {"form": {"in": "whole_body"}}}
    name = define(properties, {"who": "user_id"}, **spec)["name"]
    api.call(name, {"form": {"who": FIGURES, "who[]": "eve", "a": 1}}, user_id="ada").expect(200)
    assert parts_in(upstream.requests[0]) == [("a", None, None, b"1"), ("who", None, None, b"ada")]


def test_any_names_and_contents_are_read_back_as_just_those_parts():
    chance = random.Random(1)
    pieces = ['"', "\r\n", "--", ";", "\\", "é", " ", "a", 'filename="x"', "Content-Type: a/b"]
    for _ in range(300):
        name, text = ("n" + "".join(chance.choices(pieces, k=6)) + "n" for _ in range(2))
        data = chance.randbytes(20) + b"\r\n--"
        body, media_type = multipart.encode([Part(name, text), Part("file", File(data, 'a";b'))])
        meta = {"CONTENT_TYPE": media_type, "CONTENT_LENGTH": len(body)}
        fields, files = MultiPartParser(meta, io.BytesIO(body), [MemoryFileUploadHandler()], "utf-8").parse()
        assert list(fields.values()) == [text]
        assert [file.read() for file in files.values()] == [data]


def test_a_workflow_uploads_what_it_fetched(api, upstream, define):
    fetch = define(path="/q3.pdf", reply="attachment")["name"]
    upload = define(method="POST", body="multipart", arguments={"scan": {"file": True}})["name"]
    upstream.answers(reply(body=PDF, Content_Type="application/pdf"), reply(body={"id": 7}))
    steps = [{"id": "a", "tool": fetch}, {"tool": upload, "arguments": {"scan": "{{steps.a.result}}"}}]
    answer = api.call(api.define("workflow", {"steps": steps})["name"])
    assert answer.result == {"id": 7}
    assert parts_in(upstream.requests[1]) == [("scan", "q3.pdf", "application/pdf", PDF)]
    assert FIGURES["data"] not in json.dumps(api.record(answer))


def test_a_wrong_file_is_refused_before_anything_is_sent(api, upstream, define):
    name = define(method="POST", body="multipart", arguments={"scan": {"file": True}})["name"]
    for file, advice in [
        ({}, "either its text"),
        ({"data": "*"}, "not base64"),
        ({"text": "", "name": "a/b"}, "folder"),
    ]:
        answer = api.call(name, {"scan": file})
        assert answer.paths == ["scan"]
        assert advice in answer.error["message"]
    assert upstream.requests == []


def test_a_text_body_is_one_argument_and_the_others_go_to_the_query(api, upstream, define):
    api.call(define(method="POST", body="text")["name"], {"body": '"größe"'}).expect(200)
    spec = {"arguments": {"xml": {"in": "whole_body"}}, "headers": {"content-type": "application/xml"}}
    name = define({"xml": {}, "v": {}}, method="PUT", body="text", **spec)["name"]
    api.call(name, {"xml": "<a/>", "v": 2}).expect(200)
    assert api.call(name, {"xml": {"a": 1}}).paths == ["xml"]
    plain, xml = upstream.requests
    assert plain.body == '"größe"'
    assert plain.headers["Content-Type"] == "text/plain; charset=utf-8"
    assert xml.target == "/a?v=2"
    assert xml.body == "<a/>"
    assert xml.headers.get_all("Content-Type") == ["application/xml"]


def test_a_file_body_is_the_files_bytes(api, upstream, define):
    api.call(define(method="PUT", body="file")["name"], {"body": FIGURES}).expect(200)
    assert upstream.requests[0].data == PDF
    assert upstream.requests[0].headers["Content-Type"] == "application/pdf"


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"reply": "attachment", "pick": "a"}, "spec.pick"),
        ({"body": "multipart", "headers": {"content-type": "multipart/form-data"}}, "spec.headers"),
        ({"body": "json", "arguments": {"a": {"file": True}}}, "spec.arguments.a"),
        ({"body": "text"}, "spec.arguments"),
    ],
)
def test_a_definition_that_cannot_work_is_refused(define, spec, path):
    assert define({"a": {}, "b": {}}, method="POST", **spec).paths == [path]
