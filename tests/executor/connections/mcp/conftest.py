import pytest

from executor.core.config import config
from tests.mcp_servers import SdkServer, write_servers_file


@pytest.fixture(params=["2026", "2025"])
def remote(request):
    """An MCP server with the tool `add`, once in each era."""
    with SdkServer(legacy=request.param == "2025") as server:
        server.add("add")
        yield server


@pytest.fixture
def modern():
    with SdkServer() as server:
        server.add("add")
        yield server


@pytest.fixture
def operator(tmp_path, monkeypatch):
    """Writes the operator's file for the in-process server, whose stdio servers then stop soon after their last call."""

    def write(**servers):
        monkeypatch.setitem(vars(config), "mcp_servers", write_servers_file(tmp_path, servers))

    monkeypatch.setitem(vars(config), "mcp_idle_seconds", 2)
    return write
