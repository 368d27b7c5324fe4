"""`toolcrib backup`."""

import contextlib
import sqlite3
import stat

import pytest


def test_a_backup_is_one_whole_private_file_without_the_secret_key(default_server, tmp_path):
    site = default_server.site
    file = tmp_path / "backup"
    assert site.command("backup", file).returncode == 0
    answer = default_server.admin.call("add", {"a": 1, "b": 2})
    made = site.command("backup", file)
    assert str(site.data / "secret-key") in made.stdout
    assert list(tmp_path.iterdir()) == [file]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert (site.data / "secret-key").read_bytes().strip() not in file.read_bytes()
    with contextlib.closing(sqlite3.connect(file)) as backup:
        assert (answer["call_id"],) in backup.execute("SELECT id FROM registry_callrecord")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("toolcrib.sqlite3", "belongs to the database"),
        ("secret-key", "is not a backup"),
        ("missing/backup", "No such file or directory"),
    ],
)
def test_a_backup_replaces_no_other_file(default_server, name, cause):
    site = default_server.site
    refused = site.command("backup", site.data / name)
    assert refused.returncode == 1
    assert cause in refused.stderr
    assert "Traceback" not in refused.stderr


def test_a_backup_that_fails_leaves_the_one_before(new_site):
    assert "no Toolcrib database" in new_site.command("backup", "backup").stderr
    assert new_site.command("key", "create", "app").returncode == 0
    assert new_site.command("backup", "backup").returncode == 0
    earlier = (new_site.folder / "backup").read_bytes()
    [(page,)] = new_site.sql("SELECT rootpage FROM sqlite_master WHERE name = 'registry_change'")
    [(page_size,)] = new_site.sql("PRAGMA page_size")
    with (new_site.data / "toolcrib.sqlite3").open("r+b") as database:
        database.seek((page - 1) * page_size)
        database.write(bytes(page_size))
    assert "No backup was written" in new_site.command("backup", "backup").stderr
    assert (new_site.folder / "backup").read_bytes() == earlier
    assert sorted(path.name for path in new_site.folder.iterdir()) == ["backup", "data"]


def test_on_postgres_it_names_the_tool_to_use(new_site, postgres):
    refused = new_site.command("backup", "file", database_url=postgres.new_database())
    assert refused.returncode == 1
    assert "pg_dump" in refused.stderr
