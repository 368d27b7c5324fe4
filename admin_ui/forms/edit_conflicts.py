"""Keeps a form from silently overwriting what someone else has stored."""

import hashlib
from typing import Any

from django.http import QueryDict

from executor.core.errors import Failure, printable
from registry import jsontext
from registry.models import Caller, Connection, Environment, Role, Toolset, Webhook


def fingerprint(value: Any) -> str:
    """Returns a short hash. A form carries the hash of what it was opened on in its `seen` field."""
    return hashlib.sha256(jsontext.canonical(value).encode()).hexdigest()[:16]


def refuse_if_changed(form: QueryDict, stored: dict[str, Any]) -> None:
    """Raises if the stored document has changed since the form was opened.

    The view then shows the form with the new fingerprint, so that a second save succeeds.
    """
    if form.get("seen", fingerprint(stored)) != fingerprint(stored):
        current = printable(
            ", ".join(f"{name} {jsontext.dumps(value)}" for name, value in stored.items()), 1500
        )
        message = f"Not saved: this has changed since you opened it. It now has {current}. Saving again replaces that."
        raise Failure("stale_edit", message)


def refuse_if_taken(
    model: type[Role | Caller | Connection | Toolset | Environment | Webhook], editing: str | None, name: str
) -> None:
    """Raises if the form for a new object names an existing one, which saving would replace."""
    if editing is None and model.objects.filter(name=name.replace("\0", "")).exists():
        raise Failure("conflict", f"{name} exists already. Open it from the list to change it.")
