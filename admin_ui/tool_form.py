"""Converts between a tool's document and the fields of the editor and the policy form.

Only syntax is checked here. The actions in `administration` validate the values.
"""

import json
from collections.abc import Collection
from typing import Any, NamedTuple, cast

from django.http import QueryDict

from executor.core.errors import Detail, mistake
from executor.kinds import KINDS
from executor.kinds.editor import FormField
from registry import jsontext
from registry.models.tools import ISOLATIONS

# A control holds text, a switch holds a bool, and a group of checkboxes holds a list.
FormValue = str | bool | list[str] | None
FormValues = dict[str, FormValue]  # The keys are the fields' paths.

MAIN_FIELDS = [
    FormField(
        "description",
        "Description",
        "prose",
        "What a model reads. For code, it may be left to the docstring.",
    ),
]
EXECUTION_FIELDS = [
    FormField("effect", "Effect", "choice", choices=("", "read", "write"), blank_choice="automatic"),
    FormField("timeout_seconds", "Timeout (seconds)", "number", placeholder="30"),
    FormField("retries", "Retries", "number", placeholder="0"),
    FormField("cache.ttl_seconds", "Cache for (seconds)", "number", placeholder="No caching"),
    FormField("cache.scope", "Cache scope", "choice", choices=("caller", "shared")),
]
PARAMETERS_FIELD = FormField(
    "parameters", "Parameters as JSON Schema", "json", "Left empty, it follows the code, query or path."
)
ADVANCED_FIELDS = [
    FormField("returns", "Returns", "json", "A JSON Schema that every result must fit."),
    FormField(
        "bind",
        "Bound arguments",
        "json",
        "Filled in from the call, and hidden from the model.",
        '{"customer": "user_id"}',
    ),
    FormField("tests", "Saved tests", "json", placeholder='[{"arguments": {"a": 1}, "result": 2}]'),
    FormField(
        "strict_arguments", "Strict arguments", "switch", "Refuse arguments instead of repairing them."
    ),
]
POLICY_FIELDS = [
    FormField("roles", "Roles that may call it", "roles", "With none, only admins may."),
    FormField("rate_limit", "Rate limit per caller", placeholder="60/minute"),
    FormField("total_rate_limit", "Limit over all callers", placeholder="1000/hour"),
    FormField("quota", "Quota per caller", placeholder="1000/day"),
    FormField("owner", "Owner", "choice"),
    FormField("tags", "Tags", "words", placeholder="billing, internal"),
    FormField(
        "role_rate_limits", "Limits by role", "json", placeholder='{"batch": "1000/minute"}', suggests="role"
    ),
    FormField("enabled", "Enabled", "switch", "Otherwise it looks like a missing tool."),
    FormField("requires_auth", "Needs an API key", "switch", "Otherwise anyone may call it."),
    FormField("requires_approval", "Needs approval", "switch", "Someone must allow each call."),
    FormField("store_values", "Log its values", "switch", "Keep arguments and results."),
]
ISOLATION_FIELD = FormField(
    "isolation",
    "One sandbox worker for each",
    "choice",
    "With tool, all callers and users share warm workers, which is much faster for many users. Each call still "
    "gets new globals, but code that sets out to, or has packages, could pass one user's "
    "data to another.",
    choices=ISOLATIONS,
)
# Emptying one of these fields clears the setting. Any other empty field is left out of the document.
_WHEN_EMPTY: dict[str, Any] = {
    "rate_limit": None,
    "total_rate_limit": None,
    "quota": None,
    "owner": None,
    "role_rate_limits": {},
}


def definition_fields(kind: str) -> list[FormField]:
    return [*KINDS[kind].form_fields, *MAIN_FIELDS, PARAMETERS_FIELD, *EXECUTION_FIELDS, *ADVANCED_FIELDS]


def container_of(document: dict[str, Any], field: FormField) -> dict[str, Any] | None:
    """Returns the object that holds a field, such as the spec for spec.query, or None if it is missing."""
    parent = field.path.rpartition(".")[0]
    return document.get(parent) if parent else document


def key_of(field: FormField) -> str:
    """Returns a field's key within its container, such as query for spec.query."""
    return field.path.rpartition(".")[2]


def values_from_document(document: dict[str, Any], fields: list[FormField]) -> FormValues:
    """Returns what each field shows for a document."""
    values = {}
    for field in fields:
        container = container_of(document, field) or {}
        values[field.path] = _format(field, container.get(key_of(field)))
    return values


def _format(field: FormField, value: Any) -> FormValue:
    if field.widget in ("switch", "roles"):
        return cast(FormValue, value)
    if value is None:
        return ""
    if field.widget == "json":
        # An empty list or object would hide the example in the placeholder.
        return "" if not value and field.placeholder else jsontext.pretty(value)
    if field.widget == "words":
        return ", ".join(value or ())
    return str(value)


def values_from_form(form: QueryDict, fields: list[FormField]) -> FormValues:
    def read(field: FormField) -> FormValue:
        if field.widget == "switch":
            return field.path in form
        if field.widget == "roles":
            return form.getlist(field.path)
        return str(form.get(field.path, "")).replace("\r\n", "\n")

    return {field.path: read(field) for field in fields}


class ParsedForm(NamedTuple):
    document: dict[str, Any]
    mistakes: list[Detail]


def parse_values(
    values: FormValues, fields: list[FormField], stored_spec: Collection[str] = ()
) -> ParsedForm:
    """Builds a document from the fields' values. `stored_spec` has the keys of the spec that is being edited."""
    document: dict[str, Any] = {}
    mistakes = []
    for field in fields:
        parent, _, key = field.path.rpartition(".")
        value = values[field.path]
        if isinstance(value, str) and not value.strip() and field.widget != "words":
            if key in _WHEN_EMPTY:
                document[key] = _WHEN_EMPTY[key]
            continue
        try:
            parsed = _parse(field, value)
        except json.JSONDecodeError as error:
            if field.widget == "number":
                mistakes.append(mistake(field.path, "Must be a number."))
            else:
                mistakes.append(mistake(field.path, f"Not valid JSON: {error.msg}.", error.lineno))
        except RecursionError:
            mistakes.append(mistake(field.path, "Nested too deeply."))
        else:
            container = document.setdefault(parent, {}) if parent else document
            container[key] = parsed
    _drop_implied_values(document.get("spec", {}), fields, stored_spec)
    # The form always sends the cache's scope, which means nothing without a lifetime.
    if "ttl_seconds" not in document.get("cache", ()):
        document.pop("cache", None)
    return ParsedForm(document, mistakes)


def _parse(field: FormField, value: FormValue) -> Any:
    if not isinstance(value, str):
        return value
    if field.widget in ("json", "number"):
        return jsontext.loads(value)
    if field.widget == "words":
        return split_words(value)
    return value.strip() if field.widget == "text" else value


def split_words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _drop_implied_values(spec: dict[str, Any], fields: list[FormField], stored_spec: Collection[str]) -> None:
    """Removes the defaults that the stored spec leaves out, so that saving an untouched form makes no version."""
    for field in fields:
        key = field.path.removeprefix("spec.")
        if field.implied is not None and spec.get(key) == field.implied and key not in stored_spec:
            del spec[key]
