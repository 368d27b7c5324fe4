"""A user's project that imports the client. It is tried with the checkout, and with an installed wheel."""

import os
import re
import subprocess
import sys

PROGRAM = """
import asyncio, os, sys

import toolcrib
from toolcrib.client import Attachment, attachments

url, key = sys.argv[1], os.environ["KEY"]
first = toolcrib.Client(url, key).call("add", {"a": 2, "b": 3})
second = asyncio.run(toolcrib.AsyncClient(url, key).call("add", {"a": 3, "b": 4}))
server_packages = {"django", "gateway", "registry", "executor", "administration", "admin_ui"}
loaded = sorted(server_packages & sys.modules.keys())

import executor, gateway, registry

print(first["result"], second["result"], executor.WHOSE, gateway.WHOSE, registry.WHOSE, loaded)
"""

# A type checker must object to exactly the marked lines. It would let them pass if it saw no types.
TYPED_PROGRAM = """
import toolcrib

client = toolcrib.Client("http://127.0.0.1", "key")
client.call("add", {"a": 1}, user_id="ada", dry_run=True)["ok"]
client.call("add", dry_runs=True)  # wrong
toolcrib.AsyncClient("http://127.0.0.1", "key").call("add")["ok"]  # wrong
toolcrib.File(b"", "a.txt").name
toolcrib.File(1)  # wrong
toolcrib.ToolError("code", retry="yes")  # wrong
toolcrib.call("add")  # wrong
toolcrib.Clint  # wrong
"""


def run_in_project(python, folder, api):
    """Runs PROGRAM beside modules that are named like the server's packages, and returns what it prints."""
    (folder / "gateway").mkdir(parents=True)
    for name in ("gateway/__init__.py", "registry.py", "executor.py"):
        (folder / name).write_text("WHOSE = 'own'")
    (folder / "main.py").write_text(PROGRAM)
    environment = os.environ | {"KEY": api.key}
    done = subprocess.run(
        [python, "main.py", api.url], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_types(python, folder):
    """Returns the lines of TYPED_PROGRAM that mypy misjudges, given the packages of that interpreter."""
    folder.mkdir()
    (folder / "main.py").write_text(TYPED_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "main.py"]
    report = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    refused = {int(number) for number in re.findall(r"main\.py:(\d+): error", report)}
    lines = enumerate(TYPED_PROGRAM.split("\n"), 1)
    return [line for number, line in lines if (number in refused) != line.endswith("# wrong")]
