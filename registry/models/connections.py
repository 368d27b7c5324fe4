"""Connections to the other systems that tools use."""

from typing import Any, Self

from django.db import models
from django.db.models import Q

from registry.fields import JSONTextField
from registry.identity import Identity
from registry.models.access import Caller, Role
from registry.models.ownership import OwnedQuerySet


class ConnectionQuerySet(OwnedQuerySet["Connection"]):
    def managed_by(self, identity: Identity) -> Self:
        return self.covered_by(identity, "manage_connections")

    def usable_by(self, identity: Identity) -> Self:
        """Return the connections that this identity may build tools on. Calling a tool needs no such right."""
        if identity.may_everywhere("manage_connections"):
            return self.all()
        return self.filter(
            Q(name__in=identity.connections) | Q(owner__name__in=identity.owners("manage_connections"))
        )


class Connection(models.Model):
    """An address and its credentials, kept apart from the tools that use them."""

    name = models.CharField(max_length=64, unique=True)
    kind = models.CharField(max_length=8)
    owner = models.ForeignKey(Role, models.PROTECT, null=True, related_name="owned_connections")
    shown = JSONTextField()  # Its fields, with every secret replaced by a placeholder.
    sealed = models.TextField()  # The same fields with their secrets, encrypted. Unrelated to `Seal`.
    references = JSONTextField(default=dict)  # For export: the ${VARIABLE} that each secret was applied from.
    revision = models.PositiveIntegerField(default=0)

    objects = ConnectionQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @property
    def owner_name(self) -> str | None:
        return self.owner.name if self.owner else None

    @property
    def is_writable(self) -> bool:
        return bool(self.shown.get("writable"))

    def document(self) -> dict[str, Any]:
        return {"name": self.name, "kind": self.kind, **self.shown, "owner": self.owner_name}


class DiscoveredIssuer(models.Model):
    """The OAuth provider that an MCP server named first. The connection's client secret goes to no other."""

    # A hash of the name, the URL and the client's id.
    key = models.CharField(max_length=64, primary_key=True)
    connection_name = models.CharField(max_length=64)
    issuer = models.TextField()

    def __str__(self) -> str:
        return self.issuer


class McpCheck(models.Model):
    """What the last look at an MCP server's list of tools found."""

    connection = models.OneToOneField(Connection, models.CASCADE, primary_key=True, related_name="mcp_check")
    due_at = models.FloatField(default=0)  # Unix time of the next check.
    # Where each person has an account of their own, the periodic check uses this person's.
    account_of = models.ForeignKey(Caller, models.SET_NULL, null=True, related_name="+")
    checked_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)  # Why the server could not be asked.
    seen = JSONTextField(null=True, default=None)  # The names that the server listed at the last import.
    new = JSONTextField(default=list)  # The names that it has added since.
    # By tool: the published `spec.imported` that the server no longer matches, and why there is no draft, if so.
    changed = JSONTextField(default=dict)
    vanished = JSONTextField(default=dict)  # By tool: the name that the server no longer lists.

    def __str__(self) -> str:
        return f"check of {self.connection.name}"
