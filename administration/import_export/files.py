"""Reads definition files into one bundle: a list of entries for each section, such as roles and tools.

This runs on the machine where the command is given, which may not be a server, so it must not need Django.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from administration.import_export.variables import fill_connection, fill_webhook, refuse_variables_in_tool
from administration.import_export.yamltext import load_all
from executor.core.errors import Failure

SECTIONS = ("roles", "connections", "environments", "tools", "toolsets", "webhooks")
_FILLERS = {"connections": fill_connection, "webhooks": fill_webhook}
_SUFFIXES = (".yaml", ".yml", ".json")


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
    """Merge the documents in these files, and fill in the variables of connections and webhooks from `environment`."""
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
            where = f"{path}: {section}.{entry['name']}"
            if section == "tools":
                refuse_variables_in_tool(entry, where)
            merged.append(_FILLERS[section](entry, environment, where) if section in _FILLERS else entry)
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
