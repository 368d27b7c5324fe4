import contextlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright

from tests.collector import collecting_spans
from tests.environments import PackageIndex
from tests.oauth_provider import OAuthProvider
from tests.openid_provider import OpenIdProvider
from tests.provider import Provider
from tests.servers import ROOT, SECRET_KEY, Postgres, Redis, Site, find_program
from tests.upstream import Upstream
from tests.webhooks import making_hooks

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
expect.set_options(timeout=20_000)

# Each of these starts a server or a browser, or lets the test start one.
SLOW_FIXTURES = {
    "server",
    "default_server",
    "new_site",
    "postgres",
    "mariadb",
    "redis",
    "own_redis",
    "browser",
    "oauth_provider",
    "openid_provider",
}

# These take longest, so they start first, and no worker is left to finish one of them alone.
LONGEST_FILES = [
    ROOT / "tests" / name
    for name in (
        "admin_ui/test_forms.py",
        "docs/test_opening_examples.py",
        "executor/pipeline/test_doors.py",
        "admin_ui/test_crawl.py",
        "executor/background/test_long_calls.py",
        "gateway/test_agent.py",
        "gateway/test_providers.py",
        "executor/guards/test_access_changes.py",
        "executor/sandbox/test_packages.py",
        "executor/kinds/test_sql_tools.py",
        "toolcrib/test_faults.py",
        "toolcrib/test_setup.py",
        "toolcrib/test_shutdown_and_overload.py",
    )
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    places = {path: place for place, path in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path, len(places)))
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(scope="session")
def redis():
    server = Redis()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def oauth_provider():
    server = OAuthProvider()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def openid_provider():
    server = OpenIdProvider()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def sso_server(tmp_path_factory, openid_provider):
    """A real server on SQLite whose people sign in at `openid_provider`. Files share it."""
    site = Site(tmp_path_factory.mktemp("sso"), **openid_provider.settings())
    yield site.serve()
    site.stop()


@contextlib.contextmanager
def restoring_tools(server):
    """Afterwards the server has the tools that it had before, so that the next file does not see this one's."""
    tools = server.admin.get("export")["tools"]
    names = ", ".join(f"'{tool['name']}'" for tool in tools)
    yield server
    # Archiving a tool through the API takes 50 ms, and each open approval would slow later changes down.
    server.sql(
        "UPDATE registry_tool SET archived_at = CURRENT_TIMESTAMP "
        f"WHERE archived_at IS NULL AND name NOT IN ({names})"
    )
    server.sql("UPDATE registry_approval SET expires_at = created_at")
    server.admin.post("apply", {"tools": tools, "webhooks": []}, prune="true").expect(200)


@pytest.fixture(scope="session")
def _in_process_server(django_db_blocker):
    # Django has to be set up before this import, and pytest-django does that after it has read this file.
    from tests.in_process import serve_in_process

    # The product commits on connections of its own, so no test can be wrapped in a transaction.
    with django_db_blocker.unblock(), contextlib.ExitStack() as stack:
        # Django refuses to query on a thread with a running event loop, which `browser` gives this one.
        with ThreadPoolExecutor(1) as thread:
            server = thread.submit(stack.enter_context, serve_in_process()).result()
        yield server


@pytest.fixture(scope="module")
def in_process_server(_in_process_server):
    """The application inside the test process. It sees whatever a test changes with `monkeypatch`."""
    with restoring_tools(_in_process_server) as server:
        yield server


@pytest.fixture(scope="session")
def _default_server(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("default"))
    yield site.serve()
    site.stop()


@pytest.fixture(scope="module")
def default_server(_default_server):
    """A real server on SQLite, with no settings. Files share it, so a test must not stop or break it."""
    _default_server.skip_log_so_far()
    with restoring_tools(_default_server) as server:
        yield server


@pytest.fixture(scope="session")
def _production_server(tmp_path_factory, postgres, redis):
    site = Site(
        tmp_path_factory.mktemp("production"), database_url=postgres.migrated_database(), redis_url=redis.url
    )
    yield site.serve()
    site.stop()


@pytest.fixture(scope="module")
def production_server(_production_server):
    """A real server on PostgreSQL and Redis, shared as `default_server` is."""
    _production_server.skip_log_so_far()
    with restoring_tools(_production_server) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres+redis", marks=pytest.mark.slow)])
def storage(request):
    return request.param


@pytest.fixture
def server(request, storage):
    """A real server, once on each storage."""
    return request.getfixturevalue("default_server" if storage == "sqlite" else "production_server")


@pytest.fixture
def other_server(server):
    """A second server process on the same installation."""
    site = server.site
    return site.servers[1] if len(site.servers) > 1 else site.serve()


@pytest.fixture
def admin(request, storage):
    """An admin's client, once on each storage. On SQLite it is in-process, unless the test uses `server`."""
    if storage == "sqlite" and "server" not in request.fixturenames:
        return request.getfixturevalue("in_process_server").admin
    return request.getfixturevalue("server").admin


@pytest.fixture
def api(request):
    """An admin's client, on SQLite alone. It is in-process, unless the test uses `default_server`."""
    name = "default_server" if "default_server" in request.fixturenames else "in_process_server"
    return request.getfixturevalue(name).admin


@pytest.fixture
def hooks():
    """Name it after the server's fixture, so that the webhooks are deleted while that still runs."""
    with making_hooks() as make:
        yield make


@pytest.fixture
def upstream():
    with Upstream() as service:
        yield service


@pytest.fixture
def index(monkeypatch):
    """An empty package index, which the in-process server and servers that start later build from."""
    with PackageIndex() as served:
        monkeypatch.setenv("UV_DEFAULT_INDEX", served.url)
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        yield served


@pytest.fixture
def provider():
    with Provider() as service:
        yield service
    assert not service.complaints


@pytest.fixture
def new_site(tmp_path):
    """An installation on SQLite for one test, with nothing started yet."""
    site = Site(tmp_path)
    yield site
    site.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def own_site(request, new_site):
    """An installation for one test, once on each database."""
    if request.param == "postgres":
        postgres = request.getfixturevalue("postgres")
        url = postgres.migrated_database() if new_site.starts_migrated else postgres.new_database()
        new_site.settings["database_url"] = url
    return new_site


@pytest.fixture
def spans(new_site):
    """The spans that the servers of `new_site` have exported."""
    with collecting_spans(new_site) as received:
        yield received


@pytest.fixture
def own_redis():
    """A Redis for one test, which may stop it."""
    server = Redis()
    yield server
    server.stop()


@pytest.fixture
def cluster(own_redis, postgres, new_site):
    """An installation for several servers and workers, with nothing started yet."""
    new_site.settings |= {"database_url": postgres.migrated_database(), "secret_key": SECRET_KEY}
    new_site.settings |= {"redis_url": own_redis.url, "broker_url": own_redis.url}
    return new_site


@pytest.fixture(scope="module")
def browser():
    """Starts Chromium for one file only: Playwright keeps an event loop running, which asyncio.run refuses."""
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    # The headless shell is Chromium without its windows, and takes far less time to open a page.
    program = shutil.which("chromium-headless-shell") or find_program("chromium")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=quiet)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """Fails the test on any script error, policy violation or request that leaves loopback."""
    context = browser.new_context(viewport={"width": 1360, "height": 860}, timezone_id="Asia/Tokyo")
    page = context.new_page()
    faults = []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda m: m.type == "error" and "status of 4" not in m.text and faults.append(m.text))
    page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(r.url))
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    context.close()
    assert not faults
