"""The `redact` field of a tool's policy, as a typed value."""

import hashlib
from typing import Any, NamedTuple

from registry import jsontext
from registry.identity import Identity


class RedactionPolicy(NamedTuple):
    paths: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    except_roles: tuple[str, ...] = ()

    @classmethod
    def from_document(cls, document: dict[str, Any] | None) -> "RedactionPolicy | None":
        """Return None for a field that takes nothing out."""
        if not document or not (document.get("paths") or document.get("patterns")):
            return None
        return cls(*(tuple(document.get(name, ())) for name in cls._fields))

    def exempts(self, identity: Identity) -> bool:
        """An admin is not exempt as such, because an agent is often given an admin's key at first."""
        return not identity.roles.isdisjoint(self.except_roles)

    def digest(self) -> str:
        """Equal for policies that take out the same things."""
        return hashlib.sha256(jsontext.canonical([self.paths, self.patterns]).encode()).hexdigest()
