"""A real server with the default settings meets each size limit, and passes it, within a cap on its memory."""

import contextlib
import json
import re
import sqlite3
import sys
from pathlib import Path

import pytest

from administration.import_export.openapi.document import MAX_DOCUMENT_BYTES, read_document
from executor.core.config import Config
from executor.core.errors import Failure
from tests.servers import Site, children
from tests.upstream import reply
from tests.waiting import wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells the peak memory of a process."),
]

LIMITS = Config()
MIB = 2**20
MAX_KEPT_MIB = 60
PATIENT = {"timeout_seconds": 300}  # On a busy machine, megabytes take long.
QUOTES = len('""')
TEXT = "def f(size: int): return 'x' * size"


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("limits"))
    yield site.serve()
    site.stop()


@pytest.fixture
def api(own_server):
    return own_server.admin


@pytest.fixture
def memory_cap(own_server):
    """Fails a block during which the server process grows by more than so many MiB, or after which it stays large."""
    [process_id] = children(own_server.process.pid)
    process = Path("/proc", str(process_id))

    def mib_of(field):
        return int(re.search(rf"{field}:\s+(\d+) kB", (process / "status").read_text())[1]) // 1024

    @contextlib.contextmanager
    def cap(mib):
        (process / "clear_refs").write_text("5")  # This resets the peak to the present size.
        before = mib_of("VmRSS")
        yield
        assert mib_of("VmHWM") - before <= mib
        wait_for(lambda: mib_of("VmRSS") - before <= MAX_KEPT_MIB, "the memory to be given back", 10)

    return cap


def http_tool(api, upstream, **spec):
    return api.define("http", {"connection": api.connection("http", upstream.url), "path": "/", **spec})[
        "name"
    ]


def codes_in(batch):
    return ["ok" if result["ok"] else result["error"]["code"] for result in batch["results"]]


def test_a_request(api, memory_cap):
    path = f"tools/{api.tool('def f(text: str): return len(text)')}/invoke"
    envelope = '{"arguments": {"text": "%s"}}'
    room = LIMITS.max_request_bytes - len(envelope % "")
    with memory_cap(50):
        assert api.post(path, content=envelope % ("x" * room)).result == room
        assert api.post(path, content=envelope % ("x" * (room + 1))).refusal == (413, "too_large")


def test_nesting(api, memory_cap):
    name = api.tool("def f(value): return 1")

    def arguments(levels):
        return {"value": json.loads("[" * (levels - 1) + "]" * (levels - 1))}

    with memory_cap(50):
        assert api.call(name, arguments(LIMITS.max_nesting)).result == 1
        assert api.call(name, arguments(LIMITS.max_nesting + 1)).refusal == (413, "too_large")


def test_a_result_and_its_record(api, memory_cap):
    name = api.tool(TEXT, **PATIENT)

    def call(json_bytes):
        return api.call(name, {"size": json_bytes - QUOTES})

    with memory_cap(100):
        assert call(LIMITS.max_result_bytes).status == 200
        assert call(LIMITS.max_result_bytes + 1).refusal == (424, "resource_limit")
        assert isinstance(api.record(call(LIMITS.audit_value_bytes))["result"], str)
        assert api.record(call(LIMITS.audit_value_bytes + 1))["result"]["truncated"] is True


def test_prints(api, memory_cap):
    name = api.tool("def f(size: int): print('x' * size)")
    with memory_cap(50):
        # The messages in which a worker sends its prints count too.
        assert api.call(name, {"size": LIMITS.max_output_bytes - 1000}).status == 200
        assert api.call(name, {"size": LIMITS.max_output_bytes + 1}).refusal == (424, "resource_limit")


def test_code(api, memory_cap):
    code = "def f(): pass\n#".ljust(LIMITS.max_code_bytes, "x")
    with memory_cap(50):
        assert api.save(code).status == 201
        assert api.save(code + "x").refusal == (413, "too_large")


def test_a_session(api, memory_cap):
    name = api.tool("def f(size: int, context: Context): context.session['k'] = 'x' * size")
    room = LIMITS.max_session_bytes - len('{"k":""}')
    with memory_cap(50):
        assert api.call(name, {"size": room}, session_id="s").status == 200
        assert api.call(name, {"size": room + 1}, session_id="s").refusal == (424, "resource_limit")


def test_a_workers_memory(api, memory_cap):
    name = api.tool("def f(size: int): return len('x' * size)")
    limit = LIMITS.worker_memory_mb * MIB
    with memory_cap(50):
        assert api.call(name, {"size": limit // 2}).status == 200  # Python itself takes a part.
        assert api.call(name, {"size": limit}).refusal == (424, "resource_limit")


def test_an_http_reply(api, upstream, memory_cap):
    name = http_tool(api, upstream, pick="0")
    largest = b"[1]".ljust(LIMITS.max_upstream_bytes)
    upstream.answers(reply(body=largest), reply(body=largest + b" "))
    with memory_cap(100):
        assert api.call(name).result == 1
        assert api.call(name).refusal == (424, "resource_limit")


def test_a_batch_does_not_hold_the_replies_that_were_too_large(api, upstream, memory_cap):
    upstream.answers(reply(body=b" " * (LIMITS.max_upstream_bytes + 1)))
    calls = [{"tool": http_tool(api, upstream)}] * 12
    with memory_cap(100):
        assert codes_in(api.post("batch", {"calls": calls, "sequential": True})) == ["resource_limit"] * 12


def test_the_total_of_a_requests_results(api, memory_cap):
    name = api.tool(TEXT, **PATIENT)
    fitting = LIMITS.max_total_result_bytes // LIMITS.max_result_bytes
    largest = {"tool": name, "arguments": {"size": LIMITS.max_result_bytes - QUOTES}}
    smallest = {"tool": name, "arguments": {"size": 0}}
    with memory_cap(200):
        answer = api.post("batch", {"calls": [largest] * fitting + [smallest] * 2, "sequential": True})
    assert codes_in(answer) == ["ok"] * fitting + ["resource_limit", "too_large"]


def test_the_largest_batch_of_the_largest_results(api, memory_cap):
    largest = {"tool": api.tool(TEXT, **PATIENT), "arguments": {"size": LIMITS.max_result_bytes - QUOTES}}
    with memory_cap(600):
        codes = codes_in(api.post("batch", {"calls": [largest] * LIMITS.max_batch_calls}))
        too_many = api.post("batch", {"calls": [largest] * (LIMITS.max_batch_calls + 1)})
    assert codes.count("ok") == LIMITS.max_total_result_bytes // LIMITS.max_result_bytes
    assert too_many.refusal == (413, "too_large")


def test_what_references_expand_to(api, memory_cap):
    length = api.tool("def f(text: str): return len(text)")
    first = {"tool": api.tool(TEXT, **PATIENT), "arguments": {"size": LIMITS.max_result_bytes - QUOTES}}
    once = {"tool": length, "arguments": {"text": "{{steps.0.result}}"}}
    past_the_limit = {"tool": length, "arguments": {"text": "{{steps.0.result}}{{steps.1.result}}"}}
    with memory_cap(50):
        answer = api.post("batch", {"calls": [first, *[once] * 14, past_the_limit], "sequential": True})
    assert codes_in(answer) == ["ok"] * 15 + ["too_large"]


def test_the_exchanges_of_a_write(api, upstream, memory_cap):
    upstream.answers(reply(body=b"x" * LIMITS.max_result_bytes))
    connection = api.connection("http", upstream.url)
    code = f"def f(context: Context):\n    for _ in range(14): context.http('{connection}', 'POST', '/')"
    name = api.define("python", {"code": code, "connections": [connection]}, **PATIENT)["name"]
    with memory_cap(50):
        assert api.call(name).status == 200


def test_the_depth_and_number_of_nested_calls(api, memory_cap):
    def calling(tool, body):
        code = f"def f(count: int, context: Context):\n    {body}"
        return api.define("python", {"code": code, "tools": [tool]}, **PATIENT).expect(201)["name"]

    wide = calling("add", "for _ in range(count): context.call('add', {'a': 1, 'b': 1})")
    deep = api.tool("def f(count: int): pass")
    recursive = (
        f"def f(count: int, context: Context): count and context.call('{deep}', {{'count': count - 1}})"
    )
    api.define("python", {"code": recursive, "tools": [deep]}, deep, **PATIENT).expect(200)
    with memory_cap(50):
        for name, limit in [(wide, LIMITS.max_nested_calls), (deep, LIMITS.max_call_depth)]:
            assert api.call(name, {"count": limit}).status == 200
            assert api.call(name, {"count": limit + 1}).refusal == (424, "resource_limit")


def query_on(api, url):
    connection = api.connection("sql", url)
    name = api.define("sql", {"connection": connection, "query_from": "query"})["name"]
    return lambda query: api.call(name, {"query": query})


def test_a_sqlite_row(api, tmp_path, memory_cap):
    sqlite3.connect(tmp_path / "empty.db").close()
    run = query_on(api, f"sqlite:///{tmp_path}/empty.db")

    def row_of(count, size):
        return run(f"SELECT {', '.join([f'zeroblob({size})'] * count)}")

    with memory_cap(50):
        assert run(f"SELECT length(zeroblob({LIMITS.max_upstream_bytes}))").status == 200
        assert run(f"SELECT length(zeroblob({LIMITS.max_upstream_bytes + 1}))").status == 424
        assert row_of(20, 15_000_000).refusal == (424, "resource_limit")
    with memory_cap(350):  # This is the largest row that SQLite loads.
        assert row_of(8, LIMITS.max_upstream_bytes).refusal == (424, "resource_limit")


def test_postgresql_rows(api, postgres, memory_cap):
    run = query_on(api, postgres.new_database())
    with memory_cap(100):
        assert run("SELECT repeat('x', 4000000)").status == 200
        wide = f"SELECT {', '.join(['text'] * 20)} FROM repeat('x', 5000000) AS text"
        assert run(wide).refusal == (424, "resource_limit")
        many = "SELECT repeat('x', 2000000) FROM generate_series(1, 60)"
        assert run(many).refusal == (424, "resource_limit")


def test_an_openapi_document():
    document = b'{"openapi": "3.1.0", "paths": {"/": {}}}'.ljust(MAX_DOCUMENT_BYTES)
    assert read_document(document, "api.json")["paths"] == {"/": {}}
    with pytest.raises(Failure, match="larger than 32 MiB"):
        read_document(document + b" ", "api.json")
