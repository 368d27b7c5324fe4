"""Checks that a schema which someone wrote is valid, and can be compiled without fetching anything."""

import contextlib
import functools
import itertools
from typing import Any

import jsonschema
import jsonschema_rs
from referencing import Registry
from referencing.jsonschema import DRAFT202012, UnknownDialect, specification_with

from executor.core.errors import Detail, mistake, printable
from executor.schemas.validator import Validator
from executor.schemas.values import path_text

_NO_FETCHING = "Toolcrib fetches no other documents."
_MAX_ERRORS_READ = 500  # The meta-schema reports one mistake several times.


def schema_mistakes(schema: Any, field: str) -> list[Detail]:
    """Return what is wrong with a schema. Each mistake's path begins with `field`."""
    if mistakes := _meta_schema_mistakes(schema, field):
        return mistakes
    if unknown := _unknown_dialect(schema):
        return [
            mistake(field, f"{_NO_FETCHING} Its $schema, {printable(unknown, 200)}, is not a standard one.")
        ]
    try:
        Validator(schema)
    except jsonschema_rs.ValidationError as error:
        message = printable(error.message, 300)
        if _needs_fetching(schema):
            message = f"{_NO_FETCHING} Put what is needed under $defs. ({message})"
        return [mistake(path_text((field, *error.instance_path)), f"{message}.")]
    return []


@functools.cache
def _default_meta_schema() -> jsonschema_rs.Validator:
    reference = {"$ref": jsonschema.Draft202012Validator.META_SCHEMA["$id"]}
    return jsonschema_rs.validator_for(reference, offline=True, validate_formats=False)


def _meta_schema_mistakes(schema: Any, field: str) -> list[Detail]:
    declared = schema.get("$schema") if isinstance(schema, dict) else None
    # The library below words mistakes better, but takes a hundred times as long to find that there are none.
    if declared is None and _default_meta_schema().is_valid(schema):
        return []
    is_standard = isinstance(declared, str) and not _unknown_dialect({"$schema": declared})
    dialect = jsonschema.validators.validator_for(
        {"$schema": declared} if is_standard else {}, jsonschema.Draft202012Validator
    )
    errors = dialect(dialect.META_SCHEMA, registry=Registry()).iter_errors(schema)
    distinct = dict.fromkeys(
        _path_and_message(error, field) for error in itertools.islice(errors, _MAX_ERRORS_READ)
    )
    return [mistake(path, message) for path, message in list(distinct)[:50]]


def _path_and_message(error: jsonschema.ValidationError, field: str) -> tuple[str, str]:
    cause = jsonschema.exceptions.best_match([error]) or error
    path = path_text((field, *cause.absolute_path))
    return path, f"Not valid JSON Schema: {printable(cause.message, 300)}."


def _needs_fetching(schema: Any) -> bool:
    """Return whether compiling the schema stops at a reference to a document with an absolute URI."""
    requested: list[str] = []

    def refuse(uri: str) -> Any:
        requested.append(uri)
        raise LookupError(uri)

    with contextlib.suppress(jsonschema_rs.ValidationError):
        jsonschema_rs.validator_for(schema, retriever=refuse)
    # The library gives this scheme to a relative reference in a schema that has no base URI.
    return any(not uri.startswith("json-schema:") for uri in requested)


def _unknown_dialect(schema: Any) -> str | None:
    """Return the first `$schema`, at any depth, that is not a standard one.

    The validator would ignore one in a subschema, and validate by the wrong rules.
    """
    if not isinstance(schema, dict):
        return None
    try:
        specification = specification_with(schema["$schema"]) if "$schema" in schema else DRAFT202012
    except UnknownDialect:
        return str(schema["$schema"])
    return next(filter(None, map(_unknown_dialect, specification.subresources_of(schema))), None)
