"""Who is acting, and what their roles let them do."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

PERMISSIONS = {
    "edit_tools": "Write, test, publish and archive tools",
    "set_policy": "Decide who may call a tool, and how often",
    "approve": "Approve and deny the calls of others",
    "read_audit": "Read the audit log",
    "manage_connections": "Manage connections",
    "manage_access": "Manage roles, callers and keys",
}
TOOL_PERMISSIONS = ("edit_tools", "set_policy")


@dataclass(frozen=True)
class Grant:
    permission: str
    owner: str | None  # None covers everything, whoever owns it.


class Visibility(NamedTuple):
    """All that decides which tools a caller can see. Callers who are equal in it share lists and lookups."""

    admin: bool
    roles: frozenset[str]


@dataclass(frozen=True)
class Identity:
    name: str
    caller_id: int | None = None
    admin: bool = False
    roles: frozenset[str] = frozenset()
    grants: frozenset[Grant] = frozenset()
    connections: frozenset[str] = frozenset()
    created_at: datetime | None = None
    fixed_user_id: str | None = None
    anonymous: bool = False

    @classmethod
    def at_address(cls, address: str) -> "Identity":
        # No caller's name holds a colon, so this is never mistaken for one.
        return cls(name=f"anonymous:{address}", anonymous=True)

    @property
    def scope(self) -> str:
        """What limits, cached results and workers belong to. A new caller under an old name inherits none."""
        return self.name if self.caller_id is None else str(self.caller_id)

    @cached_property
    def visibility(self) -> Visibility:
        return Visibility(self.admin, self.roles)

    def may_everywhere(self, permission: str) -> bool:
        return self.admin or Grant(permission, None) in self.grants

    def may_somewhere(self, *permissions: str) -> bool:
        return self.admin or any(grant.permission in permissions for grant in self.grants)

    def may(self, permission: str, owner: str | None) -> bool:
        return self.may_everywhere(permission) or Grant(permission, owner) in self.grants

    def owners(self, *permissions: str) -> set[str]:
        """The roles whose property one of these permissions covers."""
        return {grant.owner for grant in self.grants if grant.owner and grant.permission in permissions}


# Whoever can run a command on the server can also write to its database.
COMMAND_LINE = Identity(name="system:command-line", admin=True)
SYNC = Identity(name="system:sync", admin=True)
RETENTION = Identity(name="system:retention", admin=True)
SETUP = Identity(name="system:first-start", admin=True)
