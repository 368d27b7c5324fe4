"""The link that connects a person's own account, and what disconnects it."""

import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.browsing import PageClient, check_accessibility, fill, follow, submit, words_of
from tests.client import unique
from tests.servers import PASSWORD

REQUIRED = (403, "authorization_required")


def test_a_first_call_gives_a_link_and_later_calls_use_the_account(api, shop, in_process_server):
    ann = shop.person()
    first = ann.call(shop.whoami)
    assert first.refusal == REQUIRED
    assert first.error["retry"] is True
    assert first.error["authorization_url"] in first.error["message"]
    assert shop.upstream.requests == []

    asked = parse_qs(urlsplit(ann.provider_url(first.error["authorization_url"])).query)
    assert asked["code_challenge_method"] == ["S256"]
    ann.follow(first.error["authorization_url"])
    answer = ann.call(shop.whoami)
    assert answer.result["user"] == ann.name
    stored = in_process_server.sql("SELECT * FROM registry_connectedaccount")
    assert shop.last_token not in json.dumps([answer.body, api.record(answer), str(stored)])
    assert [row["state"] for row in ann.api.rows("accounts")] == ["connected"]
    assert api.rows("changes", subject=ann.name)[0]["after"] == {"connection": shop.connection}


def test_only_the_signed_in_person_can_complete_a_link(api, shop):
    ann, bob = shop.person(), shop.person()
    link = ann.call(shop.whoami).error["authorization_url"]
    assert PageClient(api).get(link).headers["Location"].startswith("/sign-in")
    assert bob.pages.get(link).status_code == 403
    assert PageClient(api, "admin").get(link).status_code == 403
    # Someone else is lured to the provider's page of an attempt that is not theirs.
    assert bob.pages.get(ann.callback(link, login=bob.name)).status_code == 403
    assert ann.call(shop.whoami).refusal == REQUIRED
    assert bob.call(shop.whoami).refusal == REQUIRED


def test_a_forged_or_reused_state_is_refused(shop):
    ann = shop.person()
    link = ann.call(shop.whoami).error["authorization_url"]
    callback = ann.callback(link)
    for state in ("state=forged", "other=1"):
        assert ann.pages.get(re.sub(r"state=[^&]+", state, callback)).status_code == 403
    assert ann.pages.get(ann.callback(link).replace(shop.connection, "another")).status_code == 403
    denied = ann.pages.get(re.sub(r"code=[^&]+", "error=access_denied", ann.callback(link)))
    assert "access_denied" in words_of(denied)
    assert ann.call(shop.whoami).refusal == REQUIRED
    assert ann.pages.get(callback).status_code == 302
    assert ann.pages.get(callback).status_code == 403
    assert ann.call(shop.whoami).result["user"] == ann.name


def test_naming_a_user_borrows_no_account(api, shop):
    ann, app = shop.connected_person(), api.caller(shop.role)
    forbidden = (403, "forbidden")
    assert app.call(shop.whoami, headers={"Toolcrib-User": ann.name}).refusal == forbidden
    assert app.call(shop.whoami, user_id=ann.name).refusal == forbidden
    fixed = api.caller(shop.role, user_id=ann.name)
    assert fixed.call(shop.whoami).refusal == forbidden
    assert fixed.get("accounts").refusal == forbidden
    assert ann.call(shop.whoami, user_id="a customer").refusal == forbidden
    assert api.anonymous().call(shop.tool(requires_auth=False, rate_limit="60/minute")).refusal == forbidden
    assert shop.upstream.requests == []
    assert ann.call(shop.whoami, user_id=ann.name).result["user"] == ann.name


def test_disconnecting_revokes_the_tokens_and_drops_cached_results(shop):
    ann, cached = shop.connected_person(), shop.tool(cache={"ttl_seconds": 600})
    ann.call(cached).expect(200)
    assert shop.connection in ann.pages.read("/me")
    assert shop.person().api.delete(f"accounts/{shop.connection}").refusal == (404, "not_found")
    ann.pages.send_form("POST", "/accounts/disconnect", {"connection": shop.connection})
    assert "has revoked the access" in ann.pages.get("/me").text
    assert shop.provider.introspect(shop.last_token) == {"active": False}
    assert ann.call(cached).refusal == REQUIRED
    assert ann.connect(cached, login="another-login").call(cached).result["user"] == "another-login"


def test_an_account_that_was_revoked_at_the_provider_asks_again(shop):
    ann, write = shop.connected_person(), shop.tool("POST", quota="1/day")
    ann.call(shop.whoami).expect(200)
    shop.revoke_at_provider()
    key = {"Idempotency-Key": "once"}
    refused = ann.call(write, headers=key)
    assert refused.refusal == REQUIRED
    assert [row["state"] for row in ann.api.rows("accounts")] == ["lapsed"]
    assert "Connect again" in dict(ann.pages.links("/me"))
    ann.follow(refused.error["authorization_url"])
    assert ann.call(write, headers=key).result["user"] == ann.name


@pytest.mark.parametrize("change", [{"url": "http://127.0.0.1:1"}, {"client_id": "other"}])
def test_a_changed_address_or_client_never_gets_the_old_tokens(shop, change):
    ann = shop.person()
    link = ann.call(shop.whoami).error["authorization_url"]
    ann.follow(link)
    unfinished = ann.callback(link)
    shop.save(client_secret="a rotated secret").expect(200)
    ann.call(shop.whoami).expect(200)
    shop.save().expect(200)  # Revoking needs the secret that the provider knows.
    shop.save(**change).expect(200)
    assert shop.provider.introspect(shop.last_token) == {"active": False}
    assert ann.call(shop.whoami).refusal == REQUIRED
    assert ann.pages.get(unfinished).status_code == 409
    assert ann.api.rows("accounts") == []


def test_deleting_a_person_or_the_connection_revokes_their_tokens(api, shop):
    ann, bob, tokens = shop.connected_person(), shop.connected_person(), []
    for person in (ann, bob):
        person.call(shop.whoami).expect(200)
        tokens.append(shop.last_token)
    api.delete(f"callers/{ann.name}").expect(204)
    assert [shop.provider.introspect(token)["active"] for token in tokens] == [False, True]
    api.delete(f"tools/{shop.whoami}").expect(200, 204)
    api.delete(f"connections/{shop.connection}").expect(204)
    assert shop.provider.introspect(tokens[1]) == {"active": False}


def test_a_person_connects_and_disconnects_in_a_browser(api, shop, page):
    ann = shop.person()
    page.goto(ann.call(shop.whoami).error["authorization_url"])
    fill(page, Name=ann.name, Password=PASSWORD)
    submit(page, "Sign in")
    check_accessibility(page)
    follow(page, "Continue")
    page.locator("[name=login]").fill("ann-at-the-shop")
    page.locator("[name=password]").fill("any")
    submit(page, "Sign-in")
    submit(page, "Continue")
    expect(page.get_by_role("status")).to_contain_text("account is connected")
    assert ann.call(shop.whoami).result["user"] == "ann-at-the-shop"
    page.get_by_role("button", name="Disconnect").click()
    expect(page.get_by_role("status")).to_contain_text("has revoked the access")
    assert ann.call(shop.whoami).refusal == REQUIRED


def test_explain_offers_the_link_only_to_the_caller(api, shop):
    pages, address = PageClient(api, "admin"), f"/explain?tool={shop.whoami}&caller="
    assert (
        api.call(shop.whoami).error["authorization_url"]
        == api.url + dict(pages.links(f"{address}admin"))["Connect it."]
    )
    assert {"Connect it.", "Create it."}.isdisjoint(dict(pages.links(address + shop.person().name)))


def test_the_playground_shows_the_link_at_once(api, shop, provider):
    provider.says([(shop.whoami, {})], "Connect first.")
    form = {"connection": provider.connect(api), "chat": unique("chat"), "input": "Who am I?"}
    turn = PageClient(api, "admin").send_form("POST", "/playground", form).text
    assert "<details open>" in turn
    assert "Connect your account." in turn


def test_the_form_asks_before_it_disconnects_people(api, shop):
    ann = shop.connected_person()
    form = {"url": "http://127.0.0.1:1", "allow_private": "on"}
    form |= {f"oauth2.{name}": value for name, value in shop.oauth2.items()}
    question = PageClient(api, "admin").send_form("POST", f"/connections/{shop.connection}", form)
    assert "1 person's account is disconnected" in words_of(question)
    assert ann.call(shop.whoami).result["user"] == ann.name


def test_the_form_saves_the_grant_alone_and_export_keeps_it(api):
    name, pages = unique("tickets"), PageClient(api, "admin")
    form = {"name": name, "url": "https://mcp.example.com/mcp", "oauth2.grant": "authorization_code"}
    assert pages.send_form("POST", "/connections?kind=mcp", form).status_code == 302
    assert f"{api.url}/accounts/{name}/callback" in pages.read(f"/connections/{name}")
    [exported] = [each for each in api.get("export")["connections"] if each["name"] == name]
    assert exported["oauth2"] == {"grant": "authorization_code"}
    assert api.post("apply", {"connections": [exported]}).expect(200)["changes"] == []


def test_the_client_secret_is_optional_and_goes_to_no_new_address(shop):
    moved = shop.save(client_secret=None, revocation_url="https://elsewhere.example.com/revoke")
    assert moved.paths == ["oauth2.client_secret"]
    assert "client_secret" not in shop.save(client_secret=None, client_auth="none").expect(200)["oauth2"]
