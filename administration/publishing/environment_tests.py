"""Tries the tools that use an environment on its new build, before that takes effect."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from administration.publishing.definitions import check_definition
from administration.publishing.saved_tests import run_saved_tests
from executor.call.request import Call
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.core.errors import Failure, mistake, summarize
from registry.identity import ENVIRONMENTS, Identity
from registry.models import Tool, ToolVersion


class FailedTest(NamedTuple):
    tool: str
    owner: str | None
    test: int | None  # This is its index, or None if the tool's code does not even load.
    problem: str

    @property
    def headline(self) -> str:
        if self.test is None:
            return f"The code of {self.tool} does not load with these packages."
        return f"Saved test {self.test + 1} of {self.tool} fails with these packages."

    def text_for(self, reader: Identity) -> str:
        """The problem may quote the tool's code or result, which only its editors may see."""
        return f"{self.headline} {self.problem}" if reader.may("edit_tools", self.owner) else self.headline


class TestsFailed(Failure):
    def __init__(self, reader: Identity, failed: Sequence[tuple[str, FailedTest]]) -> None:
        """`failed` has the environment's name with each test."""
        details = [mistake(f"environments.{name}", test.text_for(reader)) for name, test in failed]
        super().__init__("invalid_definition", summarize(details), details=details)
        self.failed = [test for _, test in failed]


def live_users(environments: Iterable[str]) -> list[Tool]:
    """Return the tools that can be called, and whose published version uses one of the environments.

    A canary that uses one comes as a tool of its own.
    """
    versions = [
        each.pk for name in environments for each in ToolVersion.objects.in_use().using_environment(name)
    ]
    live = Tool.objects.live().with_details().order_by("name")
    canaries = [tool.with_canary_published() for tool in live.filter(canary__version__in=versions)]
    return [*live.filter(published__in=versions), *canaries]


def require_tests_pass(actor: Identity, tools: Iterable[Tool], preview: Catalog) -> None:
    failed = [
        (tool.shown.parsed_plan.environment, test) for tool in tools for test in _failed_tests(tool, preview)
    ]
    if failed:
        raise TestsFailed(actor, failed)


def _failed_tests(tool: Tool, preview: Catalog) -> list[FailedTest]:
    """The tests run as Toolcrib itself, since the tool may belong to another team than the environment does."""
    stored = tool.shown
    checked = check_definition(tool.name, stored.written, new_environments=preview.environments())
    if checked.mistakes:
        return [FailedTest(tool.name, tool.owner_name, None, summarize(checked.mistakes))]
    version = CompiledVersion(stored.definition, stored.parsed_plan, stored.digest, stored.number)
    report = run_saved_tests(Call(ENVIRONMENTS, tool.name, None, "test", trial=version), preview)
    return [
        FailedTest(tool.name, tool.owner_name, index, result["problem"])
        for index, result in enumerate(report["results"])
        if result["problem"]
    ]
