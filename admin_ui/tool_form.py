"""The editor's fields, to and from a tool's document. The actions judge the values; this only reads them."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from django.http import QueryDict

from executor.connections.http import METHODS
from executor.core.errors import Detail, mistake
from registry import jsontext


@dataclass(frozen=True)
class Input:
    path: str
    label: str
    widget: str = "text"  # text, number, words, json, code, prose, choice, switch, roles or hidden
    hint: str = ""
    placeholder: str = ""
    choices: tuple[str, ...] = ()


_CONNECTION = Input("spec.connection", "Connection", "choice")
SPEC_INPUTS = {
    "python": [
        Input("spec.code", "Code", "code"),
        Input(
            "spec.connections", "Connections that it may use", "words", "For context.http and context.sql."
        ),
        Input("spec.tools", "Tools that it may call", "words", "For context.call."),
    ],
    "sql": [
        _CONNECTION,
        Input("spec.rows", "Rows", "choice", choices=("many", "one")),
        Input("spec.max_rows", "At most", "number", placeholder="1000"),
        Input("spec.query", "Query", "code", "One SELECT. Write :name for each argument."),
        Input(
            "spec.query_from",
            "Query argument",
            hint="Admins only: leave the query empty, and name the argument that holds it.",
        ),
    ],
    "http": [
        _CONNECTION,
        Input("spec.method", "Method", "choice", choices=METHODS),
        Input("spec.body", "Body", "choice", choices=("", "json", "form", "none")),
        Input("spec.path", "Path", hint="Below the connection's address. Write {name} for an argument."),
        Input("spec.pick", "Pick from the reply", placeholder="data.items"),
        Input("spec.fields", "Keep only these fields", "words", placeholder="id, owner.name"),
        Input(
            "spec.arguments",
            "Where arguments go",
            "json",
            "By default, to the query for GET and DELETE, else to the body.",
            '{"size": {"in": "query", "name": "page[size]"}}',
        ),
        Input("spec.query", "Fixed query", "json", placeholder='{"format": "json"}'),
        Input(
            "spec.headers",
            "Fixed headers",
            "json",
            "Secrets belong in the connection.",
            '{"Accept-Language": "en"}',
        ),
        Input("spec.imported", "", "hidden"),
    ],
    "workflow": [
        Input(
            "spec.steps", "Steps", "json", "Arguments may use {{input.NAME}} and {{steps.ID.result.PATH}}."
        ),
        Input("spec.output", "Output", "json", "Left empty, it is the last step's result."),
        Input("spec.sequential", "One step at a time, in this order", "switch"),
    ],
    "function": [],
}
# Not added to a spec while they hold this, so that saving an untouched form makes no new version.
_IMPLIED = {
    "spec.rows": "many",
    "spec.sequential": False,
    "spec.method": "GET",
    "spec.connections": [],
    "spec.tools": [],
    "spec.fields": [],
}
MAIN_INPUTS = [
    Input(
        "description",
        "Description",
        "prose",
        "What a model reads. For code, it may be left to the docstring.",
    ),
]
RUNNING_INPUTS = [
    Input("effect", "Effect", "choice", choices=("", "read", "write")),
    Input("timeout_seconds", "Timeout (seconds)", "number", placeholder="30"),
    Input("retries", "Retries", "number", placeholder="0"),
    Input("cache.ttl_seconds", "Cache for (seconds)", "number", placeholder="No caching"),
    Input("cache.scope", "Cache scope", "choice", choices=("caller", "shared")),
]
PARAMETERS_INPUT = Input(
    "parameters", "Parameters as JSON Schema", "json", "Left empty, it follows the code, query or path."
)
ADVANCED_INPUTS = [
    Input("returns", "Returns", "json", "A JSON Schema that every result must fit."),
    Input(
        "bind",
        "Bound arguments",
        "json",
        "Filled in from the call, and hidden from the model.",
        '{"customer": "user_id"}',
    ),
    Input("tests", "Saved tests", "json", placeholder='[{"arguments": {"a": 1}, "result": 2}]'),
    Input("strict_arguments", "Strict arguments", "switch", "Refuse arguments instead of repairing them."),
]
POLICY_INPUTS = [
    Input("roles", "Roles that may call it", "roles", "With none, only admins may."),
    Input("rate_limit", "Rate limit per caller", placeholder="60/minute"),
    Input("total_rate_limit", "Limit over all callers", placeholder="1000/hour"),
    Input("quota", "Quota per caller", placeholder="1000/day"),
    Input("owner", "Owner", "choice"),
    Input("tags", "Tags", "words", placeholder="billing, internal"),
    Input("role_rate_limits", "Limits by role", "json", placeholder='{"batch": "1000/minute"}'),
    Input("enabled", "Enabled", "switch", "Otherwise it looks like a missing tool."),
    Input("requires_auth", "Needs an API key", "switch", "Otherwise anyone may call it."),
    Input("requires_approval", "Needs approval", "switch", "Someone must allow each call."),
    Input("store_values", "Log its values", "switch", "Keep arguments and results."),
]
_WHEN_EMPTY: dict[str, Any] = {
    "rate_limit": None,
    "total_rate_limit": None,
    "quota": None,
    "owner": None,
    "role_rate_limits": {},
}


def definition_inputs(kind: str) -> list[Input]:
    return SPEC_INPUTS[kind] + MAIN_INPUTS + [PARAMETERS_INPUT] + RUNNING_INPUTS + ADVANCED_INPUTS


def texts_of(document: dict[str, Any], inputs: list[Input]) -> dict[str, Any]:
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


def posted_texts(form: QueryDict, inputs: list[Input]) -> dict[str, Any]:
    def read(field: Input) -> Any:
        if field.widget == "switch":
            return field.path in form
        if field.widget == "roles":
            return form.getlist(field.path)
        return str(form.get(field.path, "")).replace("\r\n", "\n")

    return {field.path: read(field) for field in inputs}


def document_of(
    texts: dict[str, Any], inputs: list[Input], stored_spec: Collection[str] = ()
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
    for path, implied in _IMPLIED.items():
        name = path.removeprefix("spec.")
        if document.get("spec", {}).get(name) == implied and name not in stored_spec:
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
