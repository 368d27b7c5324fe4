"""Statements that write, on each engine."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client import unique
from tests.databases import database_at, postgres_at
from tests.mariadb import MYSQLD
from tests.postgres_proxy import AFTER_COMMIT, BEFORE_STATEMENT, PostgresProxy
from tests.waiting import wait_for

SCHEMA = """CREATE TABLE customers (id INTEGER PRIMARY KEY, email VARCHAR(20) NOT NULL UNIQUE,
        credit INTEGER DEFAULT 0, CONSTRAINT sane CHECK (credit >= 0));
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, FOREIGN KEY (customer) REFERENCES customers (id));
    CREATE TABLE notes (customer INTEGER, FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE)"""
ROWS = """DELETE FROM orders; DELETE FROM notes; DELETE FROM customers;
    INSERT INTO customers VALUES (1, 'ann@x', 10), (2, 'bob@x', 20), (3, 'cy@x', 30);
    INSERT INTO orders VALUES (1, 1); INSERT INTO notes VALUES (3), (3)"""
UNCHANGED = [10, 20, 30]
ADD_CREDIT = "UPDATE customers SET credit = credit + 1 WHERE id <= :id"


@pytest.fixture(scope="module")
def _lite(in_process_server, tmp_path_factory):
    path = tmp_path_factory.mktemp("writes") / "shop.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:

        def execute(script):
            return (connection.execute if script.startswith("SELECT") else connection.executescript)(
                script
            ).fetchall()

        execute(f"PRAGMA synchronous = OFF; {SCHEMA}")
        yield database_at(in_process_server.admin, f"sqlite:///{path}", execute, writable=True)


@pytest.fixture(scope="module")
def _pg(in_process_server, postgres):
    with postgres_at(in_process_server.admin, postgres.new_database(), SCHEMA, writable=True) as database:
        yield database


@pytest.fixture(scope="module")
def _my(in_process_server, mariadb):
    return mariadb.new_database(in_process_server.admin, SCHEMA, writable=True)


def refilled(database):
    database.execute(ROWS)
    return database


@pytest.fixture
def lite(_lite):
    return refilled(_lite)


@pytest.fixture
def pg(_pg):
    return refilled(_pg)


@pytest.fixture
def my(_my):
    return refilled(_my)


@pytest.fixture(params=["lite", *(pytest.param(name, marks=pytest.mark.slow) for name in ("pg", "my"))])
def shop(request):
    return request.getfixturevalue(request.param)


def credits_in(database):
    return [credit for [credit] in database.execute("SELECT credit FROM customers ORDER BY id")]


def trial(api, name, arguments=None, **options):
    return api.post(f"tools/{name}/test", {"arguments": arguments or {}}, **options)


def test_a_statement_is_committed_and_counted(shop):
    assert shop.write(ADD_CREDIT, id=1).result == {"affected": 1, "rows": []}
    assert shop.write(ADD_CREDIT, id=0).result["affected"] == 0
    assert (
        shop.write("UPDATE customers SET credit = credit WHERE id IN (:ids);", 2, ids=[1, 2]).result[
            "affected"
        ]
        == 2
    )
    assert credits_in(shop) == [11, 20, 30]


def test_values_stay_values(shop):
    email = "\\'); DROP -- :x"
    shop.write("INSERT INTO customers (id, email) VALUES (:id, :email)", id=4, email=email).expect(200)
    assert shop.execute("SELECT email FROM customers WHERE id = 4") == [(email,)]


def test_too_many_rows_are_rolled_back(shop):
    answer = shop.write(ADD_CREDIT, 2, id=3)
    assert answer.refusal == (424, "too_many_rows")
    assert "would have changed 3 rows, and may change at most 2" in answer.error["message"]
    assert credits_in(shop) == UNCHANGED


def test_rows_of_a_cascade_are_not_counted(shop):
    assert shop.write("DELETE FROM customers WHERE id = 3").result["affected"] == 1
    assert shop.execute("SELECT * FROM notes") == []


def test_returning(api, shop):
    if MYSQLD and shop.url.startswith("mysql"):
        return  # Only MariaDB has RETURNING.
    assert shop.write("DELETE FROM customers WHERE id > 1 RETURNING id").refusal == (424, "too_many_rows")
    returning = "DELETE FROM customers WHERE id = 2 RETURNING email"
    misfit = shop.statement(returning, {"returns": {"properties": {"rows": {"maxItems": 0}}}})
    assert api.call(misfit).refusal == (424, "invalid_output")
    huge = "hex(zeroblob(3000000))" if shop.url.startswith("sqlite") else "repeat('x', 6000000)"
    assert shop.write(f"{returning}, {huge}").refusal == (424, "resource_limit")
    assert credits_in(shop) == UNCHANGED
    assert shop.write(returning).result == {"affected": 1, "rows": [{"email": "bob@x"}]}


@pytest.mark.parametrize(
    ("statement", "advice", "named"),
    [
        ("UPDATE customers SET email = 'ann@x' WHERE id = 2", "already exists", "email"),
        ("UPDATE customers SET email = NULL WHERE id = 2", "required value is missing", "email"),
        ("UPDATE customers SET credit = -1 WHERE id = 2", "breaks a rule", "sane"),
        ("INSERT INTO orders VALUES (2, 9)", "a row that does not exist", "customers"),
        ("DELETE FROM customers WHERE id = 1", "other rows still refer", "orders"),
        ("INSERT INTO orders VALUES (:word, 1)", "does not fit the type", ""),
    ],
)
def test_a_broken_constraint_says_what_to_do(shop, statement, advice, named):
    error = shop.write(statement, word="seven").error
    assert error["fault"] == "caller"
    assert advice in error["message"]
    assert named in error["message"]
    assert error["message"].endswith("This statement changed nothing.")
    assert "bob@x" not in error["message"]


@pytest.mark.slow
@pytest.mark.parametrize("shop", ["pg", "my"], indirect=True)
def test_what_only_a_server_checks(shop):
    too_long = shop.write("UPDATE customers SET email = :email WHERE id = 2", email="x" * 21)
    assert "too long for its column" in too_long.error["message"]
    assert ">= 0" in shop.write("UPDATE customers SET credit = -1 WHERE id = 2").error["message"]
    assert shop.write("DELETE FROM customers WHERE id = :id", id="2 or so").error["fault"] == "caller"
    assert credits_in(shop) == UNCHANGED


def test_a_query_still_only_reads(api, shop):
    assert shop.ask("UPDATE customers SET credit = 0").refusal == (424, "tool_error")
    code = f"def run(context: Context):\n    return context.sql({shop.connection!r}, 'DELETE FROM notes')"
    spec = {"code": f"from toolcrib import Context\n{code}", "connections": [shop.connection]}
    assert "refused the query" in api.call(api.define("python", spec).expect(201)["name"]).error["message"]
    assert credits_in(shop) == UNCHANGED


@pytest.mark.parametrize(
    ("spec", "fields", "path"),
    [
        ({"statement": "DROP TABLE notes"}, {}, "spec.statement"),
        ({"statement": "COMMIT"}, {}, "spec.statement"),
        ({"statement": "CALL wipe()"}, {}, "spec.statement"),
        ({"statement": "DELETE FROM notes; COMMIT"}, {}, "spec.statement"),
        (
            {"statement": "WITH gone AS (DELETE FROM notes RETURNING 1) SELECT * FROM gone"},
            {},
            "spec.statement",
        ),
        ({"statement": ADD_CREDIT, "query": "SELECT 1"}, {}, "spec.query"),
        ({"statement": ADD_CREDIT, "max_rows": 5}, {}, "spec.max_rows"),
        ({"statement": ADD_CREDIT, "max_affected_rows": 0}, {}, "spec.max_affected_rows"),
        ({"query": "SELECT 1", "max_affected_rows": 5}, {}, "spec.max_affected_rows"),
        ({"statement": ADD_CREDIT}, {"effect": "read"}, "effect"),
        ({"statement": ADD_CREDIT}, {"cache": {"ttl_seconds": 5}}, "cache"),
    ],
)
def test_definitions_that_are_refused(api, lite, spec, fields, path):
    assert api.define("sql", {"connection": lite.connection, **spec}, **fields).paths == [path]


def test_a_statement_is_checked_and_not_run_when_it_is_published(api, shop):
    name = shop.statement("DELETE FROM notes")
    spec = {"connection": shop.connection, "statement": "UPDATE customers SET credit = :n\nWHERE colour = 1"}
    [detail] = api.define("sql", spec, name).error["details"]
    assert "colour" in detail["message"]
    assert detail["line"] == 2
    assert shop.execute("SELECT count(*) FROM notes") == [(2,)]


def test_writable_is_checked_on_saving_and_on_every_call(api, lite):
    database = database_at(api, lite.url, None, writable=True)
    name = database.statement(ADD_CREDIT)
    workflow = api.workflow(name)
    unmarked = api.put(f"connections/{database.connection}", {"kind": "sql", "url": lite.url})
    assert unmarked["writable"] is False
    assert f"written to by {name}" in unmarked["warnings"][0]
    assert workflow in unmarked["warnings"][1]
    assert "is not writable" in api.call(name, {"id": 1}).error["message"]
    assert "is not writable" in api.call(name, {"id": 1}, dry_run=True).error["message"]
    assert api.define("sql", {"connection": database.connection, "statement": ADD_CREDIT}).paths == [
        "spec.connection"
    ]
    assert credits_in(lite) == UNCHANGED


def test_only_an_admin_marks_a_connection_writable_or_moves_one(api, lite):
    team = api.role("manage_connections")
    manager = api.caller(team)
    path = f"connections/{unique('shop')}"
    writable = {"kind": "sql", "url": lite.url, "writable": True, "owner": team}
    assert "Only an admin may mark" in manager.put(path, writable).error["message"]
    api.put(path, writable).expect(201)
    assert manager.put(path, writable).status == 200
    assert "another address" in manager.put(path, writable | {"url": f"{lite.url}.other"}).error["message"]
    assert manager.put(path, writable | {"writable": False}).status == 200


def test_export_and_apply(api, lite):
    name = lite.statement(ADD_CREDIT, max_affected_rows=2)
    exported = api.get("export").body
    [connection] = [entry for entry in exported["connections"] if entry["name"] == lite.connection]
    [tool] = [entry for entry in exported["tools"] if entry["name"] == name]
    copy = unique("copy")
    tool |= {"name": copy, "spec": tool["spec"] | {"connection": copy}}
    api.post("apply", {"connections": [connection | {"name": copy}], "tools": [tool]}).expect(200)
    assert api.call(copy, {"id": 2}).result["affected"] == 2


def test_an_idempotency_key_is_used_up_only_by_a_commit(api, lite):
    name = lite.statement(ADD_CREDIT)
    key = {"Idempotency-Key": unique("key")}
    assert api.call(name, {"id": 3}, key).refusal == (424, "too_many_rows")
    first = api.call(name, {"id": 1}, key)
    assert api.call(name, {"id": 1}, key).body == first.expect(200).body
    assert credits_in(lite) == [11, 20, 30]


@pytest.mark.parametrize("through_workflow", [False, True])
def test_an_approval_is_used_up_only_by_a_commit(api, lite, through_workflow):
    name = lite.statement("DELETE FROM customers WHERE id = 1", {"requires_approval": True})
    name = api.workflow(name) if through_workflow else name
    caller = api.user_of(name, *(api.get(f"tools/{name}")["spec"].get("steps", [{}])[0].values()))
    api.approve(caller.call(name))
    refused = caller.call(name)
    assert refused.refusal == (424, "upstream_error")
    assert "may have happened" not in refused.error["message"]
    lite.execute("DELETE FROM orders")
    assert caller.call(name).result["affected"] == 1
    assert caller.call(name).refusal == (403, "approval_required")


def test_a_rolled_back_step_does_not_hide_an_earlier_commit(api, lite):
    name = api.workflow(lite.statement(ADD_CREDIT.replace(":id", "1")), lite.statement("DELETE FROM notes"))
    key = {"Idempotency-Key": unique("key")}
    assert "may have happened" in api.call(name, None, key).error["message"]
    api.call(name, None, key).expect(424)
    assert credits_in(lite) == [11, 20, 30]


def test_a_deadline_before_the_commit_is_a_plain_timeout(api, shop):
    slow = {
        "sqlite": "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n)",
        "postgr": "length(pg_sleep(60)::text)",
        "mysql:": "SLEEP(60)",
    }[shop.url[:6]]
    answer = api.call(
        shop.statement(f"UPDATE customers SET credit = {slow} WHERE id = 1", {"timeout_seconds": 0.3})
    )
    assert answer.refusal == (424, "timeout")
    assert "changed nothing" in answer.error["message"]
    assert shop.write(ADD_CREDIT, id=1).status == 200
    assert credits_in(shop) == [11, 20, 30]


def test_a_trial_and_a_saved_test_roll_back(api, shop):
    tests = [
        {"arguments": {"id": 1}, "result": {"affected": 1, "rows": []}},
        {"arguments": {"id": 2}, "error": "too_many_rows"},
    ]
    name = shop.statement(ADD_CREDIT, {"tests": tests})
    would_have = [{"tool": name, "connection": shop.connection, "affected": 1}]
    answer = trial(api, name, {"id": 1})
    assert answer["rolled_back"] == would_have
    assert answer["output"] == ""
    assert "Rolled back" in api.record(answer)["output"]
    assert api.post(f"tools/{name}/test", {})["results"][0]["reply"]["rolled_back"] == would_have
    assert credits_in(shop) == UNCHANGED


def test_a_trial_does_not_answer_for_a_real_call(api, lite):
    name = lite.statement(ADD_CREDIT)
    key = {"Idempotency-Key": unique("key")}
    trial(api, name, {"id": 1}, headers=key).expect(200)
    assert api.call(name, {"id": 1}, key).refusal == (409, "conflict")


@pytest.mark.parametrize("through_workflow", [False, True])
def test_a_trial_and_a_real_call_do_not_share_an_approval(api, lite, through_workflow):
    name = lite.statement(ADD_CREDIT.replace(":id", "1"), {"requires_approval": True})
    name = api.workflow(name) if through_workflow else name
    editor = api.caller()
    api.put(f"callers/{editor.name}", {"admin": True}).expect(200)
    api.approve(trial(editor, name))
    real = editor.call(name)
    assert real.refusal == (403, "approval_required")
    api.approve(real)
    assert trial(editor, name)["ok"] is True
    assert trial(editor, name).error["code"] == "approval_required"
    editor.call(name).expect(200)
    assert credits_in(lite) == [11, 20, 30]


def test_trials_roll_back_through_workflows_and_python(api, lite):
    statement = lite.statement(ADD_CREDIT.replace(":id", "1"))
    workflow = api.workflow(statement, tests=[{"result": {"affected": 1, "rows": []}}])
    code = f"from toolcrib import Context\ndef run(context: Context):\n    return context.call({workflow!r})['affected']"
    python = api.define("python", {"code": code, "tools": [workflow]}, tests=[{"result": 1}]).expect(201)[
        "name"
    ]
    answer = trial(api, python)
    assert answer["rolled_back"][0]["tool"] == statement
    assert f"Rolled back. {statement} would have changed 1 row" in api.record(answer)["output"]
    assert credits_in(lite) == UNCHANGED
    api.call(python).expect(200)
    assert credits_in(lite) == [11, 20, 30]


def test_a_saved_test_beside_a_statement_makes_no_other_change(api, lite, upstream):
    statement = lite.statement("DELETE FROM orders")
    connection = api.connection("http", upstream.url)
    code = f"from toolcrib import Context\ndef run(context: Context):\n    context.http({connection!r}, 'POST', '/pay')"
    spec = {"code": code, "tools": [statement], "connections": [connection]}
    assert "None of the test's `replies`" in api.define("python", spec, tests=[{}]).error["message"]
    steps = [{"tool": statement}, {"tool": api.payment_tool(upstream), "arguments": {"cents": 1}}]
    assert "cannot call" in api.define("workflow", {"steps": steps}, tests=[{}]).error["message"]
    assert not upstream.requests


def test_a_saved_test_shows_no_stranger_what_needs_approval(api, lite):
    statement = lite.statement("DELETE FROM orders RETURNING *", {"requires_approval": True})
    role = api.role("edit_tools")
    api.patch(f"tools/{statement}", {"roles": [role]}).expect(200)
    editor = api.caller(role)
    spec = {"steps": [{"tool": statement}]}
    assert "cannot call" in editor.define("workflow", spec, tests=[{}]).error["message"]
    assert api.define("workflow", spec, tests=[{}]).status == 201


@pytest.mark.parametrize("shop", ["lite", pytest.param("pg", marks=pytest.mark.slow)], indirect=True)
def test_a_deferred_constraint_fails_a_trial_too(api, shop):
    shop.execute("CREATE TABLE gifts (customer INTEGER REFERENCES customers DEFERRABLE INITIALLY DEFERRED)")
    name = shop.statement("INSERT INTO gifts VALUES (9)")
    assert "does not exist" in trial(api, name).error["message"]
    assert "does not exist" in api.call(name).error["message"]
    assert shop.execute("SELECT * FROM gifts") == []


def test_an_upsert_counts_each_row_once(shop):
    conflict = "ON DUPLICATE KEY UPDATE" if shop.url.startswith("mysql") else "ON CONFLICT (id) DO UPDATE SET"
    upsert = f"INSERT INTO customers VALUES {{}} {conflict} credit = 5"
    assert shop.write(upsert.format("(1, 'ann@x', 5)")).result["affected"] == 1
    three = "(1, 'ann@x', 5), (2, 'bob@x', 5), (4, 'di@x', 5)"
    assert shop.write(upsert.format(three), 3).result["affected"] == 3


@pytest.mark.parametrize("shop", ["lite", pytest.param("my", marks=pytest.mark.slow)], indirect=True)
def test_replace_counts_the_rows_that_it_displaces(shop):
    assert shop.write("REPLACE INTO customers VALUES (2, 'cy@x', 5)").refusal == (424, "too_many_rows")
    assert shop.write("REPLACE INTO customers VALUES (2, 'bob@x', 5)").result["affected"] == 1
    assert credits_in(shop) == [10, 5, 30]


def test_sqlite_views_and_virtual_tables(lite):
    lite.execute(
        """CREATE VIEW everyone AS SELECT * FROM customers; CREATE VIRTUAL TABLE words USING fts5(text);
        CREATE TRIGGER wipe INSTEAD OF DELETE ON everyone BEGIN DELETE FROM notes; END"""
    )
    assert "everyone is a view" in lite.write("DELETE FROM everyone").error["message"]
    assert (
        lite.write("WITH new AS (SELECT 'a b') INSERT INTO words SELECT * FROM new").result["affected"] == 1
    )


@pytest.fixture(scope="module")
def tangled_pg(_pg):
    _pg.execute(
        """CREATE FOREIGN DATA WRAPPER nowhere; CREATE TABLE log (n int); CREATE SEQUENCE numbers;
        CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE FOREIGN TABLE far (n int) SERVER files OPTIONS (filename 'none');
        CREATE FUNCTION copy_out() RETURNS trigger AS 'BEGIN INSERT INTO far VALUES (1); RETURN NEW; END' LANGUAGE plpgsql;
        CREATE TABLE copied (n int); CREATE TRIGGER out AFTER INSERT ON copied EXECUTE FUNCTION copy_out();
        CREATE TABLE split (n int) PARTITION BY LIST (n);
        CREATE FOREIGN TABLE far_part PARTITION OF split DEFAULT SERVER files OPTIONS (filename 'none');
        CREATE TABLE ruled (n int); CREATE RULE also AS ON INSERT TO ruled DO ALSO DELETE FROM notes;
        CREATE VIEW diverted AS SELECT 1 AS n;
        CREATE TRIGGER divert INSTEAD OF INSERT ON diverted FOR EACH ROW EXECUTE FUNCTION copy_out()"""
    )
    return _pg


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("WITH gone AS (DELETE FROM notes) INSERT INTO log VALUES (:n)", "writes in a WITH clause"),
        ("INSERT INTO ruled VALUES (:n)", "A rule rewrites it"),
        ("INSERT INTO diverted VALUES (:n)", "diverted is a view"),
        ("INSERT INTO copied VALUES (:n)", "far, a foreign table"),
        ("INSERT INTO split VALUES (:n)", "far_part, a foreign table"),
        ("INSERT INTO log VALUES (setval('numbers', :n))", "It calls setval"),
    ],
)
def test_postgres_refuses_what_it_cannot_count_or_undo(api, pg, tangled_pg, statement, reason):
    saved = api.define("sql", {"connection": pg.connection, "statement": statement})
    assert reason in saved["warnings"][0]
    assert reason in api.call(saved["name"], {"n": 1}).error["message"]
    assert pg.execute("SELECT count(*) FROM notes") == [(2,)]


def test_postgres_refuses_a_trial_whose_trigger_a_rollback_cannot_undo(api, pg):
    pg.execute(
        """CREATE SEQUENCE tickets; CREATE TABLE resets (n int);
        CREATE FUNCTION reset() RETURNS trigger AS $$ BEGIN PERFORM setval('tickets', 7); RETURN NEW; END $$ LANGUAGE plpgsql;
        CREATE TRIGGER resetting AFTER INSERT ON resets EXECUTE FUNCTION reset()"""
    )
    name = pg.statement("INSERT INTO resets VALUES (1)")
    assert "a call of setval" in trial(api, name).error["message"]
    assert pg.execute("SELECT last_value FROM tickets") == [(1,)]
    assert api.call(name).result["affected"] == 1


def test_postgres_merges_and_keeps_no_setting(pg, tangled_pg):
    merge = """MERGE INTO customers USING (SELECT :id AS id, set_config('app.user', 'ann', false)) AS given
        ON customers.id = given.id WHEN MATCHED THEN UPDATE SET credit = 0"""
    assert pg.write(merge, id=2).result["affected"] == 1
    assert pg.ask("SELECT current_setting('app.user', true) AS who").result["rows"] == [{"who": None}]


@pytest.mark.parametrize(
    ("moment", "code", "credit"),
    [(BEFORE_STATEMENT, "unavailable", 10), (AFTER_COMMIT, "outcome_unknown", 11)],
)
def test_a_connection_to_postgres_that_breaks(api, pg, postgres, moment, code, credit):
    with PostgresProxy(postgres) as proxy:
        database = database_at(api, proxy.url_for(pg.url), None, writable=True)
        name = database.statement(ADD_CREDIT, {"retries": 2 if moment == AFTER_COMMIT else 0})
        proxy.cut("SET CONSTRAINTS", moment)
        assert api.call(name, {"id": 1}).refusal == (424, code)
    assert credits_in(pg)[0] == credit


@pytest.fixture(scope="module")
def tangled_my(_my):
    _my.execute(
        """CREATE TABLE old (n INT) ENGINE MyISAM; CREATE TABLE volatile (n INT) ENGINE MEMORY;
        CREATE TABLE log (n INT, old INT); CREATE VIEW `old view` AS SELECT n FROM old;
        CREATE PROCEDURE note() INSERT INTO old VALUES (1);
        CREATE TABLE noted (n INT); CREATE TRIGGER noting AFTER INSERT ON noted FOR EACH ROW CALL note;
        CREATE FUNCTION counted() RETURNS INT BEGIN UPDATE IGNORE log, volatile AS v SET v.n = 1; RETURN 1; END"""
    )
    return _my


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("INSERT INTO old VALUES (1)", "MyISAM"),
        ("INSERT `volatile` SET n = 1", "MEMORY"),
        ("INSERT INTO `old view` VALUES (1)", "through the view old view"),
        ("INSERT INTO noted VALUES (1)", "through the routine note"),
        ("INSERT INTO log (n) VALUES (counted())", "through the routine counted"),
        ("UPDATE log JOIN (old) USING (n) SET old.n = 2", "MyISAM"),
        ("DELETE o FROM log, old AS o", "MyISAM"),
        ("DELETE FROM o USING old AS o", "MyISAM"),
        ("INSERT INTO /*! old # */\n log (n) VALUES (1)", "/*! comment"),
    ],
)
def test_mysql_refuses_what_a_rollback_cannot_undo(api, tangled_my, statement, reason):
    name = tangled_my.statement(statement)
    assert reason in trial(api, name).error["message"]
    assert reason in api.call(name).error["message"]
    assert tangled_my.execute("SELECT * FROM old") == []


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO log (n, old) SELECT n, n FROM old",
        "UPDATE log SET n = 1, old = (SELECT MAX(n) FROM old) WHERE n < 0",
        "DELETE FROM noted WHERE n IN (SELECT n FROM old)",
    ],
)
def test_mysql_may_read_a_table_without_transactions(tangled_my, statement):
    assert tangled_my.write(statement).result["affected"] == 0


def test_mysql_ignore_may_skip_a_row_but_not_alter_a_value(my):
    insert = "INSERT IGNORE INTO customers VALUES (4, :email, :credit)"
    assert my.write(insert, email="ann@x", credit=1).result["affected"] == 0
    for email, credit in (("x" * 21, 1), (None, 1), ("di@x", 2**40), ("di@x", "lots")):
        assert my.write(insert, email=email, credit=credit).error["fault"] == "caller"
    skipped = my.write("UPDATE IGNORE customers SET email = 'ann@x' WHERE id = 2")
    assert "Leave it out" in skipped.error["message"]
    assert credits_in(my) == UNCHANGED


def test_mariadb_refuses_a_trial_that_would_set_a_sequence(api, my):
    if MYSQLD:
        return  # Only MariaDB has sequences.
    my.execute(
        """CREATE SEQUENCE tickets; CREATE TABLE resets (n INT);
        CREATE TRIGGER resetting AFTER INSERT ON resets FOR EACH ROW SET @was = SETVAL(tickets, 5000)"""
    )
    name = my.statement("INSERT INTO resets VALUES (1)")
    assert "a call of setval" in trial(api, name).error["message"]
    direct = my.statement("INSERT INTO tickets VALUES (7, 1, 9999, 1, 1, 0, 0, 0)")
    assert "the sequence tickets" in trial(api, direct).error["message"]
    assert my.execute("SELECT NEXTVAL(tickets)") == [(1,)]
    assert api.call(name).result["affected"] == 1


def test_mysql_never_claims_a_rollback_behind_a_trigger_that_it_cannot_see(api, mariadb):
    database = mariadb.new_database(
        api,
        """CREATE TABLE t (n INT); CREATE TABLE old (n INT) ENGINE MyISAM; CREATE USER clerk@'127.0.0.1';
        GRANT INSERT ON t TO clerk@'127.0.0.1';
        CREATE TRIGGER unseen AFTER INSERT ON t FOR EACH ROW INSERT INTO old VALUES (1)""",
    )
    clerk = database_at(api, database.url.replace("root@", "clerk@"), None, writable=True)
    name = clerk.statement("INSERT INTO t VALUES (1), (2)")
    if not MYSQLD:  # MySQL hides even that there is a trigger.
        assert (
            "the trigger unseen" in trial(api, clerk.statement("INSERT INTO t VALUES (1)")).error["message"]
        )
    assert api.call(name).refusal == (424, "outcome_unknown")


def test_killing_mariadb_before_and_during_a_commit(api, my, mariadb):
    def states():
        return [text or "" for [text] in my.execute("SELECT info FROM information_schema.processlist")]

    slow = my.statement("INSERT INTO orders SELECT id + 1, 1 + SLEEP(60) FROM customers WHERE id = 1")
    held = my.statement("UPDATE customers SET credit = 1 + GET_LOCK('go', 60) WHERE id = 2", {"retries": 2})
    key = {"Idempotency-Key": unique("key")}
    with ThreadPoolExecutor() as threads, mariadb.connect() as blocker:
        blocker.query("DO GET_LOCK('go', 0)")
        committing = threads.submit(api.call, held, None, key)
        running = threads.submit(api.call, slow)
        wait_for(
            lambda: sum("(60)" in text or "'go'" in text for text in states()) == 2,
            "both statements to start",
        )
        blocker.query("BACKUP STAGE START")
        blocker.query("BACKUP STAGE BLOCK_COMMIT")
        blocker.query("DO RELEASE_LOCK('go')")
        wait_for(lambda: "COMMIT" in states(), "the commit to start")
        mariadb.kill()
    mariadb.start()
    assert running.result().refusal == (424, "unavailable")
    assert my.execute("SELECT count(*) FROM orders") == [(1,)]
    assert committing.result().refusal == (424, "outcome_unknown")
    assert api.call(held, None, key).body == committing.result().body
    assert credits_in(my) == UNCHANGED
