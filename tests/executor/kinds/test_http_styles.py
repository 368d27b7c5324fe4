"""How an HTTP tool writes its arguments into a path, query, header, cookie or form."""

from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
import stripe
from hypothesis import given
from hypothesis import strategies as st

from executor.core.errors import Failure
from executor.kinds.http_requests import HttpSpec, build_request
from executor.schemas.outline import Outline

LIST = ["blue", "black"]
OBJECT = {"R": 100, "G": 200}

ANY = Outline.of({})


def built(value, placement, **spec):
    path = "/{color}" if placement.get("in") == "path" else "/"
    return build_request(
        HttpSpec("c", path, arguments={"color": placement}, **spec), {"color": value}, {}, ANY
    )


def placed(location, style, explode):
    written = {"in": location, "style": style, "explode": explode}
    return {name: value for name, value in written.items() if value is not None}


@pytest.mark.parametrize(
    ("style", "explode", "value", "query"),
    [
        ("form", False, "", "color="),
        ("form", False, LIST, "color=blue,black"),
        ("form", False, OBJECT, "color=R,100,G,200"),
        ("form", True, LIST, "color=blue&color=black"),
        ("form", None, OBJECT, "R=100&G=200"),
        ("spaceDelimited", None, LIST, "color=blue%20black"),
        ("spaceDelimited", False, OBJECT, "color=R%20100%20G%20200"),
        ("pipeDelimited", False, LIST, "color=blue%7Cblack"),
        ("pipeDelimited", True, ["a|b", "c"], "color=a%7Cb&color=c"),
        ("deepObject", True, OBJECT, "color%5BR%5D=100&color%5BG%5D=200"),
        ("deepObject", False, LIST, "color%5B0%5D=blue&color%5B1%5D=black"),
        ("json", None, {"a": [None]}, "color=%7B%22a%22%3A%5Bnull%5D%7D"),
        ("form", False, ["a,b", "c"], "color=a%2Cb,c"),
        ("form", False, {"a,b": "c&d=e"}, "color=a%2Cb,c%26d%3De"),
        ("form", True, ["a,b", "+ #"], "color=a%2Cb&color=%2B%20%23"),
        ("form", False, [True, None, 1e-7], "color=true,0.0000001"),
        ("form", False, {"a": None, "b": False}, "color=b,false"),
        ("form", True, [{"a": 1}], "color=%7B%22a%22%3A1%7D"),
        ("form", True, {"a": {"b": 1}, "c": [1, 2]}, "a%5Bb%5D=1&c=1&c=2"),
        (None, None, "id,name", "color=id,name"),
        (None, None, LIST, "color=blue&color=black"),
        (None, None, {"ids": [1, 2]}, "color%5Bids%5D=1&color%5Bids%5D=2"),
        (None, None, [{"a": [1]}], "color%5B0%5D%5Ba%5D%5B0%5D=1"),
    ],
)
def test_a_query_parameter(style, explode, value, query):
    assert built(value, placed("query", style, explode)).query == query


@pytest.mark.parametrize(
    ("style", "explode", "value", "path"),
    [
        (None, None, ["a,b", "c/d"], "/a%2Cb,c%2Fd"),
        ("simple", False, OBJECT, "/R,100,G,200"),
        ("simple", True, OBJECT, "/R=100,G=200"),
        ("simple", True, {"a=b": True}, "/a%3Db=true"),
        ("label", False, "blue", "/.blue"),
        ("label", True, 1.5, "/.1.5"),
        ("label", False, LIST, "/.blue,black"),
        ("label", True, LIST, "/.blue.black"),
        ("label", False, OBJECT, "/.R,100,G,200"),
        ("label", True, OBJECT, "/.R=100.G=200"),
        ("matrix", False, "a;b", "/;color=a%3Bb"),
        ("matrix", False, LIST, "/;color=blue,black"),
        ("matrix", True, LIST, "/;color=blue;color=black"),
        ("matrix", False, OBJECT, "/;color=R,100,G,200"),
        ("matrix", True, OBJECT, "/;R=100;G=200"),
        ("json", None, [1, 2], "/%5B1%2C2%5D"),
    ],
)
def test_a_path_parameter(style, explode, value, path):
    request = built(value, placed("path", style, explode))
    assert request.path == path
    assert request.query == ""


@pytest.mark.parametrize(
    ("style", "explode", "value", "text"),
    [
        (None, None, "a, b", "a, b"),
        (None, None, False, "false"),
        ("simple", False, [1, None, 2], "1,2"),
        ("simple", False, OBJECT, "R,100,G,200"),
        ("simple", True, OBJECT, "R=100,G=200"),
        ("json", None, OBJECT, '{"R":100,"G":200}'),
    ],
)
def test_a_header(style, explode, value, text):
    assert built(value, placed("header", style, explode)).headers == {"color": text}


@pytest.mark.parametrize("value", [None, [], {}, [None], {"a": None}])
@pytest.mark.parametrize("explode", [None, False, True])
def test_an_empty_value_is_left_out(value, explode):
    assert built(value, placed("query", None, explode)).query == ""
    assert built(value, placed("header", None, explode)).headers == {}
    assert built(value, placed("cookie", None, explode)).cookies == ""
    assert built(value, placed("body", None, explode), body="form").body == b""


@pytest.mark.parametrize(
    ("placement", "value", "words"),
    [
        (placed("query", "pipeDelimited", None), ["a|b"], "may hold '|'"),
        (placed("body", "spaceDelimited", None), ["a b"], "may hold ' '"),
        (placed("whole_body", "spaceDelimited", None), {"x": ["a b"]}, "may hold ' '"),
        (placed("whole_body", None, None), "a=1", "Must be an object"),
        (placed("header", None, None), ["a,b", "c"], "may hold ','"),
        (placed("path", "label", True), [1.5, 2], "may hold '.'"),
        (placed("path", "label", None), ".", "cannot be empty, . or .."),
        (placed("path", "matrix", None), [], "cannot be empty"),
    ],
)
def test_a_value_that_would_be_misread_is_refused(placement, value, words):
    with pytest.raises(Failure) as refused:
        built(value, placement, body="form")
    assert refused.value.code == "invalid_input"
    assert words in refused.value.details[0]["message"]
    assert refused.value.details[0]["path"] == "color"


@given(st.lists(st.text() | st.text(",&=%+ "), min_size=1))
def test_any_list_can_be_split_again(items):
    query = built(items, placed("query", "form", False)).query
    assert [unquote(item) for item in query.removeprefix("color=").split(",")] == items


def test_a_saved_test_sees_one_spelling_of_a_list():
    assert built(["a b", "c"], placed("query", "form", False)).described()["query"] == "color=a+b%2Cc"
    form = built(["a b", "c"], placed("body", "form", False), body="form")
    assert form.body == b"color=a+b,c"
    assert form.described()["body"] == "color=a+b%2Cc"


@pytest.mark.parametrize("other", [{"size": 2}, {"box": {"size": 2}}])
def test_an_exploded_key_does_not_silently_replace_another_argument(other):
    spec = HttpSpec("c", "/", arguments={"page": {"style": "form"}, "box": {"style": "form"}})
    with pytest.raises(Failure, match="would both be sent as size"):
        build_request(spec, {"page": {"size": 1}} | other, {}, ANY)


def test_an_exploded_key_gives_way_to_a_bound_argument():
    spec = HttpSpec("c", "/", arguments={"page": {"style": "form"}})
    assert (
        build_request(spec, {"page": {"who": "x"}, "who": "ada"}, {"who": "user_id"}, ANY).query == "who=ada"
    )


def test_a_whole_form_cannot_add_to_a_bound_field():
    spec = HttpSpec("c", "/", "POST", {"form": {"in": "whole_body"}}, "form")
    request = build_request(
        spec, {"form": {"who": {"ne": "x"}, "a": 1}, "who": "ada"}, {"who": "user_id"}, ANY
    )
    assert request.body == b"a=1&who=ada"


NESTED = {
    "lines": [{"sku": "A&B", "qty": 2, "taxes": ["t,1", "t 2"]}, {"sku": "é", "gift": True, "note": None}],
    "expand": ["customer"],
    "grid": [[1, 2], [0.00001]],
    "metadata": {"a b": "", "none": [], "deep": {"on": False}},
    "name": "x, y",
}


@pytest.mark.parametrize(("method", "whole"), [("GET", False), ("POST", False), ("POST", True)])
def test_a_deep_object_is_sent_as_the_stripe_sdk_sends_it(api, upstream, method, whole):
    client = stripe.StripeClient("sk_test_1", base_addresses={"api": upstream.url})
    client.raw_request(method.lower(), "/v1/orders", **NESTED)
    spec = {"connection": api.connection("http", upstream.url), "method": method, "path": "/v1/orders"}
    spec |= {"body": "form"} if method == "POST" else {}
    if whole:
        spec["arguments"] = {"form": {"in": "whole_body", "style": "deepObject"}}
        arguments = {"form": NESTED}
    else:
        spec["arguments"] = {name: {"style": "deepObject"} for name in NESTED}
        arguments = NESTED
    api.call(api.define("http", spec)["name"], arguments).expect(200)
    theirs, ours = (
        parse_qsl(request.body or urlsplit(request.target).query, keep_blank_values=True)
        for request in upstream.requests
    )
    assert ("lines[0][taxes][1]", "t 2") in ours
    assert sorted(ours) == sorted(theirs)


def test_stored_code_sends_nested_values_under_their_names(api, upstream):
    connection = api.connection("http", upstream.url)
    values = {"lines": [{"sku": "A"}], "ids": [1, 2]}
    code = f"def f(c: Context): c.http('{connection}', 'POST', '/', query={values}, form={values}, headers={{'X-No': None}})"
    api.call(api.define("python", {"code": code, "connections": [connection]})["name"]).expect(200)
    [request] = upstream.requests
    assert request.query == [("lines[0][sku]", "A"), ("ids", "1"), ("ids", "2")]
    assert parse_qsl(request.body) == request.query
    assert "X-No" not in request.headers


def test_cookies_join_those_of_the_connection_and_cannot_replace_them(api, upstream):
    connection = api.connection("http", upstream.url, secret_headers={"Cookie": "session=s3cr3t-value"})
    arguments = {name: {"in": "cookie", "explode": False} for name in ("theme", "ids", "session")}
    name = api.define("http", {"connection": connection, "path": "/", "arguments": arguments})["name"]
    api.call(name, {"theme": "a; b=c", "ids": [1, 2], "session": "mine"}).expect(200)
    assert upstream.requests[0].headers.get_all("Cookie") == [
        "session=s3cr3t-value; theme=a%3B%20b%3Dc; ids=1,2"
    ]


@pytest.mark.parametrize(
    "placement", [{"in": "path"}, {"in": "query", "style": "matrix"}, {"in": "header", "style": "label"}]
)
def test_a_placement_that_cannot_work_is_refused_when_saved(api, upstream, placement):
    spec = {"connection": api.connection("http", upstream.url), "path": "/", "arguments": {"a": placement}}
    assert api.define("http", spec).paths == ["spec.arguments.a"]
