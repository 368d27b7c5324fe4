"""Turns an HTTP tool's spec and a call's arguments into a request."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from executor.connections import encoding, http
from executor.connections.encoding import AmbiguousItem, Pair
from executor.connections.multipart import Part
from executor.core.errors import Detail, invalid_input, printable
from executor.kinds import http_bodies
from executor.kinds.http_bodies import Body, UnsendableArgument
from executor.schemas.outline import Outline
from registry import jsontext

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")


@dataclass(frozen=True)
class Placement:
    """Where one argument goes in the request."""

    location: str  # path, query, header, cookie, body or whole_body
    name: str
    style: str | None
    explode: bool | None
    is_file: bool | None

    def pairs(self, value: Any) -> list[Pair]:
        return list(encoding.pairs(self.name, value, self.style, self.explode))


@dataclass(frozen=True)
class HttpSpec:
    connection: str
    path: str
    method: str = "GET"
    arguments: dict[str, dict[str, Any]] = field(default_factory=dict)
    body: str | None = None
    query: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    reply: str | None = None
    pick: str | None = None
    fields: list[str] = field(default_factory=list)
    charset: str | None = None
    reply_headers: list[str] = field(default_factory=list)
    error_when: dict[str, Any] | None = None
    imported: str | None = None

    @property
    def body_format(self) -> str:
        return self.body or ("json" if self.method in ("POST", "PUT", "PATCH") else "none")

    @property
    def path_parameters(self) -> list[str]:
        return list(dict.fromkeys(PLACEHOLDER.findall(self.path)))

    @property
    def has_raw_body(self) -> bool:
        """Whether the body is one argument, just as it is."""
        return self.body in ("text", "file")

    @property
    def default_location(self) -> str:
        if self.has_raw_body:
            is_taken = any(place.get("in") in ("body", "whole_body") for place in self.arguments.values())
            return "query" if is_taken else "body"
        return "query" if self.body_format == "none" else "body"

    def placement_of(self, argument: str) -> Placement:
        written = self.arguments.get(argument, {})
        location = written.get("in") or self.default_location
        return Placement(
            location,
            written.get("name", argument),
            written.get("style"),
            written.get("explode"),
            written.get("file"),
        )


def build_request(
    spec: HttpSpec, arguments: dict[str, Any], bound: dict[str, str], parameters: Outline
) -> http.Request:
    """Raises `invalid_input` for arguments that cannot be sent where they belong."""
    builder = _RequestBuilder(spec, arguments, bound, parameters)
    path = builder.filled_path()
    in_path = spec.path_parameters
    # Later ones overwrite earlier ones, so no argument can pass itself off as one that is placed or bound.
    for name in sorted(arguments, key=lambda name: (name in bound, name in spec.arguments)):
        if name not in in_path or name in spec.arguments:
            try:
                builder.place(name)
            except (AmbiguousItem, UnsendableArgument) as error:
                builder.refuse(name, str(error))
    return builder.finish(path)


class _RequestBuilder:
    """Collects the parts of one request. Pairs are kept by name, so that a name's values are replaced together."""

    def __init__(
        self, spec: HttpSpec, arguments: dict[str, Any], bound: dict[str, str], parameters: Outline
    ) -> None:
        self.parameters = parameters
        self.spec = spec
        self.arguments = arguments
        self.bound = bound
        self.reserved = {*spec.query, *(spec.placement_of(name).name for name in bound)}
        self.problems: list[Detail] = []
        # The keys are added first, so that the query keeps the order in which the arguments were sent.
        self.query: dict[str, list[Pair]] = {spec.placement_of(name).name: [] for name in arguments}
        self.cookies: dict[str, list[Pair]] = {}
        self.headers: dict[str, str] = {}
        self.form_fields: dict[str, list[Pair]] = {}
        self.parts: dict[str, list[Part]] = {}
        self.json_fields: dict[str, Any] = {}
        # By a pair's location and name: its argument, and whether that is an exploded object.
        self.senders: dict[tuple[str, str], tuple[str, bool]] = {}
        self.whole_body: str | None = None  # This is the name of the argument that is the body.

    def refuse(self, argument: str, message: str) -> None:
        self.problems.append({"path": argument, "message": message})

    def filled_path(self) -> str:
        """Fills in the placeholders, and refuses an argument that would lead to another address."""
        return "/".join(map(self._filled_segment, self.spec.path.split("/")))

    def _filled_segment(self, segment: str) -> str:
        texts = {}
        for name in PLACEHOLDER.findall(segment):
            placement = self.spec.placement_of(name)
            style = (placement.style, placement.explode) if placement.location == "path" else ()
            try:
                texts[name] = encoding.path_text(placement.name, self.arguments[name], *style)
            except AmbiguousItem as error:
                self.refuse(name, str(error))
                return segment
        if not texts:
            return segment
        filled = PLACEHOLDER.sub(lambda match: texts[match[1]], segment)
        if not all(texts.values()) or http.has_dot_segment(filled):
            message = "Goes into an address, so it cannot be empty, . or .., or hold them as a step."
            self.refuse(next(iter(texts)), message)
        return filled

    def place(self, name: str) -> None:
        """Puts an argument where it belongs. Raises AmbiguousItem or UnsendableArgument."""
        value, placement = self.arguments[name], self.spec.placement_of(name)
        match placement.location:
            case "query":
                self.query |= self._pairs_of(name, placement)
            case "cookie":
                self.cookies |= self._pairs_of(name, placement)
            case "body" if self.spec.body_format == "form":
                self.form_fields |= self._pairs_of(name, placement)
            case "body" if self.spec.body_format == "multipart":
                self.parts |= self._parts_of(name, placement)
            case "body" if self.spec.has_raw_body:
                if self.whole_body is not None:
                    self.refuse(
                        self.whole_body, f"The body is one argument, and that is {printable(name, 80)}."
                    )
                self.whole_body = name
            case "body":
                self.json_fields[placement.name] = value
            case "whole_body":
                self.whole_body = name
            case "header":
                text = encoding.header_text(value, placement.style, placement.explode)
                if text is not None:
                    self.headers[placement.name] = text
                    if problem := http.header_problem(placement.name, text):
                        self.refuse(name, problem)

    def _pairs_of(self, name: str, placement: Placement) -> dict[str, list[Pair]]:
        pairs = placement.pairs(self.arguments[name])
        if name not in self.bound:
            # Many servers read status[ne] or customer[] as status or customer.
            pairs = [pair for pair in pairs if pair.name.partition("[")[0] not in self.reserved]
        groups = _grouped(pairs)
        self._refuse_clash(name, placement, groups)
        return groups

    def _parts_of(self, name: str, placement: Placement) -> dict[str, list[Part]]:
        value, outline = self.arguments[name], self.parameters.child(name)
        if http_bodies.is_file(value, outline) if placement.is_file is None else placement.is_file:
            if name not in self.bound and placement.name.partition("[")[0] in self.reserved:
                return {}
            return {placement.name: http_bodies.file_parts(placement.name, value, outline)}
        style = http_bodies.field_style(value, placement.style, placement.explode)
        groups = self._pairs_of(name, dataclasses.replace(placement, style=style))
        return {key: http_bodies.field_parts(pairs, style) for key, pairs in groups.items()}

    def _refuse_clash(self, name: str, placement: Placement, keys: Iterable[str]) -> None:
        """The keys of an exploded object stand beside the other arguments, and one of the two would be lost."""
        for key in keys:
            is_exploded = key != placement.name and not key.startswith(f"{placement.name}[")
            other, other_is_exploded = self.senders.setdefault((placement.location, key), (name, is_exploded))
            if other != name and (is_exploded or other_is_exploded):
                clash = f"It and {printable(other, 80)} would both be sent as {printable(key, 80)}."
                self.refuse(name, f"{clash} Give only one of them.")
                return

    def finish(self, path: str) -> http.Request:
        try:
            body = self._body()
        except (AmbiguousItem, UnsendableArgument) as error:
            self.refuse(self.whole_body or "", str(error))
        if self.problems:
            raise invalid_input(self.problems)
        query = _flattened(self.query | _grouped(encoding.all_pairs(self.spec.query)))
        request = http.Request(self.spec.method, path, encoding.query_string(query))
        if body is not None:
            request.body, self.headers["Content-Type"], request.described_body = body
        if self.spec.reply == "attachment":
            self.headers = {"Accept": "*/*"} | self.headers
        request.headers = self.headers | self.spec.headers
        request.cookies = encoding.cookie_header(_flattened(self.cookies))
        return request

    def _body(self) -> Body | None:
        match self.spec.body_format:
            case "form":
                return Body(self._form_body(), http.FORM, None)
            case "multipart":
                return http_bodies.multipart_body(self._all_parts())
            case "text" | "file":
                if self.whole_body is None or (value := self.arguments[self.whole_body]) is None:
                    return None
                if self.spec.body_format == "text":
                    return http_bodies.text_body(value)
                return http_bodies.file_body(value, self.parameters.child(self.whole_body))
        text = self._json_body()
        return None if text is None else Body(text, "application/json", None)

    def _all_parts(self) -> list[Part]:
        """The parts of a `whole_body` argument, and then those of the others, which replace them."""
        given: list[Part] = []
        if self.whole_body is not None and (fields := self.arguments[self.whole_body]) is not None:
            if not isinstance(fields, dict):
                raise UnsendableArgument("Must be an object, because it is sent as a form.")
            placement = self.spec.placement_of(self.whole_body)
            for name, value in fields.items():
                outline = self.parameters.child(self.whole_body).child(name)
                if http_bodies.is_file(value, outline):
                    given += http_bodies.file_parts(name, value, outline)
                else:
                    style = http_bodies.field_style(value, placement.style, placement.explode)
                    given += http_bodies.field_parts(
                        list(encoding.pairs(name, value, style, placement.explode)), style
                    )
        bound_fields = self._bound_fields()
        kept = [
            part
            for part in given
            if part.name not in self.parts and part.name.partition("[")[0] not in bound_fields
        ]
        return kept + [part for parts in self.parts.values() for part in parts]

    def _bound_fields(self) -> set[str]:
        placements = map(self.spec.placement_of, self.bound)
        return {placement.name for placement in placements if placement.location == "body"}

    def _form_body(self) -> bytes:
        given: list[Pair] = []
        if self.whole_body is not None:
            value, placement = self.arguments[self.whole_body], self.spec.placement_of(self.whole_body)
            if value is not None and not isinstance(value, dict):
                self.refuse(self.whole_body, "Must be an object, because it is sent as a form.")
                return b""
            try:
                given = encoding.all_pairs(value or {}, placement.style, placement.explode)
            except AmbiguousItem as error:
                self.refuse(self.whole_body, str(error))
        bound_fields = self._bound_fields()
        given = [pair for pair in given if pair.name.partition("[")[0] not in bound_fields]
        return encoding.form_body(_flattened(_grouped(given) | self.form_fields))

    def _json_body(self) -> bytes | None:
        if self.spec.body_format == "none":
            return None
        if self.whole_body is None:
            # If the body is one optional argument and that was left out, no body is sent.
            is_an_argument = any(place.get("in") == "whole_body" for place in self.spec.arguments.values())
            return (
                None if is_an_argument and not self.json_fields else jsontext.dumps(self.json_fields).encode()
            )
        body = self.arguments[self.whole_body]
        if isinstance(body, dict):
            body = body | self.json_fields
        elif self.json_fields:
            self.refuse(self.whole_body, "Must be an object, because other fields are added to it.")
        return jsontext.dumps(body).encode()


def _grouped(pairs: list[Pair]) -> dict[str, list[Pair]]:
    groups: dict[str, list[Pair]] = {}
    for pair in pairs:
        groups.setdefault(pair.name, []).append(pair)
    return groups


def _flattened(groups: dict[str, list[Pair]]) -> list[Pair]:
    return [pair for group in groups.values() for pair in group]
