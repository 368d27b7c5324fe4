"""One request to an HTTP connection."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from executor.connections import encoding, http
from executor.core.errors import Detail, Failure, mistake, printable
from executor.kinds.base import Derived, Findings, Kind, Submission
from executor.kinds.editor import FormField, Starter, connection_field
from executor.kinds.http_requests import PLACEHOLDER, HttpSpec, build_request
from executor.kinds.job import Job
from executor.kinds.json_paths import MissingPath, keep_fields, pick
from registry.definitions import Plan, Schema

_ARRAY_INDEX = re.compile(r"(^|[.\[])[0-9]+($|[.\]])")
_TEXT = {"type": "string", "minLength": 1}
# A header sends the styles of a query as `simple`.
_STYLES_BY_LOCATION: dict[str, Collection[str]] = {
    "path": encoding.PATH_STYLES,
    "header": ("simple", *encoding.STYLES),
}
_PLACEMENT = {
    "type": "object",
    "properties": {
        "in": {"enum": ["query", "header", "body", "whole_body", "path", "cookie"]},
        "name": _TEXT | {"description": "Its name in the request, if that differs."},
        "style": {"enum": list(dict.fromkeys([*encoding.STYLES, *encoding.PATH_STYLES]))},
        "explode": {"type": "boolean"},
    },
    "additionalProperties": False,
}


class HttpKind(Kind):
    title = "HTTP"
    confined = True
    spec_schema = {
        "type": "object",
        "properties": {
            "connection": {"type": "string"},
            "method": {"enum": list(http.METHODS), "default": "GET"},
            "path": _TEXT | {"description": "Below the connection's address, with {name} parameters."},
            "arguments": {
                "type": "object",
                "additionalProperties": _PLACEMENT,
                "description": "Where each one goes.",
            },
            "body": {"enum": ["json", "form", "none"]},
            "query": {"type": "object", "description": "Sent with every request."},
            "headers": {"type": "object", "additionalProperties": {"type": "string"}},
            "pick": _TEXT | {"description": "The part of the reply to return, such as data.items."},
            "fields": {
                "type": "array",
                "items": _TEXT,
                "minItems": 1,
                "description": "The fields to keep of it.",
            },
            "imported": _TEXT | {"description": "The OpenAPI operation that this came from."},
        },
        "required": ["connection", "path"],
        "additionalProperties": False,
    }
    form_fields = (
        connection_field("http"),
        FormField("spec.method", "Method", "choice", choices=http.METHODS, implied="GET"),
        FormField(
            "spec.body", "Body", "choice", choices=("", "json", "form", "none"), blank_choice="automatic"
        ),
        FormField("spec.path", "Path", hint="Below the connection's address. Write {name} for an argument."),
        FormField("spec.pick", "Pick from the reply", placeholder="data.items"),
        FormField("spec.fields", "Keep only these fields", "words", placeholder="id, owner.name", implied=[]),
        FormField(
            "spec.arguments",
            "Where arguments go",
            "json",
            hint="By default, to the query for GET and DELETE, else to the body.",
            placeholder='{"size": {"in": "query", "name": "page[size]"}}',
        ),
        FormField("spec.query", "Fixed query", "json", placeholder='{"format": "json"}'),
        FormField(
            "spec.headers",
            "Fixed headers",
            "json",
            hint="Secrets belong in the connection.",
            placeholder='{"Accept-Language": "en"}',
        ),
        FormField("spec.imported", "", "hidden"),
    )
    starter = Starter(
        "get_item",
        {"id": 1},
        {
            "description": "Return one item. Fails with not_found if there is none.",
            "spec": {"path": "/items/{id}"},
        },
    )

    def check(self, submission: Submission) -> Findings:
        spec = HttpSpec(**submission.spec)
        parameters: Schema = {
            "type": "object",
            "properties": {name: {"type": ["string", "integer"]} for name in spec.path_parameters},
        }
        if spec.path_parameters:
            parameters["required"] = spec.path_parameters
        mistakes = [
            *_path_mistakes(spec, submission.parameters or parameters),
            *_reply_and_header_mistakes(spec),
            *_placement_mistakes(spec, submission.parameters),
        ]
        derived = Derived(parameters=parameters, effect="read" if spec.method in ("GET", "HEAD") else "write")
        return Findings(mistakes, derived, Plan(connections={spec.connection: ["http"]}))

    def run(self, job: Job) -> Any:
        spec = HttpSpec(**job.version.definition.spec)
        request = build_request(spec, job.arguments, job.version.definition.bind)
        request.headers.setdefault("X-Request-ID", job.context.request_id)
        if job.version.writes:
            request.on_accepted = job.note_change_accepted
            request.resendable = False
        reply = job.send(
            spec.connection,
            request.described,
            lambda: http.send(job.connection(spec.connection, "http"), request, job.deadline),
        )
        if spec.pick and reply is not None:
            try:
                reply = pick(reply, spec.pick)
            except MissingPath as missing:
                message = f"The upstream's reply has no {missing}"
                raise Failure("upstream_error", message, started=True) from None
        return keep_fields(reply, spec.fields, job.deadline) if spec.fields else reply


def _path_mistakes(spec: HttpSpec, parameters: Schema) -> Iterator[Detail]:
    if problem := http.path_problem(spec.path):
        yield mistake("spec.path", problem)
    if re.search("[{}]", PLACEHOLDER.sub("", spec.path)):
        yield mistake("spec.path", "Has a { or } without its partner.")
    for name in spec.path_parameters:
        if name not in parameters.get("required", ()):
            message = f"The path needs {printable(name, 80)}. Declare it, and list it here."
            yield mistake("parameters.required", message)


def _reply_and_header_mistakes(spec: HttpSpec) -> Iterator[Detail]:
    if any(_ARRAY_INDEX.search(path) for path in spec.fields):
        yield mistake(
            "spec.fields", "A field applies to every item of an array. Use pick to choose one item."
        )
    for name, value in spec.headers.items():
        if problem := http.header_problem(name, value):
            yield mistake("spec.headers", problem)


def _placement_mistakes(spec: HttpSpec, written_parameters: Schema | None) -> Iterator[Detail]:
    for argument in spec.arguments:
        path, placement = f"spec.arguments.{printable(argument, 80)}", spec.placement_of(argument)
        if written_parameters is not None and argument not in written_parameters.get("properties", ()):
            yield mistake(path, "The tool has no such parameter.")
        elif placement.style and placement.style not in _STYLES_BY_LOCATION.get(
            placement.location, encoding.STYLES
        ):
            yield mistake(path, f"The style {placement.style} is not for the {placement.location}.")
        elif placement.location == "path":
            if argument not in spec.path_parameters:
                yield mistake(path, "The path has no placeholder of this name.")
        elif placement.location == "header":
            if problem := http.header_problem(placement.name, ""):
                yield mistake(path, problem)
        elif placement.location in ("body", "whole_body") and spec.body_format == "none":
            yield mistake(path, "The request has no body. Set body to json or form.")
