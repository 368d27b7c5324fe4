"""The base class of the routes: authentication, reading the body and the query, pagination and errors."""

import textwrap
from collections.abc import Callable, Collection, Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase
from rest_framework import exceptions
from rest_framework.authentication import BaseAuthentication
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.pagination import CursorPagination
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from administration.impact.report import assessing
from administration.publishing import documents
from executor.catalog.lookup import Credential, current_catalog
from executor.core.errors import Failure, invalid_input, mistake, printable
from executor.guards.authentication import missing_key
from executor.schemas.builders import Schema
from gateway import http
from registry import jsontext
from registry.identity import Identity

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
_MAX_WARNING_HEADER = 2000


class KeyAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Identity, Credential]:
        credential = http.identify(request, current_catalog())
        return credential.identity, credential


class JSONRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"

    def render(
        self, data: Any, media_type: str | None = None, context: Mapping[str, Any] | None = None
    ) -> bytes:
        return b"" if data is None else jsontext.dumps(data).encode("utf-8", "backslashreplace")


class _AlwaysJSON(BaseContentNegotiation):
    def select_renderer(self, request: Request, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type


def _add_warnings(response: Response, warnings: list[str]) -> None:
    """A reply without a body has them in a header, which must stay small enough for any proxy."""
    if warnings and response.data is None:
        text = " ".join(warnings).encode("ascii", "backslashreplace").decode()
        response["Toolcrib-Warning"] = textwrap.shorten(text, _MAX_WARNING_HEADER, placeholder=" ...")
    elif warnings:
        response.data["warnings"] = warnings + response.data.get("warnings", [])


class Route(APIView):
    authentication_classes = [KeyAuthentication]
    permission_classes = []
    renderer_classes = [JSONRenderer]
    content_negotiation_class = _AlwaysJSON
    metadata_class = None
    open_to_anonymous: tuple[str, ...] = ()  # These HTTP methods need no key.

    @property
    def credential(self) -> Credential:
        assert isinstance(self.request.auth, Credential)
        return self.request.auth

    @property
    def actor(self) -> Identity:
        return self.credential.identity

    def dispatch(self, request: HttpRequest, *arguments: Any, **keywords: Any) -> HttpResponseBase:
        """Takes the reply out of the framework's reference cycles, in which a large one would outlive its request."""
        with assessing(lambda: self.actor) as impact:
            response = super().dispatch(request, *arguments, **keywords)
        del self.response
        if isinstance(response, Response):
            _add_warnings(response, impact.warnings(about=keywords.get("name")))
            response.render()
            del response.renderer_context  # type: ignore[attr-defined]
        return response

    def check_permissions(self, request: Request) -> None:
        if self.actor.anonymous and request.method not in self.open_to_anonymous:
            raise self.missing_key_failure()

    def initial(self, request: Request, *arguments: Any, **keywords: Any) -> None:
        super().initial(request, *arguments, **keywords)
        if request.method not in ("GET", "HEAD"):
            self._refuse_unknown_query_parameters(request)

    def _refuse_unknown_query_parameters(self, request: Request) -> None:
        """Keeps a misspelt dry_run or draft from making the change that it was meant to prevent."""
        handler = getattr(self, str(request.method).lower(), None)
        known = getattr(handler, "query_names", None)  # The `operation` decorator sets this.
        if known is None:
            return
        if unknown := [name for name in request.query_params if name not in known]:
            message = f"Unknown. This route takes {' and '.join(known) or 'no query parameters'}."
            raise invalid_input([mistake(printable(name, 100), message) for name in unknown[:20]])

    def missing_key_failure(self) -> Failure:
        return missing_key(http.address_of(self.request))

    def handle_exception(self, error: Exception) -> Any:
        if isinstance(error, exceptions.MethodNotAllowed):
            allowed = [method for method in self.allowed_methods if method != "OPTIONS"]
            return http.wrong_method(self.request.method, allowed)
        return http.failure_response(http.as_failure(error))

    def body(self, schema: Schema | None = None) -> Any:
        """Returns the parsed JSON body, after checking it against the schema if one is given."""
        body = http.parse_body(http.read_text(self.request))
        if schema and (mistakes := documents.mistakes_in(body, schema)):
            raise invalid_input(mistakes)
        return body

    def query_text(self, name: str) -> str:
        value = self.request.query_params.get(name, "")
        if "\0" in value or len(value) > 4000:
            raise invalid_input([mistake(name, "Must be at most 4,000 characters, with no NUL.")])
        return value

    def query_toolset(self) -> str | None:
        return self.query_text("toolset") if "toolset" in self.request.query_params else None

    def query_choice(self, name: str, choices: Collection[str]) -> str:
        if name in self.request.query_params and self.query_text(name) not in choices:
            raise invalid_input([mistake(name, f"Must be one of {', '.join(choices)}.")])
        return self.query_text(name)

    def query_flag(self, name: str) -> bool:
        value = self.query_text(name).lower()
        if name in self.request.query_params and value not in ("true", "false", "1", "0"):
            raise invalid_input([mistake(name, f"Must be {name}=true or {name}=false.")])
        return value in ("true", "1")

    def query_number(self, name: str, maximum: int) -> int | None:
        value = self.query_text(name)
        if name in self.request.query_params and not (value.isdecimal() and 0 < int(value) <= maximum):
            raise invalid_input([mistake(name, f"Must be a whole number from 1 to {maximum:,}.")])
        return int(value) if value else None

    def paginated(
        self, rows: QuerySet[Any], ordering: tuple[str, ...], to_document: Callable[[Any], Any]
    ) -> Response:
        paginator = CursorPagination()
        paginator.ordering = ordering
        paginator.page_size = self.query_number("limit", MAX_PAGE_SIZE) or DEFAULT_PAGE_SIZE
        try:
            page = paginator.paginate_queryset(rows, self.request) or []
        except (exceptions.NotFound, ValueError, OverflowError, ValidationError):
            raise invalid_input(
                [mistake("cursor", "Not one of ours. Follow the `next` address as it is.")]
            ) from None
        return Response({"results": [to_document(row) for row in page], "next": paginator.get_next_link()})
