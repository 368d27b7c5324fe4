"""The MCP clients that sign in with OAuth, what each person has allowed them, and their tokens."""

from typing import Any, Self
from urllib.parse import urlsplit

from django.db import models
from django.utils import timezone

from registry.fields import JSONTextField
from registry.identity import Identity
from registry.models.access import Caller

# An API key goes on with hex digits after "tcrib_", and its id is all hex digits, so neither begins like these.
ACCESS_TOKEN_PREFIX = "tcrib_token_"
GRANT_ID_PREFIX = "oauth_"


class OAuthClient(models.Model):
    """A program that has registered itself, or whose metadata document was fetched. It has no rights of its own."""

    id = models.CharField(max_length=512, primary_key=True)  # Random, or the address of its document.
    name = models.CharField(max_length=100)  # The client chose it, so it proves nothing.
    redirect_uris = JSONTextField(default=list)
    secret_digest = models.CharField(max_length=64, blank=True)  # A public client has none.
    described_at = models.DateTimeField(default=timezone.now)  # When it registered, or was last fetched.
    last_used_at = models.DateTimeField(null=True)  # When it last got a token.

    def __str__(self) -> str:
        return self.name

    @property
    def publisher(self) -> str | None:
        """The host that serves its metadata document, which is all that is known about a client for sure."""
        return urlsplit(self.id).netloc or None


class OAuthGrantQuerySet(models.QuerySet["OAuthGrant"]):
    def connected(self) -> Self:
        """Return those whose client has fetched its tokens, and has not let them lapse."""
        return self.filter(connected_at__isnull=False, expires_at__gt=timezone.now())


class OAuthGrant(models.Model):
    """One person's consent that one client calls tools at one address. Revoking it deletes it, with its tokens."""

    id = models.CharField(max_length=16, primary_key=True)  # The record of a call has this as its `key_id`.
    caller = models.ForeignKey(Caller, models.CASCADE, related_name="oauth_grants")
    client = models.ForeignKey(OAuthClient, models.CASCADE, related_name="grants")
    toolset = models.CharField(max_length=64, blank=True)  # The NAME of /mcp/NAME, or empty for /mcp.
    redirect_uri = models.TextField()
    code_digest = models.CharField(max_length=64, unique=True)
    code_challenge = models.TextField()
    # All its refresh tokens share a secret first part, by which a spent one is known without keeping each.
    family_digest = models.CharField(max_length=64, db_index=True, blank=True)
    refresh_digest = models.CharField(max_length=64, blank=True)  # Only this one is not yet spent.
    connected_at = models.DateTimeField(null=True)  # When its code was exchanged.
    expires_at = models.DateTimeField()  # That of the code at first, and then that of the refresh token.
    last_used_at = models.DateTimeField(null=True)

    objects = OAuthGrantQuerySet.as_manager()

    def __str__(self) -> str:
        return self.id

    @property
    def path(self) -> str:
        return f"/mcp/{self.toolset}" if self.toolset else "/mcp"

    def identity(self) -> Identity:
        identity = self.caller.identity().through_client(self.client.name)
        return identity.in_toolset(self.toolset) if self.toolset else identity

    def document(self) -> dict[str, Any]:
        time_fields = ("connected_at", "expires_at", "last_used_at")
        return {
            "id": self.id,
            "caller": self.caller.name,
            "client": self.client.name,
            "client_id": self.client.id,
            "redirect_uri": self.redirect_uri,
            "path": self.path,
            **{name: getattr(self, name) and getattr(self, name).isoformat() for name in time_fields},
        }


class OAuthAccessToken(models.Model):
    """Only its hash is stored. It stays valid when a newer one is issued, so a refresh changes nobody's access."""

    digest = models.CharField(max_length=64, primary_key=True)
    grant = models.ForeignKey(OAuthGrant, models.CASCADE, related_name="access_tokens")
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"token of {self.grant_id}"
