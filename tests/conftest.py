import os

import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright

from tests.provider import Provider
from tests.servers import SECRET_KEY, Postgres, Redis, Site, program
from tests.upstream import Upstream

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
expect.set_options(timeout=20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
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


@pytest.fixture(scope="module")
def default_server(tmp_path_factory):
    """New for each file, so that no test depends on which files ran before it."""
    site = Site(tmp_path_factory.mktemp("default"))
    yield site.serve()
    site.stop()


@pytest.fixture(scope="module")
def production_server(tmp_path_factory, postgres, redis):
    site = Site(
        tmp_path_factory.mktemp("production"), database_url=postgres.new_database(), redis_url=redis.url
    )
    yield site.serve()
    site.stop()


@pytest.fixture(params=["default_server", "production_server"], ids=["sqlite", "postgres+redis"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def other_server(server):
    """A second server process on the same installation."""
    site = server.site
    return site.servers[1] if len(site.servers) > 1 else site.serve()


@pytest.fixture
def admin(server):
    """An admin, once on each set-up."""
    return server.admin


@pytest.fixture
def api(default_server):
    """An admin on the default set-up alone, for what does not depend on storage."""
    return default_server.admin


@pytest.fixture
def upstream():
    with Upstream() as service:
        yield service


@pytest.fixture
def provider():
    with Provider() as service:
        yield service
    assert not service.complaints


@pytest.fixture
def new_site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def own_site(request, new_site):
    """An installation for one test, once on each database."""
    if request.param == "postgres":
        new_site.settings["database_url"] = request.getfixturevalue("postgres").new_database()
    return new_site


@pytest.fixture
def own_redis():
    server = Redis()
    yield server
    server.stop()


@pytest.fixture
def cluster(own_redis, postgres, new_site):
    """An installation for several servers and workers, with nothing started yet."""
    new_site.settings |= {"database_url": postgres.new_database(), "secret_key": SECRET_KEY}
    new_site.settings |= {"redis_url": own_redis.url, "broker_url": own_redis.url}
    return new_site


@pytest.fixture(scope="module")
def browser():
    """Not for the whole run, because Playwright keeps an event loop running, and asyncio.run refuses that."""
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """Fails the test on any script error, policy violation or request that leaves loopback."""
    context = browser.new_context(viewport={"width": 1360, "height": 860}, timezone_id="Asia/Tokyo")
    page, faults = context.new_page(), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda m: m.type == "error" and "status of 4" not in m.text and faults.append(m.text))
    page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(r.url))
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    context.close()
    assert not faults
