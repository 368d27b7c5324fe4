"""On macOS the server processes are spawned and not forked. These tests take that path on any system."""

import contextlib
import os
import signal
import sys

import httpx2
import pytest

from tests.servers import running_process_ids
from tests.waiting import wait_for

# The platform is faked only while `server` chooses, and after all that it imports has been loaded.
AS_ON_MACOS = """
import importlib, sys
from unittest import mock
from toolcrib import cli, server
with mock.patch.object(sys, "platform", "darwin"):
    importlib.reload(server)
cli.main()
"""
FUNCTION_TOOLS = """
import os
from toolcrib import tool

IMPORTED_BY = os.getpid()

@tool
def process_ids() -> list[int]:
    "Returns the process that runs this, and the one that imported it."
    return [os.getpid(), IMPORTED_BY]
"""


@pytest.fixture
def spawning_site(new_site):
    (new_site.folder / "functions.py").write_text(FUNCTION_TOOLS)
    new_site.settings["tool_modules"] = "functions"
    new_site.launcher = [sys.executable, "-c", AS_ON_MACOS]
    return new_site


def test_spawned_processes_serve_calls_and_stop_cleanly(spawning_site):
    server = spawning_site.serve("--workers", "2")
    running_in, imported_by = server.admin.call("process_ids").result
    assert running_in == imported_by
    answer = server.admin.call("add", {"a": 1, "b": 2})
    assert answer.result == 3
    assert 'toolcrib_calls_total{door="rest",outcome="ok",tool="add"} 1' in server.admin.get("/metrics").text

    descendants = server.descendants()
    server.stop()
    assert server.process.returncode == 0
    assert "Traceback" not in server.log
    assert answer["call_id"] in [event.get("call_id") for event in server.events]
    wait_for(lambda: not descendants & running_process_ids(), "every process to end")


def test_a_spawned_process_is_replaced_and_ends_with_the_main_one(spawning_site, postgres):
    spawning_site.settings["database_url"] = postgres.new_database()
    server = spawning_site.serve()
    first, _ = server.admin.call("process_ids").result
    os.kill(first, signal.SIGKILL)

    def replacement():
        with contextlib.suppress(httpx2.TransportError):
            return server.admin.call("process_ids").result[0]

    assert wait_for(replacement, "a new process") != first
    descendants = server.descendants()
    server.process.kill()
    wait_for(lambda: not descendants & running_process_ids(), "every process to end")
