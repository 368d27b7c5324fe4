"""A tool's inputs as a template shows them."""

import re
from collections.abc import Sequence
from typing import Any

from admin_ui.tool_form import Input
from executor.core.errors import Detail
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models import Connection, Role


def _choices(actor: Identity, field: Input, text: Any, kind: str) -> Sequence[str]:
    if field.path == "spec.connection":
        usable = Connection.objects.usable_by(actor).filter(kind=kind).order_by("name")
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


def shown_fields(
    actor: Identity,
    inputs: list[Input],
    texts: dict[str, Any],
    mistakes: list[Detail],
    *,
    kind: str = "",
    editable: list[Input] | None = None,
) -> list[dict[str, Any]]:
    return [
        {
            "input": field,
            "text": texts[field.path],
            "choices": _choices(actor, field, texts[field.path], kind),
            "mistakes": [
                each for each in mistakes if re.match(rf"{re.escape(field.path)}($|[.\[])", each["path"])
            ],
            "locked": editable is not None and field not in editable,
        }
        for field in inputs
    ]
