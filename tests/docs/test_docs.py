"""The docs name everything that exists, and their examples work."""

import dataclasses
import json
import re
import subprocess
import sys

import pytest

from administration.publishing import documents
from executor.core.config import Config
from executor.core.errors import CODES
from executor.kinds import KINDS
from executor.sandbox.modules import MODULES
from registry.identity import PERMISSIONS
from tests.servers import ROOT
from toolcrib.cli import COMMANDS

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
# Every setting that is a whole number is a limit.
LIMITS = {
    setting.name.upper(): setting.default for setting in dataclasses.fields(Config) if setting.type is int
}


EMAIL_PARTS = {name for name in MODULES if name.startswith("email.")}


def text_of(name):
    return PAGES[ROOT / name]


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(name), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api", CODES),
        ("access", PERMISSIONS),
        (
            "python-tools",
            MODULES - {"__future__", "urllib", "xml", "xml.etree", "xml.parsers", "xml.sax"} - EMAIL_PARTS,
        ),
        ("tools", [*KINDS, *documents.POLICY_FIELDS, *documents.definition_fields()]),
    ],
)
def test_everything_is_listed(page, names):
    assert [name for name in names if f"`{name}`" not in text_of(f"docs/{page}.md")] == []


def test_settings_and_commands():
    text = text_of("docs/settings.md")
    listed = dict(re.findall(r"^\| `TOOLCRIB_(\w+)` \| (.*?) \|", text, re.MULTILINE))
    assert listed.keys() == {setting.name.upper() for setting in dataclasses.fields(Config)} - LIMITS.keys()
    commands = {path.stem for path in (ROOT / "toolcrib/management/commands").glob("[a-z]*.py")}
    assert set(re.findall(r"^\| `toolcrib (\w+)", text, re.MULTILINE)) == COMMANDS.keys()
    assert commands == COMMANDS.keys()


def test_every_limit_is_listed_once_with_its_default():
    listed = re.findall(r"\| ([^|]*) \| `TOOLCRIB_(\w+)` \|", text_of("docs/limits.md"))
    assert sorted(listed) == sorted((str(default), name) for name, default in LIMITS.items())


def test_routes(api):
    paths = api.get("/api/schema")["paths"]
    routes = [
        re.sub(r"{\w+_id}", "ID", path.removeprefix("/api/v1")).replace("{name}", "NAME") for path in paths
    ]
    assert [route for route in routes if f"{route}`" not in text_of("docs/api.md")] == []


def test_links():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = path.parent / target if target else path
            assert linked.exists(), (path.name, target)
            linked = linked.read_text() if anchor else ""
            headings = [
                re.sub(r"[^\w-]", "", h.lower().replace(" ", "-"))
                for h in re.findall(r"(?m)^#+ (.*)", linked)
            ]
            assert not anchor or anchor in headings, (path.name, target, anchor)


def test_examples(api):
    assert api.run(examples("README.md", "python")[0], {"net": 100}).result == 19
    days_left, order = examples("docs/python-tools.md", "python")[:2]
    assert api.run(days_left, {"deadline": "2001-01-01"}).refusal == (424, "too_late")
    assert api.run(order, {"count": 2, "sku": "A-17", "token": "t"}).result == "2 of A-17"
    tool, tests = map(json.loads, examples("docs/tools.md", "json")[:2])
    api.put("roles/support", {})
    api.put("tools/double", tool | {"tests": tests}).expect(201)
    assert api.post("tools/double/test")["ok"]


def test_the_examples_of_other_kinds(new_site):
    pages = ("git", "sql-tools", "http-tools", "chains")
    for page in pages:
        (new_site.folder / f"{page}.yaml").write_text(examples(f"docs/{page}.md", "yaml")[0])
    module, program = examples("docs/function-tools.md", "python")
    (new_site.folder / "shop.py").write_text(module)
    new_site.settings["tool_modules"] = "shop"
    api = new_site.serve().admin
    applied = new_site.command("apply", *(f"{page}.yaml" for page in pages), environment={"SHOP_TOKEN": "t"})
    assert applied.returncode == 0, applied.stderr
    assert api.call("course_length", {"id": "PY-101"}).result == {"title": "Python Foundations", "weeks": 6}
    assert api.call("weeks_for_topic", {"topic": "foundations"}).result == {"weeks": 6}
    assert api.post("batch", content=examples("docs/chains.md", "json")[0])["results"][1]["ok"]
    assert api.run(examples("docs/chains.md", "python")[0], {"item": "tea"}).result == ["tea"]
    assert api.call("send_reminder", {"customer": "c"}).result is True
    new_site.command("key", "create", "shop-app", "--admin")
    assert (
        subprocess.check_output(
            [sys.executable, "-c", program], env=new_site.environment(), cwd=new_site.folder
        )
        == b"2.5\n"
    )
