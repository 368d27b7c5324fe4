"""Asking the database about a query without running it."""

import contextlib
import sqlite3

import pytest

from executor.catalog.lookup import current_catalog
from executor.connections import sql
from executor.core.errors import Failure
from tests.databases import SETUP, database_at, postgres_at
from tests.servers import free_port

MORE = "; CREATE TABLE tree_node (id INTEGER)"


@pytest.fixture(scope="module")
def lite(in_process_server, tmp_path_factory):
    path = tmp_path_factory.mktemp("sql") / "shop.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(SETUP + MORE)
        yield database_at(in_process_server.admin, f"sqlite:///{path}", connection.execute)


@pytest.fixture(scope="module")
def pg(in_process_server, postgres):
    with postgres_at(in_process_server.admin, postgres.new_database(), SETUP + MORE) as database:
        yield database


@pytest.fixture(params=["lite", pytest.param("pg", marks=pytest.mark.slow)])
def database(request):
    return request.getfixturevalue(request.param)


def complaint(database, query):
    return sql.find_syntax_error(current_catalog().connection(database.connection, "sql"), query)


@pytest.mark.parametrize(
    ("query", "word", "line"),
    [
        ("SELECT id\nFROM scratch\nWHERE id = = :id", "syntax error", 3),
        ("SELECT id\nFROM scratch WHERE", "input", 2),
        ("SELECT id -- nope\nFROM nope", "nope", 2),
        ("SELECT id,\n  nope\nFROM scratch", "nope", 2),
        ("SELECT id FROM scratch\nWHERE nope IN (:ids)", "nope", 2),
        ("SELECT id FROM scratch WHERE (id, name) IN (:pairs)\nORDER BY nope", "nope", 2),
        ("SELECT :a * :b, -:c,\nnope FROM scratch", "nope", 2),
        ("SELECT 1,\nnope(:a)", "nope", 2),
        ("SELECT id FROM scratch, tree_node", "ambiguous", 1),
        ("EXPLAIN\nSELECT nope\nFROM scratch", "nope", 2),
        ("SELECT 1; SELECT 2", "one", 1),
        ("-- SELECT 1", "empty", 1),
        ("SELECT '\0'", "NUL", 1),
    ],
)
def test_a_mistake_is_found_with_its_line(database, query, word, line):
    found = complaint(database, query)
    assert word in found.message
    assert found.line == line


@pytest.mark.parametrize(
    "query",
    [
        "UPDATE scratch SET name = :name",
        "DELETE FROM scratch RETURNING id",
        "WITH one AS (SELECT 1) INSERT INTO scratch VALUES (:id, 'x')",
        "DELETE FROM tree_node",
        "DROP TABLE scratch",
        "EXPLAIN DELETE FROM scratch",
        "VACUUM",
        "BEGIN",
    ],
)
def test_a_statement_that_writes_is_a_mistake(database, query):
    assert "only read" in complaint(database, query).message


@pytest.mark.parametrize(
    "query",
    [
        "WITH gone AS (DELETE FROM scratch WHERE id = :id RETURNING id) SELECT * FROM gone",
        "SELECT * INTO copied FROM scratch WHERE id = :id",
        "SELECT * FROM scratch WHERE id = :id FOR UPDATE",
    ],
)
def test_a_select_that_writes_is_a_mistake(pg, query):
    assert "only read" in complaint(pg, query).message


@pytest.mark.parametrize(
    ("query", "arguments"),
    [
        ("SELECT id, id FROM scratch; -- Done.", {}),
        (
            "SELECT id FROM scratch WHERE id IN (:ids) AND name NOT IN (:names, 'x')",
            {"ids": [1], "names": []},
        ),
        ("SELECT id FROM scratch WHERE (id, name) IN (:pairs)", {"pairs": [[1, "a"]]}),
        ("SELECT id FROM scratch WHERE (id, name) IN (:pairs, (2, 'b'))", {"pairs": [[1, "a"]]}),
        ("SELECT id FROM scratch WHERE :name IS NULL OR name = :name", {"name": None}),
        ("SELECT :a * :b, -:a FROM scratch LIMIT :a OFFSET :a * :b", {"a": 1, "b": 2}),
        ("SELECT abs(n) FROM (SELECT :n AS n) AS given WHERE n IN (1, 2)", {"n": 1}),
        ("SELECT 1 FROM (SELECT :yes AS yes) AS given WHERE yes", {"yes": True}),
        ("EXPLAIN SELECT id FROM scratch WHERE id = :id", {"id": 1}),
        ("VALUES (1)", {}),
    ],
)
def test_a_query_that_runs_has_no_mistake(database, query, arguments):
    assert database.run_untyped(query, **arguments).status == 200
    assert complaint(database, query) is None


@pytest.mark.parametrize(
    "query",
    [
        "SHOW server_version",
        "EXPLAIN (ANALYZE, FORMAT JSON) SELECT pg_sleep(600)",
        "SELECT concat('%', :word), to_jsonb(:any), :object -> 'a' FROM unnest(:list)",
        "SELECT (:list)[1], (item).id FROM (SELECT jsonb_populate_record(NULL::scratch, :row) AS item) AS made",
    ],
)
def test_postgresqls_own_forms_have_no_mistake(pg, query):
    assert complaint(pg, query) is None


@pytest.mark.parametrize("query", ["; SELECT 1", "PRAGMA table_info(scratch)", "EXPLAIN QUERY PLAN SELECT 1"])
def test_sqlites_own_forms_have_no_mistake(lite, query):
    assert lite.run(query).status == 200
    assert complaint(lite, query) is None


def test_a_numbered_parameter_is_a_mistake(pg):
    assert "Write :name" in complaint(pg, "SELECT $1").message


def test_the_query_is_not_run(database):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    assert complaint(database, endless) is None


def test_a_table_that_was_just_dropped_is_unknown(database):
    database.execute("CREATE TABLE brief (id INTEGER)")
    assert complaint(database, "SELECT id FROM brief") is None
    database.execute("DROP TABLE brief")
    assert "brief" in complaint(database, "SELECT id FROM brief").message


@pytest.mark.parametrize("url", ["sqlite:///{folder}/none.db", "postgresql://nobody@127.0.0.1:{port}/none"])
def test_a_database_that_is_down_is_a_failure(api, tmp_path, url):
    with pytest.raises(Failure, match="cannot be reached"):
        complaint(database_at(api, url.format(folder=tmp_path, port=free_port()), None), "SELECT 1")


def test_a_database_that_does_not_answer_is_a_failure(database, monkeypatch):
    monkeypatch.setattr(sql, "_CHECK_SECONDS", 0.3)
    database.execute("BEGIN EXCLUSIVE" if "sqlite" in database.url else "BEGIN; LOCK scratch")
    try:
        with pytest.raises(Failure, match="cannot be reached"):
            complaint(database, "SELECT id FROM scratch")
    finally:
        database.execute("ROLLBACK")
