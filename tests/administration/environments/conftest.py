import pytest

from tests.environments import PackageIndex


@pytest.fixture
def index(monkeypatch):
    """An empty package index, which the in-process server and servers that start later build from."""
    with PackageIndex() as served:
        monkeypatch.setenv("UV_DEFAULT_INDEX", served.url)
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        yield served
