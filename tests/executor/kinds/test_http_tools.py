"""HTTP tools: how a request is built, how a reply is read, and when a call is retried."""

import datetime
import gzip
import ipaddress
import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from executor.connections.addresses import reason_to_refuse
from tests.servers import free_port
from tests.upstream import Upstream, hang_up, reply, trickle
from tests.waiting import wait_for


@pytest.fixture
def define(api, upstream):
    connection = api.connection("http", f"{upstream.url}/v1/", secret_headers={"X-Key": "s3cr3t-key"})
    return lambda spec, **fields: api.define(
        "http", {"connection": connection, "path": "/items"} | spec, **fields
    ).expect(201)["name"]


def test_arguments_go_to_path_query_header_and_body(api, define, upstream):
    api.call(
        define({"path": "/items/{id}/größe"}),
        {"id": "a b/c?d#e%", "q": "x&y=z", "tags": [1, 2], "on": False, "no": None},
    )
    places = {
        "trace": {"in": "header", "name": "X-Trace"},
        "size": {"in": "query", "name": "page[size]"},
        "key": {"in": "header", "name": "x-key"},
    }
    spec = {
        "method": "PUT",
        "path": "/items/{id}",
        "arguments": places,
        "query": {"v": 2},
        "headers": {"Accept-Language": "de"},
    }
    api.call(define(spec), {"id": 7, "trace": "t1", "size": 5, "key": "mine", "title": "倉", "note": None})
    api.call(define({"method": "POST", "body": "form"}), {"a": "x y", "b": [1, 2], "c": {"d": True}})
    api.call(define({"method": "POST", "arguments": {"rows": {"in": "whole_body"}}}), {"rows": [1]})
    get, put, form, whole = upstream.requests
    assert get.path == "/v1/items/a%20b%2Fc%3Fd%23e%25/gr%C3%B6%C3%9Fe"
    assert get.query == [("q", "x&y=z"), ("tags", "1"), ("tags", "2"), ("on", "false")]
    assert put.path == "/v1/items/7"
    assert put.query == [("page[size]", "5"), ("v", "2")]
    assert json.loads(put.body) == {"title": "倉", "note": None}
    assert [put.headers.get_all(name) for name in ("X-Trace", "X-Key", "Accept-Language")] == [
        ["t1"],
        ["s3cr3t-key"],
        ["de"],
    ]
    assert form.body == "a=x+y&b=1&b=2&c%5Bd%5D=true"
    assert whole.body == "[1]"


def test_an_argument_cannot_leave_the_path_or_override_a_fixed_value(api, define, upstream):
    name = define({"path": "/items/{id}", "arguments": {"h": {"in": "header"}}})
    for value in ("..", ".", "", "../admin", "a/../../b", "%2e%2e/x", "%252e%252e", "..\\x", "..;"):
        assert api.call(name, {"id": value}).paths == ["id"], value
    assert api.call(name, {"id": 1, "h": "a\r\nHost: b"}).paths == ["h"]
    assert not upstream.requests

    schema = {"type": "object", "properties": {"who": {"type": "string"}}}
    bound = define(
        {"arguments": {"who": {"name": "customer"}}, "query": {"scope": "public"}},
        parameters=schema,
        bind={"who": "user_id"},
    )
    api.call(bound, {"customer": "bob", "customer[]": "bob", "scope": {"ne": "public"}}, user_id="ada")
    assert sorted(upstream.requests[0].query) == [("customer", "ada"), ("scope", "public")]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(value=st.text() | st.text("./\\%2e@:;?#", max_size=8))
def test_any_path_argument_stays_one_path_segment(api, upstream, value):
    if not hasattr(upstream, "tool"):
        upstream.tool = api.define(
            "http", {"connection": api.connection("http", upstream.url), "path": "/a/{id}/z"}
        )["name"]
    if api.call(upstream.tool, {"id": value}).status != 422:
        first, step, last = upstream.requests.pop().target.split("/")[1:]
        assert first == "a"
        assert last == "z"
        assert step not in ("", ".", "..")


def test_definitions_that_cannot_work(api, upstream):
    connection = api.connection("http", upstream.url)
    for spec in (
        {"path": "items"},
        {"path": "//evil.invalid/"},
        {"path": "/a/../b"},
        {"path": "/a?b=1"},
        {"path": "/{a"},
    ):
        assert api.define("http", {"connection": connection} | spec).paths == ["spec.path"]
    assert api.define("http", {"connection": connection, "path": "/", "headers": {"Host": "x"}}).paths == [
        "spec.headers"
    ]
    assert api.define(
        "http", {"connection": connection, "path": "/{id}"}, parameters={"type": "object"}
    ).paths == ["parameters.required"]
    assert api.define("http", {"connection": "nowhere", "path": "/"}, description="").paths == [
        "description",
        "spec.connection",
    ]


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (reply(204), None),
        (reply(200, b"done", Content_Type="text/plain"), "done"),
        (reply(200, b"42", Content_Type="text/plain"), "42"),
        (reply(200, b"{not json", Content_Type="text/plain"), "{not json"),
        (reply(200, gzip.compress(b"[1,") + gzip.compress(b"2]"), Content_Encoding="gzip"), [1, 2]),
        (
            reply(200, b'\xef\xbb\xbf{"n": NaN, "big": 1152921504606846977}'),
            {"n": "NaN", "big": 1152921504606846977},
        ),
        (reply(200, "größe".encode("latin-1"), Content_Type="text/plain; charset=ISO-8859-1"), "größe"),
        (reply(200, b"\xff", Content_Type="image/png"), "/w=="),
        (reply(200, gzip.compress(b"[1]"), Content_Encoding="gzip"), [1]),
    ],
)
def test_replies(api, define, upstream, answer, result):
    upstream.answers(answer)
    assert api.call(define({})).result == result


@pytest.mark.parametrize(
    ("answer", "code", "retry", "fault", "words"),
    [
        (reply(404, {"detail": "no such item"}), "not_found", False, "caller", "no such item"),
        (reply(422, {"problems": ["qty too low"]}), "upstream_error", False, "caller", "qty too low"),
        (reply(401), "upstream_error", False, "upstream", "credentials"),
        (reply(429), "upstream_error", True, "upstream", "429"),
        (
            reply(502, b"<h1>Bad Gateway</h1>" + b"<p>x</p>" * 9999, Content_Type="text/html"),
            "upstream_error",
            True,
            "upstream",
            "502: Bad Gateway",
        ),
        (reply(200, b'{"a":'), "upstream_error", False, "upstream", "cut off"),
        (
            reply(200, gzip.compress(b"text")[:-9], Content_Encoding="gzip"),
            "upstream_error",
            False,
            "upstream",
            "decompressed",
        ),
        (reply(503), "unavailable", True, "upstream", "503"),
        (hang_up, "unavailable", True, "upstream", "broke off"),
        (reply(200, lambda _: b" " * (17 * 2**20)), "resource_limit", False, "tool", "larger than"),
        (
            reply(200, lambda _: gzip.compress(b" " * (17 * 2**20)), Content_Encoding="gzip"),
            "resource_limit",
            False,
            "tool",
            "larger than",
        ),
    ],
)
def test_upstream_failures_map_to_error_codes(api, define, upstream, answer, code, retry, fault, words):
    upstream.answers(answer)
    failed = api.call(define({}))
    assert failed.refusal == (424, code)
    assert failed.error["retry"] == retry
    assert failed.error["fault"] == fault
    assert words in failed.error["message"]
    assert len(failed.error["message"]) < 700


def test_the_timeout_covers_the_whole_request(api, define, upstream):
    upstream.answers(trickle)
    assert api.call(define({}, timeout_seconds=0.5)).refusal == (424, "timeout")


def test_picking_part_of_the_reply(api, define, upstream):
    upstream.answers(
        reply(body={"data": {"items": [{"id": 1, "blob": "x", "owner": {"name": "a", "age": 2}}]}})
    )
    assert api.call(define({"pick": "data.items", "fields": ["id", "owner.name"]})).result == [
        {"id": 1, "owner": {"name": "a"}}
    ]
    assert api.call(define({"pick": "data.items[0].id"})).result == 1
    assert "no data.rows. There: items" in api.call(define({"pick": "data.rows"})).error["message"]


def test_redirects_stay_on_the_origin(api, define, upstream):
    name = define({})
    upstream.answers(reply(302, Location="/v2/items?a=1"), reply(body=1))
    assert api.call(name).result == 1
    assert upstream.requests[1].target == "/v2/items?a=1"
    assert upstream.requests[1].headers["X-Key"] == "s3cr3t-key"
    with Upstream() as other:
        upstream.answers(reply(307, Location=other.url))
        assert "another origin" in api.call(name).error["message"]
        assert not other.requests
    upstream.answers(reply(302, Location="/again"))
    assert "more than 5" in api.call(name).error["message"]


def test_loopback_needs_allow_private_whatever_it_is_called(api, upstream):
    for host in ("127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"):
        connection = api.connection("http", f"http://{host}:{upstream.server_port}", allow_private=False)
        assert (
            "allow_private"
            in api.call(api.define("http", {"connection": connection, "path": "/"})["name"]).error["message"]
        )
    assert not upstream.requests


def test_which_addresses_are_allowed():
    def verdicts(*addresses):
        return {
            (reason_to_refuse(address, False) is None, reason_to_refuse(address, True) is None)
            for address in addresses
        }

    assert verdicts("93.184.216.34", "2606:4700::1111", "::ffff:8.8.8.8") == {(True, True)}
    assert verdicts(
        "127.0.0.1",
        "10.0.0.1",
        "192.168.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "::",
        "fc00::1",
        "2002:a00:1::",
    ) == {(False, True)}
    never = (
        "169.254.169.254",
        "fe80::1%eth0",
        "::ffff:169.254.169.254",
        "64:ff9b::a9fe:a9fe",
        "fd00:ec2::254",
        "224.0.0.1",
    )
    assert verdicts(*never) == {(False, False)}


def test_tls_is_verified(new_site, tmp_path, monkeypatch, default_server):
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    subject = x509.Name.from_rfc4514_string("CN=test")
    day = datetime.timedelta(1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    file = tmp_path / "tls.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(
        builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem) + private
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    with Upstream(tls=tls) as service:
        trusting = new_site.serve("--no-examples").admin
        names = [
            each.define("http", {"connection": each.connection("http", service.url), "path": "/"})["name"]
            for each in (default_server.admin, trusting)
        ]
        assert "not trusted" in default_server.admin.call(names[0]).error["message"]
        assert [trusting.call(names[1]).result for _ in range(2)] == [{"ok": 1}] * 2


def test_only_successes_are_cached_and_writes_never(api, define, upstream):
    upstream.answers(reply(503), reply(body={"ok": 1}))
    name = define({}, cache={"ttl_seconds": 600})
    assert [api.call(name).body.get("cached") for _ in range(3)] == [None, False, True]
    tickets = define({"method": "POST"})
    assert [api.call(tickets, {"topic": "lamp"}).status for _ in range(2)] == [200, 200]
    assert [request.method for request in upstream.requests] == ["GET", "GET", "POST", "POST"]


def test_a_read_is_retried_and_each_attempt_is_recorded(api, define, upstream):
    name = define({}, retries=2)
    upstream.answers(reply(503), reply(502), reply(body=1), reply(400), reply(500))
    for outcomes in (["unavailable", "upstream_error", "ok"], ["upstream_error"], ["upstream_error"] * 3):
        assert [attempt["outcome"] for attempt in api.record(api.call(name))["attempts"]] == outcomes


def test_retry_after_is_honoured_within_the_deadline(api, define, upstream):
    name = define({}, retries=3, timeout_seconds=10)
    times = []
    upstream.answers(
        reply(429, lambda _: times.append(time.monotonic()), Retry_After=1),
        reply(200, lambda _: times.append(time.monotonic())),
        reply(429, Retry_After=120),
    )
    assert api.call(name).status == 200
    assert times[1] - times[0] >= 1
    assert api.call(name).headers["Retry-After"] == "120"
    assert len(upstream.requests) == 3


@pytest.mark.parametrize(
    ("answer", "code"),
    [(reply(delay=3), "outcome_unknown"), (hang_up, "outcome_unknown"), (reply(502), "upstream_error")],
)
def test_a_write_that_may_have_arrived_is_not_repeated(api, define, upstream, answer, code):
    upstream.answers(answer)
    failed = api.call(define({"method": "POST"}, timeout_seconds=1, retries=2))
    assert failed.refusal == (424, code)
    assert failed.error["retry"] is False
    assert len(upstream.requests) == 1
    assert "may have happened" in failed.error["message"]


def test_a_write_that_was_never_sent_is_retried(api):
    connection = api.connection("http", f"http://127.0.0.1:{(port := free_port())}")
    failed = api.call(
        api.define("http", {"connection": connection, "method": "POST", "path": "/"}, retries=1)["name"]
    )
    assert failed.refusal == (424, "unavailable")
    assert failed.error["retry"] is True
    assert len(api.record(failed)["attempts"]) == 2
    assert str(port) not in failed.error["message"]


def test_identical_calls_to_a_cached_tool_run_it_once(api, define, upstream):
    upstream.answers(reply(body=1, delay=1))
    name = define({}, cache={"ttl_seconds": 600})
    with ThreadPoolExecutor(20) as threads:
        answers = list(threads.map(lambda _: api.call(name), range(20)))
    assert [answer.result for answer in answers] == [1] * 20
    assert len(upstream.requests) == 1
    assert len(api.rows("calls", tool=name)) == 20


def test_a_slow_tool_leaves_threads_for_the_others(new_site, upstream):
    api = new_site.serve(threads=8).admin
    name = api.define("http", {"connection": api.connection("http", upstream.url), "path": "/"})["name"]
    released = []
    upstream.answers(reply(body=lambda _: wait_for(lambda: released, "the release")))
    with ThreadPoolExecutor(20) as threads:
        pending = [threads.submit(api.call, name) for _ in range(20)]
        wait_for(lambda: sum(each.done() for each in pending) == 14, "the refusals")
        assert api.call("add", {"a": 1, "b": 1}).result == 2
        released.append(1)
    assert sorted(each.result().status for each in pending) == [200] * 6 + [503] * 14


def test_a_broken_keep_alive_connection_resends_a_read_once_and_a_write_never(api, define, upstream):
    read, write = define({}), define({}, effect="write")
    for name, sent, status in ((read, 2, 200), (write, 1, 424)):
        api.call(read).expect(200)
        upstream.requests.clear()
        upstream.answers(hang_up, reply(body=1))
        assert api.call(name).status == status
        assert len(upstream.requests) == sent


def test_writes_in_quick_succession_share_a_socket(api, define, upstream):
    write = define({"method": "POST"})
    for _ in range(6):
        api.call(write).expect(200)
    assert len({request.port for request in upstream.requests}) <= 2  # A slow machine may pause once.


def test_a_write_avoids_an_idle_socket_that_the_upstream_may_be_closing(api, define, upstream):
    read, write = define({}), define({"method": "POST"})
    api.call(read).expect(200)
    time.sleep(1.6)
    api.call(read).expect(200)
    [kept] = {request.port for request in upstream.requests}

    upstream.answers(
        lambda handler, request: (hang_up if request.port == kept else reply())(handler, request)
    )
    time.sleep(1.6)
    api.call(write).expect(200)


def test_a_failure_after_a_write_was_accepted_is_not_retryable(api, define, upstream):
    connection = api.connection("http", upstream.url)
    code = f"def f(c: Context): c.http('{connection}', 'POST', '/orders'); c.http('{connection}', 'GET', '/orders')"
    for name, script in [
        (define({"method": "POST"}), [reply(303, Location="/v1/done"), reply(503)]),
        (define({"method": "POST", "pick": "id"}), [reply(201, {})]),
        (api.define("python", {"code": code, "connections": [connection]})["name"], [reply(201), reply(503)]),
    ]:
        upstream.answers(*script)
        error = api.call(name).error
        assert error["retry"] is False
        assert "may have happened" in error["message"]


def test_a_whole_body_argument_cannot_drop_a_bound_field(api, define):
    schema = {"type": "object", "properties": {"who": {}, "rows": {}}}
    name = define(
        {"method": "POST", "arguments": {"rows": {"in": "whole_body"}}},
        parameters=schema,
        bind={"who": "caller"},
    )
    assert api.call(name, {"rows": [{"who": "other"}]}).paths == ["rows"]
