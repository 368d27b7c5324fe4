"""Roles, callers and their API keys."""

import hashlib
from typing import Any, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.db.models import Exists, OuterRef
from django.utils import timezone

from registry.fields import JSONTextField
from registry.identity import Grant, Identity


class RoleQuerySet(models.QuerySet["Role"]):
    def with_ownership(self) -> Self:
        """Annotate each role with `owns_tools` and `owns_connections`."""
        same = Role.objects.filter(pk=OuterRef("pk"))
        return self.annotate(
            owns_tools=Exists(same.filter(owned_tools__isnull=False)),
            owns_connections=Exists(same.filter(owned_connections__isnull=False)),
        )


class Role(models.Model):
    """A group of callers. It can own tools and connections, be allowed to call tools, and carry permissions."""

    name = models.CharField(max_length=64, unique=True)
    permissions = JSONTextField(default=list)
    scope = models.CharField(max_length=8, default="own")  # Its permissions cover what it owns, or "all".
    connections = JSONTextField(default=list)  # The names of those that its members may build tools on.

    objects = RoleQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    def grants(self) -> set[Grant]:
        owner = None if self.scope == "all" else self.name
        return {Grant(permission, owner) for permission in self.permissions}

    def document(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "permissions": self.permissions,
            "scope": self.scope,
            "connections": self.connections,
        }


class Caller(AbstractBaseUser):
    """An app or a person. One with a password can also sign in to the browser."""

    name = models.CharField(max_length=128, unique=True)
    admin = models.BooleanField(default=False)
    is_active = models.BooleanField(default=True)
    # Raising this ends the person's browser sessions.
    session_epoch = models.PositiveIntegerField(default=0, db_default=0)
    roles = models.ManyToManyField(Role, related_name="callers")
    created_at = models.DateTimeField(default=timezone.now)

    objects = BaseUserManager()

    USERNAME_FIELD = "name"

    def get_session_auth_hash(self) -> str:
        """Django ends a browser session once this differs from what it was at signing in."""
        password_hash = super().get_session_auth_hash()
        return f"{password_hash}:{self.session_epoch}" if self.session_epoch else password_hash

    def identity(self, fixed_user_id: str | None = None) -> Identity:
        roles = list(self.roles.all())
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
        }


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
