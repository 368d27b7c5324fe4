"""How soon what happens at the provider binds in Toolcrib."""

import pytest

from tests.browsing import PageClient, words_of
from tests.client import Api, unique
from tests.oauth_client import OAuthClient
from tests.servers import PASSWORD
from tests.waiting import wait_for

LONG_AGO = "'2001-01-01 00:00:00'"


@pytest.fixture
def member(sso_server, openid_provider):
    """A person who has signed in, whose group lets them manage access: their pages, and a client with a key."""
    group = unique("group")
    sso_server.admin.role("manage_access", groups=[group])
    name = openid_provider.person(groups=[group])
    pages = openid_provider.sign_in(sso_server, name)
    pages.name = name
    return pages, Api(sso_server.url, sso_server.admin.post("keys", {"caller": name})["key"], name)


def backdate(server, subject, column):
    server.sql(f"UPDATE registry_providerlink SET {column} = {LONG_AGO} WHERE subject = '{subject}'")


def test_a_person_who_is_not_confirmed_within_the_bound_lapses(sso_server, openid_provider, member):
    pages, key = member
    key.get("roles").expect(200)
    client = OAuthClient(pages)
    tokens = client.connect()
    client.list_tools(tokens).expect(200)
    backdate(sso_server, key.name, "confirmed_at")
    wait_for(lambda: key.get("roles").status == 403, "the lapse")
    assert pages.get("/account").status_code == 302
    assert client.list_tools(tokens).status == 401
    assert client.refresh(tokens)["error"] == "invalid_grant"
    assert sso_server.admin.rows("changes", subject=key.name)[0]["action"] == "lapse"
    openid_provider.sign_in(sso_server, key.name)
    assert client.list_tools(tokens).status == 200
    assert key.get("roles").status == 200
    assert pages.get("/account").status_code == 302


def test_refresh_tokens_follow_groups_and_removal_on_two_servers(new_site, postgres, openid_provider):
    new_site.settings |= openid_provider.settings(database_url=postgres.migrated_database())
    server, other = new_site.serve(), new_site.serve()
    role = server.admin.role("manage_access", groups=["leads"])
    staying, leaving = openid_provider.person(), openid_provider.person(groups=["leads"])
    stays, leaves = (openid_provider.sign_in(server, subject) for subject in (staying, leaving))
    key = Api(other.url, server.admin.post("keys", {"caller": leaving})["key"])
    key.get("roles").expect(200)
    openid_provider.person(staying, groups=["leads"])
    openid_provider.remove(leaving)
    for subject in (staying, leaving):
        backdate(server, subject, "next_check_at")
    wait_for(lambda: key.get("roles").status == 403, "the removal")
    assert leaves.get("/account").status_code == 302
    assert server.admin.get(f"callers/{leaving}")["link"]["confirmed"] is False
    wait_for(lambda: server.admin.get(f"callers/{staying}")["group_roles"] == [role], "the new group")

    openid_provider.person(
        staying
    )  # The provider has replaced the refresh token, and takes only the new one.
    backdate(server, staying, "next_check_at")
    wait_for(lambda: stays.get("/roles").status_code != 200, "the loss of the group")
    assert stays.get("/account").status_code == 200


def test_the_server_starts_and_passwords_work_while_the_provider_is_down(new_site, openid_provider):
    new_site.settings |= openid_provider.settings(oidc_client_id="without-refresh")
    with openid_provider.failing():
        server = new_site.serve()
        pages = PageClient(server)
        refused = pages.get("/sign-in/sso")
        assert refused.status_code == 503
        assert "provider is down" in words_of(refused)
        assert Api(server.url, openid_provider.signed_token("a")).get("tools").refusal == (503, "unavailable")
        assert (
            pages.send_form("POST", "/sign-in", {"username": "admin", "password": PASSWORD}).status_code
            == 302
        )
    wait_for(lambda: "answered HTTP 503" in server.log, "the cause in the log")
    wait_for(lambda: pages.get("/sign-in/sso").status_code == 302, "the provider")
    assert openid_provider.sign_in(server, openid_provider.person()).get("/account").status_code == 200
    assert server.sql("SELECT refresh_token, next_check_at FROM registry_providerlink") == [("", None)]


def test_taking_a_group_from_a_role_warns_of_who_loses_it(sso_server, member):
    _, key = member
    [role] = sso_server.admin.get(f"callers/{key.name}")["group_roles"]
    assert key.name in str(sso_server.admin.put(f"roles/{role}", {})["warnings"])


def test_a_client_does_not_pass_to_the_next_subject_of_its_caller(sso_server, openid_provider, member):
    pages, _ = member
    client, successor = OAuthClient(pages), openid_provider.person()
    tokens = client.connect()
    sso_server.admin.put(f"callers/{pages.name}/link", {"subject": successor}).expect(200)
    openid_provider.sign_in(sso_server, successor)
    assert client.list_tools(tokens).status == 401
