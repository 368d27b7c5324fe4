"""A real provider at which people sign in, an API that asks it about each token, and people who have accounts."""

import re

import httpx2
import pytest

from tests.browsing import PageClient
from tests.client import unique
from tests.oauth_provider import CONFIGURATION, OAuthProvider
from tests.servers import PASSWORD
from tests.upstream import reply


@pytest.fixture(scope="package")
def identity_provider():
    """It rotates refresh tokens, and ends the whole grant if one is used twice."""
    features = {"registration": {"enabled": True}, "devInteractions": {"enabled": True}}
    server = OAuthProvider(rotateRefreshToken=True, features=CONFIGURATION["features"] | features)
    yield server
    server.stop()


def sign_in_at_provider(url, login):
    """Signs in and consents. Returns the address at Toolcrib that the provider sends the browser back to."""
    origin = re.match(r"http://[^/]+", url)[0]
    with httpx2.Client(base_url=origin, trust_env=False, timeout=60) as browser:
        while url.startswith((f"{origin}/", "/")):
            response = browser.get(url)
            if prompt := re.search(r'name="prompt" value="(\w+)"', response.text):
                response = browser.post(url, data={"prompt": prompt[1], "login": login, "password": "any"})
            assert response.is_redirect, response.text
            url = response.headers["Location"]
    return url


class Person:
    """A caller with a key and a browser, who may call the tools of one role."""

    def __init__(self, admin, role):
        self.api = admin.caller(role, password=PASSWORD)
        self.name = self.api.name
        self.call = self.api.call
        self.pages = PageClient(admin, self.name)

    def provider_url(self, link):
        return dict(self.pages.links(link))["Continue"]

    def callback(self, link, login=None):
        return sign_in_at_provider(self.provider_url(link), login or self.name)

    def follow(self, link, login=None):
        response = self.pages.get(self.callback(link, login))
        assert response.status_code == 302, response.text

    def connect(self, tool, login=None):
        self.follow(self.call(tool).error["authorization_url"], login)
        return self


class Shop:
    """A connection on which each person has their own account, to an API that says whose token it got."""

    def __init__(self, admin, upstream, provider):
        self.admin, self.upstream, self.provider = admin, upstream, provider
        self.refused_tokens = set()
        self.role = admin.role()
        self.connection = unique("shop")
        registration = {
            "redirect_uris": [f"{admin.url}/accounts/{self.connection}/callback"],
            "grant_types": ["authorization_code", "refresh_token"],
        }
        client = httpx2.post(f"{provider.url}/reg", json=registration, trust_env=False).json()
        self.oauth2 = {
            "grant": "authorization_code",
            "authorization_url": f"{provider.url}/auth",
            "token_url": f"{provider.url}/token",
            "revocation_url": f"{provider.url}/token/revocation",
            "client_id": client["client_id"],
            "client_secret": client["client_secret"],
            "scope": "offline_access orders.read",
            "resource": "https://orders.example.com/",
        }
        self.save().expect(201)
        upstream.answers(self._answer)
        self.whoami = self.tool()

    def _answer(self, handler, request):
        token = request.headers.get("Authorization", "none").removeprefix("Bearer ")
        facts = self.provider.introspect(token)
        is_good = facts["active"] and token not in self.refused_tokens
        reply(200 if is_good else 401, {"user": facts.get("sub"), "token": token})(handler, request)

    def save(self, url=None, **oauth2):
        document = {"kind": "http", "url": url or self.upstream.url, "allow_private": True}
        return self.admin.put(f"connections/{self.connection}", document | {"oauth2": self.oauth2 | oauth2})

    def tool(self, method="GET", **fields):
        spec = {"connection": self.connection, "method": method, "path": "/me"}
        return self.admin.define("http", spec, roles=[self.role], **fields).expect(201)["name"]

    def code(self, body, tools=(), **fields):
        spec = {"code": f"def f(context: Context):\n    {body}", "tools": list(tools)}
        spec["connections"] = [] if tools else [self.connection]
        return self.admin.define("python", spec, roles=[self.role], **fields).expect(201)["name"]

    def person(self):
        return Person(self.admin, self.role)

    def connected_person(self):
        return self.person().connect(self.whoami)

    @property
    def last_token(self):
        return self.upstream.requests[-1].headers["Authorization"].removeprefix("Bearer ")

    def revoke_at_provider(self):
        """Ends the grant that the last request's token belongs to."""
        client = (self.oauth2["client_id"], self.oauth2["client_secret"])
        form = {"token": self.last_token}
        httpx2.post(self.oauth2["revocation_url"], data=form, auth=client, trust_env=False).raise_for_status()


@pytest.fixture
def shop(api, upstream, identity_provider):
    return Shop(api, upstream, identity_provider)
