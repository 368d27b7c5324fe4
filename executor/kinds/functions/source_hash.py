"""Hashes the code that decides a function tool's results: its module, and the deployment's modules that this imports.

Imports are read from the source and never run, so the hash does not depend on what a process has loaded so far.
"""

import ast
import functools
import hashlib
import importlib.util
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import NamedTuple

_TOOLCRIB_PACKAGES = {"toolcrib", "admin_ui", "gateway", "administration", "executor", "registry"}
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_IMPORTS_BY_NAME = {"import_module", "__import__"}


class _Import(NamedTuple):
    name: str  # It may turn out not to be a module, and then has no source.
    with_submodules: bool = False  # A package that is given a name leads to any of its loaded modules.


def source_hash(module: str, other_modules: Iterable[str], tool_modules: Iterable[str]) -> str:
    """Return the hash of a module, some others, and all that they import of the deployment's own code.

    The packages that hold `tool_modules` count as its own even if they are installed like a library.
    """
    own_packages = {_top_level(name) for name in (module, *tool_modules)}
    visited: set[_Import] = set()
    unvisited = [_Import(name) for name in (module, *other_modules)]
    while unvisited:
        used = unvisited.pop()
        top_level = _top_level(used.name)
        if used not in visited and (top_level in own_packages or _is_local(top_level)):
            visited.add(used)
            unvisited += _imports_of(used.name)
            if used.with_submodules:
                unvisited += _submodules_of(used.name)
    # For a module that imports none, this is the hash of its file, which is what stored versions hold.
    digest = hashlib.sha256(_source(module))
    for name in sorted({used.name for used in visited} - {module}):
        if source := _source(name):
            digest.update(f"\0{name}\0".encode() + hashlib.sha256(source).digest())
    return digest.hexdigest()


def _top_level(name: str) -> str:
    return name.partition(".")[0]


def _is_local(top_level: str) -> bool:
    """Return whether a module is neither Python's, nor Toolcrib's, nor an installed library."""
    if top_level in sys.stdlib_module_names or top_level in _TOOLCRIB_PACKAGES:
        return False
    spec = _find(top_level)
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return bool(places) and not any(_LIBRARY_FOLDERS.intersection(Path(place).parts) for place in places)


@functools.cache
def _find(name: str) -> ModuleSpec | None:
    """Find a module without importing it or its parents."""
    parent_name, _, _ = name.rpartition(".")
    if not parent_name:
        try:
            return importlib.util.find_spec(name)
        except ValueError:  # It was made at run time, and has no file.
            return None
    finders = filter(None, map(pkgutil.get_importer, _folders_of(parent_name)))
    return next(filter(None, (finder.find_spec(name) for finder in finders)), None)


def _folders_of(package: str) -> list[str]:
    spec = _find(package)
    return list(spec.submodule_search_locations or ()) if spec else []


@functools.cache
def _source(name: str) -> bytes:
    spec = _find(name)
    if spec is None or spec.origin is None or not spec.has_location:
        return b""
    return Path(spec.origin).read_bytes().replace(b"\r\n", b"\n")


@functools.cache
def _imports_of(module: str) -> list[_Import]:
    """Return all that a module imports, even from inside a function."""
    try:
        tree = ast.parse(_source(module))
    except (SyntaxError, ValueError):  # It is compiled, or could not be imported either.
        return []
    package = module if _folders_of(module) else module.rpartition(".")[0]
    return [used for node in ast.walk(tree) for used in _imported_by(node, package)]


def _imported_by(node: ast.AST, package: str) -> Iterator[_Import]:
    match node:
        case ast.Import(names=aliases):
            for alias in aliases:
                yield _Import(alias.name, with_submodules=True)
                if not alias.asname:
                    yield _Import(_top_level(alias.name), with_submodules=True)
        case ast.ImportFrom(module=module, names=aliases, level=level):
            if base := _absolute_name("." * level + (module or ""), package):
                yield _Import(base, with_submodules=aliases[0].name == "*")
                yield from (_Import(f"{base}.{alias.name}", with_submodules=True) for alias in aliases)
        case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function), args=arguments):
            if function in _IMPORTS_BY_NAME:
                yield from _imported_by_name(arguments, package)


def _imported_by_name(arguments: list[ast.expr], package: str) -> Iterator[_Import]:
    match arguments:
        case [ast.Constant(value=str(name)), *_] if _top_level(name):
            yield _Import(name, with_submodules=True)
        case _ if package:  # The name is relative or computed, so any module of the package may be meant.
            yield _Import(_top_level(package), with_submodules=True)


def _absolute_name(name: str, package: str) -> str | None:
    try:
        return importlib.util.resolve_name(name, package)
    except ImportError:  # It reaches above the top of the package.
        return None


def _submodules_of(package: str) -> list[_Import]:
    children = pkgutil.iter_modules(_folders_of(package))
    return [
        _Import(f"{package}.{child.name}", with_submodules=True)
        for child in children
        if child.name != "__main__"
    ]
