"""How a client finds the authorization server, and becomes known to it."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from authlib.oauth2.rfc8414 import AuthorizationServerMetadata
from django.db import connection
from hypothesis import given
from hypothesis import strategies as st

from administration.actions import oauth_grants
from executor.connections.open_connection import ConnectionAddress
from executor.limits.rate_limits import Rate
from gateway.oauth import addresses, clients, redirects, views
from tests.browsing import words_of
from tests.client import in_parallel, unique
from tests.oauth_client import CALLBACK, OAuthClient, query_of, rpc
from tests.proxy import Authority
from tests.upstream import Upstream, reply


def register(api, **metadata):
    return api.anonymous().post("/oauth/register", {"redirect_uris": [CALLBACK]} | metadata)


@pytest.mark.parametrize(
    "path", ["/mcp", "/mcp/", "/mcp?mode=search", "/mcp/sales", "/mcp/sales?mode=search"]
)
def test_a_401_leads_to_both_documents(api, path):
    challenge = rpc(api.url, None, "tools/list", path=path).expect(401).headers["WWW-Authenticate"]
    resource = api.anonymous().get(re.fullmatch('Bearer resource_metadata="(.*)"', challenge)[1])
    assert resource["resource"] == api.url + path
    assert resource["authorization_servers"] == [api.url]
    metadata = api.anonymous().get("/.well-known/oauth-authorization-server")
    assert metadata["issuer"] == api.url
    AuthorizationServerMetadata(metadata.body).validate()


def test_people_can_sign_in_where_tools_are_open_to_anyone(api, person, tool):
    public = api.tool("def f(): pass", requires_auth=False, rate_limit="60/minute")
    client = OAuthClient(person, "/mcp?sign_in=true")
    assert rpc(api.url, None, "tools/list").status == 200
    assert rpc(api.url, None, "tools/list", path=client.path).status == 401
    assert {each["name"] for each in client.list_tools(client.connect()).result["tools"]} == {public, tool}
    api.patch(f"tools/{public}", {"requires_auth": True}).expect(200)


def test_a_web_page_may_call_the_routes_but_not_read_the_consent_page(api, client):
    origin = {"Origin": "https://client.example", "Access-Control-Request-Headers": "mcp-protocol-version"}
    documents = ("/.well-known/oauth-authorization-server", "/.well-known/oauth-protected-resource/mcp")
    for path in (*documents, "/oauth/register", "/oauth/token", "/oauth/revoke"):
        headers = api.anonymous().request("OPTIONS", path, headers=origin).expect(204).headers
        assert headers["Access-Control-Allow-Origin"] == "*"
        assert headers["Access-Control-Allow-Headers"] == "mcp-protocol-version"
    assert client.exchange("wrong").headers["Access-Control-Allow-Origin"] == "*"
    assert (
        "Access-Control-Allow-Origin"
        not in client.person.get(client.consent_address(), headers=origin).headers
    )


@pytest.mark.parametrize(
    "uri",
    [
        "http://client.example/callback",
        "http://localhost.client.example/",
        "https://good.example@other.example/",
        "https://other.example\\.good.example/",
        "https://client.example/#fragment",
        "https:client.example",
        "https://client.example:port/",
        "JavaScript:alert(1)",
        "data:text/html,x",
        "/callback",
        "https://client.example/\n",
        7,
    ],
)
def test_an_unsafe_redirect_address_cannot_be_registered(api, uri):
    assert register(api, redirect_uris=[CALLBACK, uri]).expect(400)["error"] == "invalid_redirect_uri"


@given(
    st.lists(st.sampled_from(["localhost", "a.example", "/cb", *":@/\\[]#?.8 \t%"]), max_size=6).map("".join)
)
def test_only_the_port_of_a_loopback_address_may_differ(rest):
    uri = f"http://localhost{rest}/cb"
    assert redirects.matches(uri, "http://localhost/cb") == bool(re.fullmatch(r"(:8{1,4})?", rest))
    if redirects.is_allowed(uri):
        assert urlsplit(uri).hostname == "localhost"


@pytest.mark.parametrize("body", ["", "[]", "{", "[" * 5000, '{"redirect_uris": "x"}', b"\xff", " " * 20_000])
def test_a_malformed_request_gets_an_oauth_error(api, body):
    for path in ("/oauth/register", "/oauth/token", "/oauth/revoke"):
        for content_type in ("application/json", "application/x-www-form-urlencoded"):
            answer = api.anonymous().post(path, content=body, headers={"Content-Type": content_type})
            assert isinstance(answer.expect(400, 401, 413, 422)["error"], str)


@pytest.mark.parametrize("odd", ["\0", '倉"庫\\', "x" * 3000])
def test_odd_parameters_are_refused(client, odd):
    for name in ("client_id", "redirect_uri", "resource", "code_challenge", "response_type"):
        assert client.decide(**{name: odd}).status_code == 400, name
    for name in ("client_id", "code_verifier", "resource"):
        client.exchange(client.code(), **{name: odd}).expect(400, 401)
    client.exchange(odd).expect(400)
    client.post("/oauth/token", grant_type=odd).expect(400)
    client.refresh({"refresh_token": odd}).expect(400)
    client.post("/oauth/token", {"Authorization": "Basic AA=="}, grant_type="refresh_token").expect(400, 401)


def test_a_client_with_a_secret_must_send_it(person):
    client = OAuthClient(person, token_endpoint_auth_method=None)
    code = client.code()
    assert client.exchange(code)["error"] == "invalid_client"
    assert client.exchange(code, client_secret="wrong")["error"] == "invalid_client"
    basic = base64.b64encode(f"{client.id}:{client.registered['client_secret']}".encode()).decode()
    assert client.exchange(code, headers={"Authorization": f"Basic {basic}"}).status == 200
    assert client.decide(code_challenge=None, code_challenge_method=None).status_code == 400


def test_registration_is_limited_in_rate(api, monkeypatch):
    monkeypatch.setattr(views, "REGISTRATIONS", Rate(1, "day"))
    register(api).expect(201)
    assert register(api).expect(429).headers["Retry-After"] == "60"


def test_parallel_registrations_keep_to_the_limit(in_process_server, api, monkeypatch):
    in_process_server.sql("UPDATE registry_oauthclient SET described_at = datetime('now')")
    [(unused,)] = in_process_server.sql(
        "SELECT count(*) FROM registry_oauthclient WHERE last_used_at IS NULL"
    )
    monkeypatch.setattr(oauth_grants, "MAX_UNUSED_CLIENTS", unused + 2)
    assert sorted(in_parallel(12, lambda _: register(api).status)) == [201] * 2 + [429] * 10


def test_unused_clients_are_limited_in_number_and_pruned(in_process_server, api, person, client, monkeypatch):
    def age(days):
        in_process_server.sql(
            f"UPDATE registry_oauthclient SET described_at = datetime('now', '-{days} days')"
        )

    tokens = client.connect()
    crowded_out = OAuthClient(person)
    in_process_server.sql("DELETE FROM registry_oauthgrant WHERE connected_at IS NULL")
    monkeypatch.setattr(oauth_grants, "MAX_UNUSED_CLIENTS", 1)
    assert register(api).status == 429
    age(0.5)
    pruned = OAuthClient(person)
    assert "not registered" in words_of(crowded_out.decide())
    age(2)
    with ThreadPoolExecutor(1) as thread:  # A browser's event loop may be running on this one.
        thread.submit(lambda: (oauth_grants.prune(), connection.close())).result()
    assert "not registered" in words_of(pruned.decide())
    assert client.refresh(tokens).status == 200


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def publisher(authority):
    with Upstream(tls=authority.server_context()) as service:
        yield service


@pytest.fixture
def described(person, publisher, authority, monkeypatch):
    """A client whose id is an address on loopback, which is treated here as public and trusted."""
    monkeypatch.setattr(
        clients,
        "document_host",
        lambda origin: ConnectionAddress(origin, allow_private=True, ca_certificate=authority.certificate),
    )
    return OAuthClient(person, client_id=f"{publisher.url}/{unique('client')}.json")


def document_of(client, **changes):
    return {"client_id": client.id, "client_name": "Published", "redirect_uris": [CALLBACK]} | changes


def test_a_client_is_known_by_its_metadata_document(described, publisher, tool):
    publisher.answers(reply(200, document_of(described)))
    page = described.person.read(described.consent_address())
    assert f"Published That name is published by {urlsplit(publisher.url).netloc}" in page
    assert described.decide(redirect_uri="https://other.example/").status_code == 400
    assert described.call(described.refresh(described.connect()), tool).result["isError"] is False
    assert len(publisher.requests) == 1


def test_a_published_name_comes_with_a_warning_unless_access_goes_to_a_site(described, publisher):
    warns = {CALLBACK: True, "cursor://app/back": True, "https://client.example/back": False}
    publisher.answers(reply(200, document_of(described, redirect_uris=list(warns))))
    pages = {uri: described.person.read(described.consent_address(redirect_uri=uri)) for uri in warns}
    assert {uri: "can use that name" in page for uri, page in pages.items()} == warns


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"client_id": "https://other.example/client.json"}, "its own address"),
        ({"client_secret": "s"}, "no secret"),
        ({"token_endpoint_auth_method": "private_key_jwt"}, "must be none"),
        ({"redirect_uris": ["javascript:x"]}, "redirect_uris"),
        ({"padding": "x" * 20_000}, "larger than"),
    ],
)
def test_a_faulty_document_is_refused(described, publisher, changes, cause):
    publisher.answers(reply(200, document_of(described, **changes)))
    assert cause in words_of(described.decide())


def test_a_documents_redirect_is_not_followed(described, publisher):
    publisher.answers(reply(302, Location="/upload.json"), reply(200, document_of(described)))
    assert "HTTP 302" in words_of(described.decide())


def test_a_document_is_never_fetched_from_a_private_address(person, publisher, authority, monkeypatch):
    real = clients.document_host
    monkeypatch.setattr(
        clients, "document_host", lambda origin: replace(real(origin), ca_certificate=authority.certificate)
    )
    client = OAuthClient(person, client_id=f"{publisher.url}/client.json")
    assert "from a public address" in words_of(client.decide())
    assert publisher.requests == []


def test_the_public_address_names_the_issuer_and_the_resources(api, client, monkeypatch):
    site = "https://tools.example.com"
    monkeypatch.setattr(addresses, "config", replace(addresses.config, public_url=f"{site}/"))
    assert f'"{site}/.well-known/' in rpc(api.url, None, "tools/list").headers["WWW-Authenticate"]
    assert api.get("/.well-known/oauth-protected-resource/mcp")["resource"] == f"{site}/mcp"
    assert client.decide().status_code == 400
    assert query_of(client.decide(resource=f"{site}/mcp").headers["Location"])["iss"] == site


def test_plain_http_is_refused_except_on_localhost(api, settings):
    settings.ALLOWED_HOSTS = [*settings.ALLOWED_HOSTS, "tools.lan"]
    refused = api.anonymous().post(
        "/oauth/register", {"redirect_uris": [CALLBACK]}, headers={"Host": "tools.lan"}
    )
    assert "needs HTTPS" in refused.expect(403)["error_description"]
