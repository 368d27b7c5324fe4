"""SQL tools on PostgreSQL as it is deployed: behind PgBouncer, and in other encodings."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.databases import database_at, first_column, postgres_at

pytestmark = pytest.mark.slow

# PgBouncer itself sets application_name, for each client that has one.
SESSION = """SELECT pg_backend_pid(),
    (SELECT array_agg(name || setting ORDER BY name) FROM pg_settings WHERE name <> 'application_name'),
    (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors WHERE name <> ''),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""


@pytest.fixture(scope="module")
def pooled(in_process_server, postgres):
    """The tools and `execute`, which stands for another application, share one session of the server."""
    url = postgres.new_database()
    with (
        postgres.pgbouncer("pool_mode = transaction\ndefault_pool_size = 1") as port,
        postgres_at(in_process_server.admin, url.replace(f":{postgres.port}/", f":{port}/")) as database,
    ):
        yield database


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("SELECT interval '1 day', now()", 200),
        ("SELECT set_config('search_path', 'x', false), pg_advisory_lock(1)", 200),
        ("SELECT pg_advisory_lock(i), 1 / (2 - i) FROM generate_series(1, 2) AS i", 424),
        ("SELECT generate_series(1, 5000)", 200),
        ("SELECT (", 424),
        ("EXPLAIN ANALYZE SELECT set_config('search_path', 'x', false)", 200),
    ],
)
def test_nothing_outlives_the_transaction(pooled, query, status):
    before = pooled.execute(SESSION)
    assert pooled.ask(query).status == status
    assert pooled.execute(SESSION) == before


def test_asking_about_types_leaves_nothing_behind(pooled):
    before = pooled.execute(SESSION)
    answer = pooled.run_untyped(
        "SELECT concat(:word, name) FROM scratch WHERE name = ANY(:names)", word="x", names=["b"]
    )
    assert first_column(answer) == ["xb"]
    assert pooled.execute(SESSION) == before


def test_what_another_application_sets_changes_no_result(pooled):
    pooled.execute("SET IntervalStyle = sql_standard; SET DateStyle = German; SET extra_float_digits = -9")
    pooled.execute("SET bytea_output = escape")
    answer = pooled.run(r"SELECT interval '1 day', date '2030-01-02', pi(), '\xff'::bytea", rows="one")
    pooled.execute("RESET ALL")
    assert list(answer.result.values()) == ["P1D", "2030-01-02", 3.141592653589793, "/w=="]


def test_parallel_calls_share_one_pooled_session(api, pooled):
    name = pooled.tool("SELECT :n + 1 AS n", rows="one")
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: api.call(name, {"n": n}).result["n"], range(12)))
    assert results == list(range(1, 13))


def test_the_time_limit_frees_the_pooled_session(api, pooled):
    assert api.call(pooled.tool("SELECT pg_sleep(600)", {"timeout_seconds": 0.3})).refusal == (424, "timeout")
    assert pooled.execute("SELECT 1") == [(1,)]


def test_toolcribs_own_database_is_refused_under_a_poolers_name_for_it(production_server, postgres):
    own = production_server.site.settings["database_url"].rpartition("/")[2]
    alias = f"alias = host=127.0.0.1 port={postgres.port} user=postgres dbname={own}"
    with postgres.pgbouncer("pool_mode = transaction", alias) as port:
        database = database_at(production_server.admin, f"postgresql://postgres@127.0.0.1:{port}/alias", None)
        assert "own database" in database.run("SELECT 1").error["message"]


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1", "EUC_JP"])
def test_text_is_text_in_any_encoding(api, postgres, encoding):
    url = postgres.new_database(f"ENCODING '{encoding}' TEMPLATE template0")
    with postgres_at(
        api, url, "CREATE TABLE items AS SELECT 'lamp' AS name, ARRAY['café'] AS café"
    ) as database:
        answer = database.run("SELECT * FROM items WHERE café[1] = :word", {"word": "café"}, rows="one")
    assert answer.result == {"name": "lamp", "café": ["café"]}


def test_the_url_names_the_encoding_that_a_sql_ascii_database_really_holds(api, postgres):
    url = postgres.new_database("ENCODING 'SQL_ASCII' TEMPLATE template0")
    query = r"SELECT E'caf\xe9'"
    refused = database_at(api, url, None).run(query).error
    assert refused["code"] == "tool_error"
    assert "client_encoding" in refused["message"]
    assert first_column(database_at(api, f"{url}?client_encoding=LATIN1", None).run(query)) == ["café"]
