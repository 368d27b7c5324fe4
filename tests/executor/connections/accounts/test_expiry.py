"""Tokens that run out, against a scripted provider, since a real one cannot be told to age them."""

from types import SimpleNamespace
from urllib.parse import parse_qs, parse_qsl, urlsplit

import pytest

from tests.executor.connections.accounts.conftest import Person
from tests.upstream import Upstream, reply

REQUIRED = (403, "authorization_required")
FIRST = {"access_token": "first-token", "refresh_token": "first-refresh-token"}
EXPIRED = FIRST | {"expires_in": 0.000001}


@pytest.fixture
def scene(api, upstream):
    """A person, and a workflow that writes elsewhere before it reads with their account."""
    with Upstream() as endpoint:
        upstream.answers(reply(body={}))
        oauth2 = {
            "grant": "authorization_code",
            "client_id": "toolcrib",
            "authorization_url": f"{endpoint.url}/authorize?access_type=offline",
            "token_url": f"{endpoint.url}/token",
            "revocation_url": f"{endpoint.url}/revoke",
        }
        role = api.role()
        write = {"connection": api.connection("http", upstream.url), "method": "POST", "path": "/pay"}
        read = {"connection": api.connection("http", upstream.url, oauth2=oauth2), "path": "/me"}
        steps = [api.define("http", spec, roles=[role], retries=0)["name"] for spec in (write, read)]
        workflow = api.workflow(*steps, roles=[role])
        yield SimpleNamespace(endpoint=endpoint, ann=Person(api, role), read=steps[1], workflow=workflow)


def connect(scene, tokens):
    scene.endpoint.answers(reply(body=tokens))
    link = scene.ann.call(scene.read).error["authorization_url"]
    asked = parse_qs(urlsplit(scene.ann.provider_url(link)).query)
    assert asked["access_type"] == ["offline"]
    answer = {"state": asked["state"][0], "code": "the-code"}
    assert scene.ann.pages.get(asked["redirect_uri"][0], params=answer).status_code == 302


def test_an_expired_token_is_refreshed_and_a_refresh_token_that_does_not_rotate_is_kept(scene, upstream):
    connect(scene, EXPIRED)
    scene.endpoint.answers(
        reply(body={"access_token": "second-token"}), reply(body={"access_token": "third-token"})
    )
    upstream.answers(reply(401), reply(body={}))
    scene.ann.call(scene.read).expect(200)
    sent = [request.headers["Authorization"] for request in upstream.requests]
    assert sent == ["Bearer second-token", "Bearer third-token"]
    assert dict(parse_qsl(scene.endpoint.requests[-1].body))["refresh_token"] == FIRST["refresh_token"]


@pytest.mark.parametrize("tokens", [EXPIRED, EXPIRED | {"refresh_token": None}])
def test_a_workflow_learns_of_a_lapse_before_it_writes(scene, upstream, tokens):
    connect(scene, tokens)
    scene.endpoint.answers(reply(400, {"error": "invalid_grant"}))
    refused = scene.ann.call(scene.workflow)
    assert refused.refusal == REQUIRED
    assert refused.error["retry"] is True
    assert upstream.requests == []


def test_a_provider_that_fails_to_revoke_does_not_keep_a_person_from_being_deleted(api, scene):
    connect(scene, FIRST)
    scene.endpoint.answers(reply(503))
    api.delete(f"callers/{scene.ann.name}").expect(204)
    assert dict(parse_qsl(scene.endpoint.requests[-1].body))["token"] == FIRST["refresh_token"]


def test_a_refused_token_without_a_refresh_token_asks_again(scene, upstream):
    connect(scene, {"access_token": "first-token"})
    upstream.answers(reply(401))
    assert scene.ann.call(scene.read).refusal == REQUIRED


@pytest.mark.parametrize(
    ("answer", "code"),
    [(reply(503), "unavailable"), (reply(401, {"error": "invalid_client"}), "upstream_error")],
)
def test_trouble_with_the_provider_or_the_client_keeps_the_account(scene, answer, code):
    connect(scene, EXPIRED)
    scene.endpoint.answers(answer)
    assert scene.ann.call(scene.read).error["code"] == code
    assert [row["state"] for row in scene.ann.api.rows("accounts")] == ["connected"]
