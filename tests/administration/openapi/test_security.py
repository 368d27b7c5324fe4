"""The OAuth settings that an import proposes."""

import io
import json

import pytest
from django.core.management import call_command
from hypothesis import given
from hypothesis import strategies as st

from administration.import_export.openapi.document import Document
from administration.import_export.openapi.security import propose_oauth
from executor.connections.oauth.settings import endpoint_problem

TOKEN_URL = "https://id.example.com/token"
PATHS = {
    "/orders": {
        "get": {"operationId": "list"},
        "post": {
            "operationId": "add",
            "security": [{"key": []}, {"main": ["write", "read"]}, {"main": ["all"]}],
        },
    }
}


def flow(kind="clientCredentials", token_url=TOKEN_URL):
    return {"type": "oauth2", "flows": {kind: {"tokenUrl": token_url, "scopes": {"unused": ""}}}}


def shop(main, **others):
    return {
        "openapi": "3.1.0",
        "servers": [{"url": "/v1"}],
        "paths": PATHS,
        "security": [{"main": ["read"]}],
        "components": {"securitySchemes": {**others, "main": main}},
    }


def proposal(written, **fields):
    document = Document(written, "https://api.example.com")
    return propose_oauth(
        document, document.entries(), {"name": "shop", "url": "https://api.example.com", **fields}
    )


SWAGGER = {
    "swagger": "2.0",
    "paths": PATHS,
    "security": [{"main": ["read"]}],
    "securityDefinitions": {"main": {"type": "oauth2", "flow": "application", "tokenUrl": TOKEN_URL}},
}


@pytest.mark.parametrize(
    ("written", "token_url"),
    [
        (shop(flow()), TOKEN_URL),
        (SWAGGER, TOKEN_URL),
        (shop({"$ref": "#/components/securitySchemes/other"}, other=flow()), TOKEN_URL),
        (shop(flow(), unused=flow(token_url="https://other.example.com")), TOKEN_URL),
        (shop(flow(), key=flow("password", "https://other.example.com")), TOKEN_URL),
        (shop(flow(token_url="/oauth/token")), "https://api.example.com/oauth/token"),
        (shop(flow(token_url="token")), "https://api.example.com/v1/token"),
    ],
)
def test_the_token_address_and_the_scopes_in_use_are_proposed(written, token_url):
    proposed = proposal(written)
    assert proposed.settings == {"token_url": token_url, "scope": "read write"}
    assert proposed.message == "This API takes OAuth, and the connection shop has none."


def test_a_flow_for_people_proposes_their_own_accounts():
    scheme = flow("authorizationCode")
    scheme["flows"]["authorizationCode"]["authorizationUrl"] = "/authorize"
    assert proposal(shop(scheme)).settings == {
        "grant": "authorization_code",
        "authorization_url": "https://api.example.com/authorize",
        "token_url": TOKEN_URL,
        "scope": "read write",
    }


@pytest.mark.parametrize(
    ("scheme", "words"),
    [
        (flow("password"), "no client credentials flow"),
        ({"type": "openIdConnect"}, "no token address"),
        (flow(token_url="https://id.example.com/{tenant}/token"), "no token address"),
        (flow(token_url="javascript:alert(1)"), "no token address"),
    ],
)
def test_what_the_document_lacks_is_said(scheme, words):
    assert words in proposal(shop(scheme)).message


def test_nothing_is_proposed_if_no_operation_takes_oauth():
    assert proposal(shop({"type": "http", "scheme": "bearer"}, unused=flow())) is None


def test_a_connection_with_oauth_is_told_only_of_missing_scopes():
    assert proposal(shop(flow()), oauth2={"scope": "read"}).message.endswith("does not ask for: write")
    assert proposal(shop(flow()), oauth2={"scope": "write read"}) is None


WORDS = st.sampled_from(
    ["type", "oauth2", "flows", "clientCredentials", "tokenUrl", "main", "$ref", "//[", "#"]
)
RUBBISH = st.recursive(
    WORDS | st.none() | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=5,
)


@given(RUBBISH | st.builds(flow, token_url=RUBBISH), RUBBISH)
def test_no_scheme_breaks_an_import_or_yields_a_bad_address(scheme, security):
    proposed = proposal(shop(scheme) | {"security": security})
    settings = proposed.settings if proposed else {}
    assert endpoint_problem(settings.get("token_url", TOKEN_URL)) is None


def test_the_command_proposes_the_scopes_of_the_chosen_operations(api, upstream, tmp_path):
    file = tmp_path / "shop.json"
    file.write_text(json.dumps(shop(flow())))
    remarks = io.StringIO()
    connection = api.connection("http", upstream.url)
    call_command("import_openapi", file, "--dry-run", "--only=list", connection=connection, stderr=remarks)
    assert f'"oauth2": {{"token_url": "{TOKEN_URL}", "scope": "read", "client_id"' in remarks.getvalue()
