"""`toolcrib restore`."""

import contextlib
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client import Api
from tests.compatibility.snapshot import RELEASES, Snapshot
from tests.load import ADD, Load
from tests.servers import ROOT, Site
from tests.upstream import reply, reply_when_set
from tests.waiting import wait_for

pytestmark = pytest.mark.slow


def output_of(site, *command, **settings):
    process = site.command(*command, **settings)
    assert process.returncode == 0, process.stderr
    return process.stdout


def sql(file, statement):
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def kept_files(site):
    return sorted(site.data.glob("toolcrib.before-restore-*.sqlite3"))


def callers_in(file):
    return {name for (name,) in sql(file, "SELECT name FROM registry_caller")}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """A server that has run since before the file `backup` in its folder was made."""
    site = Site(tmp_path_factory.mktemp("running"))
    server = site.serve("--no-examples")
    output_of(site, "backup", "backup")
    yield server
    site.stop()


def test_a_restore_under_load_loses_no_call_and_the_log_verifies(new_site, upstream):
    upstream.answers(reply(body=1))
    server = new_site.serve("--workers", "2")
    admin = server.admin
    pay = admin.payment_tool(upstream)
    admin.tool("def f():\n    return 'before'", "changing")
    with Load(admin, ADD, (pay, {"cents": 1}), threads=4) as load:
        output_of(new_site, "backup", "backup")
        admin.tool("def f():\n    return 'after'", "changing")
        assert admin.call("changing").result == "after"
        later_caller = admin.user_of("add")
        assert later_caller.call(*ADD).status == 200
        output_of(new_site, "restore", "backup")
        assert admin.call("changing").result == "before"
        assert later_caller.call(*ADD).status == 401
        admin.tool("def f():\n    return 'again'", "changing")
        assert admin.call("changing").result == "again"
        load.wait_for_streak(200)
    assert load.outcomes == {"ok"}
    assert load.transport_errors == []

    [kept] = kept_files(new_site)
    succeeded = "SELECT id FROM registry_callrecord WHERE outcome = 'ok'"
    recorded = {call_id for (call_id,) in sql(kept, succeeded) + new_site.sql(succeeded)}
    assert {answer["call_id"] for answer in load.answers} <= recorded
    assert new_site.sql("SELECT DISTINCT outcome FROM registry_callrecord WHERE key_id <> ''") == [("ok",)]
    assert len(upstream.requests) == sum(answer["tool"] == pay for answer in load.answers)
    [change] = admin.rows("changes", action="restore")
    assert change["after"] == {"backup": "backup", "replaced": kept.name}
    assert "The log is intact" in output_of(new_site, "audit", "verify")
    assert "Traceback" not in server.log


def test_calls_in_progress_are_recorded_and_nothing_runs_twice(new_site, upstream):
    during_backup = threading.Event()
    during_restore = threading.Event()
    admin = new_site.serve("--no-examples", long_call_threads=1).admin
    pay = admin.payment_tool(upstream)
    guarded = admin.payment_tool(upstream, requires_approval=True)
    app = admin.user_of(guarded)
    admin.approve(app.call(guarded, {"cents": 0}))
    revoked = admin.post("keys", {"caller": "admin"}).expect(201)
    upstream.answers(reply_when_set(during_backup, 7))
    before = [admin.call_async(pay, {"cents": cents}) for cents in (1, 2)]
    wait_for(lambda: upstream.requests, "the first long call")
    output_of(new_site, "backup", "backup")

    during_backup.set()
    assert [admin.wait_for_outcome(accepted)["result"] for accepted in before] == [7, 7]
    assert app.call(guarded, {"cents": 0}).result == 7
    assert admin.call(pay, {"cents": 3}, {"Idempotency-Key": "once"}).result == 7
    admin.delete(f"keys/{revoked['id']}").expect(200, 204)
    later_tool = admin.tool("def f():\n    return 1")
    upstream.answers(reply_when_set(during_restore, 8))
    started = admin.call_async(pay, {"cents": 4})
    of_later_tool = admin.call_async(later_tool)
    queued = admin.call_async(pay, {"cents": 5})
    with ThreadPoolExecutor() as threads:
        paying = threads.submit(admin.call, pay, {"cents": 6})
        wait_for(lambda: len(upstream.requests) == 6, "the calls")
        restored = new_site.command("restore", "backup")
        during_restore.set()

    assert revoked["id"] in restored.stdout, restored.stderr
    assert admin.record(paying.result())["result"] == 8
    long_calls = [*before, started, queued]
    assert [admin.wait_for_outcome(accepted)["reply"]["result"] for accepted in long_calls] == [7, 7, 8, 8]
    assert app.call(guarded, {"cents": 0}).refusal == (403, "approval_required")
    assert admin.call(pay, {"cents": 3}, {"Idempotency-Key": "once"}).result == 7
    assert admin.wait_for_outcome(of_later_tool)["outcome"] == "unavailable"
    assert later_tool in [record["tool"] for record in admin.rows("calls")]
    assert len(upstream.requests) == 7
    assert "The log is intact" in output_of(new_site, "audit", "verify")

    elsewhere = Site(new_site.folder, data_dir=new_site.folder / "elsewhere")
    output_of(
        elsewhere, "restore", "backup", old_secret_key=(new_site.data / "secret-key").read_text().strip()
    )
    states = sql(new_site.folder / "elsewhere/toolcrib.sqlite3", "SELECT state FROM registry_longcall")
    assert ("queued",) not in states


def test_it_lists_exactly_the_keys_that_work_again(running):
    admin = running.admin
    keys = {}
    for name in ("disabled-later", "disabled-before", "expired"):
        admin.put(f"callers/{name}", {}).expect(201)
        keys[name] = admin.post("keys", {"caller": name}).expect(201)["id"]
    admin.put("callers/disabled-before", {"enabled": False}).expect(200)
    running.site.sql(f"UPDATE registry_apikey SET expires_at = '2001-01-01' WHERE id = '{keys['expired']}'")
    output_of(running.site, "backup", "with-keys")
    admin.put("callers/disabled-later", {"enabled": False}).expect(200)
    for name in ("disabled-before", "expired"):
        admin.delete(f"keys/{keys[name]}").expect(200, 204)
    output = output_of(running.site, "restore", "with-keys")
    assert [name for name, key_id in keys.items() if key_id in output] == ["disabled-later"]


def test_a_restore_can_be_undone_and_no_id_comes_again(running):
    site = running.site
    first = running.admin.caller()
    [first_id] = site.sql(f"SELECT id FROM registry_caller WHERE name = '{first.name}'")
    output_of(site, "restore", "backup")
    second = running.admin.caller()
    assert site.sql(f"SELECT id FROM registry_caller WHERE name = '{second.name}'") != [first_id]
    output_of(site, "restore", kept_files(site)[-1])
    assert first.get("tools").status == 200
    assert second.get("tools").status == 401


def change_one_value(file):
    file.write_bytes(file.read_bytes().replace(b"pbkdf2", b"pbkdf3"))


def cut_short_without_checksum(file):
    sql(file, "PRAGMA application_id = 0")
    file.write_bytes(file.read_bytes()[:50_000])


def make_foreign(file):
    file.unlink()
    sql(file, "CREATE TABLE courses (id)")


def make_newer(file):
    sql(file, "PRAGMA application_id = 0")
    sql(
        file, "INSERT INTO django_migrations (app, name, applied) VALUES ('registry', '9999_x', '2030-01-01')"
    )


@pytest.mark.parametrize(
    ("spoil", "settings", "cause"),
    [
        (change_one_value, {}, "It is damaged"),
        (cut_short_without_checksum, {}, "It is damaged"),
        (lambda file: file.write_text("tools: []"), {}, "not an SQLite database"),
        (make_foreign, {}, "not one of Toolcrib's"),
        (make_newer, {}, "newer Toolcrib"),
        (lambda file: None, {"secret_key": "another"}, "another secret key"),
    ],
)
def test_an_unfit_file_is_refused_and_nothing_is_lost(running, tmp_path, spoil, settings, cause):
    site = running.site
    file = tmp_path / "file"
    shutil.copy(site.folder / "backup", file)
    spoil(file)
    content = file.read_bytes()
    caller = running.admin.caller()
    data_files = sorted(site.data.iterdir())
    refused = site.command("restore", file, **settings)
    assert refused.returncode == 1
    assert cause in refused.stderr
    assert "Traceback" not in refused.stderr
    assert caller.get("tools").status == 200
    assert sorted(site.data.iterdir()) == data_files
    assert file.read_bytes() == content


def test_another_installation_is_replaced_only_once_it_has_stopped(running, new_site):
    new_site.settings["secret_key"] = (running.site.data / "secret-key").read_text().strip()
    backup = running.site.folder / "backup"
    server = new_site.serve("--no-examples")
    own_caller = server.admin.caller()
    assert "Stop every server" in new_site.command("restore", backup).stderr
    server.kill()
    output_of(new_site, "restore", backup)
    [kept] = kept_files(new_site)
    assert own_caller.name in callers_in(kept)
    assert Api(new_site.serve().url, running.admin.key).rows("changes", action="restore")


def test_a_damaged_database_is_replaced_and_kept(running, new_site):
    new_site.data.mkdir()
    shutil.copy(running.site.data / "secret-key", new_site.data)
    (new_site.data / "toolcrib.sqlite3").write_bytes(b"damaged" * 1000)
    output_of(new_site, "restore", running.site.folder / "backup")
    assert [kept.read_bytes() for kept in kept_files(new_site)] == [b"damaged" * 1000]
    assert callers_in(new_site.data / "toolcrib.sqlite3") == {"admin"}


@pytest.mark.parametrize("release", RELEASES)
def test_a_backup_of_an_earlier_release_is_migrated(new_site, upstream, provider, release):
    snapshot = Snapshot(release, "sqlite", upstream=upstream, provider=provider)
    with contextlib.closing(sqlite3.connect(new_site.folder / "backup")) as database:
        database.executescript(snapshot.read("database.sql"))
    new_site.settings["secret_key"] = snapshot.facts["secret_key"]
    output_of(new_site, "restore", "backup")
    applied = new_site.sql("SELECT name FROM django_migrations WHERE app = 'registry' ORDER BY name")
    assert applied == [(path.stem,) for path in sorted((ROOT / "registry/migrations").glob("[0-9]*.py"))]
    assert "The log is intact" in output_of(new_site, "audit", "verify")


def test_on_postgres_it_names_the_tool_to_use(new_site, postgres):
    refused = new_site.command("restore", "file", database_url=postgres.new_database())
    assert refused.returncode == 1
    assert "pg_restore" in refused.stderr
