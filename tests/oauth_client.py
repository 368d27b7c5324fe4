"""An MCP client's side of OAuth, one request at a time, so that a test can get any step wrong."""

import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

from authlib.oauth2.rfc7636 import create_s256_code_challenge

from tests.client import Api

CALLBACK = "http://127.0.0.1:1/callback"


def query_of(address):
    return dict(parse_qsl(urlsplit(address).query))


def rpc(url, token, method, params=None, path="/mcp", **headers):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    return Api(url, token).post(path, message, headers=headers)


class OAuthClient:
    """Registers itself, unless it is given an id. `person` is a signed-in PageClient."""

    def __init__(self, person, path="/mcp", client_id=None, **metadata):
        self.person = person
        self.url = str(person.base_url).rstrip("/")
        self.path = path
        self.verifier = secrets.token_urlsafe(40)
        defaults = {"client_name": "Desk", "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
        self.registered = client_id or Api(self.url).post("/oauth/register", defaults | metadata).expect(201)
        self.id = client_id or self.registered["client_id"]

    def consent_address(self, **changes):
        """A parameter that is changed to None is left out."""
        query = {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": CALLBACK,
            "state": "a b&c",
            "code_challenge": create_s256_code_challenge(self.verifier),
            "code_challenge_method": "S256",
            "resource": self.url + self.path,
        } | changes
        return "/oauth/authorize?" + urlencode(
            {name: value for name, value in query.items() if value is not None}
        )

    def decide(self, decision="allow", **changes):
        form = {"decision": decision, "person": self.person.name}
        return self.person.send_form("POST", self.consent_address(**changes), form)

    def code(self, **changes):
        answer = self.decide(**changes)
        assert answer.is_redirect, answer.text
        return query_of(answer.headers["Location"])["code"]

    def post(self, path, headers=None, **form):
        headers = {"Content-Type": "application/x-www-form-urlencoded"} | (headers or {})
        return Api(self.url).post(path, content=urlencode({"client_id": self.id} | form), headers=headers)

    def exchange(self, code, **changes):
        form = {"code": code, "redirect_uri": CALLBACK, "code_verifier": self.verifier} | changes
        return self.post("/oauth/token", grant_type="authorization_code", **form)

    def connect(self):
        return self.exchange(self.code()).expect(200)

    def refresh(self, tokens, **more):
        return self.post(
            "/oauth/token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **more
        )

    def call(self, tokens, tool, arguments=None, **headers):
        params = {"name": tool, "arguments": arguments}
        return rpc(self.url, tokens["access_token"], "tools/call", params, self.path, **headers)

    def list_tools(self, tokens, path=None):
        return rpc(self.url, tokens["access_token"], "tools/list", path=path or self.path)
