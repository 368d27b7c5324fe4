"""Queries on MySQL and MariaDB."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from executor.core.config import config
from tests.client import unique
from tests.databases import SETUP, database_at, first_column
from tests.mariadb import MYSQLD
from tests.proxy import Authority
from tests.servers import frozen
from tests.waiting import wait_for

DIGITS = "CREATE TABLE digits (d INT); INSERT INTO digits VALUES " + ", ".join(f"({d})" for d in range(10))
TEXT = "CONCAT(name)" if MYSQLD else "name"  # MySQL does not warn when it converts a TEXT column.
ENDLESS = "FROM " + ", ".join(f"digits AS d{number}" for number in range(12))


@pytest.fixture(scope="module")
def my(in_process_server, mariadb):
    """Its connection is writable, which must make no difference to a query."""
    return mariadb.new_database(in_process_server.admin, f"{SETUP}; {DIGITS}", writable=True)


def running(mariadb, marker):
    others = "FROM information_schema.processlist WHERE id <> CONNECTION_ID()"
    return mariadb.execute(f"SELECT id {others} AND info LIKE '%{marker}%' AND command <> 'Sleep'")


def test_parameters_are_found_under_its_quoting_and_comments(my):
    query = """SELECT 'it\\'s :a' AS one, "\\" :b" AS `:c`, 1--:n AS sum # isn't :d
        FROM scratch /* /* :e */ WHERE name = :name -- :f\n;"""
    assert my.run(query, {"name": "b", "n": 2}, rows="one").result == {
        "one": "it's :a",
        ":c": '" :b',
        "sum": 3,
    }


def test_parameters_are_found_for_a_connection_that_is_applied_with_its_tool(api, my):
    name = unique("applied")
    spec = {
        "connection": name,
        "query": "SELECT name FROM scratch # it's by id\nWHERE id = :id",
        "rows": "one",
    }
    bundle = {
        "connections": [{"name": name, "kind": "sql", "url": my.url.replace("mysql:", "mariadb+pymysql:")}],
        "tools": [{"name": name, "kind": "sql", "description": "A tool.", "spec": spec}],
    }
    api.post("apply", bundle).expect(200)
    assert api.call(name, {"id": 2}).result == {"name": "b"}


@pytest.mark.parametrize("text", ["' OR 1=1 -- ", "\\' OR 1=1 #", "縗' OR 1=1 #", "😀\0%s ? :x", ""])
def test_text_arrives_unchanged(my, text):
    query = "SELECT :text AS echo, (SELECT count(*) FROM scratch WHERE name = :text) AS n"
    assert my.run(query, {"text": text}, rows="one").result == {"echo": text, "n": 0}


def test_the_servers_own_quoting_and_character_set(api, mariadb):
    database = mariadb.new_database(
        api, "CREATE TABLE t (name VARCHAR(20) CHARSET gbk); INSERT INTO t VALUES ('縗')"
    )
    mariadb.execute("SET GLOBAL sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'")
    try:
        query = """SELECT 'C:\\' AS "path", :text AS echo, name FROM t WHERE name = :name"""
        answer = database.run(query, {"text": "\\' --", "name": "縗"}, rows="one")
    finally:
        mariadb.execute("SET GLOBAL sql_mode = DEFAULT")
    assert answer.result == {"path": "C:\\", "echo": "\\' --", "name": "縗"}


def test_each_type_of_argument(my):
    arguments = {"a": 2**63 + 1, "b": 0.1, "c": True, "d": None, "e": {"k": [1]}, "most": 1}
    query = "SELECT :a AS a, :b AS b, :c AS c, :d AS d, JSON_EXTRACT(:e, '$.k') AS e FROM scratch LIMIT :most"
    assert my.run_untyped(query, **arguments).result["rows"] == [
        {"a": 2**63 + 1, "b": 0.1, "c": 1, "d": None, "e": [1]}
    ]


@pytest.mark.parametrize(
    ("condition", "value"),
    [("id = :x", "1 OR 1=1"), (f"{TEXT} = :x", 0), (f"{TEXT} = :x", False), ("id = :x", 10**70)],
)
def test_a_value_that_would_match_by_accident_is_refused(my, condition, value):
    assert my.run_untyped(f"SELECT id FROM scratch WHERE {condition}", x=value).error["fault"] == "caller"


@pytest.mark.parametrize("tables", ["FROM scratch", f"{ENDLESS}, scratch"])
def test_an_accidental_match_is_refused_though_not_all_rows_are_read(api, my, tables):
    name = my.tool(f"SELECT id {tables} WHERE {TEXT} = :x LIMIT 999999999999", max_rows=1)
    assert api.call(name, {"x": 0}).error["fault"] == "caller"
    assert api.call(name, {"x": "b"}).result["rows"] == [{"id": 2}]


@pytest.mark.parametrize(
    ("condition", "items", "ids"),
    [
        ("id IN (:items)", [1, 3], [1, 3]),
        ("name NOT IN (:items)", ["a"], [2, 3]),
        ("id IN (:items)", [], []),
        ("id NOT IN (:items)", [], [1, 2, 3]),
        ("(id, name) IN (:items)", [[1, "a"], [2, "x"]], [1]),
        ("(id, name) NOT IN (:items)", [], [1, 2, 3]),
        ("COALESCE(id, 0) IN (:items)", [], []),
        ("id IN (:items)", list(range(2, 5000)), [2, 3]),
    ],
)
def test_lists(my, condition, items, ids):
    assert (
        first_column(my.run_untyped(f"SELECT id FROM scratch WHERE {condition} ORDER BY id", items=items))
        == ids
    )


def test_types(api, mariadb):
    cases = {
        "DECIMAL(30,2)": ("1234567890123456789012345.50", "1234567890123456789012345.50"),
        "BIGINT UNSIGNED": ("18446744073709551615", 2**64 - 1),
        "INT(5) ZEROFILL": ("7", 7),
        "DOUBLE": ("0.1", 0.1),
        "BIT(12)": ("b'000000110001'", 49),
        "JSON": ("""'{"a": [1, null]}'""", {"a": [1, None]}),
        "TEXT": ("""'{"a": 1}'""", '{"a": 1}'),
        "TIME": ("'-838:59:59'", "-838:59:59"),
        "DATE": ("'0000-00-00'", "0000-00-00"),
        "DATETIME": ("'2030-00-02 03:04:05'", "2030-00-02 03:04:05"),
        "DATETIME(6)": ("'2030-01-02 03:04:05.5'", "2030-01-02T03:04:05.500000"),
        "TIMESTAMP NULL": ("'2030-01-02 03:04:05'", "2030-01-02T05:04:05+02:00"),
        "YEAR": ("2030", 2030),
        "VARBINARY(4)": ("X'00FF'", "AP8="),
        "VARCHAR(4) COLLATE utf8mb4_bin": ("'é'", "é"),
        "VARCHAR(4) CHARSET latin1": ("'é'", "é"),
        "SET('a', 'b')": ("'a,b'", "a,b"),
        "INT": ("NULL", None),
    }
    columns = ", ".join(f"`{kind}` {kind}" for kind in cases)
    values = ", ".join(written for written, _ in cases.values())
    setup = f"SET sql_mode = '', time_zone = '+00:00'; CREATE TABLE t ({columns}); INSERT INTO t VALUES ({values})"
    database = database_at(api, f"{mariadb.new_database(api, setup).url}?time_zone=+02:00", None)
    assert database.ask("SELECT * FROM t").result["rows"] == [
        {kind: read for kind, (_, read) in cases.items()}
    ]
    for bits in (
        "MAX(`BIT(12)`) FROM t",
        "COALESCE(`BIT(12)`) FROM t",
        "`BIT(12)` FROM t UNION SELECT `BIT(12)` FROM t",
        "b FROM (SELECT DISTINCT `BIT(12)` AS b FROM t) AS derived",
        "MAX(`BIT(12)`) FROM t GROUP BY `YEAR`",
        "(SELECT `BIT(12)` FROM t)",
        "`BIT(12)` FROM t GROUP BY 1 ORDER BY RAND()",
    ):
        answer = database.ask(f"SELECT {bits}")
        assert "Add + 0" in answer.text or first_column(answer) == [49], bits
    assert first_column(database.ask("SELECT COALESCE(`BIT(12)`) + 0 FROM t")) == [49]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM scratch",
        "DROP TABLE scratch",
        "SELECT 1; DELETE FROM scratch",
        "SELECT * FROM scratch INTO OUTFILE '{file}'",
        "SELECT 1 /*! INTO DUMPFILE '{file}' */",
        "SELECT 1) INTO OUTFILE '{file}' #",
        "(SELECT 1) INTO OUTFILE '{file}'",
        "ANALYZE DELETE FROM scratch",
        "ANALYZE TABLE scratch",
        "/*! SELECT 1 INTO OUTFILE '{file}' -- */ SHOW TABLES x",
        "LOAD DATA LOCAL INFILE '{file}' INTO TABLE scratch",
        "SET GLOBAL max_connections = 99",
        "SET STATEMENT tx_read_only = 0 FOR DELETE FROM scratch",
        "BEGIN NOT ATOMIC COMMIT; DELETE FROM scratch; END",
        "CREATE TEMPORARY TABLE copied SELECT 1",
        "LOCK TABLES scratch READ",
        "SELECT * FROM scratch FOR UPDATE",
        "SELECT ?",
    ],
)
def test_the_database_itself_refuses_all_but_reading(my, mariadb, query):
    file = mariadb.folder / "written"
    assert my.ask(query.format(file=file)).refusal == (424, "tool_error")
    assert my.execute("SELECT count(*) FROM scratch") == [(3,)]
    assert not file.exists()


@pytest.mark.parametrize("engine", ["InnoDB", "MyISAM"])
def test_a_stored_function_cannot_write(api, mariadb, engine):
    database = mariadb.new_database(
        api,
        f"CREATE TABLE t (id INT) ENGINE {engine}; "
        "CREATE FUNCTION add_row() RETURNS INT BEGIN INSERT INTO t VALUES (1); RETURN 1; END",
    )
    assert "READ ONLY" in database.ask("SELECT add_row()").error["message"]
    assert database.execute("SELECT * FROM t") == []


@pytest.mark.parametrize(
    "query",
    [
        "SHOW TABLES",
        "DESCRIBE `scratch`;",
        "EXPLAIN FORMAT=JSON SELECT * FROM scratch",
        "WITH a AS (SELECT 1) SELECT * FROM a",
        "(SELECT 1) UNION (SELECT 2) ORDER BY 1 LIMIT 1",
        "SELECT DISTINCT id, id FROM scratch ORDER BY 1 LIMIT 1 -- the end",
    ],
)
def test_other_ways_to_read(my, query):
    assert my.ask(query).result["rows"]


def test_a_session_is_reused_and_keeps_nothing(my):
    [first] = my.ask(
        "SELECT CONNECTION_ID() AS id, @left := 1, GET_LOCK('left', 0), LAST_INSERT_ID(7)"
    ).result["rows"]
    assert my.execute("SELECT IS_FREE_LOCK('left')") == [(1,)]
    again = my.ask("SELECT CONNECTION_ID() AS id, @left AS variable, LAST_INSERT_ID() AS last")
    assert again.result["rows"] == [{"id": first["id"], "variable": None, "last": 0}]


@pytest.mark.parametrize("limit", ["", "LIMIT 999999999999"])
def test_the_row_cap_stops_the_query(my, mariadb, limit):
    result = my.run(f"SELECT d0.d AS capped {ENDLESS} {limit}", max_rows=5).result
    assert len(result["rows"]) == 5
    assert result["truncated"] is True
    wait_for(lambda: not running(mariadb, "capped"), "the query to stop", 10)


def test_results_that_are_too_large(my, monkeypatch):
    assert my.ask(f"SELECT REPEAT('x', 50000) {ENDLESS}").refusal == (424, "resource_limit")
    monkeypatch.setitem(vars(config), "max_upstream_bytes", 10_000)
    assert my.ask("SELECT REPEAT('x', 20000)").refusal == (424, "resource_limit")
    assert first_column(my.ask("SELECT 1")) == [1]


def test_a_result_that_the_server_cuts_short_is_refused(my):
    assert first_column(my.ask("SELECT LENGTH(GROUP_CONCAT(REPEAT('x', 999))) FROM digits")) == [9999]
    assert my.ask("SELECT LENGTH(REPEAT('x', 999999999))").refusal == (424, "resource_limit")
    counting = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000) SELECT MAX(i) FROM n"
    )
    assert my.ask(counting).status == 424


@pytest.mark.parametrize(
    "query",
    ["SELECT SLEEP(60) AS late", f"SELECT /*+ MAX_EXECUTION_TIME(99999) */ SUM(d0.d) AS late {ENDLESS}"],
)
def test_the_deadline_stops_the_query_on_the_server(api, my, mariadb, query):
    assert api.call(my.tool(query, {"timeout_seconds": 0.3})).refusal == (424, "timeout")
    wait_for(lambda: not running(mariadb, "late"), "the query to stop", 10)


def test_a_cancellation_reaches_the_server(api, my, mariadb):
    accepted = api.call_async(my.tool("SELECT SLEEP(600) AS unwanted", {"timeout_seconds": 600}))
    wait_for(lambda: running(mariadb, "unwanted"), "the query to start")
    api.post(f"{accepted.headers['Location']}/cancel").expect(200, 202)
    wait_for(lambda: not running(mariadb, "unwanted"), "the query to stop", 20)
    assert api.wait_for_outcome(accepted)["outcome"] == "cancelled"


def test_a_frozen_server(api, my, mariadb):
    name = my.tool("SELECT 1", {"timeout_seconds": 0.2})
    with frozen(mariadb.process.pid):
        assert api.call(name).refusal == (424, "timeout")


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("SELECT id\nFROM scratch\nWHERE WHERE", "syntax error near"),
        ("SELECT id,\nname,\ncolour FROM scratch WHERE id = :id", "Unknown column 'colour'"),
        ("SELECT id\n\nFROM missing", "doesn't exist"),
        ("SELECT 1,\n2,\nno_such(:id)", "no_such does not exist"),
    ],
)
def test_a_query_that_would_replace_a_working_one_is_checked(api, my, query, complaint):
    name = my.tool("SELECT 1")
    [detail] = api.define("sql", {"connection": my.connection, "query": query}, name).error["details"]
    assert complaint in detail["message"]
    assert detail["line"] == 3


@pytest.mark.parametrize(
    ("ending", "problem"),
    [
        ("user:hunter22@127.0.0.1/shop?local_infile=1", "There is no option 'local_infile'"),
        ("user:hunter22@127.0.0.1/shop?ssl_mode=yes", "ssl_mode must be one of"),
        ("user:hunter22@127.0.0.1:port/shop", "Check its host and port"),
        ("user:hunter22/x@127.0.0.1/shop", "where the password ends"),
        ("user:hunter22?x@127.0.0.1/shop", "where the password ends"),
        ("127.0.0.1/shop", "Must name a user"),
    ],
)
def test_a_url_with_a_mistake(api, ending, problem):
    answer = api.put(f"connections/{unique('bad')}", {"kind": "sql", "url": f"mysql://{ending}"})
    assert problem in answer.error["message"]
    assert "hunter22" not in answer.text


def probe(api, url):
    return api.post(f"connections/{api.connection('sql', url)}/test").body


def test_testing_a_connection(api, my, mariadb):
    mariadb.execute("CREATE USER reader@'127.0.0.1' IDENTIFIED BY 'pä@ss/word'")
    address = f"127.0.0.1:{mariadb.port}"
    assert "fewer rights" in probe(api, my.url)["message"]
    assert re.fullmatch(
        r"Connected to version \S+", probe(api, f"mysql://reader:p%C3%A4%40ss%2Fword@{address}")["message"]
    )
    assert "Access denied" in probe(api, f"mysql://reader:wrong@{address}")["message"]
    assert probe(api, f"mysql://root@/?unix_socket={mariadb.folder}/socket")["ok"] is True


def test_killing_the_server_in_mid_query_and_starting_it_with_tls(api, my, mariadb, tmp_path):
    quick = my.tool("SELECT 1 AS n", rows="one")
    if not MYSQLD:  # MySQL makes itself a certificate.
        assert "SSL is required" in probe(api, f"{my.url}?ssl_mode=required")["message"]
    authority = Authority(tmp_path)
    authority.server_context("DNS:elsewhere.test")
    with ThreadPoolExecutor() as threads:
        call = threads.submit(my.ask, "SELECT SLEEP(60) AS doomed")
        wait_for(lambda: running(mariadb, "doomed"), "the query to start")
        api.call(quick).expect(200)  # This leaves a session in the pool.
        mariadb.kill()
    mariadb.start(f"--ssl-cert={tmp_path}/server.pem", f"--ssl-key={tmp_path}/server.key")
    assert call.result().refusal == (424, "unavailable")
    assert call.result().error["retry"] is True
    assert api.call(quick).result == {"n": 1}

    assert my.ask("SHOW STATUS LIKE 'Ssl_version'").result["rows"][0]["Value"].startswith("TLS")
    assert first_column(my.ask("SELECT JSON_ARRAY(1)")) == [[1]]
    assert probe(api, f"{my.url}?ssl-mode=VERIFY_CA&ssl-ca={tmp_path}/ca.pem")["ok"] is True
    assert "mismatch" in probe(api, f"{my.url}?ssl_ca={tmp_path}/ca.pem")["message"]
    assert "verify failed" in probe(api, f"{my.url}?ssl_mode=verify_ca")["message"]


def test_marking_a_connection_writable_keeps_its_password(api, mariadb):
    mariadb.execute("CREATE USER keeper@'127.0.0.1' IDENTIFIED BY 'hunter22'")
    path = f"connections/{api.connection('sql', f'mysql://keeper:hunter22@127.0.0.1:{mariadb.port}')}"
    assert api.put(path, api.get(path).body | {"writable": True})["writable"] is True
    assert api.post(f"{path}/test")["ok"] is True
