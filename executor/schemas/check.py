"""Whether a schema that someone wrote can be used."""

from typing import Any

import jsonschema
import jsonschema_rs
from referencing import Registry
from referencing.jsonschema import DRAFT202012, UnknownDialect, specification_with

from executor.core.errors import Detail, mistake, printable
from executor.schemas.validator import Validator
from executor.schemas.values import path_text

_NO_FETCHING = "Toolcrib fetches no other documents."


def schema_mistakes(schema: Any, field: str) -> list[Detail]:
    named = schema.get("$schema") if isinstance(schema, dict) else None
    standard = isinstance(named, str) and not _unknown_dialect({"$schema": named})
    dialect = jsonschema.validators.validator_for(
        {"$schema": named} if standard else {}, jsonschema.Draft202012Validator
    )
    errors = dialect(dialect.META_SCHEMA, registry=Registry()).iter_errors(schema)
    found = dict.fromkeys(_located(error, field) for error in errors)
    if found:
        return [mistake(path, message) for path, message in list(found)[:50]]
    if unknown := _unknown_dialect(schema):
        return [
            mistake(field, f"{_NO_FETCHING} Its $schema, {printable(unknown, 200)}, is not a standard one.")
        ]
    try:
        Validator(schema)
    except jsonschema_rs.ValidationError as error:
        message = printable(error.message, 300)
        if "Retrieval is disabled" in error.message:
            message = f"{_NO_FETCHING} Put what is needed under $defs. ({message})"
        return [mistake(path_text((field, *error.instance_path)), f"{message}.")]
    return []


def _located(error: jsonschema.ValidationError, field: str) -> tuple[str, str]:
    cause = jsonschema.exceptions.best_match([error]) or error
    return path_text(
        (field, *cause.absolute_path)
    ), f"Not valid JSON Schema: {printable(cause.message, 300)}."


def _unknown_dialect(schema: Any) -> str | None:
    """The validator would pass over one in a subschema, and judge by the wrong rules."""
    if not isinstance(schema, dict):
        return None
    try:
        specification = specification_with(schema["$schema"]) if "$schema" in schema else DRAFT202012
    except UnknownDialect:
        return str(schema["$schema"])
    return next(filter(None, map(_unknown_dialect, specification.subresources_of(schema))), None)
