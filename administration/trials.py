"""Trials: an editor's calls to a definition, saved or not. They pass through the pipeline and are recorded."""

from typing import Any

from administration.actions.dependencies import dependency_mistakes, require_dependencies
from administration.actions.tools import check_tool, editable_tool, kind_mistakes, save_tool
from administration.actions.versions import SavedVersion
from administration.changes import require
from administration.listing import managed_tool, numbered_version
from administration.publishing.saved_tests import require_testable, test_from_record
from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.catalog.entries import compiled_version
from executor.catalog.lookup import current_catalog
from executor.core.errors import invalid_definition
from executor.pipeline.stages import invoke
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.identity import Identity
from registry.models import CallRecord, Tool

DOOR = "console"


def saved_definition(actor: Identity, name: str, number: int | None) -> CompiledVersion:
    """Return a stored version that the actor may try: this number, or else the one that an edit starts from."""
    tool = managed_tool(actor, name)
    require(actor, "edit_tools", tool.owner_name, "Testing a tool")
    version = tool.next_to_edit if number is None else numbered_version(tool, number)
    require_dependencies(actor, name, version.parsed_plan)
    return compiled_version(version.pk)


def unsaved_definition(actor: Identity, name: str, document: Any) -> CompiledVersion:
    """Return a document as a version that the actor may try, if it passes the checks for saving."""
    checked = check_tool(actor, name, document)
    mistakes = checked.mistakes + kind_mistakes(actor, editable_tool(actor, name, document), checked)
    mistakes += [each for each in dependency_mistakes(actor, name, checked.plan) if each not in mistakes]
    if mistakes:
        raise invalid_definition(mistakes)
    return checked.compiled()


def try_call(call: Call) -> CallState:
    """Run a trial. `call.trial` must come from `saved_definition` or `unsaved_definition`.

    Those two check the actor's permission, and the pipeline does not check it again.
    """
    release_connection()
    return invoke(current_catalog(), call)


def add_test_from(actor: Identity, record: CallRecord) -> SavedVersion:
    """Save a draft of the record's tool, with one more test that repeats the recorded call, unless it has that."""
    tool = managed_tool(actor, record.tool)
    written = tool.next_to_edit.written
    test = test_from_record(record, written["bind"])
    require_testable(record)
    tests = written["tests"] if _has_test(tool, test) else [*written["tests"], test]
    return save_tool(actor, tool.name, written | {"tests": tests}, draft=True, revision=tool.revision)


def offers_new_test(tool: Tool, record: CallRecord) -> bool:
    """Whether `add_test_from` would add a test. Raises if the record cannot be made into one."""
    require_testable(record)
    return not _has_test(tool, test_from_record(record, tool.next_to_edit.written["bind"]))


def _has_test(tool: Tool, test: dict[str, Any]) -> bool:
    """A test that was given a name afterwards is still the same."""
    saved = tool.next_to_edit.written["tests"]
    return any(jsontext.same(each | {"name": ""}, test | {"name": ""}) for each in saved)
