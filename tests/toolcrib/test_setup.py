"""The commands, and a first start."""

import json
import re
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client import Api
from tests.servers import find_program


@pytest.fixture
def new_site(new_site):
    new_site.starts_migrated = False
    return new_site


def test_the_first_start_prints_what_a_new_user_needs(new_site):
    del new_site.settings["admin_password"]
    server = new_site.serve()
    assert server.url.startswith("http://127.0.0.1:")
    assert re.search(r"Password: +[0-9a-f]{20}\n", server.log)
    find_program("curl")
    line = re.search(r"curl .*", server.log)[0]
    assert json.loads(subprocess.run(line, shell=True, capture_output=True).stdout)["result"] == 5
    assert all(
        stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        for path in [new_site.data, *new_site.data.glob("[!.]*")]
    )
    assert (new_site.data / "toolcrib.sqlite3-wal").exists()

    examples = server.admin.rows("tools")
    assert len(examples) >= 3
    for tool in examples:
        report = server.admin.post(f"tools/{tool['name']}/test")
        assert report["ok"] is True, report.text
        assert report["results"], report.text

    server.admin.delete("tools/add").expect(204)
    server.stop()
    again = new_site.serve()
    assert "Password" not in again.log
    assert again.admin.call("add").status == 404


def test_key_create_sets_up_an_empty_folder(new_site):
    with ThreadPoolExecutor() as threads:
        made = list(threads.map(lambda role: new_site.command("key", "create", "app", "--role", role), "ab"))
    for each in made:
        assert re.fullmatch(r"tcrib_\w+\n", each.stdout), each
        assert not each.stderr
    root = new_site.command("key", "create", "root", "--admin").stdout.strip()
    server = new_site.serve("--no-examples")
    assert Api(server.url, root).get("callers/app")["roles"] == ["a", "b"]
    assert Api(server.url, made[0].stdout.strip()).rows("tools") == []
    assert server.admin.rows("tools") == []


def test_another_secret_key_is_refused(new_site):
    assert new_site.command("key", "create", "app").returncode == 0
    refused = new_site.command("serve", "--port", "0", secret_key="another")
    assert refused.returncode == 1
    assert "another secret key" in refused.stderr


def test_a_database_of_a_newer_release_is_refused(new_site):
    assert new_site.command("key", "create", "app").returncode == 0
    new_site.sql(
        "INSERT INTO django_migrations (app, name, applied) VALUES ('registry', '9999_x', '2030-01-01')"
    )
    assert "newer Toolcrib" in new_site.command("serve", "--port", "0").stderr


def test_a_migration_that_breaks_off_leaves_nothing_half_done(own_site):
    own_site.data.mkdir()
    # Fails at the worst moment: the tables are made, and Django has yet to note that.
    own_site.sql(
        "CREATE TABLE django_migrations "
        "(id integer DEFAULT 1, app text CHECK (app <> 'registry'), name text, applied timestamp)"
    )
    assert "The database cannot be used" in own_site.command("key", "create", "app").stderr
    assert own_site.sql("SELECT * FROM django_migrations") == []
    own_site.sql("DROP TABLE django_migrations")
    assert own_site.serve().admin.call("add", {"a": 1, "b": 2}).result == 3


def test_an_upgrade_may_change_rows_and_then_their_table(own_site):
    statements = [
        "CREATE TABLE tree (id integer PRIMARY KEY, parent integer REFERENCES tree DEFERRABLE INITIALLY DEFERRED)",
        "INSERT INTO tree VALUES (1, 1)",
        "ALTER TABLE tree ADD note text",
    ]
    later = own_site.folder / "later"
    later.mkdir()
    (later / "__init__.py").touch()
    for number, statement in enumerate(statements):
        (later / f"{number}.py").write_text(
            "from django.db import migrations\n"
            "class Migration(migrations.Migration):\n"
            f"    dependencies = {[('admin_ui', str(before)) for before in range(number)]}\n"
            f"    operations = [migrations.RunSQL({statement!r})]"
        )
    with_later = (
        "from toolcrib import cli, settings; settings.MIGRATION_MODULES = {'admin_ui': 'later'}; cli.main()"
    )
    own_site.launcher = [sys.executable, "-c", with_later]
    assert own_site.command("key", "create", "app").stderr == ""
    assert own_site.sql("SELECT id, note FROM tree") == [(1, None)]


def test_a_first_start_that_is_not_committed_says_which_credentials_to_use(new_site, postgres):
    new_site.settings["database_url"] = postgres.new_database()
    assert new_site.command("key", "create", "app").returncode == 0
    new_site.sql(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no room'; END$$;"
        "CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON registry_tool INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION refuse()"
    )
    failed = new_site.command("serve", "--port", "0")
    assert failed.returncode == 1
    assert "API key" in failed.stdout
    assert "Traceback" not in failed.stderr
    assert "no room" in failed.stderr
    assert "the next start" in failed.stderr
    new_site.sql("DROP FUNCTION refuse CASCADE")
    assert new_site.serve().admin.call("add", {"a": 1, "b": 2}).result == 3


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["key", "create", "bad name"], {}, "name: Must be"),
        (["password", "nobody"], {}, "no caller named"),
        (["serve"], {"threads": "many"}, "TOOLCRIB_THREADS"),
        (["serve"], {"database_url": "mysql://x/y"}, "postgresql://"),
        (["serve"], {"database_url": "nonsense"}, "postgresql://"),
        (["serve"], {"broker_url": "localhost"}, "amqp://"),
        (["serve"], {"trusted_proxies": "nginx"}, "TOOLCRIB_TRUSTED_PROXIES"),
        (["worker"], {}, "TOOLCRIB_BROKER_URL"),
        (["serve"], {"redis_url": "localhost"}, "redis://"),
        (["serve"], {"data_dir": "/dev/null/data"}, "TOOLCRIB_DATA_DIR"),
    ],
)
def test_mistakes_are_named_without_a_traceback(new_site, arguments, settings, cause):
    refused = new_site.command(*arguments, **settings)
    assert refused.returncode == 1, refused
    assert cause in refused.stderr, refused
    assert "Traceback" not in refused.stderr, refused


def test_a_port_in_use_is_refused(new_site, default_server):
    assert "Cannot listen" in new_site.command("serve", "--port", default_server.port).stderr


def test_the_models_match_the_migrations(new_site):
    assert new_site.command("makemigrations", "--check", "--dry-run").returncode == 0


def test_the_exports_need_no_django(new_site):
    code = "import sys; from toolcrib import Context, ToolError, tool; sys.exit('django' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=new_site.folder).returncode == 0
    assert not list(new_site.folder.iterdir())
