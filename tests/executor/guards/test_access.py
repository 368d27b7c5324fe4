"""Keys, roles and permissions."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.client import Api, python_tool, unique
from tests.waiting import wait_for

ONE = "def f(): return 1"
FORBIDDEN = (403, "forbidden")


def team(admin, *permissions):
    role = admin.role(*permissions)
    member = admin.caller(role)
    return SimpleNamespace(role=role, member=member, tool=member.tool(ONE, roles=[role]))


def test_only_granted_roles_see_or_call_a_tool(admin):
    role = admin.role()
    granted, other = admin.caller(role), admin.caller(admin.role())
    name = admin.tool(ONE, unique("payroll_total"), roles=[role])
    assert granted.call(name).result == 1
    assert {"spec", "roles", "rate_limit"}.isdisjoint(granted.get(f"tools/{name}").body)
    assert name in granted.call(name.upper()).error["message"]

    hidden, missing = other.call(name), other.call(name + "x")
    assert hidden.refusal == (404, "unknown_tool")
    assert missing.refusal == (404, "unknown_tool")
    assert other.get(f"tools/{name}").refusal == (404, "unknown_tool")
    assert hidden.error["message"].replace(name, name + "x") == missing.error["message"]
    assert name not in [tool["name"] for tool in other.rows("tools")]
    admin.patch(f"tools/{name}", {"enabled": False})
    assert granted.call(name).refusal == (404, "unknown_tool")
    assert admin.call(name).refusal == (404, "unknown_tool")


def test_a_key_is_shown_once_stored_hashed_and_revocable(server, admin):
    app = admin.caller()
    [key] = admin.rows("keys", caller=app.name)
    assert key["last_used_at"] is None
    app.get("tools").expect(200)
    assert admin.rows("keys", caller=app.name)[0]["last_used_at"]
    assert app.key not in admin.get("keys", caller=app.name).text + admin.get("changes").text + server.log
    assert not any(app.key[-64:].encode() in path.read_bytes() for path in server.site.data_files())
    admin.delete(f"keys/{key['id']}").expect(204)
    assert app.get("tools").refusal == (401, "unauthenticated")
    assert app.call("add").refusal == (401, "unauthenticated")


def test_a_key_expires(admin):
    app = admin.caller(expires_at=(datetime.now(UTC) + timedelta(seconds=2)).isoformat())
    app.get("calls").expect(200)
    wait_for(lambda: app.get("calls").status == 401, "the key to expire")
    assert "expired" in app.call("add").error["message"]
    assert admin.post("keys", {"caller": app.name, "expires_at": "2001-01-01T00:00:00Z"}).paths == [
        "expires_at"
    ]


def test_wrong_keys_are_logged_but_not_stored(server, admin):
    name = admin.tool(ONE)
    for stranger in (Api(admin.url, "tcrib_wrong"), admin.anonymous()):
        answer = stranger.call(name)
        assert answer.refusal == (401, "unauthenticated")
        assert answer.headers["WWW-Authenticate"] == "Bearer"
        assert stranger.get("calls").refusal == (401, "unauthenticated")
    assert admin.rows("calls", tool=name) == []
    assert "Turned away" in server.log
    assert "tcrib_wrong" not in server.log


def test_a_public_tool(admin):
    name = admin.tool(ONE, requires_auth=False, rate_limit="3/hour")
    nobody = admin.anonymous()
    assert [tool["name"] for tool in nobody.rows("tools")] == [name]
    assert Api(admin.url, "tcrib_wrong").call(name).status == 401
    assert nobody.call(name, user_id="ada").refusal == FORBIDDEN
    assert [nobody.call(name).status for _ in range(3)] == [200, 200, 429]
    assert admin.rows("calls", tool=name)[0]["caller"] == "anonymous:127.0.0.1"
    assert admin.caller().call(name).result == 1
    admin.delete(f"tools/{name}")
    assert nobody.get("tools").status == 401


def test_two_teams_cannot_edit_each_others_tools_or_read_their_calls(admin):
    teams = [team(admin, "edit_tools", "set_policy", "read_audit") for _ in range(2)]
    for ours, theirs in (teams, teams[::-1]):
        us = ours.member
        path = f"tools/{theirs.tool}"
        assert us.get(f"tools/{ours.tool}")["owner"] == ours.role
        their_call = admin.call(theirs.tool)
        assert theirs.member.record(their_call)["caller"] == "admin"

        assert us.put(path, python_tool(ONE)).refusal == FORBIDDEN
        assert us.put(path, python_tool(ONE, owner=ours.role), draft="true").refusal == FORBIDDEN
        attempts = [
            us.get(path),
            us.get(f"{path}/versions"),
            us.patch(path, {"enabled": False}),
            us.delete(path),
        ]
        attempts += [us.post(f"{path}/{action}") for action in ("publish", "rollback", "withdraw", "test")]
        assert {attempt.refusal for attempt in attempts} == {(404, "unknown_tool")}
        assert us.save(ONE, owner=theirs.role).refusal == FORBIDDEN
        assert us.patch(f"tools/{ours.tool}", {"owner": theirs.role}).refusal == FORBIDDEN

        assert us.get(f"calls/{their_call['call_id']}").refusal == (404, "not_found")
        assert us.rows("calls", tool=theirs.tool) == []
        assert us.rows("changes", subject=theirs.tool) == []
        assert {change["subject"] for change in us.rows("changes")} == {ours.tool}
        assert admin.get(path)["revision"] == 1

    # Being allowed to call a tool is not managing it.
    ours, theirs = teams
    theirs.member.patch(f"tools/{theirs.tool}", {"roles": [ours.role]}).expect(200)
    assert ours.member.call(theirs.tool).result == 1
    assert "spec" not in ours.member.get(f"tools/{theirs.tool}").body
    assert ours.member.delete(f"tools/{theirs.tool}").refusal == FORBIDDEN
    assert {call["caller"] for call in ours.member.rows("calls", tool=theirs.tool)} == {ours.member.name}


def test_an_editor_cannot_raise_their_own_rights(admin):
    role = admin.role("edit_tools")
    editor = admin.caller(role)
    name = editor.tool(ONE)
    assert editor.call(name).refusal == (404, "unknown_tool")
    assert editor.post(f"tools/{name}/test", {"arguments": {}})["result"] == 1
    assert editor.put(f"tools/{name}", editor.get(f"tools/{name}").body).status == 200
    attempts = [
        editor.save(ONE, name, roles=[role]),
        editor.save(ONE, roles=[role]),
        editor.save(ONE, name, requires_auth=False, rate_limit="1/day"),
        editor.patch(f"tools/{name}", {"roles": [role]}),
        editor.put(f"roles/{role}", {"permissions": ["edit_tools", "set_policy"]}),
        editor.put(f"callers/{editor.name}", {"admin": True}),
        editor.post("keys", {"caller": "admin"}),
        editor.get("changes"),
    ]
    assert {attempt.refusal for attempt in attempts} == {FORBIDDEN}


@pytest.mark.parametrize("permission", ["edit_tools", "set_policy", "approve", "read_audit", "manage_access"])
def test_permissions_are_separate(api, permission):
    name = api.tool(ONE)
    call = api.call(name)
    holder = api.caller(api.role(permission, scope="all"))
    allowed = {
        "call": holder.call(name),
        "edit_tools": holder.save("def f(): return 2", name),
        "set_policy": holder.patch(f"tools/{name}", {"tags": ["x"]}),
        "read_audit": holder.get(f"calls/{call['call_id']}"),
        "manage_access": holder.get("roles"),
    }
    assert {action for action, answer in allowed.items() if answer.status == 200} == {permission} - {
        "approve"
    }


def test_nobody_grants_what_they_lack(admin):
    own = admin.role("manage_access", "read_audit", scope="all")
    manager = admin.caller(own)
    editors, payroll = admin.role("edit_tools"), admin.role()
    admin.tool(ONE, roles=[payroll])
    senior = admin.caller(editors)
    manager.caller(manager.role("read_audit"), own)
    attempts = [
        manager.put(f"roles/{unique('role')}", {"permissions": ["edit_tools"]}),
        manager.put(f"roles/{unique('role')}", {"connections": ["warehouse"]}),
        manager.put(f"roles/{editors}", {}),
        manager.delete(f"roles/{editors}"),
        manager.put(f"callers/{manager.name}", {"roles": [own, editors]}),
        manager.put(f"callers/{manager.name}", {"roles": [own, payroll]}),
        manager.put(f"callers/{manager.name}", {"roles": [own], "admin": True}),
        manager.put(f"callers/{senior.name}", {"password": "taken over at last"}),
        manager.post("keys", {"caller": senior.name}),
        manager.post("keys", {"caller": "admin"}),
        manager.delete(f"keys/{admin.rows('keys', caller='admin')[0]['id']}"),
        manager.delete("callers/admin"),
    ]
    assert [attempt.refusal for attempt in attempts] == [FORBIDDEN] * len(attempts)
    assert admin.get(f"callers/{manager.name}")["roles"] == [own]


def test_a_teams_manager_sees_only_its_callers(admin):
    role = admin.role("manage_access")
    manager, outsider = admin.caller(role), admin.caller()
    colleague = manager.caller(role)
    assert {caller["name"] for caller in manager.rows("callers")} == {manager.name, colleague.name}
    assert manager.post("keys", {"caller": outsider.name}).status == 404
    assert manager.put(f"callers/{outsider.name}", {"roles": [role]}).refusal == FORBIDDEN
    unused = admin.role()
    assert manager.put(f"callers/{manager.name}", {"roles": [role, unused]}).refusal == FORBIDDEN
    admin.put(f"callers/{manager.name}", {"roles": [role, unused]}).expect(200)
    assert manager.delete(f"roles/{unused}").refusal == FORBIDDEN
    assert manager.put(f"roles/{unused}", {}).refusal == FORBIDDEN


def test_a_manager_cannot_grant_a_role_with_a_higher_limit(admin):
    own, fast = admin.role("manage_access", scope="all"), admin.role()
    name = admin.tool(ONE, roles=[own], rate_limit="1/hour", role_rate_limits={fast: "1000/hour"})
    manager = admin.caller(own)
    assert manager.put(f"callers/{manager.name}", {"roles": [own, fast]}).refusal == FORBIDDEN
    admin.delete(f"roles/{fast}").expect(204)
    assert admin.rows("changes", subject=name)[0]["after"]["role_rate_limits"] == {}


def test_a_plain_key_reads_only_its_own_calls(admin):
    role = admin.role()
    name = admin.tool(ONE, roles=[role])
    app = admin.caller(role)
    as_ada = Api(admin.url, admin.post("keys", {"caller": app.name, "user_id": "ada"})["key"])
    admin.call(name), app.call(name, user_id="bob"), as_ada.call(name)
    assert [call["user_id"] for call in app.rows("calls")] == ["ada", "bob"]
    assert [call["user_id"] for call in as_ada.rows("calls")] == ["ada"]

    admin.delete(f"callers/{app.name}").expect(204)
    assert app.call(name).status == 401
    admin.put(f"callers/{app.name}", {}).expect(201)
    assert Api(admin.url, admin.post("keys", {"caller": app.name})["key"]).rows("calls") == []


def test_what_cannot_be_removed(admin):
    owner = team(admin, "edit_tools", "set_policy")
    assert admin.delete(f"roles/{owner.role}").refusal == (409, "conflict")
    assert admin.delete("callers/admin").refusal == (409, "conflict")
    assert admin.put("callers/admin", {}).refusal == (409, "conflict")
    assert admin.delete(f"roles/{admin.role()}").status == 204
