"""Signing in through a real OpenID provider, and the roles that its groups give."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.browsing import (
    PageClient,
    check_accessibility,
    expect_status,
    hidden_fields,
    sign_in,
    submit,
    words_of,
)
from tests.client import unique
from tests.servers import PASSWORD
from tests.waiting import wait_for


@pytest.fixture
def admin(sso_server):
    return sso_server.admin


def is_signed_in(pages):
    return pages.get("/account").status_code == 200


def test_a_first_sign_in_creates_a_caller_with_the_roles_of_their_groups(sso_server, openid_provider, admin):
    group = unique("Sales, North")
    role = admin.role(groups=[group])
    subject = openid_provider.person(groups=[group, "other"])
    pages = openid_provider.sign_in(sso_server, subject)
    caller = admin.get(f"callers/{subject}")
    assert caller["group_roles"] == [role]
    assert caller["roles"] == []
    assert caller["link"] == {"issuer": openid_provider.url, "subject": subject, "confirmed": True}
    assert "no Toolcrib password" in pages.read("/account")
    assert {row["actor"] for row in admin.rows("changes", subject=subject)} == {"system:single-sign-on"}


def test_a_name_or_an_address_never_finds_an_existing_caller(sso_server, openid_provider, admin):
    subject = openid_provider.person(preferred_username="Admin", email="admin")
    pages = openid_provider.sign_in(sso_server, subject)
    assert admin.get("callers/Admin-2")["link"]["subject"] == subject
    assert admin.get("callers/admin")["link"] is None
    assert pages.get("/callers").status_code == 403


def test_a_renamed_person_stays_the_same_caller(sso_server, openid_provider, admin):
    subject = openid_provider.person(preferred_username="Zoë <b>Ng</b>")
    openid_provider.sign_in(sso_server, subject)
    openid_provider.person(subject, preferred_username="renamed")
    assert "Zoe-b-Ng-b" in openid_provider.sign_in(sso_server, subject).get("/account").text
    admin.get("callers/renamed").expect(404)


def test_groups_take_roles_away_and_those_given_by_hand_stay(sso_server, openid_provider, admin):
    group = unique("group")
    both, only_by_group = admin.role(groups=[group]), admin.role("manage_access", groups=[group])
    subject = openid_provider.person(groups=[group])
    first_session = openid_provider.sign_in(sso_server, subject)
    saved = admin.put(f"callers/{subject}", admin.get(f"callers/{subject}").body | {"roles": [both]})
    assert set(saved["group_roles"]) == {both, only_by_group}
    assert first_session.get("/roles").status_code == 200
    openid_provider.person(subject)
    openid_provider.sign_in(sso_server, subject)
    assert admin.get(f"callers/{subject}")["group_roles"] == []
    assert admin.get(f"callers/{subject}")["roles"] == [both]
    assert first_session.get("/roles").status_code == 403


def test_a_change_to_a_roles_groups_binds_at_once(sso_server, openid_provider, admin):
    group, role = unique("group"), admin.role()
    pages = openid_provider.sign_in(sso_server, openid_provider.person(groups=[group]))
    admin.put(f"roles/{role}", {"permissions": ["manage_access"], "groups": [group]}).expect(200)
    assert pages.get("/roles").status_code == 200
    admin.put(f"roles/{role}", {"permissions": ["manage_access"]}).expect(200)
    assert pages.get("/roles").status_code == 403


def test_a_sign_in_that_changes_nothing_makes_no_process_reload(sso_server, openid_provider):
    subject = openid_provider.person(groups=["a"])
    openid_provider.sign_in(sso_server, subject)
    generation = sso_server.sql("SELECT generation FROM registry_installation")
    openid_provider.sign_in(sso_server, subject)
    assert sso_server.sql("SELECT generation FROM registry_installation") == generation


@pytest.mark.parametrize(
    ("asked", "reached"), [("/tools?q=a%26b&x=1", "/tools?q=a%26b&x=1"), ("//elsewhere.example", "/")]
)
def test_a_sign_in_leads_on_to_a_local_page_only(sso_server, openid_provider, asked, reached):
    pages = PageClient(sso_server)
    callback = openid_provider.callback_url(pages, openid_provider.person(), next=asked)
    pages.get("/sign-in/sso", params={"next": "/from-another-tab"})
    assert pages.get(callback).headers["Location"] == reached


def test_a_forged_or_borrowed_or_used_state_is_refused(sso_server, openid_provider):
    pages, victim = PageClient(sso_server), PageClient(sso_server)
    callback = openid_provider.callback_url(pages, openid_provider.person())
    victim.get("/sign-in/sso")
    assert pages.get(callback.replace("state=", "state=x")).status_code == 403
    assert "not started in this browser" in words_of(victim.get(callback))
    assert not is_signed_in(pages)
    assert not is_signed_in(victim)
    assert pages.get(callback).status_code == 302
    assert pages.get(callback).status_code == 403


def test_a_code_from_another_sign_in_is_refused(sso_server, openid_provider):
    stolen = openid_provider.callback_url(PageClient(sso_server), openid_provider.person())
    pages = PageClient(sso_server)
    state = parse_qs(urlsplit(pages.get("/sign-in/sso").headers["Location"]).query)["state"]
    refused = pages.get("/sign-in/sso/callback", params=parse_qs(urlsplit(stolen).query) | {"state": state})
    assert "no longer accepts" in words_of(refused)
    assert not is_signed_in(pages)


def test_an_id_token_with_another_nonce_is_refused(sso_server, openid_provider):
    pages = PageClient(sso_server)
    url = pages.get("/sign-in/sso").headers["Location"].replace("nonce=", "nonce=x")
    pages.get(openid_provider.answer(url, openid_provider.person()))
    assert not is_signed_in(pages)
    wait_for(lambda: "nonce" in sso_server.log, "the cause in the log")


def test_the_providers_refusal_is_shown_and_keeps_the_destination(sso_server, openid_provider):
    pages = PageClient(sso_server)
    refused = pages.get(openid_provider.callback_url(pages, "nobody", next="/tools"))
    assert "did not sign you in: There is no such person." in words_of(refused)
    assert 'action="/sign-in?next=%2Ftools"' in refused.text


def test_a_disabled_person_cannot_sign_in(sso_server, openid_provider, admin):
    subject = openid_provider.person()
    pages = openid_provider.sign_in(sso_server, subject)
    admin.put(f"callers/{subject}", {"enabled": False}).expect(200)
    assert not is_signed_in(pages)
    assert "is disabled" in words_of(pages.get(openid_provider.callback_url(pages, subject)))
    assert not is_signed_in(pages)


def test_an_admin_links_and_unlinks_an_existing_caller(sso_server, openid_provider, admin):
    name, subject = admin.caller(password=PASSWORD).name, openid_provider.person()
    admin.put(f"callers/{name}/link", {"subject": subject}).expect(200)
    pages = openid_provider.sign_in(sso_server, subject)
    assert name in pages.get("/account").text
    taken = admin.put(f"callers/{admin.caller().name}/link", {"subject": subject})
    assert taken.refusal == (409, "conflict")
    admin.delete(f"callers/{name}/link").expect(204)
    assert not is_signed_in(pages)
    assert {"link", "unlink"} <= {row["action"] for row in admin.rows("changes", subject=name)}


@pytest.mark.parametrize(
    "body", [{}, {"subject": ""}, {"subject": "a\0"}, {"subject": "a", "issuer": "https://other.example"}]
)
def test_a_wrong_link_is_refused(admin, body):
    assert admin.put("callers/admin/link", body).error["code"] == "invalid_input"


def test_only_an_admin_links(admin):
    manager = admin.caller(admin.role("manage_access", scope="all"))
    assert manager.put(f"callers/{manager.name}/link", {"subject": "a"}).refusal == (403, "forbidden")
    assert manager.delete(f"callers/{manager.name}/link").refusal == (403, "forbidden")


def test_nobody_grants_through_groups_what_they_could_not_by_hand(admin):
    team = admin.role("manage_access")
    lead, manager = admin.caller(team), admin.caller(admin.role("manage_access", scope="all"))
    grouped = {"groups": ["everyone-else"]}
    assert lead.put(f"roles/{team}", {"permissions": ["manage_access"]} | grouped).status == 403
    assert lead.put(f"roles/{unique('role')}", grouped).status == 403
    auditors = admin.role("read_audit")
    assert manager.put(f"roles/{auditors}", {"permissions": ["read_audit"]} | grouped).status == 403
    with_a_tool = admin.role()
    admin.tool("def run() -> int:\n    'One.'\n    return 1", roles=[with_a_tool])
    assert manager.put(f"roles/{with_a_tool}", grouped).status == 403
    assert manager.put(f"roles/{unique('role')}", grouped).status == 201


def test_nobody_makes_a_key_for_a_person_whose_groups_give_more(sso_server, openid_provider, admin):
    team_group, strong_group = unique("group"), unique("group")
    lead = admin.caller(admin.role("manage_access", groups=[team_group]))
    admin.role("read_audit", scope="all", groups=[strong_group])
    member = openid_provider.person(groups=[team_group])
    stronger = openid_provider.person(groups=[team_group, strong_group])
    for subject in (member, stronger):
        openid_provider.sign_in(sso_server, subject)
    assert lead.post("keys", {"caller": member}).status == 201
    assert lead.post("keys", {"caller": stronger}).refusal == (403, "forbidden")


def test_groups_are_exported_and_applied(admin):
    name = unique("role")
    admin.post("apply", {"roles": [{"name": name, "groups": ["b", "a"]}]}).expect(200)
    assert next(role for role in admin.get("export")["roles"] if role["name"] == name)["groups"] == ["a", "b"]


def test_without_the_settings_there_is_no_single_sign_on(in_process_server):
    pages = PageClient(in_process_server)
    assert "single sign-on" not in pages.read("/sign-in")
    assert pages.get("/sign-in/sso").status_code == 404
    assert in_process_server.admin.put("callers/admin/link", {"subject": "a"}).refusal == (409, "conflict")


def test_an_admin_sets_it_up_and_a_person_signs_in_with_a_browser(page, sso_server, openid_provider, admin):
    role, name, group = admin.role(), admin.caller().name, unique("CN=Sales, OU=North")
    subject = openid_provider.person(groups=[group])
    sign_in(page, sso_server)
    page.goto(f"{sso_server.url}/roles/{role}")
    page.get_by_label("Groups at the sign-in provider").fill(f"{group}\nanother\n")
    submit(page, "Save role")
    page.goto(f"{sso_server.url}/callers/{name}")
    page.get_by_label("Subject").fill(subject)
    submit(page, "Link")
    expect_status(page, f"Linked {name}.")
    check_accessibility(page)
    page.context.clear_cookies()
    page.goto(f"{sso_server.url}/account?from=here")
    check_accessibility(page)
    openid_provider.sign_in_with_browser(page, subject)
    expect(page).to_have_url(f"{sso_server.url}/account?from=here")
    assert admin.get(f"callers/{name}")["group_roles"] == [role]


def test_a_refused_link_keeps_what_was_typed_and_the_other_form(sso_server, openid_provider, admin):
    subject, path = openid_provider.person(), f"/callers/{admin.caller().name}"
    openid_provider.sign_in(sso_server, subject)
    pages = PageClient(sso_server, "admin")
    form = hidden_fields(pages.get(path), 'name="link"') | {"link": "", "subject": subject}
    refused = pages.send_form("POST", path, form)
    assert refused.status_code == 409
    assert f"That subject is linked to {subject}." in words_of(refused)
    assert f'value="{subject}"' in refused.text
    assert re.search(r'<input name="enabled"[^>]* checked', refused.text)
    own_path = f"/callers/{subject}"
    pages.send_form("POST", own_path, hidden_fields(pages.get(own_path), 'name="link"') | {"unlink": ""})
    assert admin.get(f"callers/{subject}")["link"] is None
