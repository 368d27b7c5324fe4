"""Turns an HTTP tool's spec and a call's arguments into a request."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

from executor.connections import encoding, http
from executor.core.errors import Detail, invalid_input
from registry import jsontext

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")

Pair = tuple[str, str]  # A name and a value, in a query or a form.


@dataclass(frozen=True)
class Placement:
    """Where one argument goes in the request."""

    location: str  # query, header, body or whole_body
    name: str
    style: str | None
    explode: bool | None

    def pairs(self, value: Any) -> list[Pair]:
        """The value as a query or a form holds it, by OpenAPI's rules for `style` and `explode`."""
        style = self.style or ("deepObject" if isinstance(value, dict) and self.explode is None else "form")
        explode = style in ("form", "deepObject") if self.explode is None else self.explode
        return list(encoding.pairs(self.name, value, style, explode))


@dataclass(frozen=True)
class HttpSpec:
    connection: str
    path: str
    method: str = "GET"
    arguments: dict[str, dict[str, Any]] = field(default_factory=dict)
    body: str | None = None
    query: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    pick: str | None = None
    fields: list[str] = field(default_factory=list)
    imported: str | None = None

    @property
    def body_format(self) -> str:
        return self.body or ("json" if self.method in ("POST", "PUT", "PATCH") else "none")

    @property
    def path_parameters(self) -> list[str]:
        return list(dict.fromkeys(PLACEHOLDER.findall(self.path)))

    def placement_of(self, argument: str) -> Placement:
        written = self.arguments.get(argument, {})
        location = written.get("in", "query" if self.body_format == "none" else "body")
        return Placement(
            location, written.get("name", argument), written.get("style"), written.get("explode")
        )


def build_request(spec: HttpSpec, arguments: dict[str, Any], bound: dict[str, str]) -> http.Request:
    """Raises `invalid_input` for arguments that cannot be sent where they belong."""
    problems: list[Detail] = []
    request = http.Request(spec.method, _filled_path(spec.path, arguments, problems))
    # The keys are added first, so that the query keeps the order in which the arguments were sent.
    query: dict[str, list[Pair]] = {spec.placement_of(name).name: [] for name in arguments}
    body_fields: dict[str, Any] = {}
    whole_body: str | None = None  # This is the name of the argument that is the body.
    in_path = spec.path_parameters
    reserved = {*spec.query, *(spec.placement_of(name).name for name in bound)}

    # Later ones overwrite earlier ones, so no argument can pass itself off as one that is placed or bound.
    for name in sorted(arguments, key=lambda name: (name in bound, name in spec.arguments)):
        if name in in_path and name not in spec.arguments:
            continue
        value, placement = arguments[name], spec.placement_of(name)
        pairs = placement.pairs(value) if placement.location == "query" or spec.body_format == "form" else []
        if name not in bound:
            # Many servers read status[ne] or customer[] as status or customer.
            pairs = [(key, text) for key, text in pairs if key.partition("[")[0] not in reserved]
        if placement.location == "query":
            query |= _grouped(pairs)
        elif placement.location == "whole_body":
            whole_body = name
        elif placement.location == "body":
            body_fields |= {placement.name: value} if spec.body_format == "json" else _grouped(pairs)
        elif value is not None:
            text = request.headers[placement.name] = encoding.joined(value)
            if problem := http.header_problem(placement.name, text):
                problems.append({"path": name, "message": problem})

    body = {} if whole_body is None else arguments[whole_body]
    if body_fields and not isinstance(body, dict):
        message = "Must be an object, because other fields are added to it."
        problems.append({"path": whole_body, "message": message})
    if problems:
        raise invalid_input(problems)

    request.query = _flattened(query | _grouped(encoding.all_pairs(spec.query)))
    # If the body is one optional argument and that was left out, no JSON body is sent.
    body_is_an_argument = any(place.get("in") == "whole_body" for place in spec.arguments.values())
    if spec.body_format == "form":
        given = encoding.all_pairs(body) if isinstance(body, dict) else []
        request.body = urlencode(_flattened(_grouped(given) | body_fields)).encode()
        request.headers["Content-Type"] = "application/x-www-form-urlencoded"
    elif spec.body_format == "json" and (whole_body is not None or body_fields or not body_is_an_argument):
        request.body = jsontext.dumps(body | body_fields if isinstance(body, dict) else body).encode()
        request.headers["Content-Type"] = "application/json"
    request.headers |= spec.headers
    return request


def _grouped(pairs: list[Pair]) -> dict[str, list[Pair]]:
    """Pairs by name, so that all the values of one name can be replaced together."""
    groups: dict[str, list[Pair]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append((name, value))
    return groups


def _flattened(groups: dict[str, list[Pair]]) -> list[Pair]:
    return [pair for group in groups.values() for pair in group]


def _filled_path(template: str, arguments: dict[str, Any], problems: list[Detail]) -> str:
    """Fills in the placeholders. An argument that would lead to another address is added to `problems`."""

    def text_of(name: str) -> str:
        return "" if arguments[name] is None else encoding.joined(arguments[name])

    segments = []
    for segment in template.split("/"):
        names = PLACEHOLDER.findall(segment)
        filled = PLACEHOLDER.sub(lambda match: quote(text_of(match[1]), safe=","), segment)
        if names and (not all(map(text_of, names)) or http.has_dot_segment(filled)):
            message = "Goes into an address, so it cannot be empty, . or .., or hold them as a step."
            problems.append({"path": names[0], "message": message})
        segments.append(filled)
    return "/".join(segments)
