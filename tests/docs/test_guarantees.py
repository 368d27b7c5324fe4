"""Each guarantee in the docs names tests, and those tests exist."""

import ast
import re

from tests.servers import ROOT

PAGE = ROOT / "docs/guarantees.md"
TEXT = PAGE.read_text()
LINK_TO_A_TEST = re.compile(r"\[`(test_\w+)`\]\(([^)]+)\)")


def functions_in(path):
    return {node.name for node in ast.parse(path.read_text()).body if isinstance(node, ast.FunctionDef)}


def test_each_guarantee_names_a_test():
    rows = re.findall(r"(?m)^\| (?!Guarantee \|).*", TEXT)
    assert rows
    assert [row for row in rows if not LINK_TO_A_TEST.search(row.split("|")[-2])] == []


def test_each_test_is_in_the_file_that_it_links_to():
    links = LINK_TO_A_TEST.findall(TEXT)
    assert [(name, file) for name, file in links if name not in functions_in(PAGE.parent / file)] == []


def test_no_test_is_named_without_a_link():
    linked = {name for name, _ in LINK_TO_A_TEST.findall(TEXT)}
    assert set(re.findall(r"\btest_\w+\b(?!\.py)", TEXT)) - linked == set()
