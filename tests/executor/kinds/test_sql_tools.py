"""SQL tools, on SQLite and PostgreSQL."""

import os

import pytest

from executor.connections.engines import postgres as postgres_engine
from executor.connections.engines import rows
from executor.core.config import config
from tests.databases import database_at, first_column
from tests.servers import Postgres
from tests.waiting import wait_for

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


def test_parameters_are_bound(database):
    query = "SELECT id, ' :no 5%' AS \":quoted\" FROM scratch WHERE name = :name -- or :this\n;"
    assert database.run(query, {"name": "b"}).result == {
        "rows": [{"id": 2, ":quoted": " :no 5%"}],
        "truncated": False,
    }
    assert database.run(query, {"name": "b' OR '1'='1"}).result["rows"] == []
    assert database.run(query, {}).paths == ["name"]


def test_optional_parameters_are_their_default_or_null(api, database):
    schema = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "most": {"type": "integer", "default": 2}},
    }
    name = database.tool(
        "SELECT id FROM scratch WHERE :name IS NULL OR name = :name ORDER BY id LIMIT :most",
        {"parameters": schema},
    )
    assert [api.call(name, arguments).result["rows"] for arguments in ({}, {"name": "c"})] == [
        [{"id": 1}, {"id": 2}],
        [{"id": 3}],
    ]


def test_one_row_and_the_row_cap(database):
    assert database.run("SELECT id, id FROM scratch WHERE id = :id", {"id": 1}, rows="one").result == {
        "id": 1,
        "id_2": 1,
    }
    missing = database.run("SELECT id FROM scratch WHERE id = 9", rows="one")
    assert missing.refusal == (424, "not_found")
    assert missing.error["retry"] is False
    assert [database.run("SELECT id FROM scratch", max_rows=cap).result["truncated"] for cap in (2, 3)] == [
        True,
        False,
    ]
    endless = database.run(ENDLESS.replace("count(*)", "i"), max_rows=250).result
    assert len(endless["rows"]) == 250
    assert endless["truncated"] is True
    assert database.run(ENDLESS.replace("count(*)", f"'{'x' * 50_000}' AS x")).refusal == (
        424,
        "resource_limit",
    )


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 1; COMMIT; DELETE FROM scratch",
        "WITH g AS (DELETE FROM scratch RETURNING 1) SELECT * FROM g",
        "WITH g AS (SELECT 1) DELETE FROM scratch",
        "DELETE FROM scratch RETURNING id",
        "DROP TABLE scratch",
        "PRAGMA query_only = 0",
        "SELECT * INTO copied FROM scratch",
        "VACUUM INTO '{folder}/copy.db'",
        "ATTACH '{folder}/copy.db' AS other",
        "COPY scratch TO '{folder}/copy.db'",
    ],
)
def test_the_database_itself_refuses_to_write(database, tmp_path, query):
    assert database.run(query.format(folder=tmp_path)).refusal == (424, "tool_error")
    assert database.execute("SELECT count(*) FROM scratch") == [(3,)]
    assert not (tmp_path / "copy.db").exists()
    assert database.run("SELECT 'a;b' AS update_note;", rows="one").result == {"update_note": "a;b"}


def test_a_function_cannot_write_or_leave_state_behind(pg):
    pg.execute("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM scratch; SELECT 1' LANGUAGE sql")
    assert "read-only" in pg.run("SELECT wipe()").error["message"]
    assert pg.run("SELECT set_config('transaction_read_only', 'off', true), wipe()").status == 424
    first = pg.run(
        "SELECT pg_backend_pid() AS pid, pg_advisory_lock(1), set_config('search_path', 'x', false)",
        rows="one",
    ).result
    assert pg.run("SELECT pg_backend_pid() AS pid FROM scratch", rows="one").result["pid"] == first["pid"]
    assert pg.execute("SELECT pg_try_advisory_lock(1)") == [(True,)]


def test_the_time_limit(api, database):
    assert api.call(database.tool(ENDLESS, {"timeout_seconds": 0.5})).refusal == (424, "timeout")
    assert database.run("SELECT 1 AS n", rows="one").result == {"n": 1}


def test_the_time_limit_cancels_the_query_itself(api, pg):
    dodging = "SELECT set_config('statement_timeout', '0', true), pg_sleep(CASE WHEN i > 100 THEN 60 ELSE 0 END) FROM generate_series(1, 200) i"
    for query in ("SELECT pg_sleep(60)", dodging):
        assert api.call(pg.tool(query, {"timeout_seconds": 0.5})).refusal == (424, "timeout")
        wait_for(
            lambda: not pg.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"),
            "the query to stop",
            10,
        )


def test_column_and_parameter_types(api, pg, lite):
    query = r"""SELECT '00000000-0000-4000-8000-00000000000a'::uuid AS u, 2.50::numeric AS p, DATE '2030-01-02' AS d,
        INTERVAL '90 minutes' AS i, '\xff'::bytea AS b, '{"a":1}'::jsonb AS j, int4range(1, 3) AS r, :n::int + 1 AS n"""
    expected = {
        "u": "00000000-0000-4000-8000-00000000000a",
        "p": "2.50",
        "d": "2030-01-02",
        "i": "PT1H30M",
        "b": "/w==",
    }
    assert pg.run(query, {"n": "1"}, rows="one").result == expected | {"j": {"a": 1}, "r": "[1,3)", "n": 2}
    assert pg.run("SELECT :n::int", {"n": "x"}).error["fault"] == "caller"
    assert pg.run("SELECT :t", {"t": "\0"}).error["fault"] == "caller"
    assert lite.run("SELECT :n", {"n": 2**70}).error["fault"] == "caller"
    fields = {"parameters": {"type": "object", "properties": {"ids": {"type": "array"}}}}
    for database, test in ((pg, "= ANY(:ids)"), (lite, "IN (SELECT value FROM json_each(:ids))")):
        assert (
            len(
                api.call(
                    database.tool(f"SELECT id FROM scratch WHERE id {test}", fields), {"ids": [1, 3]}
                ).result["rows"]
            )
            == 2
        )


@pytest.mark.slow
def test_a_database_that_is_down_and_comes_back(api):
    postgres = Postgres()
    try:
        name = database_at(api, postgres.new_database(), None).tool("SELECT 1 AS n", rows="one")
        assert api.call(name).result == {"n": 1}
        postgres.stop()
        down = api.call(name)
        postgres.start()
        assert down.refusal == (424, "unavailable")
        assert down.error["retry"] is True
        assert down.error["fault"] == "upstream"
        assert api.call(name).result == {"n": 1}
    finally:
        postgres.remove()


def test_toolcribs_own_sqlite_file_is_refused(default_server, api, tmp_path):
    own = default_server.site.data / "toolcrib.sqlite3"
    for url in (f"sqlite:///{own}", "sqlite:///toolcrib.sqlite3", f"sqlite:///file:{own}?mode=ro&uri=true"):
        assert "own database" in api.put("connections/own", {"kind": "sql", "url": url}).error["message"]
    later = database_at(api, f"sqlite:///{tmp_path}/later.db", None)
    os.symlink(own, tmp_path / "later.db")
    assert "own database" in later.run("SELECT * FROM registry_apikey").error["message"]
    attach = api.define("sql", {"connection": "catalog", "query": f"ATTACH '{own}' AS own"})["name"]
    assert api.call(attach).refusal == (424, "tool_error")


def test_toolcribs_own_postgres_database_is_refused(production_server):
    url = production_server.site.settings["database_url"]
    for alias in (url, url.replace("127.0.0.1", "localhost")):
        assert (
            "own database"
            in production_server.admin.put("connections/own", {"kind": "sql", "url": alias}).error["message"]
        )


def test_an_admin_may_opt_in_to_whole_queries(api, database):
    spec = {"connection": database.connection, "query_from": "sql", "max_rows": 2}
    assert api.caller(api.role("edit_tools", connections=[database.connection])).define(
        "sql", spec
    ).refusal == (
        403,
        "forbidden",
    )
    name = api.define("sql", spec)["name"]
    assert api.call(name, {"sql": "SELECT id FROM scratch"}).result["truncated"]
    assert "nope" in api.call(name, {"sql": "SELECT nope FROM scratch"}).error["message"]
    for query in ("DELETE FROM scratch", "SELECT :x", "\0"):
        assert api.call(name, {"sql": query}).status == 424
    assert database.execute("SELECT count(*) FROM scratch") == [(3,)]


def test_the_course_catalogue(new_site):
    api = new_site.serve().admin
    assert api.call("get_course", {"id": "PY-101"}).result["title"] == "Python Foundations"
    assert [row["id"] for row in api.call("search_courses", {"query": "SQL"}).result["rows"]] == [
        "DB-101",
        "DB-201",
    ]
    answers = [
        api.call("get_courses"),
        api.call("get_course", '{"id": "PY'),
        api.call("get_course", {"id": "python"}),
    ]
    answers.append(api.call("get_course", {"id": "PY-999"}))
    (new_site.data / "courses.sqlite3").unlink()
    answers.append(api.call("get_course", {"id": "PY-101"}))
    codes = ["unknown_tool", "bad_json", "invalid_input", "not_found", "unavailable"]
    assert [(answer.error["code"], answer.error["retry"]) for answer in answers] == [
        (code, code == "unavailable") for code in codes
    ]
    assert [api.record(answer)["outcome"] for answer in answers] == codes


def test_postgres_arithmetic_months_and_infinity(pg):
    query = "SELECT :a * :b AS n, interval '1 year 1 month' AS i, 'infinity'::timestamptz AS t, timestamp '2030-01-02 03:04' AS m"
    assert pg.run(query, {"a": 400, "b": 100}, rows="one").result == {
        "n": 40000,
        "i": "P1Y1M",
        "t": "infinity",
        "m": "2030-01-02T03:04:00",
    }


def test_a_client_that_leaves_cancels_the_query(api, pg):
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with api.stream(pg.tool("SELECT pg_sleep(200)", {"timeout_seconds": 300})):
        wait_for(lambda: pg.execute(sleeping), "the query to begin")
    wait_for(lambda: not pg.execute(sleeping), "the query to stop", 20)


@pytest.mark.parametrize("value", ["zeroblob(15000000)", "printf('%.*c', 15000000, 'x')"])
def test_sqlite_refuses_to_load_a_row_of_many_large_values(lite, value):
    refused = lite.run(f"SELECT {', '.join([value] * 20)}")
    assert refused.refusal == (424, "resource_limit")
    assert "A value is larger than 6,710,886 bytes" in refused.error["message"]
    assert lite.run(f"SELECT length({value}) AS n", rows="one").result == {"n": 15_000_000}


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("SELECT id FROM scratch WHERE", "syntax error at end of input"),
        ("SELECT (1", "syntax error at end of input"),
        ("UPDATE scratch SET id = 1", 'syntax error at or near "UPDATE"'),
    ],
)
def test_postgres_complains_only_of_words_that_the_author_wrote(pg, query, complaint):
    assert complaint in pg.run(query).error["message"]


def test_printf_gives_what_sqlite_gives(lite):
    query = (
        "SELECT printf('%05.1f %s %d', 2.5, 'é', 7), printf('%s', ''), printf(''), printf(NULL), printf(5)"
    )
    assert [tuple(lite.run(query, rows="one").result.values())] == lite.execute(query)


def test_printf_may_cut_a_character_in_half(lite):
    assert lite.run("SELECT printf('%.3s', 'ééé') AS text", rows="one").result == {"text": "é\ufffd"}


def test_a_row_that_is_too_large_is_refused_before_it_is_converted(database, monkeypatch):
    converted = []
    monkeypatch.setattr(rows, "_cell_to_json", converted.append)
    monkeypatch.setitem(vars(config), "max_result_bytes", 10_000)
    assert database.run(f"SELECT '{'x' * 6000}', '{'y' * 6000}'").refusal == (424, "resource_limit")
    assert converted == []
    monkeypatch.undo()
    assert database.run("SELECT 1 AS n", rows="one").result == {"n": 1}


def test_postgresql_holds_back_a_row_that_is_too_large(pg, monkeypatch):
    received = []
    monkeypatch.setattr(postgres_engine, "collect_rows", lambda columns, fetched: received.extend(fetched))
    monkeypatch.setitem(vars(config), "max_upstream_bytes", 10_000)
    query = "SELECT repeat('x', n) FROM (VALUES (1), (10001), (1)) AS sizes(n)"
    assert pg.run(query).refusal == (424, "resource_limit")
    assert received == [["x"]]


def test_rows_keep_their_order_and_their_nulls(database):
    query = "SELECT nullif(id, 2) AS id FROM scratch ORDER BY name DESC; -- The last; /* first */"
    assert database.run(query).result["rows"] == [{"id": 3}, {"id": None}, {"id": 1}]


def test_comments_nest_on_postgresql_and_not_on_sqlite(pg, lite):
    nested = "SELECT :n AS n /* a /* b */ :c */; /* d /* e */ f; */ -- g"
    assert pg.run(nested, {"n": "x"}, rows="one").result == {"n": "x"}
    assert lite.run("SELECT /* a /* b */ :n AS n; /* c /* d */", {"n": "x"}, rows="one").result == {"n": "x"}


@pytest.mark.parametrize("query", ["", " ; ", "-- SELECT 1"])
def test_a_query_without_a_statement_is_an_error(lite, query):
    assert "it is empty" in lite.ask(query).error["message"]


@pytest.mark.parametrize("value", ["CAST(x'61ff62' AS TEXT)", "x'61ff62'"])
def test_printf_takes_text_that_is_not_utf_8(lite, value):
    assert lite.run(f"SELECT printf('<%s>', {value}) AS text", rows="one").result == {"text": "<a\ufffdb>"}
    assert lite.run("SELECT printf('%.*c', 99000000, 'x')").refusal == (424, "resource_limit")


@pytest.mark.parametrize(
    ("table", "row", "query"),
    [
        ("rtree(id, low, high)", "7, 1, 3", "SELECT id FROM indexed_by WHERE low < 2"),
        ("rtree(id, low, high, +name)", "7, 1, 3, 'a'", "SELECT id FROM indexed_by WHERE name = 'a'"),
        ("fts4(id, body)", "7, 'oak lamp'", "SELECT id FROM indexed_by WHERE body MATCH 'oak'"),
        ("fts5(id, body)", "7, 'oak lamp'", "SELECT id FROM indexed_by('oak') ORDER BY rank"),
    ],
)
def test_sqlites_virtual_tables_can_be_read_and_not_written(lite, table, row, query):
    lite.execute(f"CREATE VIRTUAL TABLE indexed_by USING {table}")
    lite.execute(f"INSERT INTO indexed_by VALUES ({row})")
    assert lite.ask(query).result["rows"] == [{"id": 7}]
    assert "only reading" in lite.ask("DELETE FROM indexed_by").error["message"]


def test_the_tables_behind_an_r_tree_cannot_be_written(lite):
    lite.execute("CREATE VIRTUAL TABLE boxes USING rtree(id, low, high)")
    assert lite.ask("DELETE FROM boxes_node").refusal == (424, "tool_error")
    assert lite.execute("SELECT count(*) FROM boxes_node") == [(1,)]


def test_sqlite_explains_a_query(lite):
    assert lite.ask("EXPLAIN QUERY PLAN SELECT * FROM scratch").result["rows"][0]["detail"] == "SCAN scratch"


def test_postgresql_explains_and_shows(shared_pg):
    for command in ("EXPLAIN", "/* How? */ explain analyze verbose", "EXPLAIN (COSTS OFF, /* ) */ ANALYZE)"):
        assert "Seq Scan" in first_column(shared_pg.ask(f"{command} (SELECT * FROM scratch);"))[0]
    [[plan]] = first_column(
        shared_pg.run("EXPLAIN (FORMAT JSON) SELECT FROM scratch WHERE id = :id", {"id": 2})
    )
    assert plan["Plan"]["Filter"] == "(id = 2)"
    assert first_column(shared_pg.ask("SHOW transaction_read_only")) == ["on"]
    assert shared_pg.run("SHOW ALL", max_rows=2).result["truncated"] is True


@pytest.mark.parametrize(
    "query",
    [
        "EXPLAIN ANALYZE DELETE FROM scratch",
        "EXPLAIN ANALYZE CREATE TABLE copied AS SELECT 1",
        "EXPLAIN (ANALYZE) SELECT 1 INTO copied",
        "EXPLAIN SELECT 1; COMMIT; DELETE FROM scratch",
        "SHOW ALL; COMMIT; DELETE FROM scratch",
    ],
)
def test_explain_and_show_open_no_way_to_write(shared_pg, query):
    assert "one SELECT that only reads" in shared_pg.ask(query).error["message"]


def test_half_of_a_surrogate_pair_is_the_callers_mistake(api, database):
    assert api.call(database.tool("SELECT :text"), r'{"text": "\ud800"}').error["fault"] == "caller"
