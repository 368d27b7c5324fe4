"""Joins each field of a tool's form with its value, choices and mistakes, for parts/field.html."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from admin_ui.tool_form import FormValue, FormValues
from executor.core.errors import Detail
from executor.kinds.editor import FormField
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models import Connection, Environment, Role


@dataclass(frozen=True)
class BoundField:
    field: FormField
    value: FormValue
    choices: Sequence[str]
    mistakes: list[Detail]
    disabled: bool


def bind_fields(
    actor: Identity,
    fields: list[FormField],
    values: FormValues,
    mistakes: list[Detail],
    *,
    editable: list[FormField],
) -> list[BoundField]:
    return [
        BoundField(
            field=field,
            value=values[field.path],
            choices=_choices(actor, field, values[field.path]),
            mistakes=[mistake for mistake in mistakes if _is_within(mistake["path"], field)],
            disabled=field not in editable,
        )
        for field in fields
        if values[field.path] or _is_offered(actor, field)
    ]


def _is_offered(actor: Identity, field: FormField) -> bool:
    if field.lists_environments:
        return Environment.objects.exists()
    return not field.needs_writable or _has_writable_connection(actor)


def _has_writable_connection(actor: Identity) -> bool:
    return any(connection.is_writable for connection in Connection.objects.usable_by(actor))


def _is_within(path: str, field: FormField) -> bool:
    """Tells whether a path names the field itself, or a key or an item inside it."""
    return re.match(rf"{re.escape(field.path)}($|[.\[])", path) is not None


def _choices(actor: Identity, field: FormField, value: FormValue) -> Sequence[str]:
    if field.connection_kind:
        return _connection_choices(actor, field.connection_kind, value)
    if field.lists_environments:
        return sorted({"", str(value or ""), *Environment.objects.values_list("name", flat=True)})
    if field.widget == "roles":
        return _role_names()
    if field.path == "owner":
        return _owner_choices(actor, value)
    return field.choices


def _connection_choices(actor: Identity, connection_kind: str, current: FormValue) -> list[str]:
    """Returns the connections that the actor may use, and the one that the tool already names."""
    usable = Connection.objects.usable_by(actor).filter(kind=connection_kind).order_by("name")
    names = list(usable.values_list("name", flat=True))
    if current and current not in names:
        names.append(str(current))
    return names or [""]


def _owner_choices(actor: Identity, current: FormValue) -> list[str]:
    """Returns the current owner and the roles whose tools the actor manages. An empty name means no owner."""
    return [
        role
        for role in ("", *_role_names())
        if role == current or any(actor.may(permission, role or None) for permission in TOOL_PERMISSIONS)
    ]


def _role_names() -> list[str]:
    return list(Role.objects.order_by("name").values_list("name", flat=True))
