"""One request to an HTTP connection."""

import re
from typing import Any
from urllib.parse import quote, urlencode

from executor.connections import encoding, http
from executor.core.errors import Detail, Failure, invalid_input, mistake, printable
from executor.kinds.base import Findings, Job
from executor.kinds.json_paths import Missing, keep_fields, pick
from registry import jsontext

_PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
_TEXT = {"type": "string", "minLength": 1}
_PLACE = {
    "type": "object",
    "properties": {
        "in": {"enum": ["query", "header", "body", "whole_body"]},
        "name": _TEXT | {"description": "Its name in the request, if that differs."},
        "style": {"enum": list(encoding.STYLES)},
        "explode": {"type": "boolean"},
    },
    "additionalProperties": False,
}
SPEC = {
    "type": "object",
    "properties": {
        "connection": {"type": "string"},
        "method": {"enum": list(http.METHODS), "default": "GET"},
        "path": _TEXT | {"description": "Below the connection's address, with {name} parameters."},
        "arguments": {
            "type": "object",
            "additionalProperties": _PLACE,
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


def _body_form(spec: dict[str, Any]) -> str:
    return str(spec.get("body", "json" if spec.get("method") in ("POST", "PUT", "PATCH") else "none"))


def _place_of(name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {
        "in": "query" if _body_form(spec) == "none" else "body",
        "name": name,
        **spec.get("arguments", {}).get(name, {}),
    }


def check(name: str, definition: dict[str, Any]) -> Findings:
    spec = definition["spec"]
    in_path = list(dict.fromkeys(_PLACEHOLDER.findall(spec["path"])))
    properties = {name: {"type": ["string", "integer"]} for name in in_path}
    parameters: dict[str, Any] = {"type": "object", "properties": properties} | (
        {"required": in_path} if in_path else {}
    )
    derived = {
        "parameters": parameters,
        "effect": "read" if spec.get("method", "GET") in ("GET", "HEAD") else "write",
    }

    problems = [("spec.path", http.path_problem(spec["path"]))]
    if re.search("[{}]", _PLACEHOLDER.sub("", spec["path"])):
        problems.append(("spec.path", "Has a { or } without its partner."))
    schema = definition.get("parameters", parameters)
    problems += [
        ("parameters.required", f"The path needs {printable(name, 80)}. Declare it, and list it here.")
        for name in in_path
        if name not in schema.get("required", ())
    ]
    if any(re.search(r"(^|[.\[])[0-9]+($|[.\]])", path) for path in spec.get("fields", ())):
        problems.append(
            ("spec.fields", "A field applies to every item of an array. Use pick to choose one item.")
        )
    problems += [("spec.headers", http.header_problem(*header)) for header in spec.get("headers", {}).items()]
    places = {name: _place_of(name, spec) for name in spec.get("arguments", {})}
    for argument, place in places.items():
        field = f"spec.arguments.{printable(argument, 80)}"
        if "parameters" in definition and argument not in schema.get("properties", ()):
            problems.append((field, "The tool has no such parameter."))
        elif place["in"] == "header":
            problems.append((field, http.header_problem(place["name"], "")))
        elif place["in"] != "query" and _body_form(spec) == "none":
            problems.append((field, "The request has no body. Set body to json or form."))
    mistakes = [mistake(field, problem) for field, problem in problems if problem]
    return Findings(mistakes, derived, {"connections": {spec["connection"]: ["http"]}})


def run(job: Job) -> Any:
    spec = job.version.definition.spec
    request = _request(spec, job.arguments, job.version.definition.bind)
    request.headers.setdefault("X-Request-ID", job.context.request_id)
    if job.version.writes:
        request.on_accepted, request.resendable = job.acted, False
    target = spec["connection"]
    reply = job.outside(
        target, request.described, lambda: http.send(job.link(target, "http"), request, job.deadline)
    )
    try:
        reply = pick(reply, spec["pick"]) if "pick" in spec and reply is not None else reply
    except Missing as missing:
        raise Failure("upstream_error", f"The upstream's reply has no {missing}", started=True) from None
    return keep_fields(reply, spec["fields"]) if "fields" in spec else reply


def _request(spec: dict[str, Any], arguments: dict[str, Any], bound: dict[str, str]) -> http.Request:
    problems: list[Detail] = []
    request = http.Request(spec.get("method", "GET"), _path(spec["path"], arguments, problems))
    in_path, mapped, form = (
        set(_PLACEHOLDER.findall(spec["path"])),
        spec.get("arguments", {}),
        _body_form(spec),
    )
    query: dict[str, list[tuple[str, str]]] = {
        mapped.get(name, {}).get("name", name): [] for name in arguments
    }
    fields: dict[str, Any] = {}
    whole: list[Any] = []
    whole_name = ""
    guarded = {*spec.get("query", ()), *(_place_of(name, spec)["name"] for name in bound)}
    # Later ones win: no argument may pass itself off as one that is bound, or as a fixed parameter.
    for name in sorted(arguments, key=lambda name: (name in bound, name in mapped)):
        value, place = arguments[name], _place_of(name, spec)
        if name in in_path and name not in mapped:
            continue
        # Many servers read status[ne] or customer[] as status or customer.
        pairs = _pairs(place, value) if place["in"] == "query" or form == "form" else []
        pairs = [pair for pair in pairs if name in bound or pair[0].partition("[")[0] not in guarded]
        if place["in"] == "query":
            query |= _grouped(pairs)
        elif place["in"] == "whole_body":
            whole, whole_name = [value], name
        elif place["in"] == "body":
            fields |= {place["name"]: value} if form == "json" else _grouped(pairs)
        elif value is not None:
            text = request.headers[place["name"]] = encoding.joined(value)
            if problem := http.header_problem(place["name"], text):
                problems.append({"path": name, "message": problem})
    if whole and fields and not isinstance(whole[0], dict):
        problems.append(
            {"path": whole_name, "message": "Must be an object, because other fields are added to it."}
        )
    if problems:
        raise invalid_input(problems)
    query |= _grouped(encoding.all_pairs(spec.get("query", {})))
    request.query = [pair for group in query.values() for pair in group]
    if form == "form":
        given = encoding.all_pairs(whole[0]) if whole and isinstance(whole[0], dict) else []
        request.body = urlencode(
            [pair for group in (_grouped(given) | fields).values() for pair in group]
        ).encode()
        request.headers["Content-Type"] = "application/x-www-form-urlencoded"
    elif form == "json" and (
        whole or fields or all(place.get("in") != "whole_body" for place in mapped.values())
    ):
        body = whole[0] if whole else {}
        request.body = jsontext.dumps(body | fields if isinstance(body, dict) else body).encode()
        request.headers["Content-Type"] = "application/json"
    request.headers |= spec.get("headers", {})
    return request


def _pairs(place: dict[str, Any], value: Any) -> list[tuple[str, str]]:
    style = place.get("style", "deepObject" if isinstance(value, dict) and "explode" not in place else "form")
    return list(
        encoding.pairs(place["name"], value, style, place.get("explode", style in ("form", "deepObject")))
    )


def _grouped(pairs: list[tuple[str, str]]) -> dict[str, list[tuple[str, str]]]:
    groups: dict[str, list[tuple[str, str]]] = {}
    for pair in pairs:
        groups.setdefault(pair[0], []).append(pair)
    return groups


def _path(template: str, arguments: dict[str, Any], problems: list[Detail]) -> str:
    steps = []
    for step in template.split("/"):
        names = _PLACEHOLDER.findall(step)
        texts = {name: "" if arguments[name] is None else encoding.joined(arguments[name]) for name in names}
        steps.append(_PLACEHOLDER.sub(lambda found: quote(texts[found[1]], safe=","), step))  # noqa: B023
        if names and (not all(texts.values()) or http.climbs(steps[-1])):
            problems.append(
                {
                    "path": names[0],
                    "message": "Goes into an address, so it cannot be empty, . or .., or hold them as a step.",
                }
            )
    return "/".join(steps)
