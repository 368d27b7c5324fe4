"""What an MCP client's codes and tokens can do, and what ends them."""

import copy
import csv
import io
from datetime import timedelta

import pytest

from administration.actions import oauth_grants
from executor.limits.rate_limits import Rate
from tests.browsing import PageClient
from tests.client import Api, in_parallel, unique
from tests.oauth_client import OAuthClient, rpc
from tests.servers import PASSWORD


def record_of(api, called):
    return api.get(f"calls/{called['result']['_meta']['toolcrib/call_id']}").body


def names_in(listed):
    return [tool["name"] for tool in listed.result["tools"]]


def test_the_record_names_the_person_and_the_client(api, person, tool):
    name = unique("=Desk 倉庫")
    client = OAuthClient(person, client_name=name)
    tokens = client.connect()
    record = record_of(api, client.call(tokens, tool, {"n": 2}))
    [grant] = [row for row in api.rows("oauth-grants", caller=person.name) if row["client"] == name]
    assert record["result"] == 3
    assert record["caller"] == person.name
    assert record["user_id"] == person.name
    assert record["client"] == name
    assert record["key_id"] == grant["id"]
    assert grant["last_used_at"]
    assert [row["id"] for row in api.rows("calls", client=name)] == [record["id"]]
    assert f"Client{name}" in person.read(f"/calls/{record['id']}")
    exported = person.get("/calls/export", params={"format": "csv", "client": name}).text
    assert [row["client"] for row in csv.DictReader(io.StringIO(exported))] == [f"'{name}"]
    assert api.rows("changes", subject=grant["id"])[0]["actor"] == person.name


def test_a_token_cannot_name_another_user(client, tool):
    refused = client.call(client.connect(), tool, **{"Toolcrib-User": "someone-else"})
    assert "forbidden" in refused.result["content"][0]["text"]


def test_an_admins_token_calls_every_tool_and_reaches_no_other_route(in_process_server, api, tool):
    client = OAuthClient(PageClient(in_process_server, "admin"))
    tokens = client.connect()
    assert client.call(tokens, tool).result["isError"] is False
    bearer = Api(api.url, tokens["access_token"])
    for path, operations in api.get("/api/schema")["paths"].items():
        for method in operations:
            assert bearer.request(method, path.replace("{", "").replace("}", "")).status == 401, path
    assert bearer.get("/metrics").status == 401


def test_a_token_works_only_at_its_own_resource(api, person, team, tool):
    other = api.tool("def f(): pass", roles=[team])
    first, second = unique("set"), unique("set")
    for name in (first, second):
        api.put(f"toolsets/{name}", {"tools": [tool]}).expect(201)
    narrow, wide = OAuthClient(person, f"/mcp/{first}"), OAuthClient(person)
    tokens = narrow.connect()
    assert names_in(narrow.list_tools(tokens)) == [tool]
    assert narrow.call(tokens, other)["error"]["data"]["code"] == "unknown_tool"
    assert narrow.list_tools(tokens, f"/mcp/{first}?mode=search").status == 200
    assert narrow.list_tools(tokens, "/mcp").status == 401
    assert narrow.list_tools(tokens, f"/mcp/{second}").status == 401
    assert wide.list_tools(wide.connect(), f"/mcp/{first}").status == 401
    assert narrow.refresh(tokens, resource=f"{api.url}/mcp")["error"] == "invalid_target"
    assert narrow.exchange(narrow.code(), resource=f"{api.url}/mcp")["error"] == "invalid_target"
    assert narrow.list_tools(narrow.refresh(tokens).expect(200), "/mcp").status == 401


def test_a_code_needs_its_verifier_its_address_and_its_client(person, client):
    code = client.code()
    stranger = OAuthClient(person)
    assert client.exchange(code, code_verifier="x" * 43)["error"] == "invalid_grant"
    assert client.exchange(code, code_verifier="")["error"] == "invalid_request"
    assert client.exchange(code, redirect_uri="http://127.0.0.1:2/callback")["error"] == "invalid_grant"
    assert stranger.exchange(code, code_verifier=client.verifier)["error"] == "invalid_grant"
    tokens = client.exchange(code).expect(200)
    assert tokens.headers["Cache-Control"] == "no-store"
    assert stranger.refresh(tokens)["error"] == "invalid_grant"
    assert stranger.post("/oauth/revoke", token=tokens["access_token"]).status == 400
    assert client.list_tools(tokens).status == 200


def test_a_reused_code_is_refused_and_revokes_its_tokens(client):
    code = client.code()
    tokens = client.exchange(code).expect(200)
    assert client.exchange(code, code_verifier="x" * 43).status == 400
    assert client.list_tools(tokens).status == 200
    assert client.exchange(code)["error"] == "invalid_grant"
    assert client.list_tools(tokens).status == 401


def test_a_reused_refresh_token_is_refused_and_revokes_its_successors(api, client):
    first = client.connect()
    second = client.refresh(first, scope="offline_access").expect(200)
    third = client.refresh(second).expect(200)
    assert client.list_tools(third).status == 200
    assert client.refresh(first)["error"] == "invalid_grant"
    assert client.list_tools(third).status == 401
    assert client.refresh(third)["error"] == "invalid_grant"
    assert "used twice" in api.rows("changes", subject_type="oauth_grant")[0]["before"]["reason"]


def test_an_expired_token_is_refused_and_can_be_refreshed(client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(oauth_grants, "ACCESS_LIFETIME", timedelta(0))
        tokens = client.connect()
    refused = client.list_tools(tokens).expect(401)
    assert 'error="invalid_token"' in refused.headers["WWW-Authenticate"]
    assert client.list_tools(client.refresh(tokens)).status == 200


def test_an_expired_code_or_refresh_token_is_refused(client, monkeypatch):
    monkeypatch.setattr(oauth_grants, "REFRESH_LIFETIME", timedelta(0))
    assert client.refresh(client.connect())["error"] == "invalid_grant"
    monkeypatch.setattr(oauth_grants, "CODE_LIFETIME", timedelta(0))
    assert client.exchange(client.code())["error"] == "invalid_grant"


def test_a_refresh_token_is_no_access_token(api, client):
    assert rpc(api.url, client.connect()["refresh_token"], "tools/list").status == 401


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_revokes_its_own_access(client, kind):
    tokens = client.connect()
    client.list_tools(tokens).expect(200)
    client.post("/oauth/revoke", token="unknown").expect(200)
    client.post("/oauth/revoke", token=tokens[kind]).expect(200)
    assert client.list_tools(tokens).status == 401
    assert client.refresh(tokens)["error"] == "invalid_grant"


def test_only_the_person_and_their_managers_see_and_revoke_a_client(api, person, client):
    tokens = client.connect()
    grant = api.rows("oauth-grants", caller=person.name)[0]["id"]
    fixed = Api(api.url, api.post("keys", {"caller": person.name, "user_id": "ann"})["key"])
    for outsider in (api.caller(), api.caller(api.role("manage_access")), fixed):
        assert outsider.rows("oauth-grants") == []
        assert outsider.delete(f"oauth-grants/{grant}").refusal == (404, "not_found")
    Api(api.url, api.post("keys", {"caller": person.name})["key"]).delete(f"oauth-grants/{grant}").expect(204)
    assert client.list_tools(tokens).status == 401


def test_signing_in_and_refreshing_leave_the_generation_and_store_no_secret(in_process_server, person):
    generation = in_process_server.sql("SELECT generation FROM registry_installation")
    client = OAuthClient(person, token_endpoint_auth_method="client_secret_post")
    secret, code = client.registered["client_secret"], client.code()
    first = client.exchange(code, client_secret=secret).expect(200)
    second = client.refresh(first, client_secret=secret).expect(200)
    assert in_process_server.sql("SELECT generation FROM registry_installation") == generation
    tables = ("oauthclient", "oauthgrant", "oauthaccesstoken", "change", "idempotencykey")
    stored = repr([in_process_server.sql(f"SELECT * FROM registry_{table}") for table in tables])
    tokens = [each[kind] for each in (first, second) for kind in ("access_token", "refresh_token")]
    assert client.id in stored
    assert [text for text in (secret, code, *tokens) if text[-32:] in stored] == []


def test_refreshes_and_grants_are_limited(api, person, client, monkeypatch):
    monkeypatch.setattr(oauth_grants, "REFRESHES", Rate(1, "minute"))
    monkeypatch.setattr(oauth_grants, "MAX_GRANTS", 1)
    older = client.refresh(client.connect()).expect(200)
    assert client.refresh(older).status == 429
    assert client.list_tools(older).status == 200
    newer = client.connect()
    assert client.list_tools(older).status == 401
    assert client.list_tools(newer).status == 200


def test_removal_binds_the_next_call_on_every_server(server, other_server, admin):
    role = admin.role()
    tool = admin.tool("def f(): return 1", roles=[role])
    name = admin.caller(role, password=PASSWORD).name
    client = OAuthClient(PageClient(server, name))

    def list_elsewhere(tokens):
        return rpc(other_server.url, tokens["access_token"], "tools/list")

    revoked, kept = client.connect(), client.connect()
    assert tool in names_in(list_elsewhere(revoked))
    assert record_of(admin, client.call(kept, tool))["client"] == "Desk"
    admin.delete(f"oauth-grants/{admin.rows('oauth-grants', caller=name)[1]['id']}").expect(204)
    assert list_elsewhere(revoked).status == 401

    admin.put(f"callers/{name}", {"roles": []}).expect(200)
    assert tool not in names_in(list_elsewhere(kept))
    admin.put(f"callers/{name}", {"enabled": False}).expect(200)
    assert list_elsewhere(kept).status == 401
    admin.put(f"callers/{name}", {"enabled": True}).expect(200)
    assert list_elsewhere(kept).status == 401
    assert client.refresh(kept)["error"] == "invalid_grant"


@pytest.mark.parametrize("changed_by", ["person", "admin"])
def test_a_new_password_disconnects_that_persons_clients(in_process_server, api, client, changed_by):
    pages = PageClient(in_process_server, api.caller(password=PASSWORD).name)
    own = OAuthClient(pages)
    tokens, unused_code, of_another_person = own.connect(), own.code(), client.connect()
    api.put(f"callers/{pages.name}", {"roles": []}).expect(200)
    own.list_tools(tokens).expect(200)
    if changed_by == "person":
        pages.send_form("POST", "/account", {"current": PASSWORD, "new": "another password"})
    else:
        api.put(f"callers/{pages.name}", {"password": "another password"}).expect(200)
    assert own.list_tools(tokens).status == 401
    assert own.refresh(tokens)["error"] == "invalid_grant"
    assert own.exchange(unused_code)["error"] == "invalid_grant"
    assert client.list_tools(of_another_person).status == 200
    assert "password" in api.rows("changes", subject_type="oauth_grant")[0]["before"]["reason"]


def test_a_deleted_persons_token_does_not_pass_to_a_namesake(in_process_server, api):
    name = api.caller(password=PASSWORD).name
    client = OAuthClient(PageClient(in_process_server, name))
    tokens = client.connect()
    client.list_tools(tokens).expect(200)
    api.delete(f"callers/{name}").expect(204)
    api.put(f"callers/{name}", {"password": PASSWORD}).expect(201)
    assert client.list_tools(tokens).status == 401


def test_refreshes_that_overlap_share_one_successor_and_a_later_one_is_refused(server, other_server, admin):
    client = OAuthClient(PageClient(server, admin.caller(password=PASSWORD).name))
    elsewhere = copy.copy(client)
    elsewhere.url = other_server.url
    first = client.connect()
    elsewhere.refresh({"refresh_token": "unknown"}).expect(400)  # It imports Authlib, which takes a while.
    replies = in_parallel(4, lambda number: (client, elsewhere)[number % 2].refresh(first).expect(200))
    assert len({reply["refresh_token"] for reply in replies}) == 1
    assert [client.list_tools(reply).status for reply in replies] == [200] * 4
    assert client.refresh(first)["error"] == "invalid_grant"
    assert [client.list_tools(reply).status for reply in replies] == [401] * 4


def test_the_client_is_signed_and_a_restore_revives_no_token(new_site):
    server = new_site.serve()
    client = OAuthClient(PageClient(server, "admin"))
    tokens = client.connect()
    client.call(tokens, server.admin.tool("def f(): return 1")).expect(200)
    backup = new_site.folder / "backup.sqlite3"
    assert new_site.command("backup", backup).returncode == 0
    client.post("/oauth/revoke", token=tokens["access_token"]).expect(200)
    assert new_site.command("restore", backup).returncode == 0
    assert client.list_tools(tokens).status == 401
    assert client.list_tools(client.connect()).status == 200
    assert new_site.command("audit", "verify").returncode == 0
    server.sql("UPDATE registry_callrecord SET client = NULL")
    assert new_site.command("audit", "verify").returncode == 1


def test_a_token_ends_with_its_toolset(api, person, tool):
    toolset = api.toolset(tool)
    client = OAuthClient(person, f"/mcp/{toolset}")
    tokens, unused_code = client.connect(), client.code()
    assert names_in(client.list_tools(tokens)) == [tool]
    api.delete(f"toolsets/{toolset}").expect(204)
    api.put(f"toolsets/{toolset}", {"tools": [tool]}).expect(201)
    assert client.list_tools(tokens).status == 401
    assert client.refresh(tokens).status == 400
    assert client.exchange(unused_code).status == 400


def test_a_tool_of_a_toolset_calls_others_as_the_same_client(api, person, team, tool):
    outer = api.workflow(tool, roles=[team])
    toolset = api.put(f"toolsets/{unique('set')}", {"tools": [outer]}).expect(201)["name"]
    client = OAuthClient(person, f"/mcp/{toolset}")
    [nested] = api.rows("calls", parent_id=record_of(api, client.call(client.connect(), outer))["id"])
    assert nested["outcome"] == "ok"
    assert nested["client"] == "Desk"
    assert nested["user_id"] == person.name
