"""A set-up that is not supported is refused at the start, with its reason."""

import sys

OLD_SQLITE = (
    "import sqlite3; sqlite3.sqlite_version = '3.34.1'; sqlite3.sqlite_version_info = (3, 34, 1); "
    "from toolcrib import cli; cli.main()"
)


def test_an_old_sqlite_is_refused_before_the_database_is_created(new_site):
    new_site.launcher = [sys.executable, "-c", OLD_SQLITE]
    refused = new_site.command("key", "create", "app")
    assert refused.returncode == 1
    assert "needs SQLite 3.35 or newer, and this Python has 3.34.1" in refused.stderr
    assert not (new_site.data / "toolcrib.sqlite3").exists()
