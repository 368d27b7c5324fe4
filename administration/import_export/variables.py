"""Fills in ${VARIABLE} and its forms in a definitions file, as a shell or Docker Compose would."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from executor.connections.credentials import HIDDEN
from executor.connections.kinds import kind_of
from executor.core.errors import Failure, printable

_VARIABLE = re.compile(r"\$\{(?P<name>\w+)(?:(?P<operator>:?[-?])(?P<word>(?:(?!\$\{)[^}])*))?\}")
_CAPITAL_VARIABLE = re.compile(r"\$\{[A-Z_][A-Z0-9_]*\b")  # An API may have its own use for ${name}.
_FORMS = "${NAME}, ${NAME:-default} or ${NAME:?message}"
# The fields of a tool's spec whose values are sent upstream as they stand.
_FIXED_VALUES = ("headers", "query")


def names_in(text: str) -> list[str]:
    return [variable["name"] for variable in _VARIABLE.finditer(text)]


def fill_connection(connection: dict[str, Any], environment: Mapping[str, str], where: str) -> dict[str, Any]:
    """Fill in each variable, and keep the text that names it under `references` for a later export.

    A secret with an unset variable becomes `HIDDEN`. That keeps the stored secret, or is an error if there is none.
    """
    kind = kind_of(connection)
    url_fields = kind.url_fields if kind else []
    references: dict[str, str] = {}

    def fill(place: str, text: Any, *, is_stored_apart: bool) -> Any:
        if not (isinstance(text, str) and "${" in text):
            return text
        template = _Template(text, environment, f"{where}.{place}", is_url=place in url_fields)
        if not is_stored_apart and template.unset:
            raise template.mistake(f"set the environment variable {template.unset[0]}, or give it a default.")
        if is_stored_apart and (reference := template.reference()):
            references[place] = reference
        return template.filled()

    filled = dict(connection)
    for name, field in kind.fields.items() if kind else ():
        value, is_stored_apart = connection.get(name), field.secret or name in url_fields
        if isinstance(value, dict):
            filled[name] = {
                key: fill(f"{name}.{key}", item, is_stored_apart=field.is_secret_at(key))
                for key, item in value.items()
            }
        elif name in connection:
            filled[name] = fill(name, value, is_stored_apart=is_stored_apart)
    return filled | {"references": references}


def fill_webhook(webhook: dict[str, Any], environment: Mapping[str, str], where: str) -> dict[str, Any]:
    """Like `fill_connection`, for a webhook's address and secret."""
    filled: dict[str, Any] = webhook | {"references": {}}
    for name in ("url", "secret"):
        if isinstance(text := webhook.get(name), str) and "${" in text:
            template = _Template(text, environment, f"{where}.{name}", is_url=name == "url")
            filled[name] = template.filled()
            if reference := template.reference():
                filled["references"][name] = reference
    return filled


def refuse_variables_in_tool(tool: dict[str, Any], where: str) -> None:
    """A tool's definition is not secret, so nothing is filled in there. Its code and prose may hold any text."""
    spec = tool.get("spec")
    for name in _FIXED_VALUES if isinstance(spec, dict) else ():
        values = tool["spec"].get(name)
        for key, value in values.items() if isinstance(values, dict) else ():
            if _CAPITAL_VARIABLE.search(str(value)):
                message = (
                    f"{where}.spec.{name}.{printable(str(key), 80)}: variables are filled in only in connections. "
                    f"Write the value itself, or move it to the connection's secret_{name}."
                )
                raise Failure("invalid_definition", message)


class _Template:
    """One text with variables in it. Its errors never quote it, because the rest of it may be a secret."""

    def __init__(self, text: str, environment: Mapping[str, str], where: str, *, is_url: bool) -> None:
        self.text = text
        self.environment = environment
        self.where = where
        self.is_url = is_url
        self.variables = list(_VARIABLE.finditer(text))
        if text.count("${") != len(self.variables):
            raise self.mistake(f"write a variable as {_FORMS}. For a value that holds ${{, use a variable.")
        self.unset = [variable["name"] for variable in self.variables if self._value(variable) is None]

    def mistake(self, advice: str) -> Failure:
        return Failure("invalid_definition", f"{printable(self.where, 400)}: {advice}")

    def filled(self) -> str:
        """If only a URL's password is unset, only the password becomes `HIDDEN`."""
        if any(
            self._value(variable) is None and not self._is_password(variable) for variable in self.variables
        ):
            return HIDDEN
        return _VARIABLE.sub(self._replacement, self.text)

    def reference(self) -> str | None:
        """The text without its defaults, which may be secrets. None if the address would be lost with them."""
        if self.is_url and any(
            self._takes_default(variable) and not self._is_password(variable) for variable in self.variables
        ):
            return None
        return _VARIABLE.sub(r"${\g<name>}", self.text)

    def _replacement(self, variable: re.Match[str]) -> str:
        value = self._value(variable)
        if value is None:
            return HIDDEN
        # A default is already written as part of the URL.
        return (
            quote(value, safe="")
            if self._is_password(variable) and not self._takes_default(variable)
            else value
        )

    def _value(self, variable: re.Match[str]) -> str | None:
        name, operator = variable["name"], variable["operator"]
        if self._is_set(variable):
            return self.environment[name]
        if operator in ("?", ":?"):
            raise self.mistake(
                f"set the environment variable {name}. {printable(variable['word'], 200)}".strip()
            )
        return variable["word"] if operator else None

    def _is_set(self, variable: re.Match[str]) -> bool:
        """Only the forms without a colon take an empty variable for a set one."""
        value = self.environment.get(variable["name"])
        return value is not None if variable["operator"] in ("-", "?") else bool(value)

    def _takes_default(self, variable: re.Match[str]) -> bool:
        return variable["operator"] in ("-", ":-") and not self._is_set(variable)

    def _is_password(self, variable: re.Match[str]) -> bool:
        """As in user:${PASSWORD}@host, or password=${PASSWORD}."""
        before, after = self.text[: variable.start()], self.text[variable.end() :]
        return self.is_url and (
            before.endswith("password=") or (before.endswith(":") and after.startswith("@"))
        )
