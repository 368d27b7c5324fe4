"""How a kind of tool describes itself to the browser's editor."""

from dataclasses import dataclass
from typing import Any, Literal

Widget = Literal["text", "number", "words", "json", "code", "prose", "choice", "switch", "roles", "hidden"]


@dataclass(frozen=True)
class FormField:
    path: str  # This is its place in the tool's document, such as spec.query.
    label: str
    widget: Widget = "text"
    hint: str = ""
    placeholder: str = ""
    choices: tuple[str, ...] = ()
    blank_choice: str = "none"  # This is the label of the empty choice.
    connection_kind: str = ""  # If set, the choices are the author's connections of this kind.
    lists_environments: bool = False  # The choices are the environments. It is hidden while there are none.
    # While it is empty, it is shown only to those who have a writable connection.
    needs_writable: bool = False
    suggests: str = ""  # The field names things of this sort: tool, role or connection.
    language: str = ""  # The code widget highlights this language.
    # This value is not added to a spec that lacks the field, so that saving an untouched form makes no version.
    implied: Any = None


@dataclass(frozen=True)
class Starter:
    """What the editor holds for a new tool."""

    name: str
    arguments: dict[str, Any]
    document: dict[str, Any]


def connection_field(connection_kind: str) -> FormField:
    return FormField("spec.connection", "Connection", "choice", connection_kind=connection_kind)
