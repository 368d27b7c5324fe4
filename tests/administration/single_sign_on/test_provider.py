"""The settings, the provider's keys, and what its claims are taken to mean."""

import dataclasses

import pytest

from administration.single_sign_on import claims, provider
from executor.core.config import BadSetting, config, read_config
from executor.core.errors import Failure
from tests.openid_provider import OpenIdProvider, new_signing_key
from tests.upstream import reply

ISSUER = "https://id.example.com"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"CLIENT_ID": "a"}, "needs TOOLCRIB_OIDC_ISSUER"),
        ({"AUDIENCE": "a"}, "needs TOOLCRIB_OIDC_ISSUER"),
        ({"ISSUER": ISSUER}, "needs TOOLCRIB_OIDC_CLIENT_ID"),
        ({"ISSUER": ISSUER, "AUDIENCE": "a", "CLIENT_SECRET": "s"}, "SECRET needs"),
        ({"ISSUER": "http://id.example.com"}, "Only localhost may use http"),
        ({"ISSUER": "https://[oops"}, "must be an address"),
        ({"ISSUER": f"{ISSUER}?tenant=1"}, "must be an address"),
        ({"ISSUER": f"{ISSUER}/.well-known/openid-configuration"}, "must end before"),
        ({"CONFIRM_SECONDS": "99999999999999"}, "at most"),
    ],
)
def test_wrong_settings_are_refused(settings, cause):
    with pytest.raises(BadSetting, match=cause):
        read_config({f"TOOLCRIB_OIDC_{name}": value for name, value in settings.items()})


@pytest.mark.parametrize(
    ("claim", "token", "groups"),
    [
        ("groups", {}, None),
        ("groups", {"groups": "one, two"}, ["one, two"]),
        ("groups", {"groups": ["b", 7, None, {}, "a\0", "b"]}, ["7", "b"]),
        ("groups", {"_claim_names": {"groups": "src1"}}, []),
        ("realm_access.roles", {"realm_access": {"roles": ["a"]}}, ["a"]),
        ("realm_access.roles", {"realm_access": "a"}, None),
        ("https://example.com/groups", {"https://example.com/groups": ["a"]}, ["a"]),
    ],
)
def test_groups_are_read_in_each_form(monkeypatch, claim, token, groups):
    monkeypatch.setattr(claims, "config", dataclasses.replace(config, oidc_groups_claim=claim))
    assert claims.groups_in(token) == groups


@pytest.mark.slow
def test_a_new_key_is_followed_and_strangers_force_no_fetches(monkeypatch, request):
    issuer = OpenIdProvider()
    request.addfinalizer(issuer.stop)
    monkeypatch.setattr(provider, "config", dataclasses.replace(config, oidc_issuer=f"{issuer.url}/"))
    monkeypatch.setattr(provider, "_PAUSE_SECONDS", 3600)
    known = provider.Provider()
    old_token = issuer.signed_token("ada")
    assert known.decode(old_token).claims["sub"] == "ada"
    issuer.key = new_signing_key()
    new_token = issuer.signed_token("ada")
    for _ in range(20):
        with pytest.raises(provider.BadToken):
            known.decode(new_token)
    assert issuer.state["keyFetches"] == 1

    monkeypatch.setattr(provider, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(provider, "_KEEP_SECONDS", 0)
    issuer.stop()
    assert known.decode(old_token).claims["sub"] == "ada"
    with pytest.raises(Failure, match="provider is down"):
        known.decode(new_token)

    monkeypatch.setattr(provider, "_KEEP_SECONDS", 3600)
    issuer.start()
    assert known.decode(new_token).claims["sub"] == "ada"
    with pytest.raises(provider.BadToken):
        known.decode(old_token)


def test_a_provider_that_was_down_from_the_start_is_asked_again(monkeypatch, openid_provider):
    monkeypatch.setattr(provider, "config", dataclasses.replace(config, oidc_issuer=openid_provider.url))
    monkeypatch.setattr(provider, "_PAUSE_SECONDS", 0)
    known = provider.Provider()
    with openid_provider.failing(), pytest.raises(Failure, match="provider is down"):
        known.published()
    assert known.published().metadata["issuer"] == openid_provider.url


def test_metadata_for_another_issuer_is_refused(monkeypatch, upstream, caplog):
    upstream.answers(reply(body={"issuer": ISSUER, "jwks_uri": f"{upstream.url}/keys"}))
    monkeypatch.setattr(provider, "config", dataclasses.replace(config, oidc_issuer=upstream.url))
    with pytest.raises(Failure):
        provider.Provider().published()
    assert "Check TOOLCRIB_OIDC_ISSUER" in caplog.text
