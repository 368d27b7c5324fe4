"""Roles, callers, their API keys and their links to the OpenID provider."""

import hashlib
from collections.abc import Iterable
from typing import Any, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.db.models import Exists, OuterRef
from django.utils import timezone

from registry.fields import JSONTextField
from registry.identity import RUN_CODE, Grant, Identity


class RoleQuerySet(models.QuerySet["Role"]):
    def with_ownership(self) -> Self:
        """Annotate each role with `owns_tools`, `owns_connections` and so on, for each thing that a role can own."""
        same = Role.objects.filter(pk=OuterRef("pk"))
        return self.annotate(
            owns_tools=Exists(same.filter(owned_tools__isnull=False)),
            owns_connections=Exists(same.filter(owned_connections__isnull=False)),
            owns_toolsets=Exists(same.filter(owned_toolsets__isnull=False)),
            owns_environments=Exists(same.filter(owned_environments__isnull=False)),
            owns_webhooks=Exists(same.filter(owned_webhooks__isnull=False)),
        )

    def given_by(self, groups: Iterable[str]) -> list["Role"]:
        """Return the roles that a member of these groups holds."""
        held = set(groups)
        return [role for role in self.all() if not held.isdisjoint(role.groups)]


class Role(models.Model):
    """A group of callers. It can own tools and connections, be allowed to call tools, and carry permissions."""

    name = models.CharField(max_length=64, unique=True)
    permissions = JSONTextField(default=list)
    scope = models.CharField(max_length=8, default="own")  # Its permissions cover what it owns, or "all".
    connections = JSONTextField(default=list)  # The names of those that its members may build tools on.
    groups = JSONTextField(default=list)  # The members of these, at the OpenID provider, hold it.

    objects = RoleQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    def grants(self) -> set[Grant]:
        owner = None if self.scope == "all" else self.name
        return {Grant(name, None if name == RUN_CODE else owner) for name in self.permissions}

    def document(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "permissions": self.permissions,
            "scope": self.scope,
            "connections": self.connections,
            "groups": self.groups,
        }


class Caller(AbstractBaseUser):
    """An app or a person. One with a password can also sign in to the browser."""

    name = models.CharField(max_length=128, unique=True)
    admin = models.BooleanField(default=False)
    is_active = models.BooleanField(default=True)
    # Raising this ends the person's browser sessions.
    session_epoch = models.PositiveIntegerField(default=0, db_default=0)
    roles = models.ManyToManyField(Role, related_name="callers")  # These were given by hand.
    group_roles = models.ManyToManyField(Role, related_name="group_members")
    created_at = models.DateTimeField(default=timezone.now)

    objects = BaseUserManager()

    USERNAME_FIELD = "name"

    def get_session_auth_hash(self) -> str:
        """Django ends a browser session once this differs from what it was at signing in."""
        password_hash = super().get_session_auth_hash()
        return f"{password_hash}:{self.session_epoch}" if self.session_epoch else password_hash

    @property
    def provider_link(self) -> "ProviderLink | None":
        return getattr(self, "link", None)

    @property
    def may_sign_in(self) -> bool:
        """Whether what this person allowed while signed in, such as an OAuth client, may still act for them."""
        link = self.provider_link
        return self.is_active and (self.has_usable_password() or bool(link and link.is_confirmed))

    @property
    def has_lapsed(self) -> bool:
        """Whether this is a person who signs in only at the provider, which has stopped vouching for them."""
        if self.last_login is None or self.has_usable_password():
            return False
        link = self.provider_link
        return bool(link and link.confirmed_at and not link.is_confirmed)

    def held_roles(self) -> list[Role]:
        """The roles given by hand, and those given by groups."""
        return sorted({*self.roles.all(), *self.group_roles.all()}, key=str)

    def identity(self, fixed_user_id: str | None = None) -> Identity:
        roles = self.held_roles()
        return Identity(
            name=self.name,
            caller_id=self.pk,
            admin=self.admin,
            roles=frozenset(role.name for role in roles),
            grants=frozenset(grant for role in roles for grant in role.grants()),
            connections=frozenset(name for role in roles for name in role.connections),
            created_at=self.created_at,
            fixed_user_id=fixed_user_id,
        )

    def document(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "roles": sorted(role.name for role in self.roles.all()),
            "admin": self.admin,
            "enabled": self.is_active,
            "has_password": self.has_usable_password(),
            "group_roles": sorted(role.name for role in self.group_roles.all()),
            "link": self.provider_link.document() if self.provider_link else None,
        }


class ProviderLink(models.Model):
    """Says which caller a subject of the OpenID provider is, and what the provider last said about them."""

    KEY_ID_PREFIX = "sso-"

    caller = models.OneToOneField(Caller, models.CASCADE, related_name="link")
    issuer = models.CharField(max_length=512)
    subject = models.CharField(max_length=255)
    groups = JSONTextField(default=list)
    is_confirmed = models.BooleanField(default=False)
    confirmed_at = models.DateTimeField(null=True)  # What the provider said before this is out of date.
    refresh_token = models.TextField(blank=True)  # It is encrypted with the lasting key.
    next_check_at = models.DateTimeField(null=True)  # It is set while there is a refresh token.

    class Meta:
        constraints = (models.UniqueConstraint(fields=["issuer", "subject"], name="one_caller_per_subject"),)

    def __str__(self) -> str:
        return self.subject

    @property
    def key_id(self) -> str:
        """What stands for a key's id in a call that is made with one of the provider's access tokens."""
        return f"{self.KEY_ID_PREFIX}{self.pk}"

    def document(self) -> dict[str, Any]:
        return {"issuer": self.issuer, "subject": self.subject, "confirmed": self.is_confirmed}


class ApiKey(models.Model):
    """A caller's key. Only its hash is stored."""

    id = models.CharField(max_length=16, primary_key=True)
    caller = models.ForeignKey(Caller, models.CASCADE, related_name="keys")
    digest = models.CharField(max_length=64, unique=True)
    user_id = models.CharField(max_length=256, blank=True)  # If set, the key acts for only this user.
    # If set, the key calls only this toolset's tools. It is a name, so that no deletion can untie the key.
    toolset = models.CharField(max_length=64, blank=True, db_default="")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.id

    @staticmethod
    def digest_of(key: str) -> str:
        # A key holds 256 random bits, so a slow hash would add nothing.
        return hashlib.sha256(key.encode()).hexdigest()

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    def document(self) -> dict[str, Any]:
        time_fields = ("created_at", "expires_at", "revoked_at", "last_used_at")
        return {
            "id": self.id,
            "caller": self.caller.name,
            "user_id": self.user_id or None,
            "toolset": self.toolset or None,
            **{name: getattr(self, name) and getattr(self, name).isoformat() for name in time_fields},
        }
