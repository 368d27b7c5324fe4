"""The requests that imported tools send."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest
import stripe

from administration.import_export.openapi.references import UnsupportedOperation
from tests.administration.openapi.documents import (
    FORM,
    INTEGER,
    TEXT,
    array,
    body,
    converted,
    document_of,
    published,
    query,
    record,
    ref,
    sent,
)
from tests.client import unique
from tests.upstream import reply

PAGE = record(size=INTEGER)
ID = {"name": "id", "in": "path", "schema": TEXT}


@pytest.mark.parametrize(
    ("path", "parameter", "value", "target"),
    [
        ("/a/{id}", ID | {"schema": TEXT | {"readOnly": True}}, "7", "/a/7"),
        ("/a", query("id", TEXT | {"readOnly": True}), "7", "/a?id=7"),
        ("/a", query("id", {"allOf": [ref("Page")]}), {"size": 5}, "/a?size=5"),
        ("/a", query("id", {"anyOf": [ref("Page"), {"type": "null"}]}), {"size": 5}, "/a?size=5"),
        ("/a", query("id", {"type": ["object", "null"]}), {"size": 5}, "/a?size=5"),
        ("/a", query("id", {"properties": {"size": {}}}), {"size": 5}, "/a?size=5"),
        ("/a", query("id", PAGE, style="deepObject"), {"size": 5}, "/a?id%5Bsize%5D=5"),
        ("/a", query("id", array(INTEGER), style="simple"), [1, 2], "/a?id=1,2"),
        ("/a", {"name": "id", "in": "query", "content": {"application/json": {}}}, "7", "/a?id=%227%22"),
        ("/a", {"name": "id", "in": "query", "content": {"text/plain": {}}}, "7", "/a?id=7"),
        ("/a/{id}", ID | {"style": "matrix"}, "7", "/a/;id=7"),
        ("/a/{id}", ID | {"style": "label", "explode": True, "schema": array(INTEGER)}, [1, 2], "/a/.1.2"),
        ("/a/{id}", ID | {"style": "form"}, "7", "/a/7"),
        ("a/{id}.json", ID, "7", "/a/7.json"),
        ("//a/{id}:cancel", ID, "7", "/a/7:cancel"),
        ("/a/:id", ID, "7", "/a/7"),
        ("/a/{id:[0-9]{1,3}}", ID, "7", "/a/7"),
        ("/a/{+id}", ID, "7", "/a/7"),
        ("/a/{id}#second", ID, "7", "/a/7"),
        ("/a/{id}?beta=true", ID, "7", "/a/7?beta=true"),
        ("/a?key={id}", ID, "7", "/a?key=7"),
        ("/a{?id}", query("id", TEXT), "7", "/a?id=7"),
    ],
)
def test_parameters_and_odd_paths(api, upstream, path, parameter, value, target):
    document = document_of({"parameters": [parameter]}, path, "get", components={"schemas": {"Page": PAGE}})
    name = "key" if "key=" in path else "id"
    assert sent(api, upstream, document, {name: value}).target == target


def test_a_cookie(api, upstream):
    document = document_of({"parameters": [{"name": "shop", "in": "cookie", "required": True}]})
    assert sent(api, upstream, document, {"shop": "north"}).headers["Cookie"] == "shop=north"


def server(url, **defaults):
    return {"url": url, "variables": {name: {"default": value} for name, value in defaults.items()}}


@pytest.mark.parametrize(
    ("root", "own", "connection", "path"),
    [
        ([], ["https://shop.example/v2"], "https://shop.example", "/v2/a"),
        ([], ["https://far.example", "https://SHOP.example:443/v2/"], "https://shop.example", "/v2/a"),
        (["https://shop.example/v1"], ["/v2"], "https://shop.example", "/v2/a"),
        (["https://shop.example/v1"], ["https://shop.example/v2"], "https://proxy.example", "/v2/a"),
        (
            ["https://shop.example/v1"],
            ["https://shop.example/v1/beta"],
            "https://proxy.example/shop",
            "/beta/a",
        ),
        ([], ["https://shop.example/api/v2"], "https://shop.example/api", "/v2/a"),
        (["https://shop.example/v1"], [], "https://shop.example/v3", "/a"),
        (["https://shop.example/v1", "https://test.example/try"], [], "https://test.example", "/try/a"),
        ([], [server("https://{tenant}.example/v2", tenant="demo")], "https://shop.example", "/v2/a"),
        (
            [server("https://shop.example/{api-version}", **{"api-version": 2})],
            [],
            "https://a.example",
            "/2/a",
        ),
        (["https://shop.example/{api-version}"], [], "https://shop.example", "/{api_version}/a"),
        (["{scheme}://{host}:{port}/v1"], [], "https://shop.example", "/v1/a"),
        (["{endpoint}/v1"], [], "https://shop.example", "/v1/a"),
        (["shop.example/v1"], [], "https://shop.example", "/v1/a"),
        (["./v1"], [], "https://shop.example", "/v1/a"),
    ],
)
def test_servers(root, own, connection, path):
    root, own = ([{"url": each} if isinstance(each, str) else each for each in urls] for urls in (root, own))
    document = document_of({}, servers=root)
    document["paths"]["/a"]["servers"] = own
    assert converted(document, connection).definition["spec"]["path"] == path


@pytest.mark.parametrize(
    ("method", "operation", "advice"),
    [
        ("get", {"servers": [{"url": "https://far.example"}]}, "a connection to https://far.example"),
        ("get", {"servers": [{"url": "https://shop.example/v2"}]}, "a connection to https://shop.example/v2"),
        ("trace", {}, "Write a function tool"),
        ("post", {"requestBody": body({}, "multipart/mixed")}, "multipart/mixed.*Write a function tool"),
        ("post", {"requestBody": body(ref("Gone"))}, "Gone, which the document does not have"),
        ("get", {"parameters": [{"name": "a"}]}, "a name and an in"),
        ("get", {"parameters": [{"name": "a b", "in": "header", "required": True}]}, "Correct the name"),
        ("get", {"parameters": [query("a", array(TEXT), style="matrix")]}, "Change it to form"),
    ],
)
def test_a_skip_says_what_to_do(method, operation, advice):
    with pytest.raises(UnsupportedOperation, match=advice):
        converted(document_of(operation, method=method), "https://shop.example/v1")


def test_a_connection_stands_for_only_one_of_the_servers():
    main, uploads = {"url": "https://shop.example"}, {"url": "https://uploads.example"}
    with pytest.raises(UnsupportedOperation, match="a connection to https://uploads"):
        converted(document_of({"servers": [uploads]}, servers=[main, uploads]))


def test_a_placeholder_for_several_steps_has_a_note():
    [note] = converted(document_of({}, "/files/{key+}")).notes
    assert "%2F" in note


def test_importing_again_follows_a_query_in_the_path_and_keeps_the_rest(api, upstream):
    connection, prefix = api.connection("http", upstream.url), unique("t")

    def import_version(number):
        document = document_of({"operationId": "a"}, f"/a?version={number}", "get")
        return published(api, upstream.url, document, prefix, connection)["a"].name

    name = import_version(1)
    tool = api.get(f"tools/{name}").body
    tool["spec"]["query"]["shop"] = "north"
    api.put(f"tools/{name}", tool).expect(200)
    api.call(import_version(2)).expect(200)
    assert upstream.requests[0].target == "/a?version=2&shop=north"


def paged(*headers):
    responses = {
        "200": {"$ref": "#/components/responses/Page"},
        "201": ref("Gone"),
        "404": {"headers": {"X-Next": {}}},
    }
    components = {"responses": {"Page": {"headers": {name: {} for name in headers}}}}
    return document_of({"responses": responses}, method="get", components=components)


def test_only_paging_headers_are_offered():
    paging = ["Link", "X-Next-Page", "X-Total-Count", "x-ms-continuation", "X-WP-TotalPages"]
    document = paged("ETag", "X-RateLimit-Total", "Set-Cookie", "X-Homepage", *paging)
    assert converted(document).definition["spec"]["reply_headers"] == paging


@pytest.mark.parametrize(("first", "again"), [(["Link"], []), ([], ["Link"])])
def test_only_a_new_tool_gets_its_paging_header(api, upstream, first, again):
    connection, prefix = api.connection("http", upstream.url), unique("t")
    for headers in (first, again):
        [operation] = published(api, upstream.url, paged(*headers), prefix, connection).values()
    link = '</a?page=2>; rel="next"'
    upstream.answers(reply(body=[1], Link=link))
    assert api.call(operation.name).result == ({"body": [1], "headers": {"Link": link}} if first else [1])


def test_an_object_is_not_sent_as_a_json_patch(api, upstream):
    content = {
        name: {"schema": PAGE} for name in ("application/json-patch+json", "application/merge-patch+json")
    }
    request = sent(api, upstream, document_of({"requestBody": {"content": content}}), {"size": 1})
    assert request.headers["Content-Type"] == "application/merge-patch+json"


def test_a_form_keeps_the_style_of_each_field_when_a_name_is_taken(api, upstream):
    encoding = {"tags": {"style": "deepObject"}, "page": {"contentType": "application/json"}}
    form = body(record(id=TEXT, tags=array(TEXT), page=PAGE), FORM, encoding=encoding)
    document = document_of({"parameters": [ID], "requestBody": form}, "/a/{id}")
    request = sent(api, upstream, document, {"id": "1", "id_2": "2", "tags": ["a"], "page": {"size": 1}})
    assert parse_qsl(request.body) == [("id", "2"), ("tags[0]", "a"), ("page", '{"size":1}')]


@pytest.mark.parametrize("scheme", [{"type": "oauth2"}, {"type": "apiKey", "in": "query", "name": "token"}])
def test_a_model_need_not_know_the_credential(scheme):
    operation = {"parameters": [query("token", TEXT, required=True)], "security": [{"main": []}]}
    document = document_of(operation, components={"securitySchemes": {"main": scheme}})
    parameters = converted(document).definition["parameters"]
    assert parameters["required"] == []
    assert parameters["properties"]["token"]["writeOnly"] is True


def swagger(*parameters, **operation):
    return {
        "swagger": "2.0",
        "host": "depot.example",
        "basePath": "/api",
        "paths": {
            "/a": {
                "parameters": [{"$ref": "#/parameters/Shared"}],
                "post": operation | {"parameters": list(parameters)},
            }
        },
        "parameters": {"Shared": {"name": "X-Depot", "in": "header", "type": "integer"}},
        "definitions": {"Crate": record("kg", kg=INTEGER)},
    }


def test_a_swagger_body(api, upstream):
    document = swagger({"name": "crate", "in": "body", "schema": {"$ref": "#/definitions/Crate"}})
    request = sent(api, upstream, document, {"kg": 2, "X_Depot": 4})
    assert request.target == "/api/a"
    assert request.headers["X-Depot"] == "4"
    assert json.loads(request.body) == {"kg": 2}


@pytest.mark.parametrize("location", ["query", "formData"])
@pytest.mark.parametrize(
    ("more", "value", "values"),
    [
        ({}, [1, 2], ["1,2"]),
        ({"collectionFormat": "multi"}, [1, 2], ["1", "2"]),
        ({"collectionFormat": "ssv"}, [1, 2], ["1 2"]),
        ({"collectionFormat": "pipes"}, [1, 2], ["1|2"]),
        ({"collectionFormat": "tsv"}, "1\t2", ["1\t2"]),
    ],
)
def test_swagger_lists(api, upstream, location, more, value, values):
    document = swagger({"name": "lot", "in": location, "required": True} | array(INTEGER) | more)
    request = sent(api, upstream, document, {"lot": value})
    assert (request.query if location == "query" else parse_qsl(request.body)) == [
        ("lot", each) for each in values
    ]


def test_a_swagger_form_does_without_an_optional_file():
    fields = [
        {"name": "text", "in": "formData", "type": "string"},
        {"name": "file", "in": "formData", "type": "file"},
    ]
    definition, notes = converted(swagger(*fields, consumes=[FORM]))
    assert list(definition["parameters"]["properties"]) == ["X_Depot", "text"]
    assert notes == [
        "Its optional file, file, is left out, because the operation does not consume multipart/form-data."
    ]
    spec = converted(swagger(*fields, consumes=[FORM, "multipart/form-data"])).definition["spec"]
    assert spec["body"] == "multipart"
    assert spec["arguments"]["file"] == {"in": "body", "file": True}


def payments():
    """Returns a document in the manner of Stripe's: closed forms, deepObject everywhere, and a body on a GET."""
    deep = {"style": "deepObject", "explode": True}
    unset = TEXT | {"enum": [""]}

    def form(**fields):
        encoding = {
            name: deep for name, schema in fields.items() if schema.get("type") in (None, "array", "object")
        }
        return body(record(**fields) | {"additionalProperties": False}, FORM, encoding=encoding) | {
            "required": False
        }

    metadata = {"anyOf": [{"type": "object", "additionalProperties": TEXT}, unset]}
    items = array(record(price=TEXT, quantity=INTEGER, tax_rates={"anyOf": [array(TEXT), unset]}))
    filters = [
        query("created", {"anyOf": [record(gte=INTEGER), INTEGER]}, **deep),
        query("expand", array(TEXT), **deep),
    ]
    create = form(
        customer=TEXT, items=items, metadata=metadata, expand=array(TEXT), off_session={"type": "boolean"}
    )
    paths = {
        "/v1/subscriptions": {
            "get": {"operationId": "list", "parameters": filters, "requestBody": form()},
            "post": {"operationId": "create", "requestBody": create},
        },
        "/v1/subscriptions/{id}": {
            "parameters": [ID],
            "post": {"operationId": "update", "requestBody": form(metadata=metadata)},
            "delete": {"operationId": "cancel", "requestBody": form()},
        },
    }
    return {"openapi": "3.0.0", "servers": [{"url": "https://pay.example/"}], "paths": paths}


@pytest.mark.parametrize(
    ("action", "path", "fields"),
    [
        ("list", {}, {"created": {"gte": 5}, "expand": ["data.customer"]}),
        ("list", {}, {"created": 5}),
        (
            "create",
            {},
            {
                "customer": "cus é&1",
                "items": [{"price": "p1", "quantity": 2, "tax_rates": ["a", "b"]}, {"tax_rates": ""}],
                "metadata": {"order id": "7"},
                "expand": ["customer"],
                "off_session": True,
            },
        ),
        ("update", {"id": "sub_1"}, {"metadata": ""}),
        ("cancel", {"id": "sub_1"}, {}),
    ],
)
def test_a_request_equals_that_of_the_stripe_sdk(api, upstream, action, path, fields):
    client = stripe.StripeClient("sk_test_1", base_addresses={"api": upstream.url})
    getattr(client.v1.subscriptions, action)(*path.values(), fields)
    api.call(published(api, upstream.url, payments())[action].name, path | fields).expect(200)
    theirs, ours = (
        (
            request.method,
            request.path,
            request.headers["Content-Type"],
            parse_qsl(urlsplit(request.target).query, keep_blank_values=True),
            sorted(parse_qsl(request.body, keep_blank_values=True)),
        )
        for request in upstream.requests
    )
    assert ours == theirs
