"""What a new installation gets: an admin, a key, and tools to try."""

import secrets
from dataclasses import dataclass

import yaml
from django.conf import settings
from django.utils import timezone

from executor.actions import access
from executor.actions.changes import changing
from executor.actions.tools import save_tool
from executor.config import config
from registry.identity import Identity
from registry.models import Caller, Installation, Tool

_SETUP = Identity(name="system:first-start", admin=True)


@dataclass
class Welcome:
    password: str | None  # None if the admin chose it.
    key: str


def set_up_once(with_examples: bool) -> Welcome | None:
    with changing():
        if not Installation.objects.filter(first_served_at=None).update(first_served_at=timezone.now()):
            return None
        admin = Caller.objects.filter(name="admin").first()
        access.save_caller(
            _SETUP, "admin", {"admin": True, "roles": admin.document()["roles"] if admin else []}
        )
        generated = None
        if not (admin and admin.has_usable_password()):
            generated = None if config.admin_password else secrets.token_hex(10)
            access.set_password(_SETUP, "admin", generated or config.admin_password)
        _, key = access.create_key(_SETUP, {"caller": "admin"})
        if with_examples:
            _add_examples()
    return Welcome(generated, key)


def _add_examples() -> None:
    for path in sorted((settings.BUNDLED_DIR / "examples").glob("*.yaml")):
        document = yaml.safe_load(path.read_bytes())
        if not Tool.objects.named(document["name"]).exists():
            save_tool(_SETUP, document["name"], document)
