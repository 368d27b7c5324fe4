"""One record for each call, whatever became of it."""

import contextlib
import hashlib
import json
import sqlite3
from datetime import UTC, datetime

import pytest

from tests.client import unique

SECRET = "hunter2/&é"
LOG_IN = """
    Secret = Annotated[str, {"writeOnly": True}]
    class Card(TypedDict):
        label: str
        number: Secret
    def log_in(user: str, password: Secret, cards: list[Card] = [], fail: bool = False):
        print("using", repr(password))
        if fail:
            raise ValueError(f"bad password {password}")
        return {"echo": f"<{password}>"}
"""


def test_what_a_record_holds(admin):
    role = admin.role()
    name = admin.tool("def double(n: int): return n * 2", roles=[role])
    app = admin.caller(role)
    began = datetime.now(UTC)
    answer = app.call(name, {"n": "4"}, user_id="ada", session_id="s1", headers={"X-Request-ID": unique("r")})
    record = admin.record(answer)
    assert began <= datetime.fromisoformat(record.pop("started_at")) <= datetime.now(UTC)
    assert record.pop("key_id") in app.key
    assert (
        record.items()
        >= {
            "id": answer["call_id"],
            "door": "rest",
            "tool": name,
            "version": 1,
            "caller": app.name,
            "user_id": "ada",
            "session_id": "s1",
            "request_id": answer.headers["X-Request-ID"],
            "arguments": {"n": 4},
            "repairs": [{"path": "n", "repair": "Read text as JSON of type integer."}],
            "outcome": "ok",
            "result": 8,
            "error": None,
            "cached": False,
            "duration_ms": answer["duration_ms"],
        }.items()
    )


def test_refusals_leave_one_record_each_and_can_be_filtered(admin):
    role = admin.role()
    name = admin.tool("def f(n: int): return 1 / n", roles=[role], rate_limit="4/hour")
    app = admin.caller(role)
    answers = [app.call(name, {"n": 1}), app.call(name, {"n": 0}), app.call(name)]
    middle = datetime.now(UTC).isoformat()
    answers += [app.post(f"tools/{name}/invoke", content="{oops"), app.call(name), app.call("nowhere")]
    outcomes = ["ok", "tool_error", "invalid_input", "bad_json", "rate_limited", "unknown_tool"]
    records = admin.rows("calls", caller=app.name)[::-1]
    assert [(r["id"], r["outcome"]) for r in records] == list(
        zip([a["call_id"] for a in answers], outcomes, strict=True)
    )
    assert [r["error"] for r in records[1:]] == [answer.error for answer in answers[1:]]

    def found(**filters):
        return [record["outcome"] for record in admin.rows("calls", caller=app.name, **filters)][::-1]

    assert found(until=middle) == outcomes[:3]
    assert found(since=middle) == outcomes[3:]
    assert found(outcome="bad_json") == ["bad_json"]
    assert found(outcome="error") == outcomes[1:]
    assert found(tool=name) == outcomes[:5]
    assert found(since="2001-01-01") == outcomes
    assert admin.get("calls", since="yesterday", tool="\0").paths == ["tool", "since"]
    page = admin.get("calls", caller=app.name, limit=4)
    assert [r["outcome"] for r in page["results"] + admin.get(page["next"])["results"]] == outcomes[::-1]


def test_nul_and_surrogates(admin):
    name = admin.tool("def echo(t: str): print(t); return {t: t}")

    def send(text, tool=name):
        return admin.post(f"tools/{tool}/invoke", content=f'{{"arguments": {{"t": "{text}"}}}}')

    nul, half, plain, nameless = send("a\\u0000b"), send("x\\ud83d"), send("\\\\u0000"), send("", "no%00such")
    assert nul.result == {"a\0b": "a\0b"}
    assert admin.record(nul)["result"] == {"a\0b": "a\0b"}
    assert half.refusal == (422, "invalid_input")
    assert "\\ud83d" in admin.record(half)["arguments"]
    assert plain.result == {"\\u0000": "\\u0000"}
    assert admin.record(plain)["result"] == {"\\u0000": "\\u0000"}
    assert nameless.status == 404
    assert admin.record(nameless)["tool"] == "no\\u0000such"
    assert len(admin.rows("calls", tool=name)) == 3
    assert admin.call(name, {"t": ""}, user_id="a\0").paths == ["user_id"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"user": "ada", "password": SECRET},
        {"user": "ada", "password": SECRET, "fail": True},
        {"user": "ada", "password": "other", "cards": [{"label": "a", "number": SECRET}]},
        {"user": "ada", "password": "other", "cards": json.dumps([{"label": "a", "number": SECRET}])},
        {
            "user": "ada",
            "password": "other",
            "cards": json.dumps([{"number": SECRET, "label": "a" * 99}])[:-1],
        },
        {"user": "ada", "passwrod": SECRET},
        {"user": "ada", "password": [SECRET]},
        json.dumps({"user": "ada", "password": SECRET}),
        json.dumps({"user": "ada", "password": SECRET})[:-1],
    ],
)
def test_write_only_arguments_reach_no_record(default_server, api, arguments):
    name = api.tool(LOG_IN, unique("log_in"), rate_limit="3/hour")
    answers = [
        api.call(name, arguments),
        api.post(f"tools/{name}/invoke", {"user": "ada", "password": SECRET}),
        api.post(f"tools/{name}/invoke", content=json.dumps({"arguments": arguments})[:-1]),
        api.call(name, arguments),
        api.call(name + "x", arguments),
        api.caller().call(name, arguments),
    ]
    for answer in answers:
        record = json.dumps(api.record(answer))
        assert "hunter2" not in record, record
        assert "[masked]" in record, record
    assert "hunter2" not in default_server.log


def test_masking_keeps_the_rest_and_the_tool_gets_the_secret(admin):
    answer = admin.run(LOG_IN, {"user": "ada", "password": SECRET, "cards": [{"label": "a", "number": "1"}]})
    assert answer.result == {"echo": f"<{SECRET}>"}
    masked = {"user": "ada", "password": "[masked]", "cards": [{"label": "a", "number": "[masked]"}]}
    assert admin.record(answer)["arguments"] == masked


def test_large_values_are_cut_with_size_and_hash(admin):
    text = "é" * 100_000
    record = admin.record(admin.run("def echo(t: str): print(t); return t", {"t": text}))
    whole = f'"{text}"'.encode()
    assert record["result"]["bytes"] == len(whole)
    assert record["result"]["sha256"] == hashlib.sha256(whole).hexdigest()
    assert record["arguments"]["preview"].startswith('{"t":"ééé')
    assert "[cut: 200,001 bytes, sha256 " in record["output"]
    assert len(json.dumps(record, ensure_ascii=False)) < 40_000


def test_a_call_that_cannot_be_recorded_gives_no_result_and_writes_nothing(new_site):
    server = new_site.serve("--no-examples")
    api = server.admin
    read, write = (api.tool("def f(): return 1", effect=effect) for effect in ("read", "write"))
    with contextlib.closing(sqlite3.connect(new_site.data / "toolcrib.sqlite3")) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON registry_callrecord BEGIN SELECT RAISE(FAIL, 'x'); END"
        )
        assert api.call(write).refusal == (503, "unavailable")
        assert not server.sandbox_workers()
        assert api.call(read).refusal == (503, "unavailable")
        database.execute("DROP TRIGGER full")
    assert api.call(write).result == 1


def test_secrets_in_other_forms_and_places(api):
    token = "hunter2-" + "x" * 300
    code = "def f(token: Annotated[str, {'writeOnly': True}], how: str): return int(token) if how else [token.encode()]"
    name = api.tool(code, tests=[{"arguments": {"token": token, "how": ""}}])
    assert (
        "hunter2"
        not in json.dumps(api.record(api.call(name, {"token": token, "how": "int"})))
        + api.get("changes", subject=name).text
    )
    assert api.record(api.call(name, {"token": token, "how": ""}))["result"][0].startswith("[masked]")

    issued = api.run(
        "def f(): return {'key': 'hunter' + '2', 'n': 1}",
        returns={"properties": {"key": {"writeOnly": True}}},
    )
    assert issued.result["key"] == "hunter2"
    assert api.record(issued)["result"] == {"key": "[masked]", "n": 1}
    for schema in (
        {"properties": {"a": {}}, "patternProperties": {"^a": {"writeOnly": True}}},
        {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "properties": {"a": {"$ref": "#f"}},
            "definitions": {"f": {"$id": "#f", "writeOnly": True}},
        },
    ):
        answer = api.run("def f(**rest): pass", {"a": "hunter2"}, parameters={"type": "object", **schema})
        assert api.record(answer)["arguments"] == {"a": "[masked]"}
