"""Runs a definition's saved tests through the pipeline, and makes a new test from an audit record."""

import copy
import dataclasses
from typing import Any, TypedDict

from executor.call.request import Call
from executor.call.saved_test import TestRun
from executor.call.state import CallState
from executor.catalog.lookup import Catalog, current_catalog
from executor.core.errors import Failure, printable
from executor.pipeline.redaction import caller_redactor
from executor.pipeline.rollbacks import leads_to_rollback
from executor.pipeline.stages import invoke
from executor.redaction.redactor import REDACTED
from executor.schemas.masking import MASK, Scrubber
from executor.sdk.file_arguments import holds_summary
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.models import CallRecord

# These outcomes come from the caller or the moment and not from the tool, so no test could reproduce them.
_UNREPEATABLE_OUTCOMES = {
    *("dry_run", "replayed", "running", "unknown_tool", "forbidden", "rate_limited", "quota_exceeded"),
    *("approval_required", "approval_denied", "conflict", "in_progress", "skipped", "outcome_unknown"),
    *("cancelled", "internal"),
}


class SavedTestResult(TypedDict):
    test: dict[str, Any]
    passed: bool
    problem: str | None
    reply: dict[str, Any]


class SavedTestReport(TypedDict):
    """The API's reply to a run of a tool's saved tests."""

    ok: bool
    version: int | None
    results: list[SavedTestResult]


def trial_document(reply: CallState) -> dict[str, Any]:
    """Return a call's reply, with the repairs, printed output and traceback that only an editor may see."""
    traceback = reply.failure.traceback if reply.failure else None
    output = "".join(reply.run_log.output)
    redactor = caller_redactor(reply)
    internals = {
        "repairs": reply.arguments.repairs,
        "output": redactor.related(output) if redactor else output,
        "traceback": traceback,
        **({"rolled_back": reply.run_log.rolled_back} if reply.run_log.rolled_back else {}),
    }
    return {"duration_ms": reply.outcome.duration_ms} | reply.document() | internals


def run_saved_tests(template: Call, preview: Catalog | None = None) -> SavedTestReport:
    """Run each test of the version `template.trial`, as a copy of that call with the test's arguments.

    With `preview`, the tests see that catalog instead of the current one.
    """
    version = template.trial
    entry = (preview or current_catalog()).entry_ignoring_access(template.tool)
    assert version
    # A tool that writes or needs approval gets only recorded replies, even if the test has none to give.
    # One that leads to a SQL statement may run without them, and its job then refuses any other change.
    must_be_isolated = version.writes or (entry is not None and entry.requires_approval)
    must_be_isolated &= not leads_to_rollback(preview or current_catalog(), template.identity, version)
    release_connection()
    results = []
    for test in version.definition.tests:
        test_run = TestRun(preview, test.get("replies", [] if must_be_isolated else None))
        call = dataclasses.replace(
            template,
            door="test",
            arguments=copy.deepcopy(test.get("arguments", {})),  # Repair changes them in place.
            user_id=template.identity.fixed_user_id or test.get("user_id", template.user_id),
            session_id=test.get("session_id", template.session_id),
            test_run=test_run,
            idempotency_key=None,
        )
        reply = invoke(preview or current_catalog(), call)
        problem = _problem(test, reply, test_run)
        results.append(
            SavedTestResult(test=test, passed=not problem, problem=problem, reply=trial_document(reply))
        )
    all_passed = all(result["passed"] for result in results)
    return SavedTestReport(ok=all_passed, version=version.number, results=results)


def _problem(test: dict[str, Any], reply: CallState, test_run: TestRun) -> str | None:
    """Return why the test fails, or None if it passes."""
    if test_run.problems:
        return test_run.problems[0]
    failure = reply.failure
    error_matches = (failure.code if failure else None) == test.get("error")
    result_matches = "result" not in test or _is_result(test["result"], reply)
    if not (error_matches and result_matches):
        expected = test.get("error") or (_short_json(test["result"]) if "result" in test else "success")
        actual = f"{failure.code}: {failure.message}" if failure else f"{_short_json(reply.result)}."
        return f"Expected {expected}, but got {actual}"
    if "attachments" in test and (problem := _attachment_problem(test["attachments"], reply)):
        return problem
    if test_run.replies:
        return f"The tool never asked for this reply: {_short_json(test_run.replies[0])}"
    return None


def _is_result(expected: Any, reply: CallState) -> bool:
    """What is redacted is not compared, so that a test passes whether or not the person who runs it is exempt."""
    if trail := reply.privacy.trail:
        if jsontext.same(expected, reply.result):
            return True
        redactor = trail.redactor()
        return _same_where_shown(redactor.related(expected), redactor.related(reply.result))
    return jsontext.same(expected, reply.result)


def _same_where_shown(expected: Any, actual: Any) -> bool:
    if REDACTED in (expected, actual):
        return True
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(
            _same_where_shown(item, actual[key]) for key, item in expected.items()
        )
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_same_where_shown, expected, actual))
    return jsontext.same(expected, actual)


def _attachment_problem(expected: list[dict[str, Any]], reply: CallState) -> str | None:
    """Only the fields that the test names are compared."""
    attachments = reply.outcome.attachments
    actual = [file.summary() for file in attachments.files] if attachments else []
    if len(actual) != len(expected):
        return f"Expected {len(expected)} attachments, but got {len(actual)}."
    for index, (wanted, summary) in enumerate(zip(expected, actual, strict=True)):
        if summary | wanted != summary:
            return f"Expected attachment {index} to be {_short_json(wanted)}, but got {_short_json(summary)}."
    return None


def _short_json(value: Any) -> str:
    return printable(jsontext.dumps(value), 300)


def is_truncated(stored: Any) -> bool:
    """Return whether an audit record holds only a summary of this value, because it was too large."""
    return isinstance(stored, dict) and stored.keys() == {"truncated", "bytes", "sha256", "preview"}


def _are_whole(exchanges: Any) -> bool:
    return isinstance(exchanges, list) and not any("omitted" in exchange for exchange in exchanges)


def _recorded_replies(
    exchanges: list[dict[str, Any]], arguments: dict[str, Any], bound: dict[str, str]
) -> list[dict[str, Any]]:
    """Return a call's exchanges with connections and other tools, as the `replies` of a test.

    A test has its own caller and request id, so the parts of a request that held those are left out.
    A record keeps no file's bytes, so a file in a reply is empty.
    """
    per_call_values = {
        arguments[name]
        for name, source in bound.items()
        if source in ("caller", "request_id") and name in arguments
    }
    scrub = Scrubber(per_call_values).value
    has_empty_files = any("attachments" in exchange for exchange in exchanges)
    replies = []
    for exchange in exchanges:
        request = {
            name: part
            for name, part in exchange["request"].items()
            if scrub(part) == part
            and REDACTED not in jsontext.dumps(part)
            and not (has_empty_files and holds_summary(part))
        }
        reply = exchange | {"request": request}
        if "attachments" in exchange:
            reply["attachments"] = [_name_and_type(each) | {"data": ""} for each in exchange["attachments"]]
        replies.append(reply)
    return replies


def _name_and_type(summary: dict[str, Any]) -> dict[str, Any]:
    return {"name": summary["name"], "media_type": summary["media_type"]}


def test_from_record(record: CallRecord, bound: dict[str, str]) -> dict[str, Any]:
    """Return a saved test that repeats a recorded call. `bound` is the `bind` field of the definition."""
    if record.unreadable:
        raise Failure("conflict", "This record is damaged, so no test can repeat it.")
    if not isinstance(record.arguments, dict) or is_truncated(record.arguments):
        raise Failure(
            "conflict", "This record does not hold its arguments as a whole object, so no test can repeat it."
        )
    if REDACTED in jsontext.dumps(record.arguments):
        raise Failure("conflict", "A part of this record's arguments is redacted, so no test can repeat it.")
    if holds_summary(record.arguments):
        raise Failure(
            "conflict", "This record does not hold the bytes of its files, so no test can repeat it."
        )
    test: dict[str, Any] = {
        "arguments": {name: value for name, value in record.arguments.items() if name not in bound}
    }
    if record.user_id:
        test["user_id"] = record.user_id
    if record.session_id:
        test["session_id"] = record.session_id
    if record.exchanges and _are_whole(record.exchanges):
        test["replies"] = _recorded_replies(record.exchanges, record.arguments, bound)
    if record.outcome == "ok":
        if not is_truncated(record.result):
            test["result"] = record.result
        if files := record.attachments and record.attachments["files"]:
            has_empty_files = any("attachments" in reply for reply in test.get("replies", ()))
            test["attachments"] = list(map(_name_and_type, files)) if has_empty_files else files
    elif _is_repeatable(record):
        test["error"] = record.outcome
    return test


def _is_repeatable(record: CallRecord) -> bool:
    if record.outcome == "authorization_required":  # Without a link, this is the tool's own code.
        return isinstance(record.error, dict) and "authorization_url" not in record.error
    return record.outcome not in _UNREPEATABLE_OUTCOMES


def require_testable(record: CallRecord) -> None:
    """Raise if the call ended for a reason that says nothing of what the tool does with its arguments."""
    if not _is_repeatable(record):
        raise Failure("conflict", f"This call ended as {record.outcome}, which no test could repeat.")


def masked_arguments(test: dict[str, Any]) -> list[str]:
    """Return the names of the test's arguments that are masked, because the record kept no real value."""
    return [name for name, value in test["arguments"].items() if MASK in jsontext.dumps(value)]
