"""Reads definition files into one bundle, on the machine where the command runs. Needs no Django."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from administration.import_export.yamltext import load_all
from executor.connections.credentials import HIDDEN
from executor.connections.kinds import kind_of
from executor.core.errors import Failure

SECTIONS = ("roles", "connections", "tools")
_SUFFIXES = (".yaml", ".yml", ".json")
_REFERENCE = re.compile(r"\$\{(\w+)\}")


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        inside = [
            file for file in sorted(path.rglob("*")) if file.suffix.lower() in _SUFFIXES and file.is_file()
        ]
        visible = [
            file for file in inside if not any(part[0] == "." for part in file.relative_to(path).parts)
        ]
        if not visible:
            raise Failure("not_found", f"{path} holds no .yaml, .yml or .json file.")
        yield from visible


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Failure("not_found", f"{path}: {error.strerror}.") from None


def read_bundle(paths: Sequence[Path]) -> dict[str, list[Any]]:
    return bundle_of({path: read_file(path) for path in _files(paths)}, os.environ)


def bundle_of(files: dict[Path, bytes], environment: Mapping[str, str]) -> dict[str, list[Any]]:
    """Each document is a bundle, one tool, or a list of tools."""
    bundle: dict[str, list[Any]] = {}
    places: dict[tuple[str, str], Path] = {}
    for path, content in files.items():
        for document in load_all(content, str(path)):
            for section, entries in _sections(document, path).items():
                bundle.setdefault(section, [])
                for entry in entries:
                    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
                        raise Failure("invalid_definition", f"{path}: each of the {section} needs a name.")
                    if first := places.get((section, entry["name"])):
                        raise Failure(
                            "conflict", f"{entry['name']} is defined twice: in {first} and in {path}."
                        )
                    places[section, entry["name"]] = path
                    bundle[section].append(
                        _with_environment(entry, environment) if section == "connections" else entry
                    )
    if not bundle:
        raise Failure("invalid_definition", f"{', '.join(map(str, files))}: there are no definitions in it.")
    return bundle


def _sections(document: Any, path: Path) -> dict[str, list[Any]]:
    if document is None:
        return {}
    if isinstance(document, list) or (isinstance(document, dict) and "name" in document):
        return {"tools": document if isinstance(document, list) else [document]}
    if isinstance(document, dict) and all(
        key in SECTIONS and isinstance(value, list | None) for key, value in document.items()
    ):
        return {section: entries or [] for section, entries in document.items()}
    found = f" It has: {', '.join(list(document)[:10])}." if isinstance(document, dict) else ""
    raise Failure(
        "invalid_definition",
        f"{path}: expected a tool with a name, or lists under {', '.join(SECTIONS)}.{found}",
    )


def _with_environment(connection: dict[str, Any], environment: Mapping[str, str]) -> dict[str, Any]:
    """Fills in ${VARIABLE}. An unset one leaves the stored secret in place, and is an error if there is none."""
    references: dict[str, str] = {}

    def fill(place: str, text: Any) -> Any:
        variables = _REFERENCE.findall(text) if isinstance(text, str) else []
        if not variables:
            return text
        references[place] = text
        if place == "url" and not _REFERENCE.fullmatch(text):
            password = re.compile(r"(?:(?<=:)(?=\$\{\w+\}@)|(?<=password=))" + _REFERENCE.pattern)
            text = password.sub(lambda found: quote(environment.get(found[1], ""), safe="") or HIDDEN, text)
            variables = _REFERENCE.findall(text)
        if all(environment.get(variable) for variable in variables):
            return _REFERENCE.sub(lambda found: environment[found[1]], text)
        return HIDDEN

    kind = kind_of(connection)
    secret_fields = kind.secret_fields if kind else {}
    filled = dict(connection)
    for name, value in connection.items():
        if name in secret_fields and isinstance(value, dict):
            filled[name] = {key: fill(f"{name}.{key}", item) for key, item in value.items()}
        elif name in secret_fields or name == "url":
            filled[name] = fill(name, value)
    return filled | {"references": references}
