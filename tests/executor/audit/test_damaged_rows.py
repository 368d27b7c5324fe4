"""A row of either log that was damaged in the database shows as unreadable, and the others open as ever."""

import contextlib
import csv
import io
import json

import pytest

from executor.audit import sealing
from executor.audit.verifying import verify
from executor.storage.group_commit import write
from tests.browsing import PageClient

CALLS = "registry_callrecord"
CHANGES = "registry_change"
JSON_COLUMNS = ("arguments", "repairs", "result", "error", "attempts", "exchanges", "output", "traceback")
# Each is an SQL expression.
NOT_JSON = {
    "bad syntax": "'{net: 5}'",
    "NaN": "'[NaN]'",
    "infinity": "'1e999'",
    "half a character": "'\"\\ud800\"'",
    "not UTF-8": "CAST(x'22ff22' AS TEXT)",
    "bytes": "x'00ff'",
    "deep": f"'{'[' * 900}{']' * 900}'",
}
DAMAGED_CALLS = [
    *[pytest.param(dict.fromkeys(JSON_COLUMNS, value), id=name) for name, value in NOT_JSON.items()],
    pytest.param(dict.fromkeys(set(JSON_COLUMNS) - {"arguments", "result"}, "'5'"), id="numbers"),
    pytest.param(
        {"attempts": "'[{}]'", "exchanges": "'[1]'", "error": """'{"approval_id": "/"}'"""}, id="shapes"
    ),
    pytest.param({"duration_ms": "'long'", "version": "x'ff'", "caller": NOT_JSON["not UTF-8"]}, id="types"),
    pytest.param({"started_at": "'2030-13-45 00:00:00'", "parent_id": "'a/b'"}, id="time and link"),
]


@pytest.fixture(scope="module")
def browser_of_admin(in_process_server):
    with contextlib.closing(PageClient(in_process_server, "admin")) as client:
        yield client


@pytest.fixture(scope="module")
def tool(in_process_server):
    """A tool with three calls in the log, and three changes."""
    api = in_process_server.admin
    name = api.tool("def f(net: int): return net")
    for net in range(3):
        api.call(name, {"net": net}).expect(200)
    for calls in (100, 200):
        api.patch(f"tools/{name}", {"rate_limit": f"{calls}/second"}).expect(200)
    sealing.seal_all()
    return name


@contextlib.contextmanager
def damaged(table, row_id, values):
    sealing.seal_all()  # The chain would pass over a damaged row, which would look inserted once it is mended.
    write(f"CREATE TABLE undamaged AS SELECT * FROM {table} WHERE id = '{row_id}'")
    try:
        assignments = ", ".join(f'"{name}" = {value}' for name, value in values.items())
        write(f"UPDATE {table} SET {assignments} WHERE id = ?", row_id)
        yield
    finally:
        write(f"INSERT OR REPLACE INTO {table} SELECT * FROM undamaged")
        write("DROP TABLE undamaged")


def text_of(browser, address):
    response = browser.get(address)
    assert response.status_code == 200, address
    return response.text


def unreadable_fields(documents):
    """Maps the id of each damaged row to the names of its unreadable fields."""
    return {str(each["id"]): set(each["unreadable"]) for each in documents if each.get("unreadable")}


def exported(browser, address):
    """Returns the rows of an export as JSON Lines, and then those of the same export as CSV."""
    lines = text_of(browser, f"{address}&format=jsonl").splitlines()
    rows = csv.DictReader(io.StringIO(text_of(browser, f"{address}&format=csv").removeprefix("\ufeff")))
    from_csv = [row | {"unreadable": json.loads(row["unreadable"] or "{}")} for row in rows]
    return [json.loads(line) for line in lines], from_csv


@pytest.mark.parametrize("values", DAMAGED_CALLS)
def test_a_damaged_call_shows_as_unreadable(api, browser_of_admin, tool, values):
    call_id = api.rows("calls", tool=tool)[1]["id"]
    with damaged(CALLS, call_id, values):
        for documents in (
            api.rows("calls", tool=tool),
            *exported(browser_of_admin, f"/calls/export?tool={tool}"),
        ):
            assert len(documents) == 3
            assert unreadable_fields(documents) == {call_id: set(values)}
        assert set(api.get(f"calls/{call_id}")["unreadable"]) == set(values)
        for address in (f"/calls?tool={tool}", f"/calls/{call_id}", f"/tools/{tool}"):
            assert "unreadable" in text_of(browser_of_admin, address)
        shown_as_unreadable = text_of(browser_of_admin, f"/calls/{call_id}").count("This is unreadable.")
        assert shown_as_unreadable == len({"arguments", "result"} & set(values))
        assert api.post(f"calls/{call_id}/test").refusal == (409, "conflict")
        [finding] = verify(None, lambda count: None).findings
        assert call_id in finding


@pytest.mark.parametrize("value", [*NOT_JSON.values(), "'[1]'"], ids=[*NOT_JSON, "a list"])
def test_a_damaged_change_shows_as_unreadable(api, browser_of_admin, tool, value):
    number = api.rows("changes", subject=tool)[1]["id"]
    with damaged(CHANGES, number, {"before": value, "after": value}):
        exports = exported(browser_of_admin, f"/changes/export?subject={tool}")
        for documents in (api.rows("changes", subject=tool), *exports):
            assert len(documents) == 3
            assert unreadable_fields(documents) == {str(number): {"before", "after"}}
        assert "unreadable" in text_of(browser_of_admin, f"/changes/{number}")
        assert verify(None, lambda count: None).findings == [f"Change {number} was altered."]


@pytest.mark.parametrize("depth", [100, 199, 200, 300])
def test_no_caller_can_make_its_record_look_damaged(api, depth):
    name = api.tool("def f(net: int): return net")
    refused = api.call(name, {"net": json.loads("[" * depth + "]" * depth)})
    assert refused.error["code"] == "too_large"
    assert "unreadable" not in api.record(refused)


def test_a_damaged_call_is_left_out_of_the_check_for_breaking_changes(api):
    name = api.tool("def f(net: int): return net")
    first, _ = [api.call(name, {"net": net})["call_id"] for net in range(2)]
    with damaged(CALLS, first, {"arguments": NOT_JSON["bad syntax"]}):
        saved = api.save("def f(gross: int): return gross", name).expect(200)
    assert "The new schema would refuse 1 of the last 1 successful calls." in saved["warnings"]


def test_a_caller_does_not_see_the_damaged_text_of_a_field_that_is_hidden_from_it(api):
    name = api.tool("def f(): return 1")
    app = api.user_of(name)
    answer = app.call(name)
    with damaged(CALLS, answer["call_id"], {"traceback": "'line 1: the code'"}):
        assert "unreadable" not in app.record(answer)
        assert api.record(answer)["unreadable"] == {"traceback": "line 1: the code"}
