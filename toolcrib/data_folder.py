"""The private folder that holds the SQLite database and the generated secret key."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from executor.config import config

DATA_DIR = Path(config.data_dir).expanduser().absolute()
SECRET_FILE = DATA_DIR / "secret-key"


def private_file(path: Path) -> int:
    return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Creates the folder if need be, and keeps other processes on this machine out meanwhile."""
    if not DATA_DIR.exists():
        DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
        (DATA_DIR / ".gitignore").write_text("*\n")
    lock = private_file(DATA_DIR / "setup-lock")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def secret_key() -> str:
    if config.secret_key:
        return config.secret_key
    try:
        with locked(), open(private_file(SECRET_FILE), "r+", encoding="utf-8-sig") as file:
            if not (key := file.read().strip()):
                file.write(key := secrets.token_urlsafe(48))
                file.flush()
                os.fsync(file.fileno())
            return key
    except OSError as error:
        raise SystemExit(
            f"toolcrib: cannot use {DATA_DIR}: {error.strerror}. Set TOOLCRIB_DATA_DIR."
        ) from None
