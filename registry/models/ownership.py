"""The queries that are the same for everything that a role can own."""

from typing import Self, TypeVar

from django.db import models

from registry.identity import Identity
from registry.names import ROLE_NAME

Owned = TypeVar("Owned", bound=models.Model)


class OwnedQuerySet(models.QuerySet[Owned]):
    """For a model with a unique `name`, and an `owner` that is a role or None."""

    name_pattern = ROLE_NAME

    def named(self, name: str) -> Self:
        """Return the row with this name. An invalid name, which may hold a NUL, never reaches the database."""
        return self.filter(name=name) if self.name_pattern.fullmatch(name) else self.none()

    def covered_by(self, identity: Identity, *permissions: str) -> Self:
        """Return the rows over which this identity has any of the permissions."""
        if any(identity.may_everywhere(permission) for permission in permissions):
            return self.all()
        return self.filter(owner__name__in=identity.owners(*permissions))
