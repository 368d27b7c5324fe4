"""The private folder that holds the SQLite database and the generated secret key."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from executor.core.config import config

DATA_DIR = Path(config.data_dir).expanduser().absolute()
SECRET_FILE = DATA_DIR / "secret-key"


def private_file(path: Path) -> int:
    """Open a file, creating it so that only its owner can read it, and return its descriptor."""
    return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Create the folder if need be, and hold a lock that keeps this machine's other processes out."""
    if not DATA_DIR.exists():
        DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
        (DATA_DIR / ".gitignore").write_text("*\n")
    lock = private_file(DATA_DIR / "setup-lock")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def write_secret_file(*keys: str) -> None:
    """Replace the file atomically, inside `locked()`. The first key is in use, and a second is being rotated
    out.
    """
    pending = SECRET_FILE.with_suffix(".new")
    with open(private_file(pending), "w") as file:
        file.truncate()
        file.write("\n".join(keys) + "\n")
        file.flush()
        os.fsync(file.fileno())
    pending.replace(SECRET_FILE)


def new_secret_key() -> str:
    return secrets.token_urlsafe(48)


def secret_key_source() -> str:
    """Return the name of the variable or the file that holds the key in use."""
    return "TOOLCRIB_SECRET_KEY" if config.secret_key else str(SECRET_FILE)


def secret_keys() -> list[str]:
    """Return the key in use, followed by any that stored secrets may still be encrypted with."""
    former = [config.old_secret_key] if config.old_secret_key else []
    if config.secret_key:
        return [config.secret_key, *former]
    try:
        with locked():
            if not SECRET_FILE.exists():
                write_secret_file(new_secret_key())
            return (SECRET_FILE.read_text("utf-8-sig").split() or [""]) + former
    except OSError as error:
        raise SystemExit(
            f"toolcrib: cannot use {DATA_DIR}: {error.strerror}. Set TOOLCRIB_DATA_DIR."
        ) from None
