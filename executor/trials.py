"""An editor's runs of a definition, saved or not. They pass through the pipeline and are recorded."""

import dataclasses
from typing import Any

from executor.actions.changes import require
from executor.actions.reach import reach_mistakes, require_reach
from executor.actions.tools import check_tool, editable_tool, kind_mistakes
from executor.calls import Call, Reply
from executor.catalog import compiled_version, current_catalog
from executor.compiled import Compiled
from executor.errors import Failure, invalid_definition
from executor.lanes import release_connection
from executor.listing import managed_tool, numbered_version
from executor.pipeline import invoke
from registry import jsontext
from registry.identity import Identity

DOOR = "console"


def saved_definition(actor: Identity, name: str, number: int | None) -> Compiled:
    tool = managed_tool(actor, name)
    require(actor, "edit_tools", tool.owner_name, "Testing a tool")
    version = (tool.draft or tool.shown) if number is None else numbered_version(tool, number)
    require_reach(actor, name, version.plan)
    return compiled_version(version.pk)


def unsaved_definition(actor: Identity, name: str, document: Any) -> Compiled:
    checked = check_tool(actor, name, document)
    mistakes = checked.mistakes + kind_mistakes(actor, editable_tool(actor, name, document), checked)
    if mistakes := mistakes + reach_mistakes(actor, name, checked.plan):
        raise invalid_definition(mistakes)
    return checked.compiled()


def try_call(call: Call) -> Reply:
    """`call.trial` must come from one of the two functions above, which check the permission."""
    release_connection()
    return invoke(current_catalog(), call)


def trial_document(reply: Reply) -> dict[str, Any]:
    """The reply, with what only an editor may see."""
    traceback = reply.failure.traceback if reply.failure else None
    internals = {"repairs": reply.repairs, "output": "".join(reply.output), "traceback": traceback}
    return reply.document() | {"duration_ms": reply.duration_ms} | internals


def run_saved_tests(template: Call) -> dict[str, Any]:
    assert template.trial
    if template.trial.writes and template.trial.definition["tests"] and template.trial.reaches_outside:
        raise Failure(
            "conflict",
            "The tests of a tool that writes to other systems are not run: they would act for real.",
        )
    results = []
    for test in template.trial.definition["tests"]:
        user_id = template.identity.fixed_user_id or test.get("user_id", template.user_id)
        session_id = test.get("session_id", template.session_id)
        # A copy, because repair changes arguments in place.
        arguments = jsontext.loads(jsontext.dumps(test.get("arguments", {})))
        reply = try_call(
            dataclasses.replace(template, arguments=arguments, user_id=user_id, session_id=session_id)
        )
        results.append({"test": test, "passed": _passed(test, reply), "reply": trial_document(reply)})
    return {
        "ok": all(result["passed"] for result in results),
        "version": template.trial.number,
        "results": results,
    }


def _passed(test: dict[str, Any], reply: Reply) -> bool:
    if reply.failure:
        return reply.failure.code == test.get("error")
    return "error" not in test and ("result" not in test or same_json(test["result"], reply.result))


def same_json(expected: Any, actual: Any) -> bool:
    """Equal as JSON: 1 equals 1.0, but true does not equal 1."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(
            same_json(item, actual[key]) for key, item in expected.items()
        )
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(same_json, expected, actual))
    return bool(expected == actual and isinstance(expected, bool) == isinstance(actual, bool))
