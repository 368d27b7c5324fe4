"""Keeps a form from undoing, unawares, what was changed after it was opened."""

import hashlib
from typing import Any

from django.http import QueryDict

from executor.core.errors import Failure, printable
from registry import jsontext


def fingerprint(shown: Any) -> str:
    return hashlib.sha256(jsontext.canonical(shown).encode()).hexdigest()[:16]


def refuse_if_changed(form: QueryDict, stored: dict[str, Any]) -> None:
    """The form comes back with a new mark, so that saving again replaces it knowingly."""
    if form.get("seen", fingerprint(stored)) != fingerprint(stored):
        now = printable(", ".join(f"{name} {jsontext.dumps(value)}" for name, value in stored.items()), 1500)
        message = (
            f"Not saved: this has changed since you opened it. It now has {now}. Saving again replaces that."
        )
        raise Failure("stale_edit", message)
