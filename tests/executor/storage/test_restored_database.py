"""Row ids and counters come again in a restored database. Nothing that was kept under them does."""

import contextlib
import shutil
import sqlite3
import subprocess
import time

import pytest
from redis import Redis

from tests.client import unique
from tests.servers import Site
from tests.waiting import wait_for

CACHED = {"ttl_seconds": 600}
RETURNS_A_NEW_VALUE = "import uuid\ndef fresh(): return uuid.uuid4()"


@pytest.fixture(scope="module")
def site(tmp_path_factory, redis):
    site = Site(tmp_path_factory.mktemp("restored"), redis_url=redis.url)
    site.serve("--no-examples")
    yield site
    site.stop()


@pytest.fixture
def admin(site):
    return site.servers[0].admin


def back_up(site):
    backup = site.folder / unique("backup")
    site.sql(f"VACUUM INTO '{backup}'")
    return backup


def restore(site, backup):
    """Restores as SQLite's own shell would, without telling the server."""
    with (
        contextlib.closing(sqlite3.connect(backup)) as source,
        contextlib.closing(sqlite3.connect(site.data / "toolcrib.sqlite3", timeout=30)) as live,
    ):
        source.backup(live)


def test_a_server_reloads_when_its_database_goes_back_and_forward_again(site, admin):
    start = back_up(site)
    admin.tool("def f(): return 'first'", "forked")
    first = back_up(site)
    restore(site, start)
    admin.tool("def f(): return 'second'", "forked")
    assert admin.call("forked").result == "second"
    restore(site, first)
    time.sleep(1)  # This is how long a server may take to notice.
    assert admin.call("forked").result == "first"


def test_a_tool_does_not_inherit_the_code_or_the_declaration_of_one_with_its_id(site, admin):
    backup = back_up(site)
    for animal in ("walrus", "penguin"):
        restore(site, backup)
        admin.tool(f"def f(): return '{animal}'", animal, description=f"Finds a {animal}.")
        assert admin.call(animal).result == animal
        [declared] = admin.get("tools", q=animal, provider="anthropic")["tools"]
        assert declared["description"] == f"Finds a {animal}."


@pytest.mark.parametrize("policy", [{"cache": CACHED}, {"rate_limit": "1/hour"}], ids=["result", "count"])
def test_a_caller_inherits_nothing_from_one_with_its_id(site, admin, policy):
    role = admin.role()
    name = admin.tool(RETURNS_A_NEW_VALUE, roles=[role], **policy)
    backup = back_up(site)
    earlier = admin.caller(role).call(name).result
    restore(site, backup)
    assert admin.caller(role).call(name).result != earlier


def test_a_caller_does_not_get_the_warm_worker_of_one_with_its_id(site, admin):
    role = admin.role()
    name = admin.tool(RETURNS_A_NEW_VALUE, roles=[role])
    backup = back_up(site)
    admin.caller(role).call(name).expect(200)
    warm_workers = site.servers[0].sandbox_workers()
    restore(site, backup)
    admin.caller(role).call(name).expect(200)
    assert site.servers[0].sandbox_workers() - warm_workers


def test_a_tool_does_not_inherit_the_counts_of_one_with_its_id(site, admin):
    backup = back_up(site)
    for _ in range(2):
        restore(site, backup)
        assert admin.run(RETURNS_A_NEW_VALUE, rate_limit="1/hour", total_rate_limit="1/hour").status == 200


def test_clearing_the_cache_works_again_after_a_restore(site, admin):
    name = admin.tool(RETURNS_A_NEW_VALUE, cache=CACHED)
    backup = back_up(site)
    for _ in range(2):
        restore(site, backup)
        admin.delete(f"tools/{name}/cache").expect(200, 204)
        assert admin.call(name)["cached"] is False


def test_a_result_is_not_reused_for_another_connection_with_the_same_revision(site, admin, upstream):
    connection = admin.connection("http", upstream.url)
    name = admin.define("http", {"connection": connection, "path": "/"}, cache=CACHED).expect(201)["name"]
    backup = back_up(site)
    for region in ("east", "west"):
        restore(site, backup)
        fields = {"kind": "http", "url": f"{upstream.url}/{region}", "allow_private": True}
        admin.put(f"connections/{connection}", fields).expect(200)
        assert admin.call(name)["cached"] is False


def test_a_staging_copy_shares_no_result_count_or_queue(own_site, postgres, own_redis):
    own_site.settings |= {"redis_url": own_redis.url, "broker_url": own_redis.url}
    production = own_site.serve("--no-examples").admin
    name = production.tool(RETURNS_A_NEW_VALUE, cache=CACHED | {"scope": "shared"}, rate_limit="2/hour")
    copy = {"data_dir": own_site.folder / "staging"}
    copy["data_dir"].mkdir()
    shutil.copy(own_site.data / "secret-key", copy["data_dir"])
    if url := own_site.settings.get("database_url"):
        copy["database_url"] = postgres.new_database()
        dump = subprocess.check_output([postgres.bin / "pg_dump", "--format=custom", url])
        subprocess.run(
            [postgres.bin / "pg_restore", "--dbname", copy["database_url"]], input=dump, check=True
        )
    else:
        shutil.copy(back_up(own_site), copy["data_dir"] / "toolcrib.sqlite3")
    staging = own_site.serve(**copy).admin

    for installation in (staging, production):
        assert installation.call(name).expect(200)["cached"] is False
        installation.call_async(name).expect(202)
    wait_for(lambda: len(Redis(port=own_redis.port).keys("toolcrib-*")) == 2, "a queue for each")


def test_servers_that_spell_the_database_differently_share_their_limits(new_site, postgres, redis):
    url = postgres.new_database()
    new_site.settings |= {"database_url": url, "redis_url": redis.url}
    first = new_site.serve("--no-examples").admin
    second = new_site.serve(database_url=url.replace("127.0.0.1", "localhost")).admin
    name = first.tool(RETURNS_A_NEW_VALUE, rate_limit="1/hour")
    assert first.call(name).status == 200
    assert second.call(name).status == 429
