"""The modules that stored code may import. It gets a copy of each one's public names, never the module."""

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from executor.sdk import authoring
from executor.sdk.signatures.annotations import AliasChoices, Field

_WHOLE_MODULES = """
    annotated_types base64 binascii bisect calendar cmath collections collections.abc csv dataclasses
    datetime decimal difflib fractions hashlib heapq hmac html ipaddress itertools json math numbers operator
    random re secrets statistics string struct textwrap typing unicodedata urllib.parse zlib zoneinfo
"""
_PARTIAL_MODULES = {
    "__future__": "annotations",
    "abc": "ABC abstractmethod",
    "contextlib": "contextmanager nullcontext suppress",
    "copy": "copy deepcopy",
    "enum": "Enum Flag IntEnum IntFlag StrEnum auto unique",
    "functools": "cache cached_property cmp_to_key lru_cache partial reduce total_ordering",
    "io": "BytesIO StringIO",
    "time": "gmtime localtime mktime monotonic perf_counter sleep strftime strptime struct_time time time_ns",
    "uuid": "NAMESPACE_DNS NAMESPACE_OID NAMESPACE_URL NAMESPACE_X500 UUID uuid3 uuid4 uuid5",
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
    "zoneinfo.reset_tzpath": "The time-zone data is fixed; use ZoneInfo(name).",
}
_NO_NETWORK = "Stored code has no network of its own. Grant it a connection, and use context.http."
_NO_MACHINE = "A tool has no files, processes or environment. Take what it needs as arguments."
_ADVICE_BY_MODULE = {
    **dict.fromkeys(("requests", "httpx", "aiohttp", "http", "socket", "urllib", "urllib3"), _NO_NETWORK),
    **dict.fromkeys(("os", "sys", "pathlib", "subprocess", "shutil", "tempfile", "glob"), _NO_MACHINE),
    **dict.fromkeys(("numpy", "pandas", "scipy"), "Use math, statistics, csv and plain lists."),
    **dict.fromkeys(("pytz", "dateutil"), "Use datetime and zoneinfo."),
    **dict.fromkeys(("asyncio", "threading", "multiprocessing"), "Write plain sequential code."),
    "logging": "Use print; its output goes to the audit record.",
    **dict.fromkeys(
        ("sqlite3", "psycopg", "psycopg2", "sqlalchemy"), "Grant a connection, and use context.sql."
    ),
    "pickle": "Use json.",
}


class Facade:
    """What stored code gets in place of a module: an object that holds only the allowed members."""

    # It has no __name__: with one, `from json import decoder` would fall back to sys.modules.
    def __init__(self, name: str, members: dict[str, Any]) -> None:
        vars(self).update(members, _module=name)

    def __repr__(self) -> str:
        return f"<module {self._module!r}>"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(missing_member_message(self._module, name))


def missing_member_message(module: str, name: str) -> str:
    advice = _WITHHELD.get(f"{module}.{name}")
    if advice is None:
        available = sorted(member for member in vars(MODULES[module]) if member[0] != "_")
        advice = f"It has {', '.join(available)}." if len(available) <= 12 else "Check the spelling."
    if module == "pydantic":
        advice = "Only Field and AliasChoices are; describe an object with a dataclass or a TypedDict."
    return f"{module}.{name} is not available in stored code. {advice}"


def missing_module_message(name: str) -> str:
    available = ", ".join(sorted(MODULES.keys() - {"__future__", "urllib"}))
    advice = _ADVICE_BY_MODULE.get(name.partition(".")[0], f"These can: {available}.")
    return f"{name} cannot be imported in stored code. {advice}"


def _wraps(wrapped: Any) -> Callable[[Any], Any]:
    """A `functools.wraps` without the arguments that could copy any attribute by name."""
    return lambda wrapper: functools.update_wrapper(wrapper, wrapped, updated=())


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


def _facades() -> dict[str, Facade]:
    members = {name: _public_members(name) for name in (*_WHOLE_MODULES.split(), *_PARTIAL_MODULES)}
    members["functools"]["wraps"] = _wraps
    members["pydantic"] = {"AliasChoices": AliasChoices, "Field": Field}
    members["toolcrib"] = {name: getattr(authoring, name) for name in ("Context", "ToolError", "tool")}
    members["urllib"] = {}
    facades = {name: Facade(name, contents) for name, contents in members.items()}
    for name, facade in facades.items():
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(facades[parent], child, facade)
    return facades


MODULES = _facades()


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
    return MODULES[name if names else name.partition(".")[0]]
