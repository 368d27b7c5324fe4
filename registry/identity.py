"""Who is acting, and what their roles let them do."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

PERMISSIONS = {
    "edit_tools": "Write, test, publish and archive tools",
    "set_policy": "Decide who may call a tool, and how often",
    "approve": "Approve and deny the calls of others",
    "read_audit": "Read the audit log",
    "manage_connections": "Manage connections",
    "manage_environments": "Choose the packages that Python tools may import",
    "manage_webhooks": "Manage webhooks, which are told of approvals, failures and changes",
    "manage_access": "Manage roles, callers and keys",
    "run_code": "Run Python programs that call their own tools (code mode)",
}
# This is a way of calling tools. It manages nothing, so it has no owner, and every key and token keeps it.
RUN_CODE = "run_code"
MANAGE_WEBHOOKS = "manage_webhooks"
TOOL_PERMISSIONS = ("edit_tools", "set_policy")


@dataclass(frozen=True)
class Grant:
    """A permission over the things that one role owns."""

    permission: str
    owner: str | None  # None covers everything, whoever owns it.


class Visibility(NamedTuple):
    """All that decides which tools a caller can see. Callers who are equal in it share lists and lookups."""

    admin: bool
    roles: frozenset[str]
    toolset: str | None


@dataclass(frozen=True)
class Identity:
    """A caller, with all that its roles allow, as it was at one moment."""

    name: str
    caller_id: int | None = None
    admin: bool = False
    roles: frozenset[str] = frozenset()
    grants: frozenset[Grant] = frozenset()
    connections: frozenset[str] = frozenset()  # Those that it may build tools on.
    created_at: datetime | None = None
    fixed_user_id: str | None = None  # Set if its API key may act for only this user.
    anonymous: bool = False
    only_role: str | None = None  # Set if the caller has chosen to call tools in this role alone.
    toolset: str | None = None  # Set if the key or the request keeps the caller to this toolset.
    calls_any_tool: bool = False  # It is an admin who has only the right to call tools.
    client: str = ""  # The name of the OAuth client that acts for this person, if one does.

    @classmethod
    def at_address(cls, address: str) -> "Identity":
        """Return the identity of someone who has no key, and is known only by a network address."""
        # No caller's name holds a colon, so this is never mistaken for one.
        return cls(name=f"anonymous:{address}", anonymous=True)

    @staticmethod
    def is_anonymous_name(name: str) -> bool:
        return name.startswith("anonymous:")

    @cached_property
    def scope(self) -> str:
        """The key under which the database keeps this caller's limits, sessions and approvals.

        It is the caller's id where there is one, so a new caller that takes an old name inherits none of them.
        """
        return self.name if self.caller_id is None else str(self.caller_id)

    def in_role(self, role: str) -> "Identity":
        """Return this caller with only that role's tools, or with none if it is not theirs to take."""
        roles = frozenset([role] if self.visibility.admin or role in self.roles else [])
        grants = self.grants | self._calling_grants
        return replace(self, admin=False, calls_any_tool=False, roles=roles, grants=grants, only_role=role)

    def in_toolset(self, name: str) -> "Identity":
        """Return this caller with only that toolset's tools. A name from a request needs `narrow_to_toolset`."""
        if self.toolset not in (None, name):
            raise ValueError(f"{self.name} is already kept to the toolset {self.toolset}.")
        return self if self.toolset else replace(self, toolset=name)

    @property
    def for_nested_calls(self) -> "Identity":
        """A toolset limits what a caller starts. What that tool calls in turn is limited by their roles alone."""
        return replace(self, toolset=None) if self.toolset else self

    def through_client(self, client: str) -> "Identity":
        """Return this person as an OAuth client acts for them: it calls their tools, as nobody but them."""
        return replace(self.without_permissions(), client=client, fixed_user_id=self.name)

    def without_permissions(self) -> "Identity":
        """Return this caller with the same tools to call, and no right to manage anything."""
        return replace(self, admin=False, calls_any_tool=self.visibility.admin, grants=self._calling_grants)

    @property
    def _calling_grants(self) -> frozenset[Grant]:
        return frozenset([Grant(RUN_CODE, None)] if self.may_somewhere(RUN_CODE) else [])

    @cached_property
    def unique_scope(self) -> str:
        """The key for what is kept outside the database: cached results, counts in Redis, and workers.

        After a backup is restored, another caller may get the same id, but not the same time of creation.
        """
        return f"{self.scope}@{self.created_at.timestamp():.6f}" if self.created_at else self.scope

    @cached_property
    def visibility(self) -> Visibility:
        return Visibility(self.admin or self.calls_any_tool, self.roles, self.toolset)

    @property
    def has_permissions(self) -> bool:
        """Whether this caller may do anything besides calling tools."""
        return self.admin or any(grant.permission != RUN_CODE for grant in self.grants)

    def may_everywhere(self, permission: str) -> bool:
        """Return whether the permission covers everything, whoever owns it."""
        return self.admin or Grant(permission, None) in self.grants

    def may_somewhere(self, *permissions: str) -> bool:
        """Return whether any of the permissions covers anything at all."""
        return self.admin or any(grant.permission in permissions for grant in self.grants)

    def may(self, permission: str, owner: str | None) -> bool:
        """Return whether the permission covers a thing that this role owns. None stands for no owner."""
        return self.may_everywhere(permission) or Grant(permission, owner) in self.grants

    def owners(self, *permissions: str) -> set[str]:
        """Return the roles whose things one of these permissions covers."""
        return {grant.owner for grant in self.grants if grant.owner and grant.permission in permissions}


# Toolcrib's own actors. They are admins, since whoever can run a command can also write to the database.
COMMAND_LINE = Identity(name="system:command-line", admin=True)
SYNC = Identity(name="system:sync", admin=True)
RETENTION = Identity(name="system:retention", admin=True)
MCP_CHECK = Identity(name="system:mcp-check", admin=True)
CANARY_CHECK = Identity(name="system:canary-check", admin=True)
ENVIRONMENTS = Identity(name="system:environments", admin=True)
OAUTH = Identity(name="system:oauth", admin=True)
SETUP = Identity(name="system:first-start", admin=True)
SINGLE_SIGN_ON = Identity(name="system:single-sign-on", admin=True)
