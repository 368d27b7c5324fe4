"""A throwaway installation to measure."""

import contextlib
import os
import subprocess
import sys
import tempfile
from typing import Any

import httpx2

from benchmarks.load import Target, serving

TOOLCRIB = [sys.executable, "-c", "from toolcrib.cli import main; main()"]
SERVE = [*TOOLCRIB, "serve", "--workers", "2", "--no-examples"]
BARE = [sys.executable, "-m", "benchmarks.bare_mcp"]
UVICORN = [sys.executable, "-m", "uvicorn", "--loop", "uvloop", "--http", "httptools", "--log-level", "error"]
PASSWORD = "benchmarking"
ARGUMENTS = {"a": 2, "b": 3}
POLICY = {"roles": ["bench"], "rate_limit": "100000000/hour"}
ADD = {"kind": "python", "spec": {"code": "def add(a: int, b: int) -> int:\n    return a + b"}}


def variant_of_add(number: int) -> dict[str, Any]:
    """Returns a tool that adds like the others but has different code, so that it is compiled separately."""
    code = f"def add(a: int, b: int) -> int:\n    return a + b + {number} * 0"
    return {"kind": "python", "spec": {"code": code}}


class Site:
    """Two server processes, an admin, and an app with the role `bench`."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        # /tmp may be in memory, and the audit log's commits must reach a real disk.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="toolcrib-bench-", dir="/var/tmp"))
        self.environment = os.environ | {
            "TOOLCRIB_DATA_DIR": folder,
            "TOOLCRIB_ADMIN_PASSWORD": PASSWORD,
        }
        admin = self.key("admin", "--admin")
        self.app_headers = self.key("app", "--role", "bench")
        self.stack = stack
        self.server = stack.enter_context(serving(SERVE, self.environment))
        self.url = self.server.url
        self.api = stack.enter_context(
            httpx2.Client(base_url=f"{self.url}/api/v1", headers=admin, trust_env=False, timeout=600)
        )

    def command(self, *arguments: str) -> str:
        return subprocess.check_output([*TOOLCRIB, *arguments], env=self.environment, text=True).strip()

    def key(self, *arguments: str) -> dict[str, str]:
        """Creates an API key, and returns the header that carries it."""
        return {"Authorization": f"Bearer {self.command('key', 'create', *arguments)}"}

    def put(self, path: str, document: dict[str, Any]) -> None:
        self.api.put(path, json=document).raise_for_status()

    def rest(self, name: str, tool: str) -> Target:
        """Returns a target that calls a tool over REST as the app."""
        address = f"{self.url}/api/v1/tools/{tool}/invoke"
        return Target(name, address, {"arguments": ARGUMENTS}, '"result":5,', self.app_headers)

    def add_http_tool(self, name: str, path: str) -> None:
        upstream = self.stack.enter_context(serving([*UVICORN, "benchmarks.trivial_upstream:application"]))
        self.put(f"/connections/{name}", {"kind": "http", "url": upstream.url, "allow_private": True})
        spec = {"connection": name, "path": path}
        self.put(f"/tools/{name}", {"kind": "http", "description": "Ask upstream.", "spec": spec} | POLICY)

    def seed(self, what: str, count: int) -> None:
        environment = self.environment | {"DJANGO_SETTINGS_MODULE": "toolcrib.settings"}
        subprocess.check_call([sys.executable, "-m", "benchmarks.seed", what, str(count)], env=environment)
