"""Keeps the larger library modules, such as zipfile and email, within the rules of stored code.

These take a path wherever they take a file object, and they keep tables that code can change. The guards start
with the first import of such a module, so that other tools do not pay for them.
"""

import dataclasses
import functools
import os
import sys
import sysconfig
import zoneinfo
from collections.abc import Callable
from types import MappingProxyType
from typing import Any, NoReturn

# The beginnings of the names of Python's audit events that reach outside the process.
_OUTSIDE_EVENTS = ("os.", "shutil.", "tempfile.", "glob.", "pathlib.", "subprocess.", "socket.", "urllib.")
_READING_EVENTS = ("os.listdir", "os.scandir", "os.walk")
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep

_original_contents: dict[int, tuple[Any, Any]] = {}  # Each table and its first contents, by the table's id.


class NotAvailable(Exception):
    """It is no OSError, because configparser and others would take that for a missing file, and go on."""


def _refuse(*arguments: Any) -> NoReturn:
    raise NotAvailable(
        "A tool has no files or network. Pass the content itself, or an io.BytesIO or io.StringIO that holds it."
    )


def _require_readable(path: Any) -> None:
    """Imports and time zones still read their own files."""
    path = os.fspath(path) if isinstance(path, os.PathLike) else path
    if type(path) is not str:
        _refuse()
    path = os.path.normpath(path) + os.sep
    is_library = path.startswith(_STANDARD_LIBRARY) and "-packages" + os.sep not in path
    if not (is_library or any(path.startswith(os.path.dirname(zones) + os.sep) for zones in zoneinfo.TZPATH)):
        _refuse()


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        if flags & _WRITE_FLAGS:
            _refuse()
        _require_readable(path)
    elif event in _READING_EVENTS:
        _require_readable(arguments[0])
    elif event.startswith(_OUTSIDE_EVENTS):
        _refuse()


def _checked(stat: Callable[..., Any]) -> Callable[..., Any]:
    def checked(path: Any, **options: Any) -> Any:
        _require_readable(path)
        return stat(path, **options)

    return checked


def _forbid_subclasses(base: Any) -> None:
    def refuse(cls: type, /, **options: Any) -> NoReturn:
        raise TypeError(f"Stored code cannot subclass {base.__name__}. Keep one in an attribute instead.")

    base.__init_subclass__ = classmethod(refuse)


@functools.cache
def start() -> None:
    """Refuse files and the network for the rest of this worker's life, whatever the kernel's layers do."""
    sys.addaudithook(_audit)
    # These four raise no audit event.
    os.stat, os.lstat = _checked(os.stat), _checked(os.lstat)
    os.mkfifo = os.mknod = _refuse  # type: ignore[assignment]
    # email's header registry builds classes from any bases, which the check of class statements does not see.
    _forbid_subclasses(dataclasses.Field)


@functools.cache
def adapt(name: str) -> None:
    """Prepare a module that has just been imported, and note the tables of its package."""
    module = sys.modules[name]
    if name == "mimetypes":  # It would read the machine's own tables.
        module.knownfiles.clear()
        module.init()
    elif name == "tarfile":  # It calls whichever attributes this table names.
        module.TarFile.OPEN_METH = MappingProxyType(module.TarFile.OPEN_METH)
        _forbid_subclasses(module.TarFile)
    package = name.partition(".")[0]
    for loaded_name, loaded in list(sys.modules.items()):
        if loaded_name.partition(".")[0] == package:
            _note_tables_in(vars(loaded), package, set())


def _note_tables_in(attributes: Any, package: str, seen: set[int]) -> None:
    for name, value in list(attributes.items()):
        if name.startswith("__") or id(value) in seen:
            continue
        seen.add(id(value))
        if type(value) in (dict, list, set):
            _original_contents.setdefault(id(value), (value, value.copy()))
        elif hasattr(value, "__dict__") and _package_of(value) == package:
            if not isinstance(value, type):
                _original_contents.setdefault(id(vars(value)), (vars(value), vars(value).copy()))
            _note_tables_in(vars(value), package, seen)


def _package_of(value: Any) -> str:
    owner = value if isinstance(value, type) else type(value)
    return owner.__module__.partition(".")[0]


def restore_tables() -> None:
    """Undo what a call did with `register_namespace`, `add_charset` and the like."""
    for table, contents in _original_contents.values():
        table.clear()
        if isinstance(table, list):
            table.extend(contents)
        else:
            table.update(contents)
