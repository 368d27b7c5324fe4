import pytest

from admin_ui.views import oauth_grants
from administration.actions import oauth_grants as actions
from executor.limits.rate_limits import Rate
from gateway.oauth import views
from tests.browsing import PageClient
from tests.oauth_client import OAuthClient
from tests.servers import PASSWORD


@pytest.fixture(autouse=True)
def _high_rate_limits(monkeypatch):
    """All tests come from one address, and most from one person."""
    monkeypatch.setattr(oauth_grants, "CONSENT_REQUESTS", Rate(10_000, "second"))
    monkeypatch.setattr(views, "REGISTRATIONS", Rate(10_000, "second"))


@pytest.fixture(autouse=True)
def _refreshes_without_waiting(monkeypatch):
    """The tests on real servers keep the wait."""
    monkeypatch.setattr(actions, "REFRESH_WAIT_SECONDS", 0)


@pytest.fixture(scope="module")
def team(in_process_server):
    return in_process_server.admin.role()


@pytest.fixture(scope="module")
def tool(in_process_server, team):
    return in_process_server.admin.tool("def f(n: int = 1): return n + 1", roles=[team])


@pytest.fixture(scope="module")
def person(in_process_server, team):
    """Someone with no permission, who is signed in."""
    return PageClient(in_process_server, in_process_server.admin.caller(team, password=PASSWORD).name)


@pytest.fixture
def client(person):
    return OAuthClient(person)
