"""${VARIABLE} and its forms in a definitions file."""

import json
from pathlib import Path
from random import Random

import pytest

from administration.import_export.files import bundle_of
from executor.core.errors import Failure
from tests.client import unique

ENVIRONMENT = {"KEY": "live", "EMPTY": "", "ODD": "p@ss/${KEY}"}


def read(**sections):
    return bundle_of({Path("a.json"): json.dumps(sections).encode()}, ENVIRONMENT)


def connection(kind="http", **fields):
    return read(connections=[{"name": "depot", "kind": kind, **fields}])["connections"][0]


def header(text):
    return connection(secret_headers={"X-Key": text})["secret_headers"]["X-Key"]


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        ("${KEY:-dev}", "live"),
        ("Bearer ${UNSET:-dev}", "Bearer dev"),
        ("${EMPTY:-dev}", "dev"),
        ("a${EMPTY-dev}", "a"),
        ("${UNSET-a:-b $c}", "a:-b $c"),
        ("a${UNSET:-}", "a"),
        ("${KEY:?Ask Ada.}", "live"),
        ("${ODD}", "p@ss/${KEY}"),
        ("$KEY {KEY}", "$KEY {KEY}"),
        ("${KEY}-${UNSET}", "***"),
    ],
)
def test_filled_as_a_shell_would(written, filled):
    assert header(written) == filled


@pytest.mark.parametrize(
    "written",
    [
        "${KEY:+a}",
        "${KEY:=a}",
        "${env:KEY}",
        "${ KEY }",
        "${{ secrets.KEY }}",
        "${}",
        "${KEY",
        "${A:-${KEY}}",
    ],
)
def test_another_form_is_refused_without_quoting_the_secret(written):
    with pytest.raises(Failure, match=r"a.json: connections.depot.secret_headers.X-Key: write") as raised:
        header(f"hunter2{written}")
    assert "hunter2" not in raised.value.message


def test_no_variable_is_ever_left_in_the_value():
    random = Random(0)
    for _ in range(500):
        text = "".join(random.choices(["${", "${KEY", "${UNSET", "}", ":", "-", "?", "a"], k=5))
        try:
            assert "${" not in header(text)
        except Failure as failure:
            assert failure.code == "invalid_definition"


def test_a_required_variable():
    with pytest.raises(Failure, match=r"set the environment variable EMPTY\. Ask Ada\."):
        header("${EMPTY:?Ask Ada.}")


@pytest.mark.parametrize(
    ("written", "filled", "reference"),
    [
        (
            "postgresql://a:${ODD:-x}@db/b",
            "postgresql://a:p%40ss%2F%24%7BKEY%7D@db/b",
            "postgresql://a:${ODD}@db/b",
        ),
        ("postgresql://a:${UNSET:-p%40}@db/b", "postgresql://a:p%40@db/b", "postgresql://a:${UNSET}@db/b"),
        (
            "postgresql://a:${UNSET}@${KEY:-db}/b",
            "postgresql://a:***@live/b",
            "postgresql://a:${UNSET}@${KEY}/b",
        ),
        ("${UNSET:-postgresql://a:dev@db/b}", "postgresql://a:dev@db/b", None),
    ],
)
def test_in_a_url(written, filled, reference):
    entry = connection("sql", url=written)
    assert entry["url"] == filled
    assert entry["references"].get("url") == reference


def test_a_field_that_is_no_secret_needs_a_value():
    assert connection("llm", model="${UNSET:-small}")["model"] == "small"
    with pytest.raises(Failure, match="model: set the environment variable UNSET"):
        connection("llm", model="${UNSET}")


def test_a_variable_in_a_tools_fixed_values_is_refused():
    with pytest.raises(Failure, match=r"tools\.a\.spec\.headers\.X-Key: .* secret_headers"):
        read(tools=[{"name": "a", "spec": {"headers": {"X-Key": "${KEY:-dev}"}}}])
    untouched = [{"name": "a", "spec": {"code": 'f"${KEY}"', "query": {"text": "Hi ${name}"}}}]
    assert read(tools=untouched) == {"tools": untouched}


def test_a_default_is_sent_upstream_and_survives_an_export_that_is_posted_back(api, upstream):
    name = unique("depot")
    entry = {"name": name, "kind": "http", "url": upstream.url, "allow_private": True}
    api.post(
        "apply", read(connections=[entry | {"secret_headers": {"X-Key": "${DEPOT_KEY:-dev-key}"}}])
    ).expect(200)
    [exported] = [entry for entry in api.get("export")["connections"] if entry["name"] == name]
    assert exported["secret_headers"] == {"X-Key": "${DEPOT_KEY}"}

    assert api.post("apply", {"connections": [exported]})["changes"] == []
    api.call(api.define("http", {"connection": name, "path": "/"})["name"]).expect(200)
    assert upstream.requests[0].headers["X-Key"] == "dev-key"
