"""Finds the reply headers without which the first page of a list would look complete."""

import contextlib
import re
from typing import Any

from administration.import_export.openapi.references import References, UnsupportedOperation
from executor.connections.http import header_problem

_PAGING_HEADER = re.compile(
    r"^(link|content-range)$|next|cursor|continuation|pagina|paging|has-?more"
    r"|(^|[-_])(pages?|total(count|pages)?|offset|marker)($|[-_])",
    re.IGNORECASE,
)
_LIMIT_HEADER = re.compile(r"rate-?limit|quota", re.IGNORECASE)


def paging_headers(references: References, operation: dict[str, Any]) -> list[str]:
    """Return the names of the paging headers that the operation declares for a successful reply."""
    responses = operation.get("responses")
    names: dict[str, str] = {}
    for status, written in responses.items() if isinstance(responses, dict) else ():
        if not status.startswith("2"):
            continue
        with contextlib.suppress(UnsupportedOperation):  # A broken reply need not cost the operation.
            response = references.resolved(written)
            if isinstance(response, dict) and isinstance(response.get("headers"), dict):
                names |= {name.lower(): name for name in response["headers"] if _is_for_paging(name)}
    return list(names.values())


def _is_for_paging(name: str) -> bool:
    return bool(_PAGING_HEADER.search(name)) and not (_LIMIT_HEADER.search(name) or header_problem(name, ""))
