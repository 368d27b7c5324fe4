"""Other people's servers behind a real Toolcrib, each killed in the middle of a call."""

import json
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.mcp_servers import (
    Everything,
    connect,
    import_tools,
    stdio_servers,
    tool_on,
    unruly,
    write_servers_file,
)
from tests.servers import Site, children, running_process_ids
from tests.upstream import reply_when_set
from tests.waiting import wait_for

pytestmark = pytest.mark.slow
LONG = "trigger-long-running-operation"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    servers = stdio_servers() | {"stubborn": unruly("stubborn")}
    site = Site(folder, mcp_servers=write_servers_file(folder, servers))
    yield site.serve("--workers", "1")
    site.stop()


def stdio_process(gateway, word):
    """Returns the id of the server's child whose command holds this word."""
    listing = os.popen("ps -A -ww -o pid=,args=").read()
    own = {child for process in children(gateway.process.pid) for child in children(process)}
    [found] = [
        int(line.split()[0]) for line in listing.splitlines() if word in line and int(line.split()[0]) in own
    ]
    return found


@pytest.fixture(params=["streamableHttp", "sse", "stdio"])
def everything(request, gateway):
    """A connection to server-everything, and a function that kills the server and lets it come back."""
    if request.param == "stdio":
        yield (
            connect(gateway.admin, server="everything"),
            lambda: os.kill(stdio_process(gateway, "everything"), 9),
        )
        return
    server = Everything(request.param)
    yield connect(gateway.admin, server.url), lambda: (server.kill(), server.start())
    server.kill()


def test_server_everything(gateway, everything):
    api, (connection, kill) = gateway.admin, everything
    names = import_tools(api, connection)
    assert api.call(names["get-sum"], {"a": 2, "b": "3"}).result == "The sum of 2 and 3 is 5."
    assert "temperature" in api.call(names["get-structured-content"], {"location": "Chicago"}).result
    assert api.call(names["get-tiny-image"])["attachments"][0]["media_type"] == "image/png"
    assert api.call(names["get-resource-reference"])["attachments"][0]["uri"].startswith("demo://")
    assert api.call(names["get-resource-links"], {"count": 1}).result[1]["uri"].startswith("demo://")
    assert api.post(f"connections/{connection}/check")["changed"] == []

    with api.stream(names[LONG], {"duration": 30, "steps": 300}) as (_, events):
        assert next(events) == ("progress", {"progress": 1, "total": 300})
        kill()
        *_, (_, reply) = events
    assert reply["error"]["code"] == "outcome_unknown"
    assert api.call(names["echo"], {"message": "back"}).result == "Echo: back"


def test_a_stdio_server_from_pypi(gateway):
    api = gateway.admin
    names = import_tools(api, connect(api, server="time"), "convert_time")
    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "T21:00:00+09:00" in str(api.call(names["convert_time"], arguments).result)
    process = stdio_process(gateway, "mcp-server-time")
    os.kill(process, signal.SIGSTOP)
    threading.Timer(1, os.kill, [process, signal.SIGKILL]).start()
    assert api.call(names["convert_time"], arguments).refusal == (424, "outcome_unknown")
    assert "T21:00:00+09:00" in str(api.call(names["convert_time"], arguments).result)


def test_a_second_toolcrib(gateway, new_site, upstream):
    api, second, gate = gateway.admin, new_site.serve("--workers", "1"), threading.Event()
    upstream.answers(reply_when_set(gate))
    pay = second.admin.payment_tool(upstream)
    key = second.admin.user_of("add", pay).key
    connection = connect(api, f"{second.url}/mcp", secret_headers={"Authorization": f"Bearer {key}"})
    names = import_tools(api, connection, "add", pay, accept_read_only=True)
    assert api.call(names["add"], {"a": 2, "b": 3}).result == 5
    assert second.admin.rows("calls", tool="add")[0]["door"] == "mcp"
    with ThreadPoolExecutor() as threads:
        paying = threads.submit(api.call, names[pay], {"cents": 5}, {"Idempotency-Key": "pay"})
        wait_for(lambda: upstream.requests, "the payment")
        second.kill()
        gate.set()
    assert paying.result().refusal == (424, "outcome_unknown")
    assert api.call(names[pay], {"cents": 5}, {"Idempotency-Key": "pay"}).refusal == (424, "outcome_unknown")
    assert api.call(names["add"], {"a": 2, "b": 3}).refusal == (424, "unavailable")
    assert len(upstream.requests) == 1


def test_the_sdk_is_imported_only_once_an_mcp_server_is_asked(new_site, modern):
    """Its import would slow every start down and take memory, also where no MCP server is connected."""
    new_site.variables["PYTHONPROFILEIMPORTTIME"] = "1"
    server = new_site.serve("--workers", "1")
    api, sdk_import = server.admin, re.compile(r"(?m)^import time:.*\| +mcp$")
    assert api.call("add", {"a": 2, "b": 3}).result == 5
    api.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).expect(200)
    assert not sdk_import.search(server.log)

    modern.add_waiting()
    import_tools(api, connect(api, modern.url), "wait")
    assert sdk_import.search(server.log)


def test_a_cancellation_is_carried_to_the_process_that_runs_the_call(gateway, modern):
    modern.add_waiting()
    api, other = gateway.admin, gateway.site.serve("--workers", "1").admin
    name = tool_on(api, connect(api, modern.url), "wait")

    def send(to, session, **message):
        return to.post("/mcp", {"jsonrpc": "2.0", **message}, headers={"Mcp-Session-Id": session})

    with ThreadPoolExecutor() as threads:
        call = threads.submit(send, api, "one", id=1, method="tools/call", params={"name": name})
        wait_for(lambda: modern.calls, "the call")
        send(api, "another", method="notifications/cancelled", params={"requestId": 1}).expect(202)
        assert not modern.cancelled.wait(0.5)
        send(other, "one", method="notifications/cancelled", params={"requestId": 1}).expect(202)
        assert modern.cancelled.wait(20)
    assert "cancelled the request" in call.result()["result"]["content"][0]["text"]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_no_process_outlives_toolcrib(gateway, ending):
    server = gateway.site.serve("--workers", "1")
    api = server.admin
    processes = json.loads(api.call(tool_on(api, connect(api, server="stubborn"), "start_child")).result)
    assert running_process_ids() >= set(processes)
    getattr(server, ending)()
    wait_for(lambda: running_process_ids().isdisjoint(processes), "the processes to end", 20)


def test_an_unreadable_file_stops_the_start(gateway):
    started = gateway.site.command("serve", "--port", "0", mcp_servers=gateway.site.folder / "missing.json")
    assert "TOOLCRIB_MCP_SERVERS cannot be read" in started.stderr
