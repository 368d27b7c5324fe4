"""The editor's fields, to and from a tool's document. The actions judge the values; this only reads them."""

import json
from dataclasses import dataclass
from typing import Any

from django.http import QueryDict

from executor.errors import Detail, mistake
from registry import jsontext


@dataclass(frozen=True)
class Input:
    path: str
    label: str
    widget: str = "text"  # text, number, words, json, code, prose, choice, switch or roles
    hint: str = ""
    placeholder: str = ""
    choices: tuple[str, ...] = ()


SPEC_INPUTS = {"python": [Input("spec.code", "Code", "code")]}
MAIN_INPUTS = [
    Input(
        "description", "Description", "prose", "What a model reads. Left empty, it comes from the docstring."
    ),
]
RUNNING_INPUTS = [
    Input("effect", "Effect", "choice", choices=("", "read", "write")),
    Input("timeout_seconds", "Timeout (seconds)", "number", placeholder="30"),
    Input("cache.ttl_seconds", "Cache for (seconds)", "number", placeholder="No caching"),
    Input("cache.scope", "Cache scope", "choice", choices=("caller", "shared")),
]
ADVANCED_INPUTS = [
    Input("parameters", "Parameters", "json", "A JSON Schema. Left empty, it comes from the code."),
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
    Input("owner", "Owner", "choice"),
    Input("tags", "Tags", "words", placeholder="billing, internal"),
    Input("role_rate_limits", "Limits by role", "json", placeholder='{"batch": "1000/minute"}'),
    Input("enabled", "Enabled", "switch"),
    Input("requires_auth", "Needs an API key", "switch"),
]
_WHEN_EMPTY: dict[str, Any] = {
    "rate_limit": None,
    "total_rate_limit": None,
    "owner": None,
    "role_rate_limits": {},
}

STARTERS: dict[str, dict[str, Any]] = {
    "python": {
        "code": '''def greet(name: str, excited: bool = False) -> str:
    """Greet someone by name.

    Args:
        name: Who to greet.
        excited: Whether to end with an exclamation mark.
    """
    return f"Hello, {name}" + ("!" if excited else ".")
'''
    }
}


def definition_inputs(kind: str) -> list[Input]:
    return SPEC_INPUTS[kind] + MAIN_INPUTS + RUNNING_INPUTS + ADVANCED_INPUTS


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


def document_of(texts: dict[str, Any], inputs: list[Input]) -> tuple[dict[str, Any], list[Detail]]:
    document: dict[str, Any] = {}
    mistakes = []
    for field in inputs:
        parent, _, name = field.path.rpartition(".")
        text = texts[field.path]
        if isinstance(text, str) and not text.strip() and field.widget not in ("words", "code"):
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
    if "ttl_seconds" not in document.get("cache", ()):
        document.pop("cache", None)
    return document, mistakes


def _value_of(text: Any, widget: str) -> Any:
    if widget in ("json", "number"):
        return jsontext.loads(text)
    if widget == "words":
        return [word.strip() for word in text.split(",") if word.strip()]
    return text.strip() if widget == "text" else text
