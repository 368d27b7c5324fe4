"""Runs a definition's tests through the pipeline, and makes one from an audit record."""

import copy
import dataclasses
from typing import Any

from executor.call.request import Call
from executor.call.saved_test import TestRun
from executor.call.state import CallState
from executor.catalog.lookup import Catalog
from executor.core.errors import Failure, printable
from executor.pipeline.stages import invoke
from executor.schemas.masking import MASK, Scrubber
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.models import CallRecord

# These say nothing about the tool, so no test could meet them again.
_CIRCUMSTANCES = {
    *("dry_run", "replayed", "running", "unknown_tool", "forbidden", "rate_limited", "quota_exceeded"),
    *("approval_required", "approval_denied", "conflict", "in_progress", "skipped", "outcome_unknown"),
    *("cancelled", "internal"),
}


def trial_document(reply: CallState) -> dict[str, Any]:
    """The reply, with what only an editor may see."""
    traceback = reply.failure.traceback if reply.failure else None
    internals = {
        "repairs": reply.arguments.repairs,
        "output": "".join(reply.run_log.output),
        "traceback": traceback,
    }
    return {"duration_ms": reply.outcome.duration_ms} | reply.document() | internals


def run_saved_tests(catalog: Catalog, template: Call) -> dict[str, Any]:
    version, entry = template.trial, catalog.entry_ignoring_access(template.tool)
    assert version
    release_connection()
    results, kept_home = [], version.writes or (entry is not None and entry.requires_approval)
    for test in version.definition.tests:
        test_run = TestRun(catalog, test.get("replies", [] if kept_home else None))
        call = dataclasses.replace(
            template,
            door="test",
            arguments=copy.deepcopy(test.get("arguments", {})),  # Repair changes them in place.
            user_id=template.identity.fixed_user_id or test.get("user_id", template.user_id),
            session_id=test.get("session_id", template.session_id),
            test_run=test_run,
            idempotency_key=None,
        )
        reply = invoke(catalog, call)
        problem = _problem(test, reply, test_run)
        results.append(
            {"test": test, "passed": not problem, "problem": problem, "reply": trial_document(reply)}
        )
    return {"ok": all(result["passed"] for result in results), "version": version.number, "results": results}


def _problem(test: dict[str, Any], reply: CallState, test_run: TestRun) -> str | None:
    if test_run.problems:
        return test_run.problems[0]
    failure = reply.failure
    if (failure and failure.code) != test.get("error") or not jsontext.same(
        test.get("result", reply.result), reply.result
    ):
        expected = test.get("error") or (_brief(test["result"]) if "result" in test else "success")
        return f"Expected {expected}, but got " + (
            f"{failure.code}: {failure.message}" if failure else f"{_brief(reply.result)}."
        )
    return f"The tool never asked for this reply: {_brief(test_run.replies[0])}" if test_run.replies else None


def _brief(value: Any) -> str:
    return printable(jsontext.dumps(value), 300)


def is_truncated(stored: Any) -> bool:
    """Return whether an audit record holds only a summary of this value, because it was too large."""
    return isinstance(stored, dict) and stored.keys() == {"truncated", "bytes", "sha256", "preview"}


def _without(passing: list[str], exchange: dict[str, Any]) -> dict[str, Any]:
    """A test has its own caller and request id, so it cannot match the parts of a request that held them."""
    scrub = Scrubber(set(passing)).value
    return exchange | {
        "request": {name: part for name, part in exchange["request"].items() if scrub(part) == part}
    }


def test_from_record(record: CallRecord, bound: dict[str, str]) -> dict[str, Any]:
    if not isinstance(record.arguments, dict) or is_truncated(record.arguments):
        raise Failure(
            "conflict", "This record does not hold its arguments as a whole object, so no test can repeat it."
        )
    test: dict[str, Any] = {
        "arguments": {name: value for name, value in record.arguments.items() if name not in bound}
    }
    test |= {name: getattr(record, name) for name in ("user_id", "session_id") if getattr(record, name)}
    if record.exchanges and not is_truncated(record.exchanges):
        passing = [
            record.arguments[name]
            for name, source in bound.items()
            if source in ("caller", "request_id") and name in record.arguments
        ]
        test["replies"] = [_without(passing, exchange) for exchange in record.exchanges]
    if record.outcome == "ok":
        test |= {"result": record.result} if not is_truncated(record.result) else {}
    elif record.outcome not in _CIRCUMSTANCES:
        test["error"] = record.outcome
    return test


def masked_arguments(test: dict[str, Any]) -> list[str]:
    """The arguments whose real value a record did not keep."""
    return [name for name, value in test["arguments"].items() if MASK in jsontext.dumps(value)]
