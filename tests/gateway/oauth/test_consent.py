"""The consent page, and the pages that list a person's clients."""

import html
import re

import pytest

from tests.browsing import PageClient, words_of
from tests.client import unique
from tests.oauth_client import CALLBACK, OAuthClient, query_of


def test_the_page_says_who_asks_where_access_goes_and_to_which_tools(api, person, team, tool):
    hidden = api.tool("def f(): pass")
    writer = api.tool("def f(): pass", roles=[team], effect="write")
    uri = "https://client.example/back"
    client = OAuthClient(person, client_name="<b>Desk\u202e\n2", redirect_uris=[uri])
    page = person.get(client.consent_address(redirect_uri=uri))
    words = words_of(page)
    assert "<b>Desk" not in page.text
    assert "<b>Desk 2 Nobody has checked that name" in words
    assert "The site client.example" in words
    assert "2 tools, of which 1 can change things" in words
    assert tool in words
    assert f"{writer} (writes)" in words
    assert hidden not in words
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert "form-action 'self'" in person.get("/me").headers["Content-Security-Policy"]

    toolset = api.put(f"toolsets/{unique('set')}", {"tools": [tool, hidden]}).expect(201)["name"]
    narrow = person.read(client.consent_address(redirect_uri=uri, resource=f"{api.url}/mcp/{toolset}"))
    assert f"1 tool of the toolset {toolset}" in narrow


@pytest.mark.parametrize(
    ("registered", "requested"),
    [
        ("http://localhost/callback", "http://localhost:53211/callback"),
        ("http://[::1]:5/callback", "http://[::1]:6/callback"),
        ("cursor://anysphere.cursor-mcp/oauth/callback",) * 2,
        ("com.example.app:/callback",) * 2,
        ("https://client.example/back?tenant=1",) * 2,
    ],
)
def test_the_answer_goes_to_the_clients_address(api, person, registered, requested):
    client = OAuthClient(person, redirect_uris=[registered])
    location = client.decide(redirect_uri=requested, scope="openid mcp", resource=None).headers["Location"]
    answer = query_of(location)
    assert location.startswith(requested)
    assert answer["state"] == "a b&c"
    assert answer["iss"] == api.url
    assert client.list_tools(client.exchange(answer["code"], redirect_uri=requested)).status == 200


@pytest.mark.parametrize(
    "uri",
    [
        None,
        f"{CALLBACK}/more",
        f"{CALLBACK}?more",
        "http://localhost:1/callback",
        "http://127.0.0.1:1@other.example/callback",
        "https://client.example:8443/back",
        "https://client.example.other.example/back",
    ],
)
def test_a_wrong_redirect_address_gets_nothing(person, uri):
    client = OAuthClient(person, redirect_uris=[CALLBACK, "https://client.example/back"])
    refused = client.decide(redirect_uri=uri)
    assert refused.status_code == 400
    assert "Send this error" not in refused.text


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"resource": "{url}/api/v1"}, "invalid_target"),
        ({"resource": "{url}/mcp/no-such-toolset"}, "invalid_target"),
    ],
)
def test_a_faulty_request_is_explained_and_goes_back_only_by_a_click(client, changes, error):
    refused = client.decide(
        **{name: value and value.format(url=client.url) for name, value in changes.items()}
    )
    assert refused.status_code == 400
    assert f"error={error}" in html.unescape(re.search(f'href="({CALLBACK}[^"]*)"', refused.text)[1])


def test_only_a_signed_in_persons_own_click_allows_a_client(in_process_server, person, client):
    address = client.consent_address()
    assert PageClient(in_process_server).get(address).headers["Location"].startswith("/sign-in?next=")
    assert person.get(f"{address}&decision=allow").status_code == 200
    assert person.post(address, data={"decision": "allow", "person": person.name}).status_code == 403
    assert person.send_form("POST", address, {"decision": "allow", "person": "admin"}).status_code == 409
    denied = query_of(client.decide("deny").headers["Location"])
    assert denied["error"] == "access_denied"
    assert "code" not in denied


def test_a_person_or_an_admin_disconnects_a_client(in_process_server, api, person):
    for pages, path in ((person, "/me"), (PageClient(in_process_server, "admin"), f"/callers/{person.name}")):
        name = unique("Desk")
        client = OAuthClient(person, client_name=name)
        tokens = client.connect()
        assert name in pages.read(path)
        action = re.search(r'action="(/oauth-grants/[^"]*)"', pages.get(path).text)[1]
        assert pages.send_form("POST", action).status_code == 302
        assert client.list_tools(tokens).status == 401
        assert f"Disconnected {name}." in pages.read(path)
        assert name not in pages.read(path)
