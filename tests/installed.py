"""Tests a Toolcrib that was installed away from the checkout. `make test-installed` runs this."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.browsing import fill, sign_in, submit
from tests.client_project import check_types, run_in_project
from tests.servers import ROOT, find_program


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def from_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("toolcrib-*.whl"))


def from_git(folder):
    """Commits the checkout to a new repository, so that uncommitted changes are tested too."""
    run(find_program("git"), "init", "--bare", folder)
    git = [
        "git",
        f"--git-dir={folder}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    ]
    run(*git, "add", "--all")
    run(*git, "commit", "--message", "Everything")
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_toolcrib_publishes_calls_and_records_a_tool(source, new_site, own_redis, page):
    venv = new_site.folder / "venv"
    run(sys.executable, "-m", "venv", venv)
    run(
        venv / "bin/pip",
        "install",
        "--no-compile",
        "--constraint",
        ROOT / "requirements.txt",
        source(new_site.folder / "source"),
    )
    new_site.launcher = [venv / "bin/toolcrib"]
    new_site.variables = {"PYTHONPATH": ""}
    new_site.settings["broker_url"] = own_redis.url
    server = new_site.serve()
    missing = []
    page.on("response", lambda response: response.status == 404 and missing.append(response.url))

    sign_in(page, server)
    page.goto(f"{server.url}/new-tool")
    fill(page, Name="double", Code="def double(n: int) -> int:\n    return 2 * n")
    submit(page, "Publish")
    answer = server.admin.call("double", {"n": 21})
    page.goto(f"{server.url}/calls/{answer['call_id']}")
    expect(page.locator("main")).to_contain_text("42")
    page.goto(f"{server.url}/api/docs")
    expect(page.get_by_text("/api/v1/batch")).to_be_visible()
    assert answer.result == 42
    assert missing == []

    project = new_site.folder / "project"
    assert run_in_project(venv / "bin/python", project, server.admin) == "5 7 own own own []\n"
    if source is from_wheel:
        assert check_types(venv / "bin/python", new_site.folder / "typed") == []

    checked = new_site.command("check_tools")
    assert checked.returncode == 0, checked
    assert "get_course" in checked.stdout, checked
    new_site.worker()
    assert server.admin.wait_for_outcome(server.admin.call_async("double", {"n": 2}))["result"] == 4
