"""Toolsets: named choices of tools."""

from typing import Any, Self

from django.db import models
from django.db.models import Q, QuerySet
from django.utils import timezone

from registry.fields import JSONTextField
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models.access import ApiKey, Role
from registry.models.ownership import OwnedQuerySet

MODES = ("list", "search", "code")


class ToolsetQuerySet(OwnedQuerySet["Toolset"]):
    def usable_by(self, identity: Identity) -> Self:
        """A toolset grants nothing, so anyone may use any, unless they are already kept to one."""
        return self.named(identity.toolset) if identity.toolset else self.all()

    def managed_by(self, identity: Identity) -> Self:
        return self.covered_by(identity, *TOOL_PERMISSIONS)


class Toolset(models.Model):
    """The tools with one of these names or tags. It narrows what a caller sees, and never lets them call more."""

    name = models.CharField(max_length=64, unique=True)
    description = models.TextField(blank=True)
    owner = models.ForeignKey(Role, models.PROTECT, null=True, related_name="owned_toolsets")
    tools = JSONTextField(default=list)  # These are names, so a tool may be chosen before it exists.
    tags = JSONTextField(default=list)
    mode = models.CharField(max_length=8, default="list")  # This is how its MCP address offers the tools.
    ignore_arguments = JSONTextField(default=list)

    objects = ToolsetQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @property
    def owner_name(self) -> str | None:
        return self.owner.name if self.owner else None

    def is_managed_by(self, identity: Identity) -> bool:
        return any(identity.may(permission, self.owner_name) for permission in TOOL_PERMISSIONS)

    def chooses(self, tool_name: str, tags: list[str]) -> bool:
        """Return whether it would hold a tool with this name and these tags. For stored ones, see `chosen_by`."""
        own_tags = {tag.lower() for tag in self.tags}
        return tool_name in self.tools or any(tag.lower() in own_tags for tag in tags)

    def tied_keys(self) -> QuerySet[ApiKey]:
        """Return the keys that are tied to it, and are neither revoked nor expired."""
        is_unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
        return ApiKey.objects.filter(is_unexpired, toolset=self.name, revoked_at=None)

    def document(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": self.description,
            "tools": self.tools,
            "tags": self.tags,
            "owner": self.owner_name,
            "mode": self.mode,
            "ignore_arguments": self.ignore_arguments,
        }
