"""Changing many tools at once, through the API and the list, and the filters that choose them."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from administration.actions.bulk_policy import set_policies
from registry.identity import COMMAND_LINE
from tests.browsing import PageClient, hidden_fields, words_of
from tests.client import unique
from tests.servers import PASSWORD

CODE = "def f(): return 1"


def test_each_tool_keeps_what_the_change_does_not_name(admin):
    tag, old, kept, new = unique("tag"), admin.role(), admin.role(), admin.role()
    first = admin.tool(CODE, tags=[tag, "Stale"], roles=[old, kept], quota="5/day")
    second = admin.tool(CODE, tags=[tag.upper(), "Fresh"])
    bystander = admin.tool(CODE, roles=[old])
    app = admin.caller(new)
    app.call(first).expect(404)
    revision = admin.get(f"tools/{first}")["revision"]
    change = {
        "tag": tag,
        "add_roles": [new],
        "remove_roles": [old],
        "add_tags": ["fresh"],
        "remove_tags": ["stale"],
    }
    change["policy"] = {"rate_limit": "9/minute", "owner": kept}

    assert admin.patch("tools", change).body == {"changed": sorted([first, second]), "unchanged": []}
    wanted = {
        "roles": sorted([kept, new]),
        "tags": [tag, "fresh"],
        "quota": "5/day",
        "rate_limit": "9/minute",
    }
    assert (
        admin.get(f"tools/{first}").body.items()
        >= (wanted | {"owner": kept, "revision": revision + 1}).items()
    )
    assert admin.get(f"tools/{second}")["tags"] == [tag.upper(), "Fresh"]
    assert admin.get(f"tools/{bystander}")["roles"] == [old]
    assert app.call(first).result == 1

    [step] = admin.rows("changes", subject_type="tools", limit=1)
    assert step["after"] == change | {"names": sorted([first, second])}
    part = admin.rows("changes", subject=first)[0]
    assert part["before"]["roles"] == sorted([old, kept])
    assert part["after"].items() >= (wanted | {"part_of": step["id"]}).items()

    last = admin.rows("changes", limit=1)
    assert admin.patch("tools", change).body == {"changed": [], "unchanged": sorted([first, second])}
    assert admin.rows("changes", limit=1) == last


def test_one_bad_tool_stops_all_and_each_is_named(api):
    team, tag = api.role("set_policy"), unique("tag")
    good = api.tool(CODE, owner=team, rate_limit="1/minute", tags=[tag])
    unlimited = api.tool(CODE, owner=team)
    full = api.tool(CODE, owner=team, rate_limit="1/minute", tags=[str(number) for number in range(50)])
    borrowed, hidden = api.tool(CODE, roles=[team], tags=[tag]), api.tool(CODE, tags=[tag])
    member = api.caller(team)
    change = {"add_tags": ["open"], "policy": {"requires_auth": False}}

    refused = member.patch("tools", change | {"names": [good, unlimited, full, borrowed, hidden, "a\0"]})
    assert refused.refusal == (404, "unknown_tool")
    assert set(refused.paths) == {f"{unlimited}.rate_limit", f"{full}.tags", borrowed, hidden, "a\\u0000"}
    assert member.patch("tools", change | {"names": [good, full]}).error["code"] == "invalid_definition"
    by_tag = member.patch("tools", change | {"tag": tag})
    assert by_tag.refusal == (403, "forbidden")
    assert by_tag.paths == [borrowed]
    assert member.patch("tools", {"names": [good], "policy": {"owner": api.role()}}).refusal == (
        403,
        "forbidden",
    )
    assert api.caller(api.role("edit_tools")).patch("tools", change | {"names": [good]}).status == 403
    assert api.get(f"tools/{good}")["revision"] == 1


@pytest.mark.parametrize(
    ("body", "path"),
    [
        ({"add_tags": ["a"]}, "names"),
        ({"names": ["a"], "tag": "a", "add_tags": ["a"]}, "names"),
        ({"names": [], "add_tags": ["a"]}, "names"),
        ({"names": ["a"] * 5001, "add_tags": ["a"]}, "names"),
        ({"names": ["a"], "policy": {}}, ""),
        ({"names": ["a"], "add_tags": ["x"], "remove_tags": ["X"]}, "remove_tags"),
        ({"names": ["a"], "remove_roles": ["misspelt"]}, "remove_roles"),
        ({"names": ["a"], "policy": {"owner": "misspelt"}}, "policy.owner"),
        ({"names": ["a"], "policy": {"quota": "5"}}, "policy.quota"),
        ({"tag": ",", "add_tags": ["a"]}, "tag"),
    ],
)
def test_a_malformed_request_names_its_field(api, body, path):
    if body.get("tag") == ",":
        api.tool(CODE, tags=["two", "tags"])
    assert api.patch("tools", body).expect(422).paths == [path]


def test_the_warnings_are_those_for_one_tool(api):
    used, idle = api.tool(CODE), api.tool(CODE)
    api.workflow(used)
    api.user_of(used).call(used).expect(200)
    alone = api.patch(f"tools/{used}", {"enabled": False})["warnings"]
    api.patch(f"tools/{used}", {"enabled": True})
    together = api.patch("tools", {"names": [used, idle], "policy": {"enabled": False}})["warnings"]
    assert len(alone) == 2
    assert together == [f"{used}: {warning}" for warning in alone]


def test_each_further_tool_takes_three_queries(api):
    names = [api.tool(CODE) for _ in range(4)]

    def queries(chosen):
        change = {"names": chosen, "add_roles": [api.role()]}
        with CaptureQueriesContext(connection) as captured:
            set_policies(COMMAND_LINE, change)
        return len([query for query in captured if "registry_approval" not in query["sql"]])

    assert queries(names) - queries(names[:2]) == 2 * 3


def test_all_that_match_reaches_past_the_page_and_no_further(in_process_server, api, monkeypatch):
    monkeypatch.setattr("admin_ui.views.pages.PAGE_SIZE", 2)
    team, tag = api.role("set_policy", "read_audit"), unique("tag")
    names = [api.tool(CODE, owner=team, tags=[tag], effect="read", quota="5/day") for _ in range(3)]
    others = [
        api.tool(CODE, owner=team, tags=[tag], effect="write"),
        api.tool(CODE, roles=[team], tags=[tag], effect="read"),
    ]
    person = PageClient(in_process_server, api.caller(team, password=PASSWORD).name)
    query = f"?tag={tag}&effect=read"
    listed = person.get(f"/tools{query}")
    assert "All 3 that match and are yours" in words_of(listed)
    address = person.send_form("POST", f"/switch-tools{query}", {"all": "on", "change": ""}).headers[
        "Location"
    ]
    change = {"add_roles": team, "quota": "None", "requires_approval": "true"}
    form = hidden_fields(person.get(address)) | change

    names.append(api.tool(CODE, owner=team, tags=[tag], effect="read"))
    disable = hidden_fields(listed) | {"all": "on", "enabled": "false"}
    assert "other tools match" in words_of(person.send_form("POST", f"/switch-tools{query}", disable))
    refused = person.send_form("POST", address, form)
    assert "other tools match" in words_of(refused)
    assert (
        person.send_form("POST", address, hidden_fields(refused) | change).headers["Location"]
        == f"/tools{query}"
    )
    tools = {tool["name"]: tool for tool in api.rows("tools", tag=tag)}
    assert {name for name, tool in tools.items() if tool["requires_approval"]} == set(names)
    assert tools[names[0]]["quota"] is None
    assert tools[others[0]]["roles"] == []

    auditor = PageClient(in_process_server, "admin")
    assert "policy 4 tools" in auditor.read("/changes")
    assert "quota: none" in auditor.read("/changes")
    assert "part of change" not in auditor.read("/changes")
    assert "part of change" in auditor.read(f"/changes?subject={names[0]}")
    assert "part of change" in person.read("/changes")
    assert names[0] in auditor.read(f"/changes/{api.rows('changes', subject_type='tools')[0]['id']}")


def test_lists_filter_by_effect_and_can_be_brief(admin):
    tag = unique("tag")
    fields = {"tags": [tag], "description": "Finds a\n  walrus.\n\nAt length."}
    reads = admin.tool(CODE, effect="read", **fields)
    misleading = [{"arguments": {}, "result": {"effect": "read"}}]
    writes = admin.tool("def f(): return {'effect': 'read'}", effect="write", tests=misleading, **fields)
    admin.put(f"tools/{writes}", admin.get(f"tools/{writes}").body | {"effect": "read"}, draft=True).expect(
        200
    )
    for query in ({}, {"q": "walrus"}, {"managed": True}):
        for effect, name in (("read", reads), ("write", writes)):
            found = admin.rows("tools", tag=tag, effect=effect, brief=True, **query)
            assert found == [{"name": name, "description": "Finds a walrus."}]
    offered = admin.get("tools", q="walrus", effect="write", provider="anthropic")["tools"]
    assert writes in [tool["name"] for tool in offered]
    assert reads not in [tool["name"] for tool in offered]
    assert admin.get("tools", provider="anthropic", brief=True).paths == ["brief"]
    assert admin.get("tools", effect="reads").paths == ["effect"]
