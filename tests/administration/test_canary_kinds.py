"""Canaries of SQL tools, workflows and MCP tools, and of calls that wait in the queue."""

import contextlib
import sqlite3
import threading

import pytest

from tests.administration.test_canaries import OLD, publish_canary, states, wait_for_rollback, with_canary
from tests.mcp_servers import SdkServer, connect, import_tools, text
from tests.upstream import reply_when_set
from tests.waiting import wait_for


@pytest.fixture
def remote():
    with SdkServer() as server:
        server.add("add")
        yield server


def start_canary(api, kind, old_spec, new_spec):
    name = api.define(kind, old_spec).expect(201)["name"]
    document = {"kind": kind, "description": "A tool.", "spec": new_spec}
    api.put(f"tools/{name}", document, draft="true").expect(200)
    publish_canary(api, name, 100).expect(200)
    return name


def check_rolls_back(api, name):
    assert api.record(api.call(name).expect(424))["version"] == 2
    for _ in range(7):
        api.call(name)
    wait_for_rollback(api, name)
    assert api.call(name).expect(200)["version"] == 1


def test_a_sql_canary_rolls_back(api, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("CREATE TABLE old (n); CREATE TABLE new (n)")
        connection = api.connection("sql", f"sqlite:///{tmp_path}/shop.db")
        old, new = ({"connection": connection, "query": f"SELECT n FROM {table}"} for table in ("old", "new"))
        name = start_canary(api, "sql", old, new)
        database.execute("DROP TABLE new")
    check_rolls_back(api, name)


def test_a_workflow_canary_rolls_back(api):
    good, broken = (api.tool(code, effect="read") for code in (OLD, "def main(): return 1 // 0"))
    check_rolls_back(api, start_canary(api, "workflow", *({"steps": [{"tool": t}]} for t in (good, broken))))


def test_an_mcp_canary_rolls_back(api, remote):
    remote.add("broken", lambda context, arguments: text("It broke.", isError=True))
    connection = connect(api, remote.url)
    specs = ({"connection": connection, "tool": tool} for tool in ("add", "broken"))
    check_rolls_back(api, start_canary(api, "mcp", *specs))


def test_a_servers_change_can_be_tried_as_a_canary_and_a_second_change_leaves_it_running(api, remote):
    connection = connect(api, remote.url)
    name = import_tools(api, connection)["add"]
    remote.add("add", description="Adds two numbers.")
    api.post(f"connections/{connection}/check").expect(200)
    publish_canary(api, name).expect(200)
    [changed] = api.post(f"connections/{connection}/check")["changed"]
    assert changed["draft_version"] == 2
    remote.add("add", description="Adds any numbers.")
    [changed] = api.post(f"connections/{connection}/check")["changed"]
    assert changed["draft_version"] == 3
    assert states(api, name) == {1: "published", 2: "canary", 3: "draft"}


def test_a_servers_change_does_not_bring_back_the_edits_of_a_stopped_canary(api, remote):
    connection = connect(api, remote.url)
    name = import_tools(api, connection)["add"]
    published = api.get(f"tools/{name}").body
    api.put(f"tools/{name}", published | {"timeout_seconds": 1}, draft="true").expect(200)
    publish_canary(api, name).expect(200)
    api.post(f"tools/{name}/rollback", {}).expect(200)
    for description in ("Adds two numbers.", "Adds any numbers."):
        remote.add("add", description=description)
        api.post(f"connections/{connection}/check").expect(200)
    completed = api.post(f"tools/{name}/publish", {}).expect(200)
    assert completed["description"] == "Adds any numbers."
    assert completed["timeout_seconds"] == published["timeout_seconds"]


def test_a_queued_call_does_not_run_a_canary_that_has_stopped(new_site, upstream):
    api = new_site.serve("--no-examples", long_call_threads=1).admin
    name, gate, key = with_canary(api, percent=100), threading.Event(), {"Idempotency-Key": "once"}
    upstream.answers(reply_when_set(gate))
    api.call_async(api.payment_tool(upstream), {"cents": 1}).expect(202)
    wait_for(lambda: upstream.requests, "the call that takes the only thread")
    queued = api.call_async(name, headers=key)
    api.post(f"tools/{name}/rollback", {}).expect(200)
    gate.set()
    assert api.wait_for_outcome(queued)["outcome"] == "conflict"
    assert api.wait_for_outcome(api.call_async(name, headers=key))["result"] == 1
