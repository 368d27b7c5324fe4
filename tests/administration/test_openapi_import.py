"""Importing the operations of an OpenAPI document as tools."""

import json
import re

import pytest

from administration.import_export import yamltext
from tests.administration.openapi.documents import body, query, ref
from tests.client import unique

LONG = "x" * 69


def warehouse():
    texts, numbers = ({"type": "array", "items": {"type": kind}} for kind in ("string", "integer"))
    search = [
        query("zone", texts, explode=False),
        query("lot", numbers),
        query("open", {"type": "boolean"}),
        query("after", {"type": "string"}),
    ]
    crate = {
        "id": {"type": "integer", "readOnly": True},
        "inner": {"type": "array", "items": ref("Crate")},
        "tag": ref("Tag"),
    }
    crate["kg"] = {"type": "number", "minimum": 0, "exclusiveMinimum": True, "nullable": True}
    return {
        "openapi": "3.0.3",
        "servers": [
            {"url": "https://warehouse.invalid/{version}", "variables": {"version": {"default": "v2"}}}
        ],
        "paths": {
            "/dotted": {
                "get": {"operationId": "bins.list", "parameters": [query("page[size]", {"type": "integer"})]}
            },
            "/plain": {"get": {"operationId": "bins_list", "summary": "List bins."}},
            "/long-a": {"get": {"operationId": LONG + "a"}},
            "/long-b": {"get": {"operationId": LONG + "b"}},
            "/search": {"get": {"operationId": "search", "parameters": search}},
            "/crates": {"post": {"operationId": "pack", "requestBody": body(ref("Crate"))}},
            "/bins/{bin-id}": {
                "parameters": [{"$ref": "#/components/parameters/Bin"}],
                "put": {
                    "requestBody": body(numbers),
                    "parameters": [{"name": "X-Trace", "in": "header", "schema": {}}],
                },
                "post": {
                    "operationId": "label",
                    "requestBody": body({"properties": {"text": {}}}, "application/x-www-form-urlencoded"),
                },
            },
            "/upload": {"post": {"requestBody": body({}, "multipart/mixed")}},
            "/outside": {
                "post": {"requestBody": body({"$ref": "other.yaml#/A"})},
                "get": {"parameters": [5]},
            },
        },
        "components": {
            "parameters": {
                "Bin": {"name": "bin-id", "in": "path", "required": True, "schema": {"type": "integer"}}
            },
            "schemas": {
                "Crate": {"type": "object", "required": ["id"], "properties": crate},
                "Tag": {"type": "object", "properties": {"colour": ref("Colour")}},
                "Colour": {"type": "string", "enum": ["red", "no"]},
            },
        },
    }


@pytest.fixture
def imported(default_server, api, upstream, tmp_path):
    connection = api.connection("http", upstream.url)
    prefix = unique("w") + "_"

    def run(document, *options, prefix=prefix, name="api.yaml"):
        (tmp_path / name).write_text(
            json.dumps(document, indent="\t") if name.endswith("json") else yamltext.dump(document)
        )
        done = default_server.site.command(
            "import_openapi", tmp_path / name, "--connection", connection, "--prefix", prefix, *options
        )
        run.output = done.stdout + done.stderr
        return {
            route: (outcome, tool)
            for outcome, tool, route in re.findall(r"(?m)^(\w+) (\S+) \((.*)\)$", done.stdout)
        }

    return run


def test_names_are_legal_distinct_stable_and_routed(api, imported, upstream):
    routes = ["GET /dotted", "GET /plain", "GET /long-a", "GET /long-b"]
    first = imported(warehouse(), "--publish", prefix="")
    names = [first[route][1] for route in routes]
    assert len(set(names)) == 4
    assert names[1] == "bins_list"
    assert all(re.fullmatch(r"[a-zA-Z][\w-]{0,63}", name) for _, name in first.values())
    for name in names:
        api.call(name, {"page_size": 5} if name == names[0] else {}).expect(200)
    assert [request.target for request in upstream.requests] == [
        "/v2/dotted?page%5Bsize%5D=5",
        "/v2/plain",
        "/v2/long-a",
        "/v2/long-b",
    ]

    changed = warehouse()
    del changed["paths"]["/plain"]
    changed["paths"]["/long-a"]["get"]["summary"] = "Now described."
    api.put(
        f"tools/{names[2]}",
        api.get(f"tools/{names[2]}").body | {"timeout_seconds": 5, "rate_limit": "9/hour"},
    )
    second = imported(changed, prefix="", name="api.json")
    assert second["GET /dotted"] == ("unchanged", names[0])
    assert second["GET /long-a"] == ("updated", names[2])
    draft = api.get(f"tools/{names[2]}", version=3)
    assert draft["state"] == "draft"
    assert draft["description"] == "Now described."
    assert draft["timeout_seconds"] == 5
    assert draft["rate_limit"] == "9/hour"


def test_requests_and_schemas(api, imported, upstream):
    tools = {route: name for route, (_, name) in imported(warehouse(), "--publish").items()}
    api.call(tools["GET /search"], {"zone": ["n", "e"], "lot": [1, 2], "open": False, "after": None}).expect(
        200
    )
    assert upstream.requests.pop().target == "/v2/search?zone=n,e&lot=1&lot=2&open=false"

    pack = tools["POST /crates"]
    crates = {"inner": [{"inner": [{"tag": {"colour": "no"}, "kg": None}]}]}
    assert "#/components" not in api.get(f"tools/{pack}").text
    api.call(pack, crates).expect(200)
    assert json.loads(upstream.requests.pop().body) == crates
    assert set(api.call(pack, {"inner": [{"tag": {"colour": "blue"}}], "kg": 0}).paths) == {
        "inner[0].tag.colour",
        "kg",
    }

    api.call(tools["PUT /bins/{bin-id}"], {"bin_id": 7, "body": [1], "X_Trace": "t"}).expect(200)
    api.call(tools["POST /bins/{bin-id}"], {"bin_id": 7, "text": "a b"}).expect(200)
    put, post = upstream.requests
    assert put.path == "/v2/bins/7"
    assert put.body == "[1]"
    assert put.headers["X-Trace"] == "t"
    assert post.body == "text=a+b"


def test_what_cannot_be_expressed_is_listed_and_stops_no_other(api, imported):
    assert len(imported(warehouse(), "--dry-run")) == 8
    for words in (
        "skipped POST /upload: Its body is multipart",
        "skipped POST /outside: It refers to another file",
        "skipped GET /outside: It is not valid",
    ):
        assert words in imported.output
    [(outcome, name)] = imported(warehouse(), "--only", "search").values()
    assert outcome == "created"
    assert api.get(f"tools/{name}")["state"] == "draft"
    assert api.call(name).status == 404
    assert not imported({"swagger": "1.2"})
    assert "not an OpenAPI 3 or Swagger 2.0 document" in imported.output


def test_the_command_shows_progress_and_notes(imported):
    odd = {"get": {"parameters": [query("a", {"maxLength": -1})]}}
    document = {
        "openapi": "3.1.0",
        "paths": {f"/{number}": {"get": {}} for number in range(100)} | {"/": odd},
    }
    assert len(imported(document, "--dry-run")) == 101
    assert "100 of 101 operations done, 0 skipped." in imported.output
    assert "Left out maxLength: -1" in imported.output


def test_toolcribs_own_api_as_tools_against_a_second_toolcrib(new_site, default_server, api):
    site = new_site
    manager = new_site.serve("--no-examples").admin
    connection = manager.connection(
        "http", default_server.url, secret_headers={"Authorization": f"Bearer {api.key}"}
    )
    (site.folder / "toolcrib.json").write_text((schema := api.get("/api/schema")).text)
    output = site.command("import_openapi", "toolcrib.json", "--connection", connection, "--publish").stdout
    assert [line.split()[0] for line in output.splitlines()] == ["created"] * sum(
        map(len, schema["paths"].values())
    ), output

    name = unique("double")
    manager.call(
        "save_tool",
        {"name": name, "body": {"kind": "python", "spec": {"code": "def f(n: int): return n * 2"}}},
    ).expect(200)
    called = manager.call("invoke_tool", {"name": name, "arguments": {"n": 4}, "Toolcrib_User": "ada"}).result
    record = manager.call("get_call", {"call_id": called["call_id"]}).result
    assert called["result"] == 8
    assert record["user_id"] == "ada"
    assert len(manager.call("list_calls", {"tool": name, "limit": 5}).result["results"]) == 1
    assert manager.call("archive_tool", {"name": name}).result is None
    assert manager.call("get_tool", {"name": name}).refusal == (424, "not_found")


def test_media_types_servers_inherited_read_only_and_archived_tools(api, imported, upstream):
    document = warehouse()
    patch = {
        "requestBody": body(
            {"allOf": [ref("Crate"), {"required": ["id", "kg"]}]}, "application/merge-patch+json"
        )
    }
    document["paths"] = {
        "/crate": {"patch": patch},
        "/far": {"servers": [{"url": "https://b.invalid"}], "get": {}},
    }
    [(_, name)] = imported(document, "--publish").values()
    assert "skipped GET /far: It has servers" in imported.output
    api.call(name, {"body": {"kg": 1}}).expect(200)
    assert upstream.requests[0].headers["Content-Type"] == "application/merge-patch+json"
    api.delete(f"tools/{name}")
    assert imported(document, "--publish") == {}
    assert "is archived" in imported.output
