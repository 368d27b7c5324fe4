"""The provider's access tokens, in place of API keys."""

import base64
import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey

from tests.client import Api, in_parallel, unique
from tests.openid_provider import AUDIENCE, new_signing_key
from tests.waiting import wait_for

CODE = "def one() -> int:\n    'Returns one.'\n    return 1"


@pytest.fixture(scope="module")
def granted(sso_server):
    """A tool, and the group whose members may call it."""
    group = unique("group")
    return sso_server.admin.tool(CODE, roles=[sso_server.admin.role(groups=[group])]), group


def test_a_service_calls_with_its_token_at_every_door(sso_server, openid_provider, granted):
    tool, group = granted
    openid_provider.person("nightly-job", groups=[group])
    service = Api(sso_server.url, openid_provider.service_token())
    answers = in_parallel(4, lambda _: service.call(tool))
    assert [answer.result for answer in answers] == [1] * 4
    record = sso_server.admin.record(answers[0])
    assert record["caller"] == "nightly-job"
    assert record["key_id"].startswith("sso-")
    assert service.wait_for_outcome(service.call_async(tool))["outcome"] == "ok"
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert (
        tool in service.post("/mcp", listing, headers={"Accept": "application/json, text/event-stream"}).text
    )
    assert service.get("callers").refusal == (403, "forbidden")
    assert service.key not in sso_server.log


def test_a_token_for_another_audience_is_refused(sso_server, openid_provider):
    refused = Api(sso_server.url, openid_provider.service_token("https://other.example")).get("tools")
    assert refused.refusal == (401, "unauthenticated")
    assert "another audience" in refused.error["message"]


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": 1_000_000_000}, "has expired"),
        ({"exp": None}, "exp claim"),
        ({"exp": "never"}, "exp claim"),
        ({"nbf": 9_000_000_000}, "not valid yet"),
        ({"iss": "https://other.example"}, "another issuer"),
        ({"aud": None}, "another audience"),
        ({"sub": "a\0b"}, "sub claim"),
        ({"iat": 1_000_000_000}, "only 86,400 seconds"),
        ({"iat": None, "exp": 9_000_000_000}, "only 86,400 seconds"),
        ({"cnf": {"jkt": "thumbprint"}}, "bound to a key"),
        ({"typ": "JWT", "nonce": "n"}, "an ID token"),
        ({"typ": "JWT", "at_hash": "h"}, "an ID token"),
        ({"typ": "JWT", "aud": [AUDIENCE, "toolcrib"]}, "an ID token"),
    ],
)
def test_a_token_with_wrong_claims_is_refused_and_creates_nobody(sso_server, openid_provider, claims, cause):
    subject = unique("service")
    refused = Api(sso_server.url, openid_provider.signed_token(subject, **claims)).get("tools")
    assert refused.refusal == (401, "unauthenticated")
    assert cause in refused.error["message"]
    sso_server.admin.get(f"callers/{subject}").expect(404)


@pytest.mark.parametrize(
    "claims", [{"typ": "JWT"}, {"iat": None}, {"typ": "JWT", "aud": [AUDIENCE, "toolcrib"], "scp": "tools"}]
)
def test_other_forms_of_access_token_are_taken(sso_server, openid_provider, claims):
    assert (
        Api(sso_server.url, openid_provider.signed_token(unique("service"), **claims)).get("tools").status
        == 200
    )


def _encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def test_a_token_that_the_provider_did_not_sign_is_refused(sso_server, openid_provider):
    header, payload, signature = openid_provider.signed_token("someone").split(".")
    claims = json.loads(base64.urlsafe_b64decode(f"{payload}=="))
    public_key_as_secret = OctKey.import_key(openid_provider.key.as_dict(private=False)["n"])
    tokens = [
        f"{_encoded({'alg': 'none'})}.{payload}.",
        f"{header}.{payload}.",
        f"{header}.{_encoded(claims | {'sub': 'admin'})}.{signature}",
        jwt.encode({"alg": "HS256", "kid": openid_provider.key.kid}, claims, public_key_as_secret),
        openid_provider.signed_token("someone", key=new_signing_key()),
        *(
            f"{_encoded(odd)}.{payload}.{signature}"
            for odd in ([], "alg", 1, {}, {"alg": []}, {"alg": "ES256"}, {"alg": "RS256", "crit": 1})
        ),
        "..",
        "a.b.c",
    ]
    refusals = {Api(sso_server.url, token).get("tools").refusal for token in tokens}
    assert refusals == {(401, "unauthenticated")}


def test_a_token_that_has_worked_stops_when_it_expires(sso_server, openid_provider):
    expiry = time.time() + 2
    service = Api(sso_server.url, openid_provider.signed_token(unique("service"), exp=expiry))
    service.get("tools").expect(200)
    wait_for(lambda: time.time() > expiry, "the expiry")
    assert "has expired" in service.get("tools").error["message"]


def test_disabling_the_caller_binds_the_next_call(sso_server, openid_provider, granted):
    tool, group = granted
    subject = unique("service")
    service = Api(sso_server.url, openid_provider.signed_token(subject, groups=[group]))
    assert service.call(tool).result == 1
    sso_server.admin.put(f"callers/{subject}", {"enabled": False}).expect(200)
    assert service.call(tool).refusal == (401, "unauthenticated")


@pytest.mark.parametrize("groups", [[], None])
def test_an_older_token_does_not_bring_groups_back(sso_server, openid_provider, granted, groups):
    tool, group = granted
    subject, now = unique("service"), int(time.time())

    def call(**claims):
        return Api(sso_server.url, openid_provider.signed_token(subject, **claims)).call(tool)

    assert call(groups=[group], iat=now - 60).status == 200
    assert call(groups=groups).status == 404
    assert call(groups=[group], iat=now - 30).status == 404


def test_a_persons_token_is_the_caller_who_signed_in(sso_server, openid_provider, granted):
    tool, group = granted
    subject = openid_provider.person(groups=[group], preferred_username=(name := unique("ada")))
    openid_provider.sign_in(sso_server, subject)
    answer = Api(sso_server.url, openid_provider.signed_token(subject)).call(tool).expect(200)
    assert sso_server.admin.record(answer)["caller"] == name


def test_without_an_audience_no_token_works(api, openid_provider):
    assert Api(api.url, openid_provider.signed_token("someone")).get("tools").status == 401
