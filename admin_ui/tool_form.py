"""The editor's fields, to and from a tool's document. The actions judge the values; this only reads them."""

import json
from collections.abc import Collection
from typing import Any

from django.http import QueryDict

from executor.core.errors import Detail, mistake
from executor.kinds import KINDS
from executor.kinds.editor import FormField
from registry import jsontext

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
    FormField("role_rate_limits", "Limits by role", "json", placeholder='{"batch": "1000/minute"}'),
    FormField("enabled", "Enabled", "switch", "Otherwise it looks like a missing tool."),
    FormField("requires_auth", "Needs an API key", "switch", "Otherwise anyone may call it."),
    FormField("requires_approval", "Needs approval", "switch", "Someone must allow each call."),
    FormField("store_values", "Log its values", "switch", "Keep arguments and results."),
]
_WHEN_EMPTY: dict[str, Any] = {
    "rate_limit": None,
    "total_rate_limit": None,
    "quota": None,
    "owner": None,
    "role_rate_limits": {},
}


def definition_fields(kind: str) -> list[FormField]:
    return [*KINDS[kind].form_fields, *MAIN_FIELDS, PARAMETERS_FIELD, *EXECUTION_FIELDS, *ADVANCED_FIELDS]


def texts_of(document: dict[str, Any], inputs: list[FormField]) -> dict[str, Any]:
    """What each field shows for a document."""
    texts = {}
    for field in inputs:
        parent, _, name = field.path.rpartition(".")
        value = (document.get(parent) or {} if parent else document).get(name)
        if field.widget in ("switch", "roles"):
            texts[field.path] = value
        elif field.widget == "json":
            texts[field.path] = (
                "" if value is None or (not value and field.placeholder) else jsontext.pretty(value)
            )
        elif field.widget == "words":
            texts[field.path] = ", ".join(value or ())
        else:
            texts[field.path] = "" if value is None else str(value)
    return texts


def posted_texts(form: QueryDict, inputs: list[FormField]) -> dict[str, Any]:
    def read(field: FormField) -> Any:
        if field.widget == "switch":
            return field.path in form
        if field.widget == "roles":
            return form.getlist(field.path)
        return str(form.get(field.path, "")).replace("\r\n", "\n")

    return {field.path: read(field) for field in inputs}


def document_of(
    texts: dict[str, Any], inputs: list[FormField], stored_spec: Collection[str] = ()
) -> tuple[dict[str, Any], list[Detail]]:
    document: dict[str, Any] = {}
    mistakes = []
    for field in inputs:
        parent, _, name = field.path.rpartition(".")
        text = texts[field.path]
        if isinstance(text, str) and not text.strip() and field.widget != "words":
            if name in _WHEN_EMPTY:
                document[name] = _WHEN_EMPTY[name]
            continue
        try:
            (document.setdefault(parent, {}) if parent else document)[name] = _value_of(text, field.widget)
        except json.JSONDecodeError as error:
            if field.widget == "number":
                mistakes.append(mistake(field.path, "Must be a number."))
            else:
                mistakes.append(mistake(field.path, f"Not valid JSON: {error.msg}.", error.lineno))
        except RecursionError:
            mistakes.append(mistake(field.path, "Nested too deeply."))
    for field in inputs:
        name = field.path.removeprefix("spec.")
        is_implied = field.implied is not None and document.get("spec", {}).get(name) == field.implied
        if is_implied and name not in stored_spec:
            del document["spec"][name]
    if "ttl_seconds" not in document.get("cache", ()):
        document.pop("cache", None)
    return document, mistakes


def _value_of(text: Any, widget: str) -> Any:
    if widget in ("json", "number"):
        return jsontext.loads(text)
    if widget == "words":
        return [word.strip() for word in text.split(",") if word.strip()]
    return text.strip() if widget == "text" else text
