"""The modules that stored code may import. It gets a copy of each one's public names, never the module."""

import functools
import importlib
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from executor.sandbox import library_guards
from executor.sandbox.names import MODULE_NAME
from executor.sandbox.package_names import package_for
from executor.sdk import authoring
from executor.sdk.files import File, Image
from executor.sdk.signatures.annotations import AliasChoices, Field

_OWN_MODULES: dict[str, dict[str, Any]] = {
    "pydantic": {"AliasChoices": AliasChoices, "Field": Field},
    "toolcrib": {"File": File, "Image": Image}
    | {name: getattr(authoring, name) for name in ("Context", "ToolError", "tool")},
}
_COMMON_MODULES = """
    __future__ abc annotated_types ast base64 binascii bisect calendar cmath codecs collections collections.abc
    contextlib copy csv dataclasses datetime decimal difflib enum fractions functools hashlib heapq hmac html io
    ipaddress itertools json json.decoder json.encoder math numbers operator random re secrets statistics string
    struct textwrap time typing unicodedata urllib urllib.parse uuid zlib zoneinfo
"""
# A worker imports these when its code does, under `library_guards`.
_RARER_MODULES = """
    array bz2 colorsys configparser email email.charset email.contentmanager email.encoders email.errors
    email.generator email.header email.headerregistry email.iterators email.message email.mime
    email.mime.application email.mime.audio email.mime.base email.mime.image email.mime.message
    email.mime.multipart email.mime.nonmultipart email.mime.text email.parser email.policy email.utils fnmatch
    graphlib gzip html.entities html.parser http http.cookies keyword lzma mimetypes plistlib pprint quopri shlex
    tarfile tomllib wave xml xml.dom xml.dom.minidom xml.etree xml.etree.ElementTree xml.parsers xml.parsers.expat
    xml.sax xml.sax.saxutils zipfile
"""
_PRELOADED_MODULES = (*_OWN_MODULES, *_COMMON_MODULES.split())
_ON_DEMAND_MODULES = frozenset(_RARER_MODULES.split())
MODULES = _ON_DEMAND_MODULES.union(_PRELOADED_MODULES)

# Of these modules, only the listed names are offered.
_PARTIAL_MODULES = {
    "__future__": "annotations",
    "abc": "ABC abstractmethod",
    "ast": "literal_eval",
    "codecs": "BOM_UTF8 BOM_UTF16_BE BOM_UTF16_LE decode encode getreader getwriter iterdecode iterencode",
    "contextlib": "ExitStack closing contextmanager nullcontext suppress",
    "copy": "copy deepcopy",
    "enum": "Enum Flag IntEnum IntFlag StrEnum auto unique",
    "functools": "cache cached_property cmp_to_key lru_cache partial reduce total_ordering",
    "io": "BytesIO SEEK_CUR SEEK_END SEEK_SET StringIO TextIOWrapper",
    "json.encoder": "JSONEncoder",
    "mimetypes": "guess_all_extensions guess_extension guess_file_type guess_type types_map",
    "time": "gmtime localtime mktime monotonic perf_counter sleep strftime strptime struct_time time time_ns",
    "uuid": "NAMESPACE_DNS NAMESPACE_OID NAMESPACE_URL NAMESPACE_X500 UUID uuid3 uuid4 uuid5",
    "xml.dom": "DOMException Node",
    "xml.dom.minidom": "Attr Comment Document Element Node Text getDOMImplementation parse parseString",
    "xml.parsers.expat": "ErrorString ExpatError ParserCreate",
    "xml.sax": "",
    "xml.sax.saxutils": "escape quoteattr unescape",
}
# Members that are left out, with the advice to give. Most could read attributes or evaluate text unguarded.
_WITHHELD = {
    "collections.UserString": "Use str.",
    "dataclasses.Field": "Use dataclasses.field().",
    "dataclasses.make_dataclass": "Write a class with @dataclass.",
    "hashlib.scrypt": "Use hashlib.pbkdf2_hmac.",
    "operator.attrgetter": "Write lambda x: x.name.",
    "operator.methodcaller": "Write lambda x: x.method().",
    "string.Formatter": "Use str.format or an f-string.",
    "typing.ForwardRef": "Put the annotation in quotes.",
    "typing.evaluate_forward_ref": "Refer to the type itself.",
    "typing.get_type_hints": "Use dataclasses.fields().",
    "zipfile.Path": "Use ZipFile.namelist() and ZipFile.read().",
    "zipfile.PyZipFile": "Use ZipFile.",
    "zoneinfo.reset_tzpath": "The time-zone data is fixed; use ZoneInfo(name).",
}
NETWORK_MODULES = ("requests", "httpx", "aiohttp", "http", "socket", "urllib", "urllib3")
NO_NETWORK = "Stored code has no network of its own. Grant it a connection, and use context.http."
_NO_MACHINE = "A tool has no files, processes or environment. Take what it needs as arguments."
_ADVICE_BY_MODULE = {
    **dict.fromkeys(NETWORK_MODULES, NO_NETWORK),
    **dict.fromkeys(("os", "sys", "pathlib", "subprocess", "shutil", "tempfile", "glob"), _NO_MACHINE),
    **dict.fromkeys(("asyncio", "threading", "multiprocessing"), "Write plain sequential code."),
    "logging": "Use print; its output goes to the audit record.",
    **dict.fromkeys(
        ("sqlite3", "psycopg", "psycopg2", "sqlalchemy"), "Grant a connection, and use context.sql."
    ),
    "pickle": "Use json.",
}


class Facade:
    """What stored code gets in place of a module: an object that holds only the allowed members."""

    # It has no __name__: with one, `from json import scanner` would fall back to sys.modules.
    def __init__(self, name: str, members: dict[str, Any]) -> None:
        vars(self).update(members, _module=name)

    def __repr__(self) -> str:
        return f"<module {self._module!r}>"

    def __getattr__(self, name: str) -> Any:
        if (submodule := f"{self._module}.{name}") in MODULES:
            return facade_of(submodule)
        raise AttributeError(missing_member_message(self._module, name))


def missing_member_message(module: str, name: str) -> str:
    advice = _WITHHELD.get(f"{module}.{name}")
    if advice is None:
        submodules = [child.rpartition(".")[2] for child in MODULES if child.rpartition(".")[0] == module]
        available = sorted(member for member in (*vars(facade_of(module)), *submodules) if member[0] != "_")
        advice = f"It has {', '.join(available)}." if len(available) <= 12 else "Check the spelling."
    if module == "pydantic":
        advice = f"{_choose_environment(module)} Or describe the object with a dataclass or a TypedDict."
    return f"{module}.{name} is not available in stored code. {advice}"


def missing_module_message(name: str) -> str:
    package = name.partition(".")[0]
    if package and package not in {*sys.stdlib_module_names, *_ADVICE_BY_MODULE, "toolcrib"}:
        return f"{name} cannot be imported without an environment. {_choose_environment(name)}"
    relatives = [module for module in MODULES if module.startswith(f"{package}.")]
    available = relatives or {module.partition(".")[0] for module in MODULES} - {"__future__"}
    advice = _ADVICE_BY_MODULE.get(package, f"These can: {', '.join(sorted(available))}.")
    return f"{name} cannot be imported in stored code. {advice}"


def _choose_environment(module: str) -> str:
    return f"Add {package_for(module)} to an environment, and choose that environment for this tool."


def _wraps(wrapped: Any) -> Callable[[Any], Any]:
    """A `functools.wraps` without the arguments that could copy any attribute by name."""

    def decorate(wrapper: Any) -> Any:
        # It copies __module__, by which the guards tell the tool's classes and functions from a library's.
        if issubclass(type(wrapper), type | FunctionType | Facade) and wrapper.__module__ != MODULE_NAME:
            raise TypeError(f"Stored code cannot change {wrapper!r}. Put wraps on a function of your own.")
        return functools.update_wrapper(wrapper, wrapped, updated=())

    return decorate


def _public_members(name: str) -> dict[str, Any]:
    module = importlib.import_module(name)
    listed = (
        _PARTIAL_MODULES[name].split()
        if name in _PARTIAL_MODULES
        else getattr(module, "__all__", dir(module))
    )
    return {
        member: vars(module)[member]
        for member in listed
        if member[0] != "_"
        and member in vars(module)
        and f"{name}.{member}" not in _WITHHELD
        and not isinstance(vars(module)[member], ModuleType)
    }


@functools.cache
def facade_of(name: str) -> Facade:
    """Return the copy of one of `MODULES`, importing the module if need be."""
    if name in _OWN_MODULES:
        return Facade(name, _OWN_MODULES[name])
    if name in _ON_DEMAND_MODULES:
        library_guards.start()
        importlib.import_module(name)
        library_guards.adapt(name)
    return Facade(name, _public_members(name) | ({"wraps": _wraps} if name == "functools" else {}))


def has_member(module: str, name: str) -> bool:
    return name[0] != "_" and (f"{module}.{name}" in MODULES or name in vars(facade_of(module)))


PRELOADED = {name: facade_of(name) for name in _PRELOADED_MODULES}


def import_module(
    name: str, _globals: Any = None, _locals: Any = None, names: Any = None, level: int = 0
) -> Facade | None:
    """The `__import__` of stored code."""
    if names == []:
        # Only C code passes a list, as strptime does for its helper. It then looks in sys.modules itself.
        if name not in sys.modules:
            importlib.import_module(name)
        return None
    if level or name not in MODULES:
        raise ImportError(missing_module_message(name))
    return facade_of(name if names else name.partition(".")[0])
