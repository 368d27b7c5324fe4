"""Which names stored code may use. The transformer and the run-time guards share these rules."""

from RestrictedPython.transformer import INSPECT_ATTRIBUTES

MODULE_NAME = "stored_tool"

_OPERATORS = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_PROTOCOLS = """
    init post_init repr str format bytes bool hash eq ne lt le gt ge len iter next reversed contains
    getitem setitem delitem missing call enter exit neg pos abs invert round floor ceil trunc
    int float complex index divmod
"""
SPECIAL_METHODS = frozenset(
    [f"__{name}__" for name in _PROTOCOLS.split()]
    + [f"__{prefix}{name}__" for name in _OPERATORS.split() for prefix in ("", "r", "i")]
)
READABLE = SPECIAL_METHODS | {"__name__", "__qualname__", "__doc__", "__members__", "__cause__"}
ASSIGNABLE = SPECIAL_METHODS | {"__slots__", "__all__", "__version__", "__author__", "_missing_"}

_ADVICE_BY_NAME = {
    "__class__": "Write type(x).",
    "__dict__": "Write dataclasses.asdict(x), or keep the values in a dict.",
    "__new__": "Do the work in __init__ or in a classmethod.",
    "__getattr__": "Write a property, or __getitem__.",
    "__setattr__": "Write a property with a setter; in a frozen dataclass, object.__setattr__(self, ...).",
    "__del__": "Clean up in a finally block.",
    "__match_args__": "Make the class a dataclass, or match by keyword.",
    "__import__": "Write an import statement.",
}

_NO_CODE_FROM_TEXT = "Write the logic as a function; to read data from text, use json.loads."
MISSING_BUILTINS = {
    **dict.fromkeys(("eval", "exec", "compile"), _NO_CODE_FROM_TEXT),
    **dict.fromkeys(("globals", "locals", "vars", "dir"), "Keep the values in a dict."),
    **dict.fromkeys(("exit", "quit"), "Return a value, or raise ToolError."),
    **dict.fromkeys(("breakpoint", "help"), "Use print; its output is shown in the console."),
    "open": "A tool has no files. Take the content as an argument; io.StringIO reads text as a file.",
    "input": "Add a parameter to the function.",
}


def is_reserved(name: str) -> bool:
    """Return whether it looks like Python's `__special__` or RestrictedPython's `_guard_`, and not like
    `_helper`.
    """
    return name[:1] == "_" and (name[:2] == "__" or name[-1] == "_") and name not in ("_", "__")


def is_hidden_attribute(name: str) -> bool:
    """Return whether stored code may not read this attribute on any object."""
    return name in INSPECT_ATTRIBUTES or (is_reserved(name) and name not in READABLE)


def refusal_message(name: str) -> str:
    if name in _ADVICE_BY_NAME:
        advice = _ADVICE_BY_NAME[name]
    elif name in INSPECT_ATTRIBUTES:
        advice = "It exposes the interpreter; pass the values that you need as arguments."
    elif name.startswith("__") and name.endswith("__"):
        advice = "Use a name without the double underscores, or the builtin that calls it."
    else:
        advice = f"For a private name, write _{name.strip('_')}."
    return f"{name} is not available in stored code. {advice}"
