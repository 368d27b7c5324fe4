"""What every action shares: one transaction, the generation number, and the change log."""

import contextlib
from collections.abc import Iterator
from typing import Any

from django.db import transaction

from executor.audit.logs import CHANGES, ChangeRow
from executor.core.errors import Failure
from executor.storage import generation
from registry import jsontext
from registry.identity import Identity
from registry.models import Change


@contextlib.contextmanager
def changing() -> Iterator[None]:
    with transaction.atomic():
        generation.increment()
        yield


def log_change(
    actor: Identity, action: str, subject_type: str, subject: str, before: Any, after: Any
) -> None:
    if before != after:
        change = Change(
            actor=actor.name,
            action=action,
            subject_type=subject_type,
            subject=subject,
            before=before,
            after=after,
        )
        change.save()  # For its id, without which a copy would pass for genuine.
        row = ChangeRow(
            at=change.at,
            id=change.pk,
            actor=actor.name,
            action=action,
            subject_type=subject_type,
            subject=subject,
            before=jsontext.dumps(before),
            after=jsontext.dumps(after),
        )
        change.signature = CHANGES.sign(row)
        change.save(update_fields=["signature"])


def require(actor: Identity, permission: str, owner: str | None, doing: str) -> None:
    if not actor.may(permission, owner):
        scope = f"in the role {owner}, or with scope all" if owner else "with scope all"
        raise Failure("forbidden", f"{doing} needs the {permission} permission {scope}.")


def require_somewhere(actor: Identity, permission: str, doing: str) -> None:
    if not actor.may_somewhere(permission):
        raise Failure("forbidden", f"{doing} needs the {permission} permission.")
