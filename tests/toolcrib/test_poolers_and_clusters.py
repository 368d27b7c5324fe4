"""PgBouncer in front of PostgreSQL, and Redis in cluster mode. Each either works or is refused at the start."""

import pytest
import redis as redis_client

from tests.servers import Redis, free_port
from tests.waiting import wait_for


@pytest.fixture
def behind_pgbouncer(request, postgres, new_site):
    """An installation whose database is behind a PgBouncer with the settings in the test's parameter."""
    with postgres.pgbouncer(request.param) as port:
        new_site.settings["database_url"] = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
        yield new_site
        new_site.stop()


@pytest.mark.parametrize("behind_pgbouncer", ["pool_mode = transaction"], indirect=True)
def test_a_pooler_in_transaction_mode_is_refused(behind_pgbouncer):
    refused = behind_pgbouncer.command("sync")
    assert refused.returncode == 1
    assert "Use session mode" in refused.stderr
    assert behind_pgbouncer.sql("SELECT to_regclass('django_migrations')") == [(None,)]


@pytest.mark.parametrize("behind_pgbouncer", ["pool_mode = session"], indirect=True)
def test_a_pooler_in_session_mode_works(behind_pgbouncer):
    admin = behind_pgbouncer.serve("--no-examples").admin
    name = admin.tool("def f(): return 1", rate_limit="1/hour")
    assert [admin.call(name).status for _ in range(2)] == [200, 429]


@pytest.fixture
def redis_cluster(tmp_path):
    """A cluster of one node, which holds every slot."""
    options = ["--cluster-enabled", "yes", "--cluster-port", str(free_port()), "--dir", tmp_path]
    server = Redis(*options)
    try:
        redis_client.Redis(port=server.port).execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        yield server
    finally:
        server.stop()


@pytest.mark.parametrize(("setting", "database"), [("redis_url", 0), ("broker_url", 1)])
def test_redis_in_cluster_mode_is_refused(new_site, redis_cluster, setting, database):
    refused = new_site.command("sync", **{setting: f"redis://127.0.0.1:{redis_cluster.port}/{database}"})
    assert refused.returncode == 1
    assert f"TOOLCRIB_{setting.upper()} leads to a Redis in cluster mode" in refused.stderr


def test_a_cluster_that_was_down_at_the_start_is_left_alone_after_one_failure(new_site, redis_cluster):
    redis_cluster.stop()
    server = new_site.serve("--no-examples", redis_url=redis_cluster.url)
    redis_cluster.start()
    store = redis_client.Redis(port=redis_cluster.port)
    name = server.admin.tool("def f(): return 1", rate_limit="1/hour", total_rate_limit="9/hour")
    assert server.admin.call(name).status == 200
    wait_for(
        lambda: store.info("errorstats").get("errorstat_CROSSSLOT", {}).get("count", 0) >= 3, "two probes"
    )
    assert server.admin.call(name).status == 429
    assert "Redis is back" not in server.log
