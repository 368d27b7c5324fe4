"""Reads definition files into one bundle: a list of entries for each of roles, connections and tools.

This runs on the machine where the command is given, which may not be a server, so it must not need Django.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from administration.import_export.yamltext import load_all
from executor.connections.credentials import HIDDEN
from executor.connections.kinds import kind_of
from executor.core.errors import Failure

SECTIONS = ("roles", "connections", "tools")
_SUFFIXES = (".yaml", ".yml", ".json")
VARIABLE = re.compile(r"\$\{(\w+)\}")
# A variable that is the password of a URL, as in user:${PASSWORD}@host or password=${PASSWORD}.
_PASSWORD_VARIABLE = re.compile(r"(?:(?<=:)(?=\$\{\w+\}@)|(?<=password=))" + VARIABLE.pattern)


class _Section(NamedTuple):
    path: Path
    name: str
    entries: list[Any]


def _definition_files(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield each file, and the YAML and JSON files anywhere under each folder, except hidden ones."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        candidates = [
            file for file in sorted(path.rglob("*")) if file.suffix.lower() in _SUFFIXES and file.is_file()
        ]
        visible = [
            file
            for file in candidates
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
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
    return bundle_of({path: read_file(path) for path in _definition_files(paths)}, os.environ)


def bundle_of(files: dict[Path, bytes], environment: Mapping[str, str]) -> dict[str, list[Any]]:
    """Merge the documents in these files, and fill in the connections' variables from `environment`."""
    bundle: dict[str, list[Any]] = {}
    defined_in: dict[tuple[str, str], Path] = {}  # The file of each entry, by section and name.
    for path, section, entries in _sections_of_files(files):
        merged = bundle.setdefault(section, [])
        for entry in entries:
            if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
                raise Failure("invalid_definition", f"{path}: each of the {section} needs a name.")
            if first := defined_in.get((section, entry["name"])):
                raise Failure("conflict", f"{entry['name']} is defined twice: in {first} and in {path}.")
            defined_in[section, entry["name"]] = path
            merged.append(_with_environment(entry, environment) if section == "connections" else entry)
    if not bundle:
        raise Failure("invalid_definition", f"{', '.join(map(str, files))}: there are no definitions in it.")
    return bundle


def _sections_of_files(files: dict[Path, bytes]) -> Iterator[_Section]:
    for path, content in files.items():
        for document in load_all(content, str(path)):
            for name, entries in _sections(document, path).items():
                yield _Section(path, name, entries)


def _sections(document: Any, path: Path) -> dict[str, list[Any]]:
    """Return one document's entries by section. It may be a bundle, one tool, or a list of tools."""
    if document is None:
        return {}
    if isinstance(document, list):
        return {"tools": document}
    if isinstance(document, dict) and "name" in document:
        return {"tools": [document]}
    if isinstance(document, dict) and all(
        key in SECTIONS and isinstance(value, list | None) for key, value in document.items()
    ):
        return {section: entries or [] for section, entries in document.items()}
    hint = f" It has: {', '.join(list(document)[:10])}." if isinstance(document, dict) else ""
    raise Failure(
        "invalid_definition",
        f"{path}: expected a tool with a name, or lists under {', '.join(SECTIONS)}.{hint}",
    )


def _with_environment(connection: dict[str, Any], environment: Mapping[str, str]) -> dict[str, Any]:
    """Fill in each ${VARIABLE}, and keep the original text under `references` for a later export.

    A value with an unset variable becomes `HIDDEN`. That keeps the stored secret, or is an error if there is none.
    """
    references: dict[str, str] = {}

    def fill(place: str, text: Any) -> Any:
        if not (isinstance(text, str) and VARIABLE.search(text)):
            return text
        references[place] = text
        if place == "url" and not VARIABLE.fullmatch(text):
            text = _fill_password(text, environment)
        if all(environment.get(variable) for variable in VARIABLE.findall(text)):
            return VARIABLE.sub(lambda match: environment[match[1]], text)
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


def _fill_password(url: str, environment: Mapping[str, str]) -> str:
    """Fill in a URL's password, percent-encoded. If it is unset, only the password becomes `HIDDEN`."""
    return _PASSWORD_VARIABLE.sub(lambda match: quote(environment.get(match[1], ""), safe="") or HIDDEN, url)
