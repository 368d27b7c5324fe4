"""Authlib's authorization server, joined to our models. It is imported when a client first signs in."""

import hmac
from typing import Any

from authlib.integrations.django_oauth2.requests import (
    DjangoJsonRequest,
    DjangoOAuth2Payload,
    DjangoOAuth2Request,
)
from authlib.oauth2 import OAuth2Error, rfc6749, rfc7009, rfc7591, rfc7636, rfc9207
from authlib.oauth2.rfc6749 import InvalidGrantError, InvalidRequestError, JsonRequest, OAuth2Request
from django.http import HttpRequest, HttpResponse

from administration.actions import oauth_grants
from executor.catalog.lookup import current_catalog
from gateway.oauth import addresses, clients, redirects
from registry import jsontext
from registry.models import ApiKey, Caller, OAuthClient, OAuthGrant


class Client(rfc6749.ClientMixin):
    def __init__(self, stored: OAuthClient) -> None:
        self.stored = stored

    def get_client_id(self) -> str:
        return self.stored.id

    def get_default_redirect_uri(self) -> None:
        """A request must name its address, so that the exchange of its code can be held to the same one."""

    def get_allowed_scope(self, scope: str | None) -> str:
        return ""

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        return any(redirects.matches(redirect_uri, known) for known in self.stored.redirect_uris)

    def check_client_secret(self, client_secret: str) -> bool:
        return hmac.compare_digest(ApiKey.digest_of(client_secret), self.stored.secret_digest)

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return (method != "none") == bool(self.stored.secret_digest)

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in addresses.GRANT_TYPES


class _Presented(rfc6749.AuthorizationCodeMixin, rfc6749.TokenMixin):
    """A code or a token that a client has sent, with the grant that it belongs to."""

    code_challenge_method = "S256"

    def __init__(self, grant: OAuthGrant) -> None:
        self.grant = grant
        self.code_challenge = grant.code_challenge

    def get_redirect_uri(self) -> str:
        return self.grant.redirect_uri

    def get_scope(self) -> None:
        """There are no scopes. The person's roles and the token's address decide what it reaches."""

    def check_client(self, client: Client) -> bool:
        return self.grant.client_id == client.stored.id


Request = OAuth2Request[Client, Caller]


class _PayloadWithoutScope(DjangoOAuth2Payload):
    @property
    def scope(self) -> None:
        """Clients ask for scopes out of habit, and Authlib would refuse a refresh that names one."""


class _InvalidTarget(OAuth2Error):
    error = "invalid_target"


class _InvalidRedirectUri(OAuth2Error):
    error = "invalid_redirect_uri"


def requested_toolset(request: Request) -> str | None:
    """Returns what RFC 8707's `resource` names, as `toolset_at` does, or None if there is no such parameter."""
    resources = [resource for resource in request.payload.datalist.get("resource", []) if resource]
    toolsets = {addresses.toolset_of_resource(request.framework_request, each) for each in resources}
    if None in toolsets or len(toolsets) > 1:
        raise _InvalidTarget("The resource must be one MCP address of this server: /mcp, or /mcp/TOOLSET.")
    return toolsets.pop() if toolsets else None


def _person_of(presented: _Presented, request: Request) -> Caller:
    """Refuses a request for another resource than the grant's, and a person who could not call with the token."""
    grant = presented.grant
    if requested_toolset(request) not in (None, grant.toolset):
        raise _InvalidTarget(f"Access was granted only to {grant.path}.")
    credential = current_catalog().credential_with_id(grant.id)
    if credential is None or credential.has_expired:
        raise InvalidGrantError(
            "The person who granted this can no longer call tools, or must sign in again."
        )
    return grant.caller


class _RequiredS256(rfc7636.CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]

    def is_code_challenge_required(self, request: Request) -> bool:
        return True


class _CodeGrant(rfc6749.AuthorizationCodeGrant[Client, Caller, _Presented]):
    TOKEN_ENDPOINT_AUTH_METHODS = addresses.CLIENT_AUTH_METHODS

    def validate_requested_scope(self) -> None:
        """The resource takes the place of a scope."""
        toolset = requested_toolset(self.request)
        if toolset and toolset not in current_catalog().toolsets():
            raise _InvalidTarget(f"There is no toolset named {toolset}. Check the address in the client.")

    def save_authorization_code(self, code: str, request: Request) -> None:
        assert request.user
        oauth_grants.allow(
            request.user,
            self.client.stored,
            toolset=requested_toolset(request) or "",
            redirect_uri=request.payload.data["redirect_uri"],
            code=code,
            code_challenge=request.payload.data["code_challenge"],
        )

    def query_authorization_code(self, code: str, client: Client) -> _Presented | None:
        """A used code is found too. Only one that comes with its verifier may then end the grant."""
        grant = oauth_grants.find_by_code(client.stored, code)
        return _Presented(grant) if grant else None

    def authenticate_user(self, authorization_code: _Presented) -> Caller:
        return _person_of(authorization_code, self.request)

    def save_token(self, token: dict[str, Any]) -> None:
        grant = self.request.authorization_code.grant
        if not oauth_grants.connect(grant, token["access_token"], token["refresh_token"]):
            raise InvalidGrantError("This code was used before, so its tokens are revoked. Sign in again.")

    def delete_authorization_code(self, authorization_code: _Presented) -> None:
        """`save_token` has spent it, in the transaction that stored the tokens."""


class _RefreshGrant(rfc6749.RefreshTokenGrant[Client, Caller, _Presented]):
    TOKEN_ENDPOINT_AUTH_METHODS = addresses.CLIENT_AUTH_METHODS
    INCLUDE_NEW_REFRESH_TOKEN = True

    def authenticate_refresh_token(self, refresh_token: str) -> _Presented | None:
        grant = oauth_grants.find_by_refresh_token(refresh_token)
        return _Presented(grant) if grant else None

    def authenticate_user(self, refresh_token: _Presented) -> Caller:
        return _person_of(refresh_token, self.request)

    def save_token(self, token: dict[str, Any]) -> None:
        grant, spent = self.request.refresh_token.grant, self.request.form["refresh_token"]
        if not oauth_grants.refresh(grant, spent, token["access_token"], token["refresh_token"]):
            raise InvalidGrantError("This refresh token was used before, or has been revoked. Sign in again.")

    def revoke_old_credential(self, refresh_token: _Presented) -> None:
        """`save_token` has spent it, in the transaction that stored its successor."""


class _Revocation(rfc7009.RevocationEndpoint[Client, Caller, _Presented]):
    def query_token(self, token_string: str, token_type_hint: str) -> _Presented | None:
        is_access = token_type_hint == "access_token"
        find = oauth_grants.find_by_access_token if is_access else oauth_grants.find_by_refresh_token
        grant = find(token_string)
        return _Presented(grant) if grant else None

    def revoke_token(self, token: _Presented, request: Request) -> None:
        oauth_grants.end(token.grant, "The client gave up its access.")


class _Registration(rfc7591.ClientRegistrationEndpoint[Client]):
    def authenticate_token(self, request: JsonRequest) -> bool:
        """Anyone may register, since a client can do nothing until a person allows it."""
        return True

    def get_server_metadata(self) -> dict[str, Any]:
        return {"token_endpoint_auth_methods_supported": addresses.CLIENT_AUTH_METHODS}

    def extract_client_metadata(self, request: JsonRequest) -> dict[str, Any]:
        """RFC 7591 lets a server replace what it does not offer, which spares clients that ask for more."""
        sent = request.payload.data
        if not isinstance(sent, dict):
            raise InvalidRequestError("The body must be a JSON object of client metadata.")
        if problem := clients.redirect_uris_problem(sent.get("redirect_uris")):
            raise _InvalidRedirectUri(problem)
        method = sent.get("token_endpoint_auth_method") or "client_secret_basic"
        if method not in addresses.CLIENT_AUTH_METHODS:
            choices = ", ".join(addresses.CLIENT_AUTH_METHODS)
            raise rfc7591.InvalidClientMetadataError(f"token_endpoint_auth_method must be one of {choices}.")
        return {
            "client_name": clients.name_in(sent),
            "redirect_uris": sent["redirect_uris"],
            "token_endpoint_auth_method": method,
            "grant_types": addresses.GRANT_TYPES,
            "response_types": ["code"],
        }

    def save_client(
        self, client_info: dict[str, Any], client_metadata: dict[str, Any], request: JsonRequest
    ) -> Client:
        stored = oauth_grants.register_client(
            client_info["client_id"],
            name=client_metadata["client_name"],
            redirect_uris=client_metadata["redirect_uris"],
            secret=client_info.get("client_secret"),
        )
        return Client(stored)


class _Issuer(rfc9207.IssuerParameter):
    def __init__(self, site: str) -> None:
        self.site = site

    def get_issuer(self) -> str:
        return self.site


def _new_tokens(request: Request, **_: Any) -> dict[str, Any]:
    spent = request.form["refresh_token"] if request.payload.grant_type == "refresh_token" else None
    return {
        "token_type": "Bearer",
        "access_token": oauth_grants.new_access_token(),
        "expires_in": int(oauth_grants.ACCESS_LIFETIME.total_seconds()),
        "refresh_token": oauth_grants.new_refresh_token(spent),
    }


class Server(rfc6749.AuthorizationServer[Client, Caller, HttpResponse]):
    """There is one for each request, because without a public address the issuer depends on the Host header."""

    def __init__(self, request: HttpRequest) -> None:
        super().__init__()
        self.register_token_generator("default", _new_tokens)
        self.register_grant(_CodeGrant, [_RequiredS256()])
        self.register_grant(_RefreshGrant)
        self.register_endpoint(_Revocation)
        self.register_endpoint(_Registration)
        self.register_extension(_Issuer(addresses.site_of(request)))

    def query_client(self, client_id: str) -> Client | None:
        stored = clients.find_client(client_id)
        return Client(stored) if stored else None

    def create_oauth2_request(self, request: HttpRequest) -> Request:
        converted: Request = DjangoOAuth2Request(request)
        converted.payload = _PayloadWithoutScope(request)
        return converted

    def create_json_request(self, request: HttpRequest) -> JsonRequest:
        return DjangoJsonRequest(request)

    def handle_response(
        self, status: int | None, body: dict[str, Any] | str | None, headers: list[tuple[str, str]]
    ) -> HttpResponse:
        text = jsontext.dumps(body) if isinstance(body, dict) else body or ""
        return HttpResponse(text, status=status, headers=dict(headers))

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Nothing listens. The actions write the change log themselves."""
