"""Stdio servers: who may name one, what it is given, and how its process starts and ends."""

import contextlib
import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor.connections.mcp import servers_file, session
from executor.core.config import config
from registry.models import Connection, McpCheck
from tests.client import in_parallel, unique
from tests.mcp_servers import connect, tool_on, unruly, write_servers_file
from tests.servers import running_process_ids
from tests.waiting import wait_for


def ask(api, name, arguments=None):
    return json.loads(api.call(name, arguments).result)


def wait_until_gone(process_ids):
    wait_for(lambda: running_process_ids().isdisjoint(process_ids), "the processes to end", 20)


def test_a_server_gets_only_its_own_variables(api, operator, monkeypatch):
    monkeypatch.setenv("VAULT_VALUE", "from-the-environment")
    monkeypatch.setenv("TOOLCRIB_SECRET_KEY", "not for the server")
    variables = {"TZ": "Europe/Paris", "API_TOKEN": "${VAULT_VALUE}", "LEVEL": "${UNSET:-info}", "PORT": 80}
    operator(own=unruly("--password", "hunter2-long", "postgresql://ada:in-the-url@db/x", env=variables))
    seen = ask(api, tool_on(api, connect(api, server="own"), "about"))
    inherited = {
        "HOME",
        "LOGNAME",
        "PATH",
        "SHELL",
        "TERM",
        "USER",
        "LC_CTYPE",
    }  # Python sets the last itself.
    own = {name: value for name, value in seen["environment"].items() if name not in inherited}
    assert own == {"TZ": "Europe/Paris", "API_TOKEN": "[masked]", "LEVEL": "info", "PORT": "80"}
    assert seen["arguments"] == ["--password", "[masked]", "postgresql://ada:[masked]@db/x"]


def test_a_secret_within_an_argument_is_masked_and_a_setting_is_not(api, operator, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "from-the-environment")
    shown = {
        "API_KEY=for-docker": "API_KEY=[masked]",
        "--env=DB_PASSWORD=also-for-docker": "--env=DB_PASSWORD=[masked]",
        "Authorization: Bearer for-the-bridge": "Authorization: [masked]",
        "shop/${SHOP_TOKEN}": "shop/[masked]",
    }
    settings = ["--max-tokens", "4096", "--no-auth", "/srv/files", "TZ=Europe/Paris"]
    operator(own=unruly(*shown, *settings))
    seen = ask(api, tool_on(api, connect(api, server="own"), "about"))
    assert seen["arguments"] == [*shown.values(), *settings]


def test_one_process_serves_all_calls_and_stops_with_its_children_when_idle(api, operator):
    operator(own=unruly("stubborn"))
    connection = connect(api, server="own")
    about, start_child = (tool_on(api, connection, name) for name in ("about", "start_child"))
    assert len(set(in_parallel(6, lambda _: ask(api, about)["pid"]))) == 1
    processes = ask(api, start_child)
    wait_until_gone(processes)
    assert ask(api, about)["pid"] not in processes


def test_after_a_crash_a_write_is_not_repeated_and_the_server_starts_again(api, operator, tmp_path):
    operator(own=unruly())
    connection = connect(api, server="own")
    processes = ask(api, tool_on(api, connection, "start_child"))
    answer = api.call(tool_on(api, connection, "crash", retries=3), {"note": str(tmp_path / "note")})
    assert answer.refusal == (424, "outcome_unknown")
    assert "status 3" in api.record(answer)["traceback"]
    assert (tmp_path / "note").read_text() == "ran\n"
    assert ask(api, tool_on(api, connection, "about"))["pid"] not in processes
    wait_until_gone(processes)


def test_a_server_that_hangs_is_replaced(api, operator, monkeypatch, tmp_path):
    monkeypatch.setattr(session, "_PING_SECONDS", 0.2)
    operator(own=unruly())
    monkeypatch.setitem(vars(config), "mcp_idle_seconds", 30)
    connection = connect(api, server="own")
    # The periodic check for changed tools would keep the hung process alive until its own deadline.
    McpCheck.objects.update_or_create(
        connection=Connection.objects.get(name=connection), defaults={"due_at": time.time() + 3600}
    )
    about = tool_on(api, connection, "about")
    first = ask(api, about)["pid"]
    # With a shorter deadline, a pause of this process could end the call before it is sent.
    hang, note = tool_on(api, connection, "hang", effect="read", timeout_seconds=2), tmp_path / "note"
    assert api.call(hang, {"note": str(note)}).error["code"] == "timeout"
    assert note.exists(), "The server never got the call."
    wait_until_gone([first])
    assert ask(api, about)["pid"] != first


def test_lines_that_are_no_messages_are_ignored(api, operator):
    operator(own=unruly())
    assert "pid" in ask(api, tool_on(api, connect(api, server="own"), "rubbish"))


def test_a_malformed_reply_fails_its_call_and_not_the_next(api, operator):
    operator(own=unruly())
    connection = connect(api, server="own")
    about = tool_on(api, connection, "about")
    first = ask(api, about)["pid"]
    error = api.call(tool_on(api, connection, "half_an_emoji", effect="read", timeout_seconds=5)).error
    assert "not valid MCP" in error["message"]
    assert ask(api, about)["pid"] == first


def test_a_line_over_the_limit_is_refused(api, operator, monkeypatch):
    monkeypatch.setitem(vars(config), "max_upstream_bytes", 100_000)
    operator(own=unruly())
    name = tool_on(api, connect(api, server="own"), "large", effect="read")
    assert api.call(name, {"size": 300_000}).refusal == (424, "resource_limit")
    assert api.call(name, {"size": 3}).result == "xxx"


def test_a_server_that_crashes_on_a_newer_revision_is_started_again_for_the_handshake(api, operator):
    operator(own=unruly("old"))
    assert ask(api, tool_on(api, connect(api, server="own"), "about"))["arguments"] == ["old"]


def test_a_list_that_never_ends_is_refused(api, operator):
    operator(own=unruly())
    assert "never ends" in api.post(f"connections/{connect(api, server='own')}/import", {}).error["message"]


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        (unruly("fails", env={"API_TOKEN": "s3cr3t-token"}), "Cannot sign in with [masked]"),
        ({"command": "/no/such/program"}, "No such file or directory"),
    ],
)
def test_only_a_manager_learns_why_a_server_does_not_start(api, operator, server, cause):
    operator(own=server)
    connection = connect(api, server="own")
    error = api.call(tool_on(api, connection, "about")).error
    assert error["code"] == "unavailable"
    assert cause not in error["message"]
    assert cause in api.post(f"connections/{connection}/test")["message"]


def test_only_a_manager_of_all_connections_may_choose_a_server(api, operator):
    operator(own=unruly(), other=unruly())
    team = api.role("manage_connections")
    member, document = api.caller(team), {"kind": "mcp", "server": "own", "owner": team}
    path = f"connections/{unique('mcp')}"
    assert member.put(path, document).refusal == (403, "forbidden")
    api.put(path, document).expect(201)
    member.put(path, document).expect(200)
    assert member.put(path, document | {"server": "other"}).refusal == (403, "forbidden")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (None, "It has: other."),
        ({"url": "https://mcp.example.com"}, "give that as the url"),
        (unruly(disabled=True), "is disabled"),
        ({"command": "x", "args": "a b"}, "a list as its args"),
        ({"command": "x", "env": {"KEY": "${UNSET}"}}, "needs the environment variable UNSET"),
        ({"command": "x", "env": {"KEY": "${input:key}"}}, "must write a variable as"),
    ],
)
def test_a_fault_in_the_file_is_named(api, operator, entry, cause):
    operator(other=unruly(), **({"own": entry} if entry else {}))
    assert cause in api.put(f"connections/{unique('mcp')}", {"kind": "mcp", "server": "own"}).error["message"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_may_be_saved_as_on_windows(operator, tmp_path, encoding):
    operator(own=unruly())
    path = tmp_path / "mcp-servers.json"
    path.write_text(f"\r\n{path.read_text()}\r\n", encoding=encoding)
    assert servers_file.server_names() == ["own"]


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("a${}:-\0=", max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("servers")


@settings(max_examples=50)
@given(st.fixed_dictionaries({"command": _JSON}, optional=dict.fromkeys(["args", "env", "cwd"], _JSON)))
def test_any_entry_gives_a_command_or_a_clear_error(folder, entry):
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(servers_file.BadServersFile):
        patch.setitem(vars(config), "mcp_servers", write_servers_file(folder, {"own": entry}))
        server = servers_file.find_server("own")
        assert all(
            isinstance(text, str) for text in [*server.command, *server.environment.values(), *server.secrets]
        )
