"""One request to an HTTP connection."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from executor.connections import charsets, encoding, http
from executor.core.errors import Detail, mistake, printable
from executor.kinds.base import Derived, Findings, Kind, Submission
from executor.kinds.editor import FormField, Starter, connection_field
from executor.kinds.http_requests import PLACEHOLDER, HttpSpec, build_request
from executor.kinds.http_results import reported_error, result_of, split_reply
from executor.kinds.job import Job
from executor.sdk.files import argument_schema
from registry import jsontext
from registry.definitions import Plan, Schema

_ARRAY_INDEX = re.compile(r"(^|[.\[])[0-9]+($|[.\]])")
_BODY_FORMATS = ("json", "form", "multipart", "text", "file", "none")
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
        "file": {"type": "boolean", "description": "In a multipart body, it is a file or a list of files."},
    },
    "additionalProperties": False,
}

_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_ERROR_WHEN = {
    "type": "object",
    "properties": {"path": _TEXT, "equals": _SCALAR, "not_equals": _SCALAR},
    "required": ["path"],
    "additionalProperties": False,
    "description": "When a reply is an error, though its status is 2xx.",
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
            "body": {"enum": list(_BODY_FORMATS)},
            "query": {"type": "object", "description": "Sent with every request."},
            "headers": {"type": "object", "additionalProperties": {"type": "string"}},
            "reply": {"enum": ["attachment"], "description": "The reply is returned as a file."},
            "pick": _TEXT | {"description": "The part of the reply to return, such as data.items."},
            "fields": {
                "type": "array",
                "items": _TEXT,
                "minItems": 1,
                "description": "The fields to keep of it.",
            },
            "charset": _TEXT | {"description": "The charset of the upstream's text, such as windows-1252."},
            "reply_headers": {
                "type": "array",
                "items": _TEXT,
                "description": "Headers to return, such as Link. The result is then {body, headers}.",
            },
            "error_when": _ERROR_WHEN,
            "imported": _TEXT | {"description": "The OpenAPI operation that this came from."},
        },
        "required": ["connection", "path"],
        "additionalProperties": False,
    }
    form_fields = (
        connection_field("http"),
        FormField("spec.method", "Method", "choice", choices=http.METHODS, implied="GET"),
        FormField("spec.body", "Body", "choice", choices=("", *_BODY_FORMATS), blank_choice="automatic"),
        FormField("spec.path", "Path", hint="Below the connection's address. Write {name} for an argument."),
        FormField(
            "spec.reply",
            "Reply",
            "choice",
            hint="An attachment is an image or a file, returned just as it is.",
            choices=("", "attachment"),
            blank_choice="JSON or text",
        ),
        FormField("spec.pick", "Pick from the reply", placeholder="data.items"),
        FormField("spec.fields", "Keep only these fields", "words", placeholder="id, owner.name", implied=[]),
        FormField(
            "spec.arguments",
            "Where arguments go",
            "json",
            hint="By default, to the query for GET and DELETE, else to the body. "
            'In a multipart body, {"scan": {"file": true}} makes scan a file.',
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
        FormField(
            "spec.reply_headers",
            "Return these headers",
            "words",
            hint="The result is then {body, headers}.",
            placeholder="Link, ETag",
            implied=[],
        ),
        FormField("spec.charset", "Charset of the reply", placeholder="As the reply says, or UTF-8"),
        FormField(
            "spec.error_when",
            "The reply is an error when",
            "json",
            hint="For an API that reports errors with status 200.",
            placeholder='{"path": "ok", "equals": false}',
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
        parameters["properties"] |= _body_parameters(spec)
        if parameters["properties"]:
            parameters["required"] = list(parameters["properties"])
        mistakes = [
            *_path_mistakes(spec, submission.parameters or parameters),
            *_reply_and_header_mistakes(spec),
            *_placement_mistakes(spec, submission.parameters),
            *_body_mistakes(spec, submission.parameters or parameters),
            *_attachment_mistakes(spec),
        ]
        derived = Derived(parameters=parameters, effect="read" if spec.method in ("GET", "HEAD") else "write")
        return Findings(mistakes, derived, Plan(connections={spec.connection: ["http"]}))

    def run(self, job: Job) -> Any:
        spec = HttpSpec(**job.version.definition.spec)
        request = build_request(
            spec, job.arguments, job.version.definition.bind, job.version.parameters.outline
        )
        request.headers.setdefault("X-Request-ID", job.context.request_id)
        acceptances: list[None] = []  # One for each reply whose status says that the change was made.
        if job.version.writes:
            request.on_accepted = lambda: acceptances.append(None)
            request.resendable = False

        def send() -> Any:
            connection = job.connection(spec.connection, "http")
            return http.send(
                connection,
                request,
                job.deadline,
                charset=spec.charset,
                reply_headers=spec.reply_headers,
                as_file=bool(spec.reply),
            )

        try:
            body, headers = split_reply(spec, job.send(spec.connection, request.described, send))
            if failure := reported_error(spec, body):
                del acceptances[-1:]  # The last reply was a refusal, whatever its status.
                raise failure
        finally:
            if acceptances:
                job.note_change_accepted()
        return result_of(spec, body, headers, job.deadline)


def _body_parameters(spec: HttpSpec) -> Schema:
    """The parameters that follow from the body, for a tool whose author declares none."""
    if not spec.has_raw_body:
        return {name: argument_schema() for name in spec.arguments if spec.placement_of(name).is_file}
    names = [name for name, place in spec.arguments.items() if place.get("in") in ("body", "whole_body")]
    return {
        name: argument_schema() if spec.body == "file" else {"type": "string"} for name in names or ["body"]
    }


def _body_mistakes(spec: HttpSpec, parameters: Schema) -> Iterator[Detail]:
    if spec.body == "multipart" and "content-type" in map(str.lower, spec.headers):
        yield mistake(
            "spec.headers", "Leave out Content-Type. A multipart body sets its own, with its boundary."
        )
    if not spec.has_raw_body:
        return
    placed = [name for name in parameters.get("properties", ()) if name not in spec.path_parameters]
    in_body = [name for name in placed if spec.placement_of(name).location in ("body", "whole_body")]
    if len(in_body) != 1:
        example = jsontext.dumps({printable(in_body[0], 80) if in_body else "content": {"in": "whole_body"}})
        message = f"A {spec.body} body is exactly one parameter. Say which, as in {example}."
        yield mistake("spec.arguments", message)


def _attachment_mistakes(spec: HttpSpec) -> Iterator[Detail]:
    for name, value in (("pick", spec.pick), ("fields", spec.fields), ("charset", spec.charset)):
        if spec.reply and value:
            yield mistake(f"spec.{name}", "An attachment is returned just as it is. Remove this, or reply.")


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
    for name in spec.reply_headers:
        if not re.fullmatch(http.HEADER_NAME, name):
            yield mistake("spec.reply_headers", f"A header cannot be named {printable(name, 60)}.")
        elif name.lower() == "set-cookie":
            yield mistake(
                "spec.reply_headers", "Set-Cookie is never returned, because it may hold a credential."
            )
    if spec.charset and not charsets.codec_name(spec.charset):
        yield mistake("spec.charset", "There is no such charset. Give one such as windows-1252 or shift_jis.")
    if spec.error_when and spec.error_when.keys() >= {"equals", "not_equals"}:
        yield mistake("spec.error_when", "Give equals or not_equals, not both.")


def _placement_mistakes(spec: HttpSpec, written_parameters: Schema | None) -> Iterator[Detail]:
    for argument in spec.arguments:
        path, placement = f"spec.arguments.{printable(argument, 80)}", spec.placement_of(argument)
        if written_parameters is not None and argument not in written_parameters.get("properties", ()):
            yield mistake(path, "The tool has no such parameter.")
        elif placement.is_file and (spec.body, placement.location) != ("multipart", "body"):
            yield mistake(path, "file marks a part of a multipart body. Set body to multipart, or remove it.")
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
            yield mistake(path, "The request has no body. Set body to json, form, multipart, text or file.")
