"""Finding the provider from a server's metadata, without letting the server choose who gets the secret."""

from urllib.parse import parse_qsl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from executor.connections.kinds.http import HttpConnectionKind
from executor.connections.oauth.settings import endpoint_problem, origin_of
from tests.executor.connections.oauth.conftest import SECRET
from tests.oauth_provider import CLIENT_SECRET
from tests.proxy import Authority
from tests.upstream import Upstream, reply

RESOURCE = "/.well-known/oauth-protected-resource"
PROVIDER = "/.well-known/oauth-authorization-server"


@pytest.fixture(autouse=True)
def _discovering(monkeypatch):
    """The trait is all that a kind needs, so these tests can do without MCP itself."""
    monkeypatch.setattr(HttpConnectionKind, "discovers_oauth", True)


def serve(server, documents, challenge="Bearer"):
    """Has the server publish these documents by path, and want a token at /mcp."""

    def answer(handler, request):
        if request.path in documents:
            return reply(200, documents[request.path])(handler, request)
        if not request.path.startswith("/mcp"):
            return reply(404)(handler, request)
        return reply(200 if request.headers["Authorization"] else 401, WWW_Authenticate=challenge)(
            handler, request
        )

    server.answers(answer)


def names(upstream, *issuers, **fields):
    serve(
        upstream, {RESOURCE: {"resource": f"{upstream.url}/mcp", "authorization_servers": issuers} | fields}
    )


def provides(server, **fields):
    metadata = {"issuer": server.url, "token_endpoint": f"{server.url}/token"} | fields
    serve(server, {PROVIDER: metadata, "/token": {"access_token": "token-5f3a"}})


def token_requests(server):
    return [dict(parse_qsl(request.body)) for request in server.requests if request.path == "/token"]


def connect(api, upstream, **settings):
    oauth2 = {"client_id": "toolcrib", "client_secret": SECRET} | settings
    return api.connection("http", f"{upstream.url}/mcp", oauth2=oauth2, secret_headers={"X-Key": "gateway"})


def probe(api, connection):
    return api.post(f"connections/{connection}/test")["message"]


@pytest.mark.parametrize(
    ("path", "challenge", "scope"),
    [
        ("/elsewhere", 'Bearer resource_metadata="{url}/elsewhere", scope="orders.write"', "orders.write"),
        (f"{RESOURCE}/mcp", "Bearer", "orders.read"),
        (RESOURCE, "Bearer", "orders.read"),
    ],
)
def test_a_real_provider_is_found(api, upstream, oauth_provider, path, challenge, scope):
    metadata = {
        "resource": f"{upstream.url}/mcp",
        "authorization_servers": [oauth_provider.url],
        "scopes_supported": ["orders.read"],
    }
    serve(upstream, {path: metadata}, challenge.format(url=upstream.url))
    assert probe(api, connect(api, upstream, client_secret=CLIENT_SECRET)) == "It answered HTTP 200."
    facts = oauth_provider.introspect(upstream.requests[-1].headers["Authorization"].removeprefix("Bearer "))
    assert facts["aud"] == f"{upstream.url}/mcp"
    assert facts["scope"] == scope


def test_only_the_server_gets_the_other_secrets(api, upstream, endpoint):
    names(upstream, endpoint.url)
    provides(endpoint, token_endpoint_auth_methods_supported=["client_secret_post"])
    probe(api, connect(api, upstream))
    assert {request.headers["X-Key"] for request in upstream.requests} == {"gateway"}
    assert {request.headers["X-Key"] for request in endpoint.requests} == {None}
    assert token_requests(endpoint)[0]["client_secret"] == SECRET


def test_an_older_server_is_its_own_provider(api, upstream):
    provides(upstream)
    assert probe(api, connect(api, upstream)) == "It answered HTTP 200."


def test_a_given_token_url_needs_no_discovery_and_is_still_told_the_resource(api, upstream, endpoint):
    probe(api, connect(api, upstream, token_url=f"{endpoint.url}/token"))
    assert token_requests(endpoint)[0]["resource"] == f"{upstream.url}/mcp"
    assert len(upstream.requests) == 1


def test_the_secret_goes_only_to_the_given_issuer(api, upstream, endpoint, oauth_provider):
    provides(endpoint)
    connection = connect(api, upstream, issuer=oauth_provider.url, client_secret=CLIENT_SECRET)
    names(upstream, endpoint.url)
    assert f"the client secret is for {oauth_provider.url}, and was not sent" in probe(api, connection)
    names(upstream, endpoint.url, f"{oauth_provider.url}/")
    assert probe(api, connection) == "It answered HTTP 200."
    assert endpoint.requests == []


def test_a_server_cannot_change_the_issuer_that_it_named_first(api, upstream, endpoint, oauth_provider):
    provides(endpoint)
    names(upstream, oauth_provider.url)
    connection = connect(api, upstream, client_secret=CLIENT_SECRET)
    assert probe(api, connection) == "It answered HTTP 200."
    names(upstream, endpoint.url)
    saved = api.get(f"connections/{connection}").body
    rotated = saved["oauth2"] | {"client_secret": "rotated"}
    api.put(f"connections/{connection}", saved | {"oauth2": rotated}).expect(200)
    assert "Set oauth2.issuer" in probe(api, connection)
    assert endpoint.requests == []

    moved = saved["oauth2"] | {"issuer": endpoint.url}
    assert api.put(f"connections/{connection}", saved | {"oauth2": moved}).paths == ["oauth2.client_secret"]
    api.put(f"connections/{connection}", saved | {"oauth2": moved | {"client_secret": SECRET}}).expect(200)
    assert probe(api, connection) == "It answered HTTP 200."


@pytest.mark.parametrize(
    ("server", "provider", "words"),
    [
        ({"resource": "https://payroll.example.com"}, {}, "for another resource"),
        ({"resource": 5}, {}, "for another resource"),
        ({"authorization_servers": ["https://a.invalid", "https://b.invalid"]}, {}, "several providers"),
        ({"authorization_servers": ["http://["]}, {}, "is refused"),
        ({}, {"issuer": "https://id.example.com"}, "for another issuer"),
        ({}, {"token_endpoint": None}, "publishes no OAuth metadata"),
        ({}, {"token_endpoint": ["a list"]}, "is refused"),
    ],
)
def test_metadata_that_does_not_fit_gets_no_secret(api, upstream, endpoint, server, provider, words):
    names(upstream, endpoint.url, **server)
    provides(endpoint, **provider)
    assert words in probe(api, connect(api, upstream))
    assert token_requests(endpoint) == []


def test_a_new_connection_under_an_old_name_starts_afresh(api, upstream, endpoint, oauth_provider):
    names(upstream, oauth_provider.url)
    connection = connect(api, upstream)
    probe(api, connection)
    saved = api.get(f"connections/{connection}").body
    api.delete(f"connections/{connection}").expect(200, 204)
    api.put(
        f"connections/{connection}",
        saved | {"secret_headers": {}, "oauth2": saved["oauth2"] | {"client_secret": SECRET}},
    )
    names(upstream, endpoint.url)
    provides(endpoint)
    assert probe(api, connection) == "It answered HTTP 200."


def test_a_provider_is_reached_with_the_connections_ca_and_stays_on_https(api, upstream, endpoint, tmp_path):
    authority = Authority(tmp_path)
    oauth2 = {"client_id": "toolcrib", "client_secret": SECRET}
    url = f"{upstream.url}/mcp"
    with Upstream(tls=authority.server_context()) as secure:
        names(upstream, secure.url)
        provides(secure)
        assert "certificate is not trusted" in probe(api, api.connection("http", url, oauth2=oauth2))
        trusting = api.connection("http", url, oauth2=oauth2, ca_certificate=authority.certificate)
        assert probe(api, trusting) == "It answered HTTP 200."
        provides(secure, token_endpoint=f"{endpoint.url}/token")
        assert "Must be https" in probe(api, trusting)
    assert endpoint.requests == []


@given(
    st.lists(st.sampled_from(["https://", "http://", "a.test", "[", "]", "::1", *":/?#@ é\n8"])).map("".join)
)
def test_an_address_that_is_accepted_has_a_plain_origin(url):
    if endpoint_problem(url) is None:
        assert url.startswith(origin_of(url))
        assert not set(origin_of(url)) & set("?#@ é\n")
