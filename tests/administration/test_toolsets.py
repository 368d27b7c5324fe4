"""Who may change a toolset, what is logged and warned of, and toolsets in files."""

import pytest

from tests.client import unique


def test_a_toolset_reads_back_and_each_change_is_logged(api):
    name = unique("toolset")
    path = f"toolsets/{name}"
    created = api.put(path, {"tools": ["add", "add"], "description": "Sums."}).expect(201)
    defaults = {"tags": [], "owner": None, "mode": "list", "ignore_arguments": []}
    assert created.body == {"name": name, "description": "Sums.", "tools": ["add"]} | defaults
    api.put(path, api.get(path).body).expect(200)
    api.put(path, {"mode": "search"}).expect(200)
    api.delete(path).expect(204)
    assert api.get(path).refusal == (404, "not_found")
    assert [change["action"] for change in api.rows("changes", subject=name)] == [
        "delete",
        "update",
        "create",
    ]


@pytest.mark.parametrize(
    "document",
    [
        {"mode": "guess"},
        {"tools": ["no spaces"]},
        {"tools": "add"},
        {"tools": [f"t{number}" for number in range(5001)]},
        {"owner": "nobody"},
        {"description": "a\0b"},
        {"name": "another"},
        {"tool": ["add"]},
    ],
    ids=lambda document: str(document)[:24],
)
def test_a_mistake_is_named(api, document):
    assert api.put(f"toolsets/{unique('toolset')}", document).paths == list(document)


def test_a_team_manages_only_its_own_toolsets(api):
    team, other_team = api.role("set_policy"), api.role("edit_tools", "read_audit")
    member, outsider = api.caller(team), api.caller(other_team)
    private = api.tool("def f(): pass", owner=team)
    shared = api.tool("def f(): pass", owner=team, roles=[other_team])
    name = member.toolset(private, shared)
    path = f"toolsets/{name}"
    assert member.get(path)["owner"] == team
    assert outsider.get(path)["tools"] == [shared]
    assert outsider.put(path, {"owner": other_team}).status == 403
    assert outsider.delete(path).status == 403
    assert outsider.rows("changes", subject=name) == []
    assert len(outsider.rows("changes", subject=outsider.toolset())) == 1
    assert member.put(path, {"owner": other_team}).status == 403
    assert api.caller().put(f"toolsets/{unique('toolset')}", {}).status == 403


def test_a_warning_does_not_tell_a_hidden_tool_from_a_missing_one(api):
    editor, hidden = api.caller(api.role("edit_tools")), api.tool("def f(): pass")
    [warning] = editor.put(f"toolsets/{unique('toolset')}", {"tools": [hidden, "typo"]})["warnings"]
    assert warning == f"It names {hidden} and typo, but you can see no live tool with such a name."


def test_changes_warn_of_what_a_toolset_loses(api):
    role, tag = api.role(), unique("tag")
    tool = api.tool("def f(): pass", roles=[role], tags=[tag])
    name = api.toolset(tags=[tag])
    assert api.patch(f"tools/{tool}", {"tags": []})["warnings"] == [
        f"It is no longer offered in the toolset {name}."
    ]
    assert api.patch(f"tools/{tool}", {"tags": [tag]})["warnings"] == [
        f"Its tags put it in the toolset {name}."
    ]
    assert name in api.patch("tools", {"tag": tag, "remove_tags": [tag]})["warnings"][0]
    api.patch(f"tools/{tool}", {"tags": [tag]}).expect(200)
    api.caller(role, toolset=name).call(tool).expect(200)
    [warning] = api.put(f"toolsets/{name}", {})["warnings"]
    assert warning == f"It no longer has {tool}, which its keys called in the last 7 days."

    name = api.toolset(tool)
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}
    api.post(f"/mcp/{name}", message).expect(200)
    assert f"Clients of /mcp/{name} lose {tool}" in api.delete(f"toolsets/{name}").headers["Toolcrib-Warning"]


def test_toolsets_are_exported_applied_and_pruned(api):
    team = api.role("edit_tools")
    member = api.caller(team)
    assert "toolsets" not in member.get("export").body
    name = member.toolset("later", tags=["a"], mode="search", ignore_arguments=["x"])
    exported = member.get("export").body
    assert exported["toolsets"] == [member.get(f"toolsets/{name}").body]
    assert member.post("apply", exported, prune="true")["changes"] == []
    assert api.delete(f"roles/{team}").refusal == (409, "conflict")

    key = api.post("keys", {"caller": member.name, "toolset": name})
    assert member.post("apply", {"toolsets": []}, prune="true").paths == [f"toolsets.{name}"]
    api.delete(f"keys/{key['id']}").expect(204)
    [pruned] = member.post("apply", {"toolsets": []}, prune="true")["changes"]
    assert pruned["name"] == name
    member.post("apply", exported).expect(200)
    assert member.get("export").body == exported
