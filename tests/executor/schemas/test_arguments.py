"""Arguments as models really send them, and what they are told when one cannot be used."""

import json

import pytest

from tests.client import python_tool, unique

SHELF = "def shelf(code: str): return code"
PLAN = "def plan(n: int, rush: bool): return [n + 1, rush]"


def by_schema(api, properties, **keywords):
    schema = {"type": "object", "properties": properties, **keywords}
    return api.tool("def echo(**arguments): return arguments", parameters=schema)


@pytest.mark.parametrize(
    "body", [{"arguments": ""}, {"arguments": " "}, {"arguments": "null"}, {"arguments": None}, {}]
)
def test_empty_arguments_mean_none(api, body):
    assert api.post(f"tools/{api.tool('def ping(): return 1')}/invoke", body).result == 1
    refused = api.post(f"tools/{api.tool(SHELF)}/invoke", body)
    assert refused.refusal == (422, "invalid_input")
    assert refused.paths == ["code"]


def test_empty_body_means_no_arguments(api):
    assert api.post(f"tools/{api.tool('def ping(): return 1')}/invoke").result == 1


@pytest.mark.parametrize(
    ("sent", "repairs"),
    [
        ('{"code": "K4"}', 0),
        (json.dumps('{"code": "K4"}'), 1),
        ('```json\n{"code":"K4"}\n```', 1),
        ('```\r\n{"code":"K4"}\r\n```\n', 1),
        (json.dumps('```JSON\n{"code":"K4"}\n```'), 2),
    ],
)
def test_text_is_unwrapped_and_each_repair_is_recorded(api, sent, repairs):
    answer = api.run(SHELF, sent)
    assert answer.result == "K4"
    assert len(api.record(answer)["repairs"]) == repairs


def test_unwrapping_is_bounded(api):
    sent = {"code": "K4"}
    for _ in range(8):
        sent = json.dumps(sent)
    assert api.run(SHELF, sent).refusal == (422, "invalid_input")


@pytest.mark.parametrize("sent", ["[1]", [1], 5, True, '"text"'])
def test_arguments_must_be_an_object(api, sent):
    answer = api.run(SHELF, sent)
    assert answer.refusal == (422, "invalid_input")
    assert "object" in answer.error["message"]


def test_cut_off_text_is_bad_json_and_nothing_runs(api):
    answer = api.run("def shelf(code: str = ''): print('ran')", '{"code":"K')
    assert answer.refusal == (400, "bad_json")
    record = api.record(answer)
    assert record["arguments"] == '{"code":"K'
    assert record["output"] is None


def test_lists_and_objects_sent_as_text(api):
    name = api.tool(
        "def total(weights: Optional[list[int]] = None, by: dict[str, int] = {}): return [weights, by]"
    )
    answer = api.call(name, {"weights": '[4, "9"]', "by": '{"007": "1"}'})
    assert answer.result == [[4, 9], {"007": 1}]
    assert {repair["path"] for repair in api.record(answer)["repairs"]} == {
        "weights",
        "weights[1]",
        "by",
        "by.007",
    }
    assert api.call(name, {"weights": "[4,"}).paths == ["weights"]


def test_scalars_sent_as_text(api):
    name = api.tool(PLAN)
    assert api.call(name, {"n": "7", "rush": "false"}).result == [8, False]
    assert api.call(name, {"n": 7.0, "rush": "True"}).result == [8, True]
    for n in ("7.5", 7.5, True, "true", "", "0x10", "1_000", "٧", "1e3", [7]):
        assert api.call(name, {"n": n, "rush": True}).paths == ["n"], n
    for rush in (1, "1", "yes", ""):
        assert api.call(name, {"n": 1, "rush": rush}).paths == ["rush"], rush


def test_what_the_schema_accepts_is_never_changed(api):
    name = api.tool("def keep(text: str, either: int | str, free, n: int): return [text, either, free]")
    answer = api.call(name, {"text": "[1]", "either": "7", "free": "null", "n": "1"})
    assert answer.result == ["[1]", "7", "null"]
    assert [repair["path"] for repair in api.record(answer)["repairs"]] == ["n"]


def test_a_number_is_not_made_into_text(api):
    assert api.run(SHELF, {"code": 1.10}).paths == ["code"]


def test_null_means_omitted_unless_nullable(api):
    name = api.tool("def page(q: str, size: int = 20, cap: Optional[int] = 5): return [size, cap]")
    assert api.call(name, {"q": "x", "size": None, "cap": None}).result == [20, None]
    assert api.call(name, {"q": None}).error["details"] == [
        {"path": "q", "message": "Must be a string, not null."}
    ]


def test_repair_follows_references_and_alternatives(api):
    shapes = [
        {"properties": {"kind": {"const": kind}, size: {"type": "number"}}, "required": ["kind", size]}
        for kind, size in (("circle", "radius"), ("square", "side"))
    ]
    properties = {"shape": {"oneOf": shapes}, "n": {"anyOf": [{"$ref": "#/$defs/n"}, {"type": "null"}]}}
    name = by_schema(api, properties, **{"$defs": {"n": {"enum": [1, 2]}}})
    sent = {"shape": {"kind": "square", "side": "2.5"}, "n": "2"}
    assert api.call(name, sent).result == {"shape": {"kind": "square", "side": 2.5}, "n": 2}
    assert api.call(name, {"shape": {"kind": "circle"}}).paths == ["shape.radius"]


def test_strict_arguments_turns_repair_off(api):
    name = api.tool(PLAN, strict_arguments=True)
    assert api.call(name, '{"n": 7, "rush": false}').result == [8, False]
    assert api.call(name, {"n": "7", "rush": "false"}).paths == ["n", "rush"]
    assert api.call(name, '```\n{"n": 7, "rush": false}\n```').refusal == (400, "bad_json")


def test_every_bad_argument_is_told_at_once_with_its_remedy(api):
    code = '''
        from datetime import date
        def book(size: Literal["s", "l"], seats: Annotated[int, {"minimum": 1}], day: date, city: str):
            """Book.

            Args:
                city: Where to go.
            """
    '''
    answer = api.run(code, {"size": "m", "seats": 0, "day": "tomorrow", "citty": "Oslo"})
    assert answer.error["retry"] is False
    assert answer.error["fault"] == "caller"
    assert {detail["path"]: detail["message"] for detail in answer.error["details"]} == {
        "size": 'Must be one of "s", "l", not the string "m".',
        "seats": "Must be at least 1, not 0.",
        "day": 'Must be a valid date, such as 2030-01-31; got the string "tomorrow".',
        "city": "Required, but missing. Send a string. (Where to go.)",
        "citty": "Unknown name. Did you mean city?",
    }
    assert all(detail["message"] in answer.error["message"] for detail in answer.error["details"])


def test_arguments_outside_their_envelope_are_pointed_out(api):
    answer = api.post("tools/add/invoke", {"a": 1, "b": 2})
    assert answer.paths == ["a", "b"]
    assert '{"arguments"' in answer.error["message"]


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-1e999", "9" * 5000])
def test_numbers_that_cannot_be_used(api, number):
    answer = api.post("tools/add/invoke", content=f'{{"arguments": {{"a": {number}, "b": 1}}}}')
    assert answer.refusal == (422, "invalid_input")
    assert answer.paths == ["a"]
    assert api.get(f"calls/{answer['call_id']}").status == 200


def test_a_pattern_cannot_hang_the_server(api):
    name = by_schema(api, {"t": {"type": "string", "pattern": "^(?=a)(a+)+\\1$"}})
    assert api.call(name, {"t": "aa"}).result == {"t": "aa"}
    assert api.call(name, {"t": "a" * 60 + "!"}).paths == ["t"]


def test_a_flood_of_problems_is_summarised(api):
    name = api.tool("def total(values: list[int]): return sum(values)")
    assert len(api.call(name, {"values": ["x"] * 5000}).error["details"]) == 101
    assert api.call(name, {"values": [1] * 100_000 + ["x"]}).paths == ["values[100000]"]


def test_request_limits(server):
    admin = server.admin  # The in-process server does not read chunked bodies.
    name = admin.tool("def size(value): return len(value)")
    assert admin.call(name, {"value": "x" * 1_000_000}).result == 1_000_000
    big = json.dumps({"arguments": {"value": "x" * 3_000_000}}).encode()
    for content in (big, iter([big]), '{"arguments": {"value": ' + "[" * 70 + "]" * 70 + "}}", "[" * 100_000):
        answer = admin.post(f"tools/{name}/invoke", content=content)
        assert answer.refusal == (413, "too_large")
        assert admin.record(answer)["outcome"] == "too_large"


def test_bodies_as_clients_send_them(default_server):
    api = default_server.admin  # The in-process server does not read chunked bodies.
    body = b'{"arguments":\r\n {"a": 2, "b": 3}}\r\n'
    for content in (b"\xef\xbb\xbf" + body, iter([body[:9], body[9:]])):
        assert api.post("tools/add/invoke", content=content).result == 5
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.post("tools/add/invoke", content=body, headers=form).result == 5
    assert "UTF-8" in api.post("tools/add/invoke", content=body.decode().encode("utf-16")).error["message"]


def test_bound_arguments_come_from_the_context(api):
    role = api.role()
    name = unique("orders")
    code = "def orders(customer: str, limit: int = 3): return [customer, limit]"
    api.put(f"tools/{name}", python_tool(code, bind={"customer": "user_id"}, roles=[role])).expect(201)
    app = api.caller(role)
    assert "customer" not in json.dumps(app.get(f"tools/{name}").body)
    assert app.call(name, user_id="ada").result == ["ada", 3]
    assert app.call(name, user_id="zoë").result == ["zoë", 3]
    assert app.call(name, headers={"Toolcrib-User": "bob"}).result == ["bob", 3]
    assert app.call(name, {"customer": "bob"}, user_id="ada").paths == ["customer"]
    missing = app.call(name)
    assert missing.paths == ["customer"]
    assert "Toolcrib-User" in missing.error["message"]
    assert app.call(name, user_id="ada", headers={"Toolcrib-User": "bob"}).paths == ["user_id"]

    fixed = api.caller(role, user_id="ada")
    assert fixed.call(name).result == ["ada", 3]
    assert fixed.call(name, user_id="bob").refusal == (403, "forbidden")


def test_a_user_header_that_is_not_ascii_is_explained(default_server, api):
    """This needs a real server, since it is granian that blanks such a header."""
    name = api.tool("def orders(customer: str): return customer", bind={"customer": "user_id"})
    answer = api.user_of(name).call(name, headers={"Toolcrib-User": "zoë".encode()})
    assert "not ASCII" in answer.error["message"]


def test_dry_run_checks_without_running(api):
    name = api.tool("def fail(n: int): return n / 0")
    answer = api.call(name, {"n": "1"}, dry_run=True)
    assert answer["ok"] is True
    assert answer["repairs"][0]["path"] == "n"
    assert api.record(answer)["outcome"] == "dry_run"
    assert api.call(name, {}, dry_run=True).paths == ["n"]
