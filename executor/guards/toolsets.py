"""Narrows a request to the toolset that it names."""

from executor.catalog.lookup import Catalog
from executor.core.errors import Failure, printable
from executor.guards.authentication import missing_key
from registry.identity import Identity


def narrow_to_toolset(catalog: Catalog, identity: Identity, name: str | None) -> Identity:
    """The same caller, who sees only that toolset's tools. With None, the identity stays as it is.

    An empty name is refused like any unknown one, so that an unset variable never offers every tool.
    """
    if name is None:
        return identity
    if identity.toolset not in (None, name):
        message = f"This key is tied to the toolset {identity.toolset}, and cannot use another."
        raise Failure("forbidden", message)
    if name not in catalog.toolsets():
        raise missing_key(identity.name) if identity.anonymous else unknown_toolset(name)
    return identity.in_toolset(name)


def unknown_toolset(name: str) -> Failure:
    message = f"There is no toolset named '{printable(name, 80)}'. GET /api/v1/toolsets lists them."
    return Failure("not_found", message)
