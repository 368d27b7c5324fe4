"""The choices of a form's Owner field."""

from registry.identity import Identity
from registry.models import Role


def owner_choices(actor: Identity, *permissions: str) -> dict[str, str]:
    """Returns, with their labels, the roles that one of the permissions covers. The empty name means no owner."""
    if any(actor.may_everywhere(permission) for permission in permissions):
        names = Role.objects.order_by("name").values_list("name", flat=True)
        return {"": "none"} | {name: name for name in names}
    return {name: name for name in sorted(actor.owners(*permissions))}
