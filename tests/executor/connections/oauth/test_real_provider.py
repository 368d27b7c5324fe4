"""OAuth against a real provider, with an API that asks the provider about each token."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client import in_parallel
from tests.proxy import Proxy
from tests.waiting import wait_for


@pytest.fixture
def connect(api, upstream, oauth_provider):
    upstream.answers(oauth_provider.protected_api)
    return lambda **settings: api.connection("http", upstream.url, oauth2=oauth_provider.settings(**settings))


def write_on(api, connection):
    return api.define("http", {"connection": connection, "method": "POST", "path": "/"}, retries=0)["name"]


@pytest.mark.parametrize(
    "client", [{"client_id": "toolcrib"}, {"client_id": "posting", "client_auth": "post"}]
)
def test_the_token_is_for_the_client_the_scope_and_the_resource(api, connect, client):
    connection = connect(scope="orders.read", resource="https://orders.example.com/", **client)
    facts = api.call(write_on(api, connection)).result
    assert facts["client_id"] == client["client_id"]
    assert facts["scope"] == "orders.read"
    assert facts["aud"] == "https://orders.example.com/"


def test_a_revoked_token_is_replaced_once_for_all_calls(api, connect, upstream, oauth_provider):
    name = write_on(api, connect())
    before = oauth_provider.state["issued"]
    api.call(name).expect(200)
    oauth_provider.revoke(upstream.requests[0].headers["Authorization"].removeprefix("Bearer "))
    assert {answer.status for answer in in_parallel(6, lambda _: api.call(name))} == {200}
    assert oauth_provider.state["issued"] == before + 2


@pytest.mark.parametrize(
    ("settings", "ok", "words"),
    [
        ({}, True, "It answered HTTP 200."),
        ({"client_secret": "not the secret"}, False, "Check oauth2.client_id and oauth2.client_secret"),
        ({"scope": "admin"}, False, "Check oauth2.scope."),
        ({"resource": "orders"}, False, "Check oauth2.resource"),
        ({"client_id": "grantless"}, False, "grant"),
    ],
)
def test_testing_the_connection_says_what_to_mend(api, connect, settings, ok, words):
    tested = api.post(f"connections/{connect(**settings)}/test")
    assert tested["ok"] is ok
    assert words in tested["message"]


def test_the_provider_is_reached_through_the_proxy(api, upstream, oauth_provider):
    with Proxy("ann:proxy-password") as proxy:
        address = proxy.url.replace("//", "//ann:proxy-password@")
        connection = api.connection("http", upstream.url, oauth2=oauth_provider.settings(), proxy=address)
        api.call(write_on(api, connection)).expect(200)
    assert [request.target for request in proxy.requests] == [
        f"{oauth_provider.url}/token",
        f"{upstream.url}/",
    ]


def test_killing_the_provider_in_mid_call(api, connect, upstream, oauth_provider):
    has_token, has_none = write_on(api, connect()), write_on(api, connect())
    api.call(has_token).expect(200)
    upstream.answers(lambda handler, request: handler.send_error(418))
    oauth_provider.hold_token_requests()
    try:
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(api.call, has_none)
            wait_for(lambda: oauth_provider.state["held"], "the request for a token")
            oauth_provider.stop()
        assert waiting.result().refusal == (424, "unavailable")
        assert waiting.result().error["retry"]
        assert len(upstream.requests) == 1
        assert "418" in api.call(has_token).error["message"]
    finally:
        oauth_provider.stop()
        oauth_provider.start()
    upstream.answers(oauth_provider.protected_api)
    assert api.call(has_token).result["active"]
    wait_for(lambda: api.call(has_none).status == 200, "the connection to recover")
