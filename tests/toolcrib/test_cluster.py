"""Several servers and a Celery worker, on one PostgreSQL and one Redis."""

import re
import shutil
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.client import in_parallel
from tests.servers import PASSWORD, ROOT, SECRET_KEY, find_program, free_port, is_listening
from tests.upstream import reply_when_set
from tests.waiting import wait_for


def test_two_servers_and_a_worker_behave_as_one(cluster, postgres, upstream):
    cluster.settings["database_url"] = postgres.new_database()  # All three find it empty.
    commands = enumerate(("serve", "serve", "worker"))
    started = [cluster.start(command, data_dir=cluster.folder / f"machine-{n}") for n, command in commands]
    first, second, worker = [each.wait_until_ready() for each in started]
    assert (first.log + second.log).count("API key:") == 1
    assert cluster.sql("SELECT count(*) FROM django_migrations GROUP BY app, name HAVING count(*) > 1") == []
    servers = [first, second]
    admin = first.admin

    for number in range(4):
        servers[number % 2].admin.tool(f"def f(): return {number}", "edited", cache={"ttl_seconds": 60})
        assert admin.wait_for_outcome(second.admin.call_async("edited"))["result"] == number
        assert [(a.result, a["cached"]) for a in (each.admin.call("edited") for each in servers)] == [
            (number, True)
        ] * 2

    limited = admin.tool("def f(): return 1", rate_limit="20/hour")
    assert [a.status for a in in_parallel(60, lambda n: servers[n % 2].admin.call(limited))].count(200) == 20

    guarded, plain = admin.payment_tool(upstream, requires_approval=True), admin.payment_tool(upstream)
    user = admin.user_of(guarded, plain)
    second.admin.approve(user.call(guarded, {"cents": 1}))
    for name, headers in ((guarded, {}), (plain, {"Idempotency-Key": "k"})):
        answers = in_parallel(
            20, lambda n, tool=name, key=headers: user.at(servers[n % 2]).call_async(tool, {"cents": 1}, key)
        )
        [accepted] = [answer for answer in answers if answer.status == 202]
        assert user.at(second).wait_for_outcome(accepted)["outcome"] == "ok"
    assert len(upstream.requests) == 2
    wait_for(lambda: accepted["call_id"] in worker.log, "the worker's log")
    assert f'outcome="ok",tool="{plain}"}} 1.0' in worker.admin.get("/metrics").text

    admin.delete(f"callers/{user.name}").expect(204)
    assert user.at(second).call(plain).status == 401
    cluster.stop()
    assert cluster.command("audit", "verify").returncode == 0
    assert [(each.process.returncode, "Traceback" in each.log) for each in started] == [(0, False)] * 3


def test_hundreds_of_calls_share_a_few_database_connections(cluster, upstream):
    gate = threading.Event()
    upstream.answers(reply_when_set(gate))
    admin = cluster.serve().admin
    pay = admin.payment_tool(upstream, rate_limit="1000/hour", quota="1000/day")
    with ThreadPoolExecutor(250) as threads:
        calls = [
            threads.submit(admin.call, pay, {"cents": 1}, {"Idempotency-Key": str(n)}) for n in range(250)
        ]
        wait_for(lambda: len(upstream.requests) == 250, "all to be in flight")
        [(connections,)] = cluster.sql(
            "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
        )
        assert connections <= 13
        assert admin.get("roles").status == 200
        gate.set()
    assert {call.result().status for call in calls} == {200}


def test_the_deployment_check_is_clean(new_site):
    settings = {"public_url": "https://tools.example.com", "secret_key": SECRET_KEY}
    checked = new_site.command("check", "--deploy", "--fail-level", "WARNING", **settings)
    assert "no issues (0 silenced)" in checked.stdout, checked.stderr


@pytest.fixture
def proxied(cluster, tmp_path):
    """Two servers behind the nginx configuration that is shipped, and a client with an address of its own."""
    port = free_port()
    nginx = find_program("nginx", "/usr/sbin")
    cluster.settings |= {"public_url": f"https://localhost:{port}", "trusted_proxies": "127.0.0.1"}
    text = (ROOT / "deploy/nginx.conf").read_text().replace("listen 443", f"listen 127.0.0.1:{port}")
    text = re.sub(r":800\d;", lambda _: f":{cluster.serve().port};", text).replace(
        "/etc/ssl/toolcrib", str(tmp_path)
    )
    folders = "".join(
        f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders}\n{text} }}"
    )
    signing = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out certificate.pem"
    subprocess.run([find_program("openssl"), *signing.split()], cwd=tmp_path, check=True, capture_output=True)
    trusting = ssl.create_default_context(cafile=tmp_path / "certificate.pem")
    transport = httpx2.HTTPTransport(verify=trusting, local_address="127.0.0.9")
    with (
        subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy,
        httpx2.Client(base_url=cluster.settings["public_url"], transport=transport, timeout=60) as client,
    ):
        try:
            wait_for(lambda: is_listening(port), "nginx")
            yield client
        finally:
            proxy.terminate()


def test_behind_a_tls_proxy(cluster, proxied):
    first = cluster.servers[0]
    public = cluster.settings["public_url"]
    page = proxied.get("/sign-in")
    assert "max-age=" in page.headers["Strict-Transport-Security"]
    form = {
        "username": "admin",
        "password": PASSWORD,
        "csrfmiddlewaretoken": proxied.cookies["toolcrib_csrf"],
    }
    signed_in = proxied.post("/sign-in", data=form, headers={"Origin": public})
    assert [cookie.secure for cookie in signed_in.cookies.jar] == [True, True]
    assert [proxied.get("/tools").status_code for _ in range(2)] == [200, 200]
    assert first.admin.get("/tools").headers["Location"] == f"{public}/tools"
    key = {"Authorization": f"Bearer {first.admin.key}"}
    assert proxied.get("/api/v1/tools?limit=1", headers=key).json()["next"].startswith(public)

    name = first.admin.tool("def f(): return 1", requires_auth=False, rate_limit="3/hour")
    invoke = f"/api/v1/tools/{name}/invoke"
    forged_headers = [{"X-Forwarded-For": f"127.0.0.{20 + n}"} for n in range(4)]
    assert [proxied.post(invoke, headers=forged).status_code for forged in forged_headers] == [
        200,
        200,
        200,
        429,
    ]
    assert {record["caller"] for record in first.admin.rows("calls", tool=name)} == {"anonymous:127.0.0.9"}
    first.stop()
    assert [proxied.post(invoke, headers=key).status_code for _ in range(2)] == [200, 200]


def test_a_backup_of_a_running_server_can_be_restored(own_site, postgres):
    server = own_site.serve()
    answer = server.admin.call("add", {"a": 1, "b": 2})
    restored = own_site.folder / "restored"
    restored.mkdir()
    for name in ("secret-key", "courses.sqlite3"):
        shutil.copy(own_site.data / name, restored)
    if url := own_site.settings.get("database_url"):
        own_site.settings["database_url"] = postgres.new_database()
        dump = subprocess.check_output([postgres.bin / "pg_dump", "--format=custom", url])
        restore = [postgres.bin / "pg_restore", "--no-owner", "--dbname", own_site.settings["database_url"]]
        subprocess.run(restore, input=dump, check=True)
    else:
        own_site.sql(f"VACUUM INTO '{restored}/toolcrib.sqlite3'")
    own_site.settings["data_dir"] = restored
    admin = own_site.serve().admin
    assert admin.record(answer)["result"] == 3
    assert admin.call("get_course", {"id": "PY-101"}).status == 200
    assert own_site.command("audit", "verify").returncode == 0
