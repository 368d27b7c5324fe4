"""What the API and the commands say that a change breaks. They still make the change."""

import pytest

from tests.client import python_tool, unique

ONE = "def f(): return 1"


@pytest.fixture
def used(api):
    """A tool that an app has called, directly and through two workflows, and that a draft calls too."""
    tool = api.tool(ONE)
    inner = api.workflow(tool)
    outer, drafted = api.workflow(inner), unique("drafted")
    draft = {"kind": "workflow", "description": "A draft.", "spec": {"steps": [{"tool": tool}]}}
    api.put(f"tools/{drafted}", draft, draft="true").expect(201)
    app = api.user_of(tool)
    app.call(tool).expect(200)
    warnings = [
        f"It is called by {' and '.join(sorted([inner, outer]))}, which will fail without it.",
        f"It is called by the draft of {drafted}, which will fail without it.",
        f"It was called in the last 7 days by {app.name}, who can then no longer call it.",
    ]
    return tool, app, warnings


def test_disabling_names_the_workflows_drafts_and_callers(api, used):
    tool, app, warnings = used
    assert api.patch(f"tools/{tool}", {"enabled": False})["warnings"] == warnings
    assert app.call(tool).status == 404


def test_archiving_keeps_its_status_and_warns_in_a_header(api, used):
    tool, _, warnings = used
    assert api.delete(f"tools/{tool}").expect(204).headers["Toolcrib-Warning"] == " ".join(warnings)


def test_pruning_warns_in_a_dry_run_too(api, used):
    tool, app, warnings = used
    kept = [each for each in api.get("export")["tools"] if each["name"] != tool]
    applied = api.post("apply", {"tools": kept}, prune="true", dry_run="true")
    assert applied["warnings"] == [f"{tool}: {warning}" for warning in warnings]
    assert app.call(tool).status == 200


def test_a_change_that_breaks_nothing_warns_of_nothing(api):
    tool = api.tool(ONE)
    assert "warnings" not in api.patch(f"tools/{tool}", {"enabled": False}).body
    assert "Toolcrib-Warning" not in api.delete(f"tools/{tool}").headers


def test_other_teams_tools_and_callers_are_counted_but_not_named(api):
    team = api.role("edit_tools")
    tool = api.tool(ONE, owner=team)
    api.workflow(tool)
    api.user_of(tool).call(tool).expect(200)
    assert api.caller(team).delete(f"tools/{tool}").headers["Toolcrib-Warning"] == (
        "It is called by 1 tool of other teams, which will fail without it. "
        "It was called in the last 7 days by 1 caller, who can then no longer call it."
    )


def test_rolling_back_past_a_parameter_in_use(api):
    tool = api.tool("def f(a: int = 0): return a")
    api.tool("def f(a: int = 0, b: int = 0): return b", tool)
    workflow = api.workflow(tool)
    app = api.user_of(tool)
    app.call(tool, {"b": 1}).expect(200)
    assert api.post(f"tools/{tool}/rollback", {})["warnings"] == [
        "The parameter b was removed.",
        "The new schema would refuse 1 of the last 1 successful calls.",
        f"They came from {app.name}.",
        f"It is called by {workflow}, which may need the same change.",
    ]


@pytest.mark.parametrize(
    ("before", "after", "warning"),
    [
        (
            "m: dict[str, int | str]",
            "m: dict[str, int]",
            "The parameter m.* no longer takes string: only integer.",
        ),
        ("m: dict", "m: dict[str, int]", "The parameter m.* no longer takes any type: only integer."),
        ("a: int, **rest", "a: int", "It no longer takes names that it does not declare."),
        ("**rest: int | str", "**rest: int", "The parameter * no longer takes string: only integer."),
    ],
)
def test_narrowing_what_has_no_name(api, before, after, warning):
    tool = api.tool(f"def f({before}): pass")
    assert api.save(f"def f({after}): pass", tool)["warnings"] == [warning]
    assert api.save(f"def f({before}): pass", tool)["warnings"] == []


def test_a_new_binding_is_a_break(api):
    tool = api.tool("def f(): pass")
    saved = api.save("def f(who: str): pass", tool, bind={"who": "user_id"})
    assert saved["warnings"] == ["Every call must now give its user_id."]


def test_applying_over_a_draft_says_what_becomes_of_it(api):
    tool = api.tool(ONE)
    api.put(f"tools/{tool}", python_tool("def f(): return 2"), draft="true").expect(200)
    assert api.post("apply", {"tools": [python_tool(ONE, name=tool)]})["warnings"] == []
    [warning] = api.post("apply", {"tools": [python_tool("def f(): return 3", name=tool)]})["warnings"]
    assert warning.startswith(f"{tool}: Version 2, a draft, is set aside.")


def test_taking_a_role_away_or_deleting_it_names_who_loses_what(api, used):
    tool, app, warnings = used
    [role] = api.get(f"tools/{tool}")["roles"]
    assert api.patch(f"tools/{tool}", {"roles": []})["warnings"] == warnings[-1:]
    api.patch(f"tools/{tool}", {"roles": [role]}).expect(200)
    assert api.delete(f"roles/{role}").headers["Toolcrib-Warning"] == (
        f"{tool}: {warnings[-1]} It is held by {app.name}, who lose what it grants."
    )


def test_disabling_or_deleting_a_caller_names_what_it_used(api, used):
    tool, app, _ = used
    warning = f"It called {tool} in the last 7 days, and can then call nothing."
    disabled = api.put(f"callers/{app.name}", {"enabled": False})
    assert disabled["warnings"] == [warning]
    api.put(f"callers/{app.name}", disabled.body | {"enabled": True}).expect(200)
    assert api.delete(f"callers/{app.name}").headers["Toolcrib-Warning"] == warning


def test_a_connection_that_is_deleted_or_never_existed(api):
    connection = api.connection("http", "https://api.example")
    tool = api.define("http", {"connection": connection, "method": "GET", "path": "/"})["name"]
    api.tool(ONE, tool)
    assert (
        "1 earlier or archived version" in api.delete(f"connections/{connection}").headers["Toolcrib-Warning"]
    )
    [warning] = api.put(f"roles/{unique('role')}", {"connections": [connection]}).expect(201)["warnings"]
    assert warning.startswith(f"There is no connection named {connection}.")


def test_a_draft_of_an_archived_tool_is_a_draft_and_can_be_published(api):
    tool = api.tool(ONE)
    api.delete(f"tools/{tool}").expect(204)
    saved = api.put(f"tools/{tool}", python_tool(ONE), draft="true")
    assert saved["state"] == "draft"
    assert saved["draft_version"] == 1
    assert api.call(tool).status == 404
    api.post(f"tools/{tool}/publish", {}).expect(200)
    assert api.call(tool).result == 1


def test_the_apply_command_prints_the_warnings(default_server, api, tmp_path):
    tool = api.tool("def f(a: int): pass")
    file = tmp_path / "tool.yaml"
    file.write_text(f"{{name: {tool}, kind: python, spec: {{code: 'def f(): pass'}}}}")
    printed = default_server.site.command("apply", str(file)).stdout
    assert f"warning: {tool}: The parameter a was removed." in printed
