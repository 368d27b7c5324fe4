"""Checks a tool's definition, and reports every mistake in it at once."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from administration.publishing import documents
from executor.catalog.compiled import CompiledVersion
from executor.core.errors import Detail, mistake, printable
from executor.kinds import KINDS
from executor.kinds.base import Derived, Findings, Submission
from executor.schemas.check import schema_mistakes
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.definitions import Caching, Definition, Plan
from registry.models import ToolVersion
from registry.names import RULES, TOOL_NAME

DERIVABLE = ("description", "parameters", "effect")


@dataclass
class CheckedDefinition:
    written: dict[str, Any]
    derived: dict[str, Any]
    plan: Plan
    mistakes: list[Detail]
    sound: dict[str, Any]  # The fields of the document that are well formed.

    @property
    def definition(self) -> Definition:
        return Definition.from_document(self.written | self.derived)

    @property
    def digest(self) -> str:
        # Not canonical JSON: the order of a schema's properties is part of what a model sees.
        return hashlib.sha256(jsontext.dumps([self.written, self.derived]).encode()).hexdigest()

    def compiled(self) -> CompiledVersion:
        return CompiledVersion(self.definition, self.plan, self.digest, None)


def name_mistakes(name: str, document: Any, rule: re.Pattern[str]) -> list[Detail]:
    if not rule.fullmatch(name):
        return [mistake("name", f"Must be {RULES[rule]}; got '{printable(name, 140)}'.")]
    if isinstance(document, dict) and document.get("name", name) != name:
        return [mistake("name", f"Must be {name}, as in the address, or left out. Nothing can be renamed.")]
    return []


def check_definition(name: str, document: Any, earlier: Sequence[ToolVersion] = ()) -> CheckedDefinition:
    """`earlier` are the versions that the author may have read this document from."""
    mistakes = name_mistakes(name, document, TOOL_NAME) + documents.mistakes_in(
        document, documents.tool_schema()
    )
    faulty = {re.split(r"[.\[]", found["path"])[0] for found in mistakes}
    fields = document if isinstance(document, dict) else {}
    sound = {field: value for field, value in fields.items() if field not in faulty}
    given = documents.defaults(documents.tool_schema()) | sound
    for field in DERIVABLE:
        as_derived = any(version.derived.get(field) == given.get(field) for version in earlier)
        if given.get(field) is None or (as_derived and field in given.get("derived", ())):
            given.pop(field, None)
    if given["cache"]:
        given["cache"] = {"ttl_seconds": given["cache"]["ttl_seconds"], "scope": "caller"} | given["cache"]
    if (
        "kind" in given and "spec" in given
    ):  # The order of these keys means nothing, and must make no version.
        order = KINDS[given["kind"]].spec_schema["properties"]
        given["spec"] = {key: given["spec"][key] for key in order if key in given["spec"]} | given["spec"]
    written = {field: given[field] for field in documents.definition_fields() if field in given}

    for field in ("parameters", "returns"):
        if written.get(field) is not None and (found := _schema_mistakes(written[field], field)):
            mistakes += found
            faulty.add(field)
            del written[field]
    # Checking may run code, which a definition that is stored already does not need again.
    known = next(
        (version for version in earlier if jsontext.dumps(version.written) == jsontext.dumps(written)), None
    )
    findings = (
        Findings([], cast(Derived, known.derived), known.parsed_plan) if known else _ask_kind(name, written)
    )
    derived = {field: value for field, value in findings.derived.items() if field not in written}
    mistakes += findings.mistakes + _contradictions(written | derived, faulty)
    return CheckedDefinition(written, derived, findings.plan, mistakes, sound)


def _schema_mistakes(schema: Any, field: str) -> list[Detail]:
    mistakes = schema_mistakes(schema, field)
    if field == "parameters" and schema.get("type") != "object" and not mistakes:
        return [mistake("parameters.type", 'Must be "object", because arguments arrive by name.')]
    return mistakes


def _ask_kind(name: str, written: dict[str, Any]) -> Findings:
    if "kind" not in written or "spec" not in written:
        return Findings()
    kind = KINDS[written["kind"]]
    if mistakes := documents.mistakes_in(written["spec"], kind.spec_schema, "spec"):
        return Findings(mistakes)
    release_connection()
    submission = Submission(
        name=name,
        spec=written["spec"],
        parameters=written.get("parameters"),
        effect=written.get("effect"),
        cache=Caching(**written["cache"]) if written["cache"] else None,
    )
    return kind.check(submission)


def _contradictions(definition: dict[str, Any], faulty: set[str]) -> list[Detail]:
    mistakes = []
    kind = KINDS.get(definition.get("kind", ""))
    if (
        kind
        and kind.requires_description
        and not definition.get("description")
        and "description" not in faulty
    ):
        mistakes.append(mistake("description", "Required. A model chooses a tool by its description."))
    if definition["cache"] and definition.get("effect") == "write":
        mistakes.append(
            mistake("cache", "A tool that writes cannot be cached: a repeated call would do nothing.")
        )
    if definition["tests"] and kind and not kind.confined and definition.get("effect") == "write":
        mistakes.append(
            mistake(
                "tests",
                f"A {definition['kind']} that writes cannot be kept from acting, so it cannot have tests.",
            )
        )
    if "parameters" in definition and "parameters" not in faulty:
        mistakes += [
            mistake(f"bind.{printable(name, 100)}", "The tool has no such parameter.")
            for name in definition["bind"]
            if name not in definition["parameters"].get("properties", ())
        ]
    mistakes += [
        mistake(f"tests[{index}]", "A test expects a result or an error, not both.")
        for index, test in enumerate(definition["tests"])
        if "result" in test and "error" in test
    ]
    return mistakes
