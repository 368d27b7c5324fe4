"""Converts between a policy's `redact` field and its form. The actions in `administration` validate the values."""

from dataclasses import dataclass
from typing import Any, Self

from django.http import QueryDict

from admin_ui.bound_fields import BoundField, bind_fields
from executor.core.errors import Detail
from executor.kinds.editor import FormField
from registry.identity import Identity

_BUILT_IN = {"email": "Email addresses", "card": "Card numbers", "iban": "IBANs"}
_FIELDS = [
    FormField(
        "redact.paths",
        "Paths",
        "prose",
        "One on each line. * is any key or index, and ** any depth.",
        "customer.phone",
    ),
    FormField(
        "redact.patterns",
        "Regular expressions",
        "prose",
        "One on each line, in RE2's syntax.",
        r"\d{3}-\d{2}-\d{4}",
    ),
    FormField(
        "redact.except_roles", "Exempt roles", "roles", "They get whole results. Admins need one of them too."
    ),
]


@dataclass(frozen=True)
class RedactionForm:
    paths: str
    expressions: str
    built_in: list[str]
    except_roles: list[str]

    @classmethod
    def from_policy(cls, redact: dict[str, Any]) -> Self:
        patterns = redact.get("patterns", [])
        return cls(
            paths="\n".join(redact.get("paths", ())),
            expressions="\n".join(pattern for pattern in patterns if pattern not in _BUILT_IN),
            built_in=[name for name in _BUILT_IN if name in patterns],
            except_roles=sorted(redact.get("except_roles", ())),
        )

    @classmethod
    def from_post(cls, form: QueryDict) -> Self:
        return cls(
            paths=str(form.get("redact.paths", "")).replace("\r\n", "\n"),
            expressions=str(form.get("redact.patterns", "")).replace("\r\n", "\n"),
            built_in=form.getlist("redact.built_in"),
            except_roles=sorted(form.getlist("redact.except_roles")),
        )

    def document(self, stored: dict[str, Any]) -> dict[str, Any]:
        """An untouched list stays as it is stored, since an entry may hold a line break."""
        shown = self.from_policy(stored)
        document = dict(stored)
        if self.paths != shown.paths:
            document["paths"] = _lines(self.paths)
        if self.expressions != shown.expressions:
            document["patterns"] = self.built_in + _lines(self.expressions)
        elif self.built_in != shown.built_in:
            kept = [pattern for pattern in stored.get("patterns", ()) if pattern not in _BUILT_IN]
            document["patterns"] = self.built_in + kept
        if self.except_roles != shown.except_roles:
            document["except_roles"] = self.except_roles
        return document

    def built_in_choices(self) -> list[tuple[str, str, bool]]:
        return [(name, label, name in self.built_in) for name, label in _BUILT_IN.items()]

    def bound(self, actor: Identity, mistakes: list[Detail], *, is_editable: bool) -> list[BoundField]:
        shown: list[Any] = [self.paths, self.expressions, self.except_roles]
        values = {field.path: value for field, value in zip(_FIELDS, shown, strict=True)}
        return bind_fields(actor, _FIELDS, values, mistakes, editable=_FIELDS if is_editable else [])


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]
