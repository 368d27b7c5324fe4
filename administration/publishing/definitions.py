"""Checks a tool's definition, and reports every mistake in it at once."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from administration.publishing import documents
from executor.catalog.compiled import CompiledVersion
from executor.catalog.environments import EnvironmentState
from executor.catalog.lookup import current_catalog
from executor.core.errors import Detail, mistake, printable
from executor.kinds import KINDS
from executor.kinds.base import Derived, Findings, Submission
from executor.schemas.check import schema_mistakes
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.definitions import Caching, Definition, Plan
from registry.models import Connection, ToolVersion
from registry.names import RULES, TOOL_NAME

# An author may leave these fields out, for the tool's kind to work out from the spec.
DERIVABLE = ("description", "parameters", "effect")


@dataclass(frozen=True, kw_only=True)
class CheckedDefinition:
    """What checking a tool's document found. It can be stored or run only if there are no mistakes."""

    written: dict[str, Any]  # The definition's fields as the author gave them, with defaults filled in.
    derived: dict[str, Any]  # The fields that the author left out, and the tool's kind worked out.
    plan: Plan
    mistakes: list[Detail]
    valid_fields: dict[str, Any]  # The document's well-formed fields, including those of the policy.

    @property
    def definition(self) -> Definition:
        return Definition.from_document(self.written | self.derived)

    @property
    def digest(self) -> str:
        # The keys are not sorted, because the order of a schema's properties is part of what a model sees.
        return hashlib.sha256(jsontext.dumps([self.written, self.derived]).encode()).hexdigest()

    def compiled(self) -> CompiledVersion:
        return CompiledVersion(self.definition, self.plan, self.digest, None)


def name_mistakes(name: str, document: Any, rule: re.Pattern[str]) -> list[Detail]:
    """Check the name from a request's address against its rule, and against the name in the document."""
    if not rule.fullmatch(name):
        return [mistake("name", f"Must be {RULES[rule]}; got '{printable(name, 140)}'.")]
    if isinstance(document, dict) and document.get("name", name) != name:
        return [mistake("name", f"Must be {name}, as in the address, or left out. Nothing can be renamed.")]
    return []


def check_definition(
    name: str,
    document: Any,
    earlier: Sequence[ToolVersion] = (),
    new_urls: Mapping[str, str] | None = None,
    new_environments: Mapping[str, EnvironmentState] | None = None,
) -> CheckedDefinition:
    """Check a tool's document. `earlier` are the stored versions that the author may have started from.

    `new_urls` has, by name, the addresses of the connections that are being saved together with the tool,
    and `new_environments` the environments.
    """
    mistakes = name_mistakes(name, document, TOOL_NAME)
    mistakes += documents.mistakes_in(document, documents.tool_schema())
    # A field with a mistake is set aside, so that the others can still be checked.
    invalid_names = {_top_level_field(detail["path"]) for detail in mistakes}
    fields = document if isinstance(document, dict) else {}
    valid_fields = {field: value for field, value in fields.items() if field not in invalid_names}
    written = _written_fields(valid_fields, earlier)

    for field in ("parameters", "returns"):
        if written.get(field) is not None and (field_mistakes := _schema_mistakes(written[field], field)):
            mistakes += field_mistakes
            invalid_names.add(field)
            del written[field]

    # Checking may run code, which is needless for a definition that is stored already.
    findings = _stored_findings(written, earlier) or _check_with_kind(
        name, written, new_urls or {}, new_environments or {}
    )
    derived = {field: value for field, value in findings.derived.items() if field not in written}
    mistakes += findings.mistakes + _cross_field_mistakes(written | derived, invalid_names)
    return CheckedDefinition(
        written=written, derived=derived, plan=findings.plan, mistakes=mistakes, valid_fields=valid_fields
    )


def _top_level_field(path: str) -> str:
    """Return the first name in a path: "tests" for "tests[0].arguments"."""
    return re.split(r"[.\[]", path)[0]


def _written_fields(valid_fields: dict[str, Any], earlier: Sequence[ToolVersion]) -> dict[str, Any]:
    """Return the fields to store as the author's, in a form that gives equal definitions the same digest."""
    given = documents.defaults(documents.tool_schema()) | valid_fields
    for field in DERIVABLE:
        # A derived field that is read and sent back unchanged stays derived, and goes on following the code.
        is_unchanged = any(version.derived.get(field) == given.get(field) for version in earlier)
        if given.get(field) is None or (is_unchanged and field in given.get("derived", ())):
            given.pop(field, None)
    # The order of the keys of `cache` and `spec` means nothing, so it must not make a new version.
    if cache := given["cache"]:
        given["cache"] = {"ttl_seconds": cache["ttl_seconds"], "scope": "caller"} | cache
    if "kind" in given and "spec" in given:
        spec = given["spec"]
        known_keys = KINDS[given["kind"]].spec_schema["properties"]
        given["spec"] = {key: spec[key] for key in known_keys if key in spec} | spec
    return {field: given[field] for field in documents.definition_fields() if field in given}


def _stored_findings(written: dict[str, Any], earlier: Sequence[ToolVersion]) -> Findings | None:
    """Return what was found when an identical definition was checked, if one of these versions has it."""
    for version in earlier:
        if jsontext.dumps(version.written) == jsontext.dumps(written):
            return Findings(mistakes=[], derived=cast(Derived, version.derived), plan=version.parsed_plan)
    return None


def _schema_mistakes(schema: Any, field: str) -> list[Detail]:
    mistakes = schema_mistakes(schema, field)
    if field == "parameters" and schema.get("type") != "object" and not mistakes:
        return [mistake("parameters.type", 'Must be "object", because arguments arrive by name.')]
    return mistakes


def _stored_url(connection_name: str) -> str:
    stored = Connection.objects.named(connection_name).first()
    return str(stored.shown.get("url", "")) if stored else ""


def _check_with_kind(
    name: str,
    written: dict[str, Any],
    new_urls: Mapping[str, str],
    new_environments: Mapping[str, EnvironmentState],
) -> Findings:
    """Have the tool's kind check the spec, and derive the fields that it can."""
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
        connection_url=lambda connection: new_urls.get(connection) or _stored_url(connection),
        environment=lambda wanted: (
            new_environments.get(wanted) or current_catalog().environments().get(wanted)
        ),
    )
    return kind.check(submission)


def _cross_field_mistakes(definition: dict[str, Any], invalid_names: set[str]) -> list[Detail]:
    """Return the mistakes that involve several fields. Those in `invalid_names` are reported already."""
    mistakes = []
    kind = KINDS.get(definition.get("kind", ""))
    if (
        kind
        and kind.requires_description
        and not definition.get("description")
        and "description" not in invalid_names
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
    if "parameters" in definition and "parameters" not in invalid_names:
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
