"""Describes each route to drf-spectacular, which builds the OpenAPI document."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema

from executor.schemas.builders import Schema
from gateway.rest import shapes
from gateway.rest.base import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, KeyAuthentication

Handler = TypeVar("Handler", bound=Callable[..., Any])

PAGING: dict[str, Schema] = {
    "limit": shapes.INTEGER | {"minimum": 1, "maximum": MAX_PAGE_SIZE, "default": DEFAULT_PAGE_SIZE},
    "cursor": shapes.TEXT | {"description": "Taken from `next`."},
}


def operation(
    identifier: str,
    summary: str,
    replies: Mapping[int, str | Schema | None],
    *,
    body: str | None = None,
    query: Mapping[str, Schema] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Callable[[Handler], Handler]:
    """Documents a handler, and declares the query parameters that it accepts.

    A string in `body` or `replies` names an entry of `shapes.components()`.
    """
    responses: dict[Any, Any] = {
        status: OpenApiResponse(shapes.reference(reply) if isinstance(reply, str) else reply, "Done.")
        for status, reply in replies.items()
    }
    responses["default"] = OpenApiResponse(
        shapes.reference("Failure"), "Refused or failed; see `error.code`."
    )
    describe = extend_schema(
        operation_id=identifier,
        summary=summary,
        request={"application/json": shapes.reference(body)} if body else None,
        responses=responses,
        parameters=[OpenApiParameter(name, schema) for name, schema in (query or {}).items()]
        + [OpenApiParameter(name, str, "header", description=text) for name, text in (headers or {}).items()],
    )

    def decorate(handler: Handler) -> Handler:
        handler.query_names = list(query or ())  # type: ignore[attr-defined]
        return describe(handler)

    return decorate


class KeyScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = KeyAuthentication
    name = "key"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


def add_components(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """Adds the named schemas to the finished document. The settings list this as a hook."""
    result["components"]["schemas"] = shapes.components()
    return result
