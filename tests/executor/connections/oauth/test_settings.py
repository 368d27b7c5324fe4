"""Saving a connection's `oauth2`, and keeping its secret."""

import json
from pathlib import Path

import pytest

from administration.import_export.files import bundle_of
from executor.core.errors import Failure
from tests.client import unique
from tests.executor.connections.oauth.conftest import SECRET

OAUTH2 = {"token_url": "https://id.example.com/token", "client_id": "toolcrib", "client_secret": SECRET}
CONNECTION = {"kind": "http", "url": "https://api.example.com"}


def save(api, name=None, **fields):
    return api.put(f"connections/{name or unique('connection')}", CONNECTION | fields)


def test_only_the_client_secret_is_hidden(api):
    saved = save(api, oauth2=OAUTH2 | {"scope": "a b", "audience": None}).expect(201)
    assert saved["oauth2"] == OAUTH2 | {"grant": "client_credentials", "client_secret": "***", "scope": "a b"}


def test_a_connection_without_oauth_shows_none(api):
    assert "oauth2" not in save(api).expect(201).body


@pytest.mark.parametrize(
    ("change", "place", "advice"),
    [
        ({"grant": "authorization_code"}, "authorization_url", "where people sign in"),
        ({"client_auth": "none"}, "client_auth", "only for the grant"),
        ({"grant": "password"}, "grant", "client_credentials"),
        ({"token_url": None}, "token_url", "token endpoint"),
        ({"token_url": "id.example.com"}, "token_url", "Must be an address"),
        ({"token_url": "https://me:pw@id.example.com/token"}, "token_url", "client_secret"),
        ({"token_url": "https://id.example.com/token?client_secret=x"}, "token_url", "client_secret"),
        ({"token_url": "https://id.example.com/token#x"}, "token_url", "no #"),
        ({"issuer": "https://id.example.com"}, "issuer", "Leave this out"),
        ({"client_id": ""}, "client_id", "Enter"),
        ({"client_secret": None}, "client_secret", "Enter this secret"),
        ({"client_secret": "two\nlines"}, "client_secret", "one line"),
        ({"client_auth": "jwt"}, "client_auth", "basic"),
        ({"scope": ["a", "b"]}, "scope", "string"),
    ],
)
def test_a_mistake_is_named(api, change, place, advice):
    refused = save(api, oauth2=OAUTH2 | change).expect(422)
    assert refused.paths == [f"oauth2.{place}"]
    assert advice in refused.error["message"]


def test_a_secret_header_cannot_compete_with_the_token(api):
    refused = save(api, oauth2=OAUTH2, secret_headers={"authorization": "Bearer mine"})
    assert refused.paths == ["secret_headers.authorization"]


@pytest.mark.parametrize("secret", [{"client_secret": "***"}, {"client_secret": None}])
@pytest.mark.parametrize(
    ("fields", "settings", "cause"),
    [
        ({}, {"token_url": "https://other.example.com/token"}, "token_url"),
        ({"url": "https://other.example.com"}, {}, "address"),
        ({"proxy": "http://proxy.example.com:3128"}, {}, "proxy"),
    ],
)
def test_a_new_recipient_needs_the_secret_again(api, secret, fields, settings, cause):
    name = save(api, oauth2=OAUTH2)["name"]
    refused = save(api, name, oauth2=OAUTH2 | secret | settings, **fields).expect(422)
    assert refused.paths == ["oauth2.client_secret"]
    assert f"The {cause} has changed" in refused.error["message"]


def test_a_new_token_url_keeps_the_secrets_that_do_not_go_there(api):
    name = save(api, oauth2=OAUTH2, secret_headers={"X-Key": "mine"})["name"]
    saved = save(api, name, oauth2=OAUTH2 | {"token_url": "https://other.example.com/token"}).expect(200)
    assert saved["secret_headers"] == {"X-Key": "***"}


def test_oauth_is_kept_when_left_out_and_removed_by_null(api):
    first = save(api, oauth2=OAUTH2)
    assert save(api, first["name"])["oauth2"] == first["oauth2"]
    assert "oauth2" not in save(api, first["name"], oauth2=None).expect(200).body


def test_an_export_names_the_secret_and_applies_again(api):
    name = save(api, oauth2=OAUTH2)["name"]
    (exported,) = [entry for entry in api.get("export")["connections"] if entry["name"] == name]
    variable = f"{name.upper()}_CLIENT_SECRET"
    assert exported["oauth2"] == OAUTH2 | {"grant": "client_credentials", "client_secret": f"${{{variable}}}"}
    assert api.post("apply", {"connections": [exported]})["changes"] == []
    elsewhere = api.post("apply", {"connections": [exported | {"name": unique("connection")}]}).expect(422)
    assert variable in elsewhere.error["message"]


def test_apply_fills_in_variables(api, upstream, endpoint, oauth2):
    name = unique("connection")
    settings = oauth2 | {"client_id": "${ID}", "client_secret": "${PASSWORD}", "client_auth": "post"}
    entry = {"name": name, "kind": "http", "url": upstream.url, "allow_private": True, "oauth2": settings}
    files = {Path("a.json"): json.dumps({"connections": [entry]}).encode()}
    api.post("apply", bundle_of(files, {"ID": "staging", "PASSWORD": "hunter2"})).expect(200)
    api.post(f"connections/{name}/test")
    assert endpoint.requests[0].body.endswith("client_id=staging&client_secret=hunter2")
    (exported,) = [entry for entry in api.get("export")["connections"] if entry["name"] == name]
    assert exported["oauth2"]["client_secret"] == "${PASSWORD}"
    with pytest.raises(Failure, match=r"oauth2\.client_id: set the environment variable ID"):
        bundle_of(files, {})
