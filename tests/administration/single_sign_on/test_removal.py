"""How soon what happens at the provider binds in Toolcrib."""

from tests.browsing import PageClient, words_of
from tests.client import Api, unique
from tests.oauth_client import OAuthClient
from tests.servers import PASSWORD
from tests.waiting import wait_for

LONG_AGO = "'2001-01-01 00:00:00'"
SHORT_BOUND = {"oidc_confirm_seconds": 250}  # With it, a server looks for what is due four times a second.


def new_member(server, provider):
    """A person who has signed in, whose group lets them manage access: their pages, and a client with a key."""
    group = unique("group")
    server.admin.role("manage_access", groups=[group])
    name = provider.person(groups=[group])
    pages = provider.sign_in(server, name)
    pages.name = name
    return pages, Api(server.url, server.admin.post("keys", {"caller": name})["key"], name)


def backdate(server, subject, column):
    server.sql(f"UPDATE registry_providerlink SET {column} = {LONG_AGO} WHERE subject = '{subject}'")


def test_a_person_who_is_not_confirmed_within_the_bound_lapses(new_site, openid_provider):
    new_site.settings |= openid_provider.settings(oidc_client_id="without-refresh", **SHORT_BOUND)
    server = new_site.serve()
    pages, key = new_member(server, openid_provider)
    _, with_password = new_member(server, openid_provider)
    server.admin.put(f"callers/{with_password.name}", {"password": PASSWORD}).expect(200)
    assert set(server.sql("SELECT refresh_token, next_check_at FROM registry_providerlink")) == {("", None)}
    service = server.admin.caller()
    server.admin.put(f"callers/{service.name}/link", {"subject": service.name}).expect(200)
    Api(server.url, openid_provider.signed_token(service.name, groups=[])).get("tools").expect(200)
    key.get("roles").expect(200)
    client = OAuthClient(pages)
    tokens = client.connect()
    client.list_tools(tokens).expect(200)

    for caller in (service, with_password, key):
        backdate(server, caller.name, "confirmed_at")
    wait_for(lambda: key.get("tools").status == 401, "the lapse")
    assert "sign in to Toolcrib again" in key.get("tools").error["message"]
    assert pages.get("/account").status_code == 302
    assert client.list_tools(tokens).status == 401
    assert client.refresh(tokens)["error"] == "invalid_grant"
    assert server.admin.rows("changes", subject=key.name)[0]["action"] == "lapse"
    assert with_password.get("roles").status == 403
    assert service.get("tools").status == 200

    openid_provider.sign_in(server, key.name)
    assert client.list_tools(tokens).status == 200
    assert key.get("roles").status == 200
    assert pages.get("/account").status_code == 302


def test_refresh_tokens_follow_groups_and_removal_on_two_servers(new_site, postgres, openid_provider):
    new_site.settings |= openid_provider.settings(database_url=postgres.migrated_database(), **SHORT_BOUND)
    server, other = new_site.serve(), new_site.serve()
    role = server.admin.role("manage_access", groups=["leads"])
    staying = openid_provider.person()
    stays = openid_provider.sign_in(server, staying)
    leaves, key = new_member(other, openid_provider)
    client = OAuthClient(leaves)
    tokens = client.connect()
    key.get("roles").expect(200)
    openid_provider.person(staying, groups=["leads"])
    openid_provider.remove(key.name)
    for subject in (staying, key.name):
        backdate(server, subject, "next_check_at")
    wait_for(lambda: key.get("roles").status == 401, "the removal")
    assert leaves.get("/account").status_code == 302
    assert server.admin.get(f"callers/{key.name}")["link"]["confirmed"] is False
    wait_for(lambda: stays.get("/roles").status_code == 200, "the new group")
    openid_provider.sign_in(other, openid_provider.person(key.name))
    assert client.list_tools(tokens).status == 401

    # The provider has replaced the refresh token, and the stored one must outlast a rotation of the secret key.
    new_site.stop()
    assert new_site.command("rotate_secret").returncode == 0
    server = new_site.serve()
    assert server.admin.get(f"callers/{staying}")["group_roles"] == [role]
    openid_provider.person(staying)
    backdate(server, staying, "next_check_at")
    wait_for(lambda: server.admin.get(f"callers/{staying}")["group_roles"] == [], "the loss of the group")
    assert server.admin.get(f"callers/{staying}")["link"]["confirmed"] is True


def test_the_server_starts_and_passwords_work_while_the_provider_is_down(new_site, openid_provider):
    new_site.settings |= openid_provider.settings()
    with openid_provider.failing():
        server = new_site.serve()
        refused = PageClient(server).get("/sign-in/sso")
        assert refused.status_code == 503
        assert "provider is down" in words_of(refused)
        assert Api(server.url, openid_provider.signed_token("a")).get("tools").refusal == (503, "unavailable")
        assert PageClient(server, "admin").get("/account").status_code == 200
    wait_for(lambda: "answered HTTP 503" in server.log, "the cause in the log")


def test_taking_a_group_from_a_role_warns_of_who_loses_it(sso_server, openid_provider):
    _, key = new_member(sso_server, openid_provider)
    [role] = sso_server.admin.get(f"callers/{key.name}")["group_roles"]
    assert key.name in str(sso_server.admin.put(f"roles/{role}", {})["warnings"])


def test_a_client_does_not_pass_to_the_next_subject_of_its_caller(sso_server, openid_provider):
    pages, _ = new_member(sso_server, openid_provider)
    client, successor = OAuthClient(pages), openid_provider.person()
    tokens = client.connect()
    sso_server.admin.put(f"callers/{pages.name}/link", {"subject": successor}).expect(200)
    openid_provider.sign_in(sso_server, successor)
    assert client.list_tools(tokens).status == 401
