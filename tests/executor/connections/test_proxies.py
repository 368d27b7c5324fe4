"""Connections that go through a proxy, or trust a private certificate authority."""

import json
import re
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from administration.import_export.files import bundle_of
from executor.connections import addresses, proxies
from executor.connections.credentials import hide_url_secrets
from tests.browsing import PageClient
from tests.client import unique
from tests.proxy import Authority, Proxy
from tests.upstream import Upstream, hang_up, reply, trickle

KEY = {"secret_headers": {"X-Key": "s3cr3t-key"}}


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def other_authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("other-ca"))


@pytest.fixture
def secure(authority):
    with Upstream(tls=authority.server_context()) as service:
        yield service


@pytest.fixture
def proxy():
    with Proxy("ada:hunter2@/x") as service:
        service.with_password = service.url.replace("//", "//ada:hunter2@%2Fx@")
        yield service


@pytest.fixture
def dns(monkeypatch):
    """The addresses of names under .test, which no real resolver is asked for."""
    records = {}
    real = socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        if not host.endswith(".test"):
            return real(host, *arguments, **options)
        if host not in records:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [answer for address in records[host] for answer in real(address, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return records


def tool_on(api, connection, method="GET", **fields):
    spec = {"connection": connection, "method": method, "path": "/items"}
    return api.define("http", spec, **fields).expect(201)["name"]


def test_a_private_ca_is_trusted_only_by_its_connection(api, secure, authority, other_authority):
    bundle = f"# Größe\n{other_authority.certificate}{authority.certificate}"
    assert api.call(tool_on(api, api.connection("http", secure.url, ca_certificate=bundle))).result == {
        "ok": 1
    }
    assert (
        "Set its ca_certificate"
        in api.call(tool_on(api, api.connection("http", secure.url))).error["message"]
    )
    wrong = api.connection("http", secure.url, ca_certificate=other_authority.certificate)
    assert "not trusted" in api.call(tool_on(api, wrong)).error["message"]


@pytest.mark.parametrize(
    ("options", "flaw"), [({"days": 0}, "has expired"), ({"names": "DNS:a.test"}, "mismatch")]
)
def test_the_error_names_the_flaw_of_a_certificate(api, authority, proxy, options, flaw):
    with Upstream(tls=authority.server_context(**options)) as service:
        fields = {"ca_certificate": authority.certificate, "proxy": proxy.with_password}
        connection = api.connection("http", service.url, **fields)
        assert flaw in api.post(f"connections/{connection}/test")["message"]
        assert not service.requests


def test_https_is_tunnelled_to_a_name_that_only_the_proxy_knows(api, secure, authority, proxy, dns):
    fields = {"proxy": proxy.with_password, "ca_certificate": authority.certificate, **KEY}
    name = tool_on(api, api.connection("http", f"https://api.test:{secure.server_port}", **fields))
    assert [api.call(name).result for _ in range(2)] == [{"ok": 1}] * 2
    [tunnel] = proxy.requests
    assert tunnel.target == f"api.test:{secure.server_port}"
    assert "X-Key" not in tunnel.headers
    assert secure.requests[0].headers["X-Key"] == "s3cr3t-key"
    assert "Proxy-Authorization" not in secure.requests[0].headers


def test_plain_http_is_forwarded(api, upstream, proxy):
    upstream.answers(reply(307, Location="/new", Connection="close"), reply(body=1, Connection="close"))
    name = tool_on(api, api.connection("http", upstream.url, proxy=proxy.with_password), "POST")
    assert api.call(name, {"a": 1}).result == 1
    assert [request.target for request in proxy.requests] == [f"{upstream.url}/items", f"{upstream.url}/new"]
    assert upstream.requests[1].body == '{"a":1}'


def test_a_model_is_reached_through_a_proxy(api, proxy, authority):
    message = {"role": "assistant", "content": "Hello."}
    with Upstream(tls=authority.server_context()) as model:
        model.answers(reply(body={"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}))
        fields = {
            "proxy": proxy.with_password,
            "ca_certificate": authority.certificate,
            "allow_private": True,
        }
        connection = api.connection("llm", model.url, provider="openai-chat", model="m", **fields)
        assert api.post("agent/runs", {"connection": connection, "input": "Hi."})["answer"] == "Hello."
    assert proxy.requests[0].method == "CONNECT"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_wrong_password_is_blamed_on_the_proxy(api, upstream, proxy, scheme):
    connection = api.connection("http", upstream.url.replace("http", scheme), proxy=proxy.url)
    assert "Check the user and password in proxy" in api.call(tool_on(api, connection)).error["message"]
    assert not api.post(f"connections/{connection}/test")["ok"]


@pytest.mark.parametrize(
    ("answer", "code", "retry"),
    [
        (reply(403), "upstream_error", False),
        (reply(502), "unavailable", True),
        (hang_up, "unavailable", True),
        (trickle, "unavailable", True),
    ],
)
def test_a_write_that_gets_no_tunnel_has_not_happened(api, secure, proxy, answer, code, retry):
    proxy.answers(answer)
    name = tool_on(api, api.connection("http", secure.url, proxy=proxy.url), "POST", timeout_seconds=1)
    error = api.call(name).error
    assert error["code"] == code
    assert error["retry"] == retry
    assert "may have happened" not in error["message"]


def test_a_refusal_counts_though_the_proxy_hangs_up_in_its_body(api, upstream, proxy):
    proxy.answers(reply(407, b"Who", Content_Length=100, Connection="close"))
    name = tool_on(api, api.connection("http", upstream.url, proxy=proxy.url), "POST")
    assert "its proxy answered HTTP 407" in api.call(name).error["message"]


def test_a_private_proxy_needs_allow_private(api, upstream, proxy, dns):
    url = f"http://api.test:{upstream.server_port}"
    connection = api.connection("http", url, proxy=proxy.with_password, allow_private=False)
    assert "through its proxy, it leads to a private" in api.call(tool_on(api, connection)).error["message"]
    assert not proxy.requests


@pytest.mark.parametrize("host", ["api.test", "[::ffff:127.0.0.1]", "[::ffff:7f00:1]"])
def test_a_proxy_is_not_asked_for_an_address_that_is_refused(api, upstream, proxy, dns, monkeypatch, host):
    # The proxy's own spelling of loopback passes for a public address.
    real = addresses.reason_to_refuse
    monkeypatch.setattr(
        addresses, "reason_to_refuse", lambda ip, allow_private: real(ip, allow_private or ip == "127.0.0.1")
    )
    dns["api.test"] = ["127.0.0.1", "::ffff:127.0.0.1"]
    url = f"http://{host}:{upstream.server_port}"
    connection = api.connection("http", url, proxy=proxy.with_password, allow_private=False)
    assert "allow_private" in api.call(tool_on(api, connection)).error["message"]
    assert not proxy.requests


def test_the_password_of_a_proxy_is_a_secret(api, upstream, proxy):
    connection = api.connection("http", upstream.url, proxy=proxy.with_password)
    shown = api.get(f"connections/{connection}").body
    assert shown["proxy"] == proxy.url.replace("//", "//ada:***@")
    api.put(f"connections/{connection}", shown).expect(200)
    proxy.answers(reply(502, lambda request: f"{request.headers} hunter2@/x".encode()))
    failed = api.call(tool_on(api, connection))
    assert proxy.requests[0].headers["Proxy-Authorization"] == proxy.expected
    everything = (
        failed.text + json.dumps(api.record(failed)) + api.get("changes").text + api.get("export").text
    )
    assert "hunter2" not in everything
    assert proxy.expected.removeprefix("Basic ") not in everything


def test_a_new_proxy_or_ca_needs_the_secrets_again(api, upstream, proxy, authority, other_authority):
    def save(connection, **changes):
        return api.put(f"connections/{connection}", api.get(f"connections/{connection}").body | changes)

    direct = api.connection("http", upstream.url, **KEY)
    assert "proxy has changed" in save(direct, proxy=proxy.url).error["message"]
    assert "CA certificate has changed" in save(direct, ca_certificate=authority.certificate).error["message"]
    model = api.connection("llm", upstream.url, provider="anthropic", model="m", api_key="sk-123456")
    assert save(model, proxy=proxy.url).paths == ["api_key"]

    fields = {"proxy": proxy.with_password, "ca_certificate": authority.certificate, **KEY}
    routed = api.connection("http", upstream.url, **fields)
    every_secret = ["secret_headers.X-Key", "proxy.password"]
    assert save(routed, proxy=upstream.url.replace("//", "//ada:***@")).paths == every_secret
    assert (
        save(routed, ca_certificate=authority.certificate + other_authority.certificate).paths == every_secret
    )
    assert save(routed, proxy=proxy.url.replace("//", "//ada:rotated@")).status == 200
    assert (
        save(routed, proxy=None, ca_certificate=None).body.keys()
        == api.get(f"connections/{direct}").body.keys()
    )


def apply(api, connection, **environment):
    return api.post(
        "apply", bundle_of({Path("a.json"): json.dumps({"connections": [connection]}).encode()}, environment)
    )


def exported(api, name):
    return next(entry for entry in api.get("export")["connections"] if entry["name"] == name)


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_proxy_is_applied_from_a_variable_and_exported_with_it(api, upstream, proxy, authority, is_whole):
    written = "${PROXY}" if is_whole else proxy.url.replace("//", "//ada:${PROXY}@")
    entry = {"name": unique("shop"), "kind": "http", "url": upstream.url, "allow_private": True}
    entry |= {"proxy": written, "ca_certificate": authority.certificate}
    assert f"Set the environment variables in {written}" in apply(api, entry).text
    apply(api, entry, PROXY=proxy.with_password if is_whole else "hunter2@/x").expect(200)
    assert exported(api, entry["name"]).items() >= entry.items()
    assert apply(api, exported(api, entry["name"]))["changes"] == []
    assert api.post(f"connections/{entry['name']}/test")["ok"]

    api.put(f"connections/{entry['name']}", entry | {"proxy": "http://bob:typed-in@127.0.0.1:1"}).expect(200)
    assert exported(api, entry["name"])["proxy"].endswith("_PROXY_PASSWORD}@127.0.0.1:1")


def test_the_form_keeps_the_secrets_though_a_browser_rewrites_line_ends(
    default_server, api, secure, proxy, authority
):
    fields = {"proxy": proxy.with_password, "ca_certificate": authority.certificate}
    connection = api.connection("http", secure.url, **fields, **KEY)
    browser = PageClient(default_server, "admin")
    page = browser.get(f"/connections/{connection}").text
    form = dict(re.findall(r'name="(url|proxy|seen)" value="([^"]*)"', page))
    form |= {"secret_headers": "X-Key: ***", "allow_private": "on"}
    form["ca_certificate"] = re.search("(?s)>(-----BEGIN[^<]*)", page)[1].replace("\n", "\r\n")
    assert browser.send_form("POST", f"/connections/{connection}", form).status_code == 302
    assert api.post(f"connections/{connection}/test")["ok"]
    assert len(proxy.requests) == 1
    assert "hunter2" not in page


@pytest.mark.parametrize(
    "fields",
    [
        {"proxy": "127.0.0.1:3128"},
        {"proxy": "socks5://ada:hunter2@127.0.0.1:1080"},
        {"proxy": "http://hunter2@127.0.0.1:3128"},
        {"proxy": "http://ada:12/hunter2@127.0.0.1:3128"},
        {"proxy": "http://127.0.0.1:99999"},
        {"proxy": "***"},
        {"ca_certificate": "/etc/ssl/company.pem"},
        {"ca_certificate": "-----BEGIN CERTIFICATE-----\nhunter2é\n-----END CERTIFICATE-----"},
    ],
)
def test_a_field_that_cannot_work_is_refused_and_not_quoted(api, upstream, fields):
    refused = api.put(f"connections/{unique('bad')}", {"kind": "http", "url": upstream.url, **fields})
    assert refused.paths == list(fields)
    assert "hunter2" not in refused.text


def test_a_private_key_is_not_stored_as_a_certificate(api, upstream, authority):
    both = authority.certificate + (authority.folder / "ca.key").read_text()
    refused = api.put("connections/keyed", {"kind": "http", "url": upstream.url, "ca_certificate": both})
    assert "Holds a private key" in refused.error["message"]


@given(st.text("a:@/?#[]%\n ", max_size=5), st.text("a:@/?#[]%\n ", max_size=5))
def test_the_password_of_any_proxy_that_can_be_saved_is_hidden(before, after):
    url = f"http://{before}:hunter2{after}@127.0.0.1:3128"
    assert proxies.url_problem(url) or "hunter2" not in hide_url_secrets(url)
