"""A tool's inputs as a template shows them."""

import re
from collections.abc import Sequence
from typing import Any

from executor.core.errors import Detail
from executor.kinds.editor import FormField
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models import Connection, Role


def _choices(actor: Identity, field: FormField, text: Any) -> Sequence[str]:
    if field.connection_kind:
        usable = Connection.objects.usable_by(actor).filter(kind=field.connection_kind).order_by("name")
        return list(dict.fromkeys(filter(None, [*usable.values_list("name", flat=True), text]))) or [""]
    if field.path not in ("roles", "owner"):
        return field.choices
    roles = list(Role.objects.order_by("name").values_list("name", flat=True))
    if field.path == "roles":
        return roles
    return [
        role
        for role in ("", *roles)
        if role == text or any(actor.may(each, role or None) for each in TOOL_PERMISSIONS)
    ]


def bind_fields(
    actor: Identity,
    inputs: list[FormField],
    texts: dict[str, Any],
    mistakes: list[Detail],
    *,
    editable: list[FormField] | None = None,
) -> list[dict[str, Any]]:
    return [
        {
            "input": field,
            "text": texts[field.path],
            "choices": _choices(actor, field, texts[field.path]),
            "mistakes": [
                each for each in mistakes if re.match(rf"{re.escape(field.path)}($|[.\[])", each["path"])
            ],
            "locked": editable is not None and field not in editable,
        }
        for field in inputs
    ]
