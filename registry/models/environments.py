"""Environments: named sets of packages that Python tools may import."""

from typing import Any, Self

from django.db import models

from registry.fields import JSONTextField
from registry.identity import Identity
from registry.locks import Lock
from registry.models.access import Role
from registry.models.ownership import OwnedQuerySet

BUILDING = "building"
READY = "ready"
FAILED = "failed"


class EnvironmentQuerySet(OwnedQuerySet["Environment"]):
    def managed_by(self, identity: Identity) -> Self:
        return self.covered_by(identity, "manage_environments")


class Environment(models.Model):
    """The packages that were last asked for, and the working build, which a failed request leaves in place."""

    name = models.CharField(max_length=64, unique=True)
    description = models.TextField(blank=True)
    owner = models.ForeignKey(Role, models.PROTECT, null=True, related_name="owned_environments")

    # The latest request.
    packages = JSONTextField(default=list)
    requested_lock = JSONTextField(null=True)  # The fields of a Lock, if exactly that is to be installed.
    preferred = JSONTextField(default=list)  # Otherwise resolving keeps these pins where it can.
    status = models.CharField(max_length=8, default=BUILDING)
    log = models.TextField(blank=True)
    error = models.TextField(blank=True)
    failed_tests = JSONTextField(default=list)
    # The process that builds it chooses this token, and has lost the job once the column holds another.
    builder = models.CharField(max_length=32, blank=True)
    # After this Unix time, another process may take the job over.
    leased_until = models.FloatField(default=0)

    # The working build. These are empty until one has succeeded.
    build_id = models.CharField(max_length=16, blank=True)
    locked = JSONTextField(default=list)
    hashes = JSONTextField(default=dict)
    locked_for = JSONTextField(default=list)  # The packages from which the lock was resolved.

    objects = EnvironmentQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @property
    def owner_name(self) -> str | None:
        return self.owner.name if self.owner else None

    @property
    def lock(self) -> Lock | None:
        return Lock(self.locked, self.hashes) if self.build_id else None

    def is_managed_by(self, identity: Identity) -> bool:
        return identity.may("manage_environments", self.owner_name)

    def summary(self) -> dict[str, Any]:
        """The environment without its hashes and log, which are long. The build's id stands for the hashes."""
        return {
            "name": self.name,
            "description": self.description,
            "owner": self.owner_name,
            "packages": self.packages,
            "status": self.status,
            "build": self.build_id or None,
            "locked": self.locked,
            "locked_for": self.locked_for,
        }
