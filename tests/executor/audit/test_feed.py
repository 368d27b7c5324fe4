"""`GET /calls?after=` and `audit export --follow` give each ended call once, or say why they cannot."""

import contextlib
import json
import os
import signal
import threading

import psycopg
import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from administration.audit import pruning
from executor.audit import feed, sealing
from executor.audit.logs import CALLS
from executor.core.errors import Failure
from registry.identity import COMMAND_LINE
from tests.client import in_parallel, unique
from tests.executor.audit.test_late_outcomes import abandon, held_call
from tests.postgres_proxy import BEFORE_STATEMENT, PostgresProxy
from tests.upstream import reply_when_set
from tests.waiting import wait_for

SUM = {"a": 2, "b": 3}


class Collector:
    def __init__(self, api, cursor="0", **query):
        self.api = api
        self.cursor = cursor
        self.query = query
        self.warnings = []

    def records(self):
        """Returns those that have been sealed since the last time."""
        records = []
        while True:
            page = self.api.get("calls", after=self.cursor, **self.query).expect(200).body
            records += page["results"]
            self.warnings += page.get("warnings", [])
            self.cursor = page["cursor"]
            if page["next"] is None:
                return records

    def ids(self, at_least=0):
        found = [record["id"] for record in self.records()]
        wait_for(lambda: len(found) >= at_least or found.extend(self.ids()), "the calls")
        return found


def add(api, count=1):
    return [api.call("add", SUM).expect(200)["call_id"] for _ in range(count)]


def sealed(ids):
    sealing.seal_all()
    return ids


def from_now(api, **query):
    sealing.seal_all()
    skipping = Collector(api, request_id="none has this")
    skipping.records()
    return Collector(api, skipping.cursor, **query)


def test_pages_of_any_size_give_the_same_calls_once(api):
    start = from_now(api).cursor
    ids = sealed(add(api, 3)) + sealed(add(api, 4))
    for limit in (1, 2, 7, 1000):
        collector = Collector(api, start, limit=limit)
        assert collector.ids() == ids
        assert collector.ids() == []
    page = api.get("calls", after=start, limit=2, tool="add")
    assert page["results"] == [api.get(f"calls/{each}").body for each in ids[:2]]
    assert [record["id"] for record in api.get(page["next"])["results"]] == ids[2:4]


def test_without_after_the_list_is_newest_first_and_has_no_cursor(api):
    ids = add(api, 2)
    page = api.get("calls", limit=2).body
    assert page.keys() == {"results", "next"}
    assert [record["id"] for record in page["results"]] == ids[::-1]


def test_a_running_call_holds_up_no_other_and_comes_when_it_ends(api, upstream):
    collector = from_now(api)
    with held_call(api, upstream, api.payment_tool(upstream)) as slow:
        quick = sealed(add(api))
        assert collector.ids() == quick
    ended = sealed([slow.result()["call_id"]])
    assert collector.ids() == ended


def test_a_superseded_record_comes_again_only_for_those_who_read_the_first(api, upstream):
    prompt, late = from_now(api), from_now(api)
    pay = api.payment_tool(upstream)
    with held_call(api, upstream, pay) as answer:
        call_id = sealed(abandon(api, pay))
        assert [record["outcome"] for record in prompt.records()] == ["outcome_unknown"]
    sealed(answer.result())
    for collector in (prompt, late):
        [record] = collector.records()
        assert record["id"] == call_id
        assert record["outcome"] == "ok"
        assert record["earlier_outcomes"] == ["outcome_unknown"]
        assert collector.warnings == []


def test_a_reader_gets_only_their_teams_calls_and_a_page_looks_only_so_far(api, monkeypatch):
    team = api.role("read_audit", scope="own")
    ours = api.tool("def one():\n    return 1", owner=team)
    auditor, start = api.caller(team), from_now(api).cursor
    add(api, 4)
    ids = sealed([api.call(ours)["call_id"], api.call(ours, {"extra": 1})["call_id"]])
    monkeypatch.setattr(feed, "MAX_EXAMINED", 3)
    first = auditor.get("calls", after=start)
    assert first["results"] == []
    assert first["next"]
    assert Collector(auditor, start).ids() == ids
    assert Collector(auditor, start, outcome="error").ids() == ids[1:]
    assert Collector(api.caller(), start).ids() == []


@pytest.mark.parametrize(
    "cursor", ["", "1", "-1", "1-0-abc", "\u0661-0-" + "a" * 16, "9" * 30 + "-0-" + "a" * 16]
)
def test_a_malformed_cursor_is_refused(api, cursor):
    answer = api.get("calls", after=cursor)
    assert answer.refusal == (422, "invalid_input")
    assert answer.paths == ["after"]


def test_a_cursor_from_elsewhere_is_refused(api):
    sealed(add(api))
    seal, _, fingerprint = from_now(api).cursor.split("-")
    for cursor in (f"{seal}-0-{'0' * 16}", f"{seal}-9999-{fingerprint}", f"{'9' * 18}-0-{fingerprint}"):
        assert api.get("calls", after=cursor).refusal == (410, "stale_cursor")
    assert api.get("calls", after="0", cursor="x").paths == ["cursor"]


@given(
    st.builds(
        "{}-{}-{}".format,
        st.integers(),
        st.integers(),
        st.text("0aFg \0", min_size=15, max_size=17) | st.just("a" * 16),
    )
)
def test_any_text_is_a_cursor_or_is_refused(text):
    try:
        cursor = feed.parse_cursor(text)
    except Failure as failure:
        assert failure.code == "invalid_input"
    else:
        assert feed.parse_cursor(str(cursor or feed.START)) == cursor


@contextlib.contextmanager
def without_row(server, table, condition):
    server.sql(f"CREATE TABLE kept AS SELECT * FROM {table} WHERE {condition}")
    server.sql(f"DELETE FROM {table} WHERE {condition}")
    try:
        yield
    finally:
        server.sql(f"INSERT INTO {table} SELECT * FROM kept")
        server.sql("DROP TABLE kept")


def test_a_removed_record_or_seal_is_reported_and_passed(api, in_process_server):
    start = from_now(api).cursor
    [first] = sealed(add(api))
    seal = from_now(api).cursor.partition("-")[0]
    second = sealed(add(api))
    with without_row(in_process_server, "registry_callrecord", f"id = '{first}'"):
        admin, stranger = Collector(api, start), Collector(api.caller(), start)
        assert admin.ids() == second
        assert stranger.ids() == []
        assert [first in warning for warning in admin.warnings + stranger.warnings] == [True, False]
    with without_row(in_process_server, "registry_seal", f"log = 'calls' AND number = {seal}"):
        admin = Collector(api, start)
        assert admin.ids() == second
        assert "A seal was altered or removed" in admin.warnings[0]


def test_pruning_while_a_page_is_read_is_reported(api, monkeypatch):
    start, find_matches = from_now(api).cursor, feed._matches
    sealed(add(api))

    def prune_first(*arguments):
        pruning.prune(COMMAND_LINE, timezone.now(), force=True)
        return find_matches(*arguments)

    monkeypatch.setattr(feed, "_matches", prune_first)
    assert api.get("calls", after=start).error["reason"] == "pruned"


def output_of(site, *command):
    process = site.command(*command)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_a_restore_or_pruning_past_a_cursor_is_reported(new_site):
    api = new_site.serve().admin
    at_start, early, later = Collector(api), Collector(api), Collector(api)
    assert at_start.ids() == []
    kept = add(api)
    assert early.ids(1) == kept
    output_of(new_site, "backup", "copy")
    add(api)
    later.ids(2)
    output_of(new_site, "restore", "copy")
    fresh = add(api, 2)
    assert early.ids(2) == fresh
    assert api.get("calls", after=later.cursor).error["reason"] == "diverged"

    within_a_seal = api.get("calls", after="0", limit=2)["cursor"]
    output_of(new_site, "audit", "prune", "--days", "0")
    last = add(api)
    assert early.ids(1) == last
    assert Collector(api).ids() == last
    for cursor in (at_start.cursor, within_a_seal):
        assert api.get("calls", after=cursor).error["reason"] == "pruned"
    refused = new_site.command("audit", "export", "--follow", "--after", at_start.cursor)
    assert refused.returncode == 1
    assert "pruned past this cursor" in refused.stderr


class Follower:
    """A running `audit export --follow`, whose output goes to a file unless another is given."""

    def __init__(self, site, *options, output=None, **settings):
        self.output = site.folder / unique("output")
        self.errors = site.folder / unique("errors")
        with self.output.open("w") as own, self.errors.open("w") as errors:
            # A variable makes this a new process. A forked one would take its pipe for the file that it had before.
            variables = {"PYTHONUTF8": "1"} if output else None
            command = ["audit", "export", "--follow", *options]
            self.process = site.launch(command, settings, output or own, errors, variables)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()

    def lines(self, at_least=0):
        wait_for(lambda: self.output.read_text().count("\n") >= at_least, "the lines")
        return [json.loads(line) for line in self.output.read_text().split("\n")[:-1]]

    def ids(self, at_least=0):
        return [line["id"] for line in self.lines(at_least)]

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(30)


def test_following_goes_on_where_it_stopped(default_server, tmp_path):
    site, api = default_server.site, default_server.admin.user_of("add")
    only_ours, cursor_file = ("--caller", api.name), tmp_path / "cursor"
    first = add(api, 2)
    with Follower(site, *only_ours, "--cursor-file", cursor_file) as follower:
        assert follower.ids(2) == first
        first += add(api)
        assert follower.ids(3) == first
        assert follower.stop() == 0
    second = add(api, 2)
    cursor_file.write_text(f"\ufeff{cursor_file.read_text().strip()}\r\n")
    for start, expected in (
        (("--cursor-file", cursor_file), second),
        (("--cursor-file", cursor_file), []),
        (("--after", follower.lines()[0]["cursor"]), first[1:] + second),
    ):
        printed = output_of(site, "audit", "export", *only_ours, *start)
        assert [json.loads(line)["id"] for line in printed.splitlines()] == expected


def test_a_full_pipe_does_not_delay_a_stop_and_a_closed_one_ends_it(default_server, tmp_path):
    site, api, cursor_file = default_server.site, default_server.admin, tmp_path / "cursor"
    name = api.tool("def text():\n    return 'x' * 2500")
    ids = [api.call(name)["call_id"] for _ in range(40)]
    options = ("--tool", name, "--cursor-file", cursor_file)
    printed = []
    for is_stopped in (True, False):
        reading, writing = os.pipe()
        with open(writing, "w") as output:
            follower = Follower(site, *options, output=output)
        with follower, open(reading, "rb", buffering=0) as pipe:
            printed.append(pipe.readline())
            if is_stopped:
                assert follower.stop() == 0
                printed += pipe.readall().splitlines()
                assert len(printed) < len(ids)
            else:
                printed += [pipe.readline() for _ in ids[len(printed) :]]
                pipe.close()
                assert follower.process.wait(30) == 141
                assert follower.errors.read_text() == ""
    assert [json.loads(line)["id"] for line in printed] == ids


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--after", "7"], "--after: Not a cursor"),
        (["--follow", "--changes"], "Leave out --changes"),
        (["--cursor-file", "no/such/folder"], "cannot be written"),
    ],
)
def test_the_command_names_a_mistake(default_server, options, message):
    refused = default_server.site.command("audit", "export", *options)
    assert refused.returncode == 1
    assert message in refused.stderr
    assert refused.stdout == ""


@pytest.fixture
def held_inserts(production_server):
    """The record with the request id `held` takes its position, and then waits for the advisory lock 7."""
    production_server.sql(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';"
        "CREATE TRIGGER hold AFTER INSERT ON registry_callrecord FOR EACH ROW "
        "WHEN (NEW.request_id = 'held') EXECUTE FUNCTION hold()"
    )
    yield
    production_server.sql("DROP FUNCTION hold CASCADE")


@pytest.mark.parametrize("storage", ["postgres+redis"])
def test_each_call_comes_once_from_two_servers_that_commit_out_of_order(
    server, other_server, held_inserts, upstream
):
    site, gate, pay = server.site, threading.Event(), server.admin.payment_tool(upstream)
    one = server.admin.user_of("add", pay)
    other = one.at(other_server)
    upstream.answers(reply_when_set(gate))
    collector = Collector(one, limit=7)
    slow = one.call_async(pay, {"cents": 1})["call_id"]
    wait_for(lambda: upstream.requests, "the payment")
    with psycopg.connect(site.settings["database_url"]) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(7)")
        held = threading.Thread(target=one.call, args=["add", SUM, {"X-Request-ID": "held"}])
        held.start()
        wait_for(
            lambda: site.sql("SELECT 1 FROM pg_locks WHERE objid = 7 AND NOT granted"), "the held insert"
        )
        overtaking = add(other, 2)
        assert collector.ids(2) == overtaking
    held.join()
    gate.set()
    late = [slow, one.rows("calls", request_id="held")[0]["id"]]
    late += [each for ids in in_parallel(6, lambda n: add((one, other)[n % 2], 10)) for each in ids]
    collector.api = other
    rest = collector.ids(len(late))
    assert sorted(rest) == sorted(late)
    assert Collector(one).ids() == overtaking + rest


SEAL_IMPATIENTLY = """
import toolcrib
from executor.audit import logs, sealing

sealing._GAP_SECONDS = 0.001
for _ in range(2):
    toolcrib.call("add", {"a": 2, "b": 3}, caller="admin")
    sealing.seal_all()
print(*sealing.latest_seal(logs.CALLS).waiting_positions())
"""


def test_a_place_in_the_log_is_kept_for_as_long_as_its_transaction_is_open(production_server):
    site = production_server.site
    with psycopg.connect(site.settings["database_url"]) as writer:
        writer.execute(f"LOCK {CALLS.table} IN ROW EXCLUSIVE MODE")
        [(position,)] = writer.execute(
            "SELECT nextval(pg_get_serial_sequence(%s, 'sequence'))", [CALLS.table]
        )
        sealed = site.command("shell", "-v0", "-c", SEAL_IMPATIENTLY)
    assert str(position) in sealed.stdout.split(), sealed.stderr


def test_following_outlasts_an_outage(production_server, postgres):
    site, api = production_server.site, production_server.admin.user_of("add")
    ids = add(api)
    with (
        PostgresProxy(postgres) as proxy,
        Follower(
            site, "--caller", api.name, database_url=proxy.url_for(site.settings["database_url"])
        ) as follower,
    ):
        follower.lines(1)
        proxy.cut("registry_seal", BEFORE_STATEMENT, stay_down=True)
        wait_for(lambda: "Waiting for it" in follower.errors.read_text(), "the warning")
        ids += add(api, 2)
        proxy.is_down = False
        follower.lines(3)
        assert follower.stop() == 0
    assert follower.ids() == ids
