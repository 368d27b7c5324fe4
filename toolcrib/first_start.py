"""Gives a new installation an admin, an API key, and example tools."""

import contextlib
import os
import secrets
import sqlite3

from django.conf import settings
from django.utils import timezone

from administration.actions import access
from administration.changes import changing
from administration.import_export.applying import apply_bundle
from administration.import_export.files import read_bundle
from executor.core.config import config
from registry.identity import SETUP
from registry.models import Caller, Connection, Installation, Tool
from toolcrib.data_folder import DATA_DIR, private_file


def set_up_once(with_examples: bool) -> str | None:
    """On the first start, create the admin, print its credentials and return its key. Later, return None."""
    with changing():
        if not Installation.objects.filter(first_served_at=None).update(first_served_at=timezone.now()):
            return None
        admin = Caller.objects.filter(name="admin").first()
        access.save_caller(
            SETUP, "admin", {"admin": True, "roles": admin.document()["roles"] if admin else []}
        )
        generated_password = None
        if not (admin and admin.has_usable_password()):
            generated_password = None if config.admin_password else secrets.token_hex(10)
            access.set_password(SETUP, "admin", generated_password or config.admin_password)
        _, key = access.create_key(SETUP, {"caller": "admin"})
        if with_examples:
            _add_examples()
        # This comes before the commit, so that a crash cannot leave an admin whose credentials nobody saw.
        print(_credentials(generated_password, key), flush=True)
    return key


def _credentials(password: str | None, key: str) -> str:
    return f"""
Toolcrib is set up. The password and the key are shown only now.

  User:      admin
  Password:  {password or "the one that you set"}
  API key:   {key}
  Data:      {DATA_DIR}
"""


def _add_examples() -> None:
    folder = settings.BUNDLED_DIR / "examples"
    DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.close(private_file(DATA_DIR / "courses.sqlite3"))
    with contextlib.closing(sqlite3.connect(DATA_DIR / "courses.sqlite3")) as courses:
        courses.executescript((folder / "courses.sql").read_text("utf-8"))
    bundle = read_bundle(sorted(folder.glob("*.yaml")))  # Those in folders would need packages.
    # Whatever was applied before the first start stays as it is.
    if Connection.objects.filter(name="catalog").exists():
        bundle = {"tools": [tool for tool in bundle["tools"] if "connection" not in tool["spec"]]}
    bundle["tools"] = [tool for tool in bundle["tools"] if not Tool.objects.named(tool["name"]).exists()]
    apply_bundle(SETUP, bundle)
