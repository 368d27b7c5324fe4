"""Converts validated JSON arguments to the Python types that a function's annotations ask for."""

import base64
import enum
import inspect
import operator
import re
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import FunctionType, NoneType
from typing import Any, Literal, Union
from uuid import UUID

from executor.sdk import pydantic_types
from executor.sdk.authoring import ToolError
from executor.sdk.files import File, Image, file_from_argument, image_from_argument
from executor.sdk.signatures.annotations import (
    MAPPINGS,
    MISSING,
    SEQUENCES,
    SETS,
    Evaluate,
    Member,
    ResolvedType,
    is_context,
    is_record,
    make_member,
    members_of,
    names_of,
    resolve_type,
)
from executor.sdk.signatures.schema import DURATION, schema_of

_BOUNDS = {
    "minimum": ("at least", operator.ge),
    "maximum": ("at most", operator.le),
    "exclusiveMinimum": ("greater than", operator.gt),
    "exclusiveMaximum": ("less than", operator.lt),
    "multipleOf": ("a multiple of", lambda number, step: number % step == 0),
}


class BadArgument(ValueError):
    """An argument passed the schema, but cannot be converted to its annotated type."""

    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path


def _require_format(pattern: str, text: str) -> str:
    """Return the text if it matches. Python's parsers take more forms than the schema, which matters in a
    union.
    """
    if not re.match(pattern, text):
        raise ValueError("it is not written in the expected form")
    return text


def _duration(text: str) -> timedelta:
    match = re.match(DURATION, text)
    minus_sign, *amounts = match.groups() if match else ("",)
    if not any(amounts):
        raise ValueError("give it in weeks, days, hours, minutes and seconds, such as P1DT12H")
    units = zip(("weeks", "days", "hours", "minutes", "seconds"), amounts, strict=True)
    duration = timedelta(**{unit: float(amount) for unit, amount in units if amount})
    return -duration if minus_sign else duration


def _decimal(value: str | float) -> Decimal:
    number = Decimal(
        _require_format(r"-?[0-9]+(\.[0-9]+)?\Z", value) if isinstance(value, str) else str(value)
    )
    if isinstance(value, float) and len(number.normalize().as_tuple().digits) > sys.float_info.dig:
        raise ValueError("a JSON number may have lost digits at this length, so send it as text")
    return number


def _integer(number: float) -> int:
    if number != int(number):
        raise ValueError("it has a fraction")
    return int(number)


# For each Python type: the types of JSON value that it can be made from, and the function that makes it.
_SCALARS: dict[Any, tuple[tuple[type, ...], Callable[[Any], Any]]] = {
    NoneType: ((NoneType,), lambda value: value),
    bool: ((bool,), bool),
    int: ((int, float), _integer),
    float: ((int, float), float),
    str: ((str,), str),
    bytes: ((str,), lambda text: base64.b64decode(text, validate=True)),
    Decimal: ((str, int, float), _decimal),
    UUID: ((str,), lambda text: UUID(_require_format(r"\w{8}-", text))),
    date: ((str,), lambda text: date.fromisoformat(_require_format(r"\d{4}-\d\d-", text))),
    datetime: (
        (str,),
        lambda text: datetime.fromisoformat(_require_format(r"\d{4}-\d\d-\d\dT", text.upper())),
    ),
    time: ((str,), lambda text: time.fromisoformat(_require_format(r"\d\d:", text))),
    timedelta: ((str,), _duration),
    File: ((dict,), file_from_argument),
    Image: ((dict,), image_from_argument),
}


def _need_no_conversion(function: Callable[..., Any], arguments: dict[str, Any]) -> bool:
    """Return whether each argument has exactly its annotated type. That is common, and spares
    inspect.signature.
    """
    if type(function) is not FunctionType or vars(function):  # A decorator may have changed the signature.
        return False
    code, annotations = function.__code__, function.__annotations__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for name in names:
        if name not in arguments or type(arguments[name]) is not annotations.get(name):
            return False
    return len(names) == len(arguments)


def convert_arguments(
    function: Callable[..., Any], arguments: dict[str, Any], evaluate: Evaluate
) -> dict[str, Any]:
    """Return the keyword arguments for the function, apart from its `Context`. Raises BadArgument."""
    if _need_no_conversion(function, arguments):
        return dict(arguments)
    converted = {}
    kwargs_annotation: Any = Any
    remaining = dict(arguments)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            kwargs_annotation = parameter.annotation
        elif name in remaining:
            annotation = parameter.annotation
            if parameter.default is not MISSING:
                annotation = make_member(name, annotation, parameter.default, evaluate).annotation
            converted[name] = _convert(remaining.pop(name), annotation, name, evaluate)
        elif not is_context(parameter.annotation, evaluate):
            member = make_member(name, parameter.annotation, parameter.default, evaluate)
            if (alias := _name_sent(member, remaining, evaluate)) is not None:
                converted[name] = _convert(remaining.pop(alias), member.annotation, alias, evaluate)
            elif member.default is not MISSING:
                converted[name] = member.default
    for name, value in remaining.items():
        converted[name] = _convert(value, kwargs_annotation, name, evaluate)
    return converted


def _name_sent(member: Member, sent: dict[str, Any], evaluate: Evaluate) -> str | None:
    if member.name in sent:
        return member.name
    return next((name for name in names_of(member, evaluate) if name in sent), None) if sent else None


def _convert(value: Any, annotation: Any, path: str, evaluate: Evaluate) -> Any:
    if value is None or type(value) is annotation:
        return value
    resolved = resolve_type(annotation, evaluate)
    try:
        if resolved.origin is Union:
            converted = _convert_union(value, resolved, path, evaluate)
        else:
            converted = _convert_to_type(value, resolved, path, evaluate)
        if resolved.metadata and isinstance(converted, Decimal):
            _check_bounds(converted, schema_of(annotation, evaluate), path)
        return converted
    except BadArgument:
        raise
    except (ValueError, TypeError, ArithmeticError, ToolError) as error:
        name = getattr(resolved.origin, "__name__", "value")
        raise BadArgument(path, f"Not a valid {name}: {error}.") from None


def _check_bounds(number: Decimal, schema: dict[str, Any], path: str) -> None:
    """The validator applies a schema's bounds only to JSON numbers, and a Decimal may have been sent as text."""
    for keyword, bound in schema.items():
        if keyword in _BOUNDS:
            phrase, holds = _BOUNDS[keyword]
            if not holds(number, Decimal(str(bound))):
                raise BadArgument(path, f"Must be {phrase} {bound}.")


def _convert_to_type(value: Any, resolved: ResolvedType, path: str, evaluate: Evaluate) -> Any:
    origin, arguments = resolved.origin, resolved.arguments
    if origin in _SCALARS:
        json_types, make = _SCALARS[origin]
        return make(_require_type(value, *json_types))
    if isinstance(origin, enum.EnumType):
        return origin(value)
    if origin is Literal:
        for option in arguments:
            plain = option.value if isinstance(option, enum.Enum) else option
            if plain == value and isinstance(plain, bool) == isinstance(value, bool):
                return option
        raise ValueError("it is none of the allowed values")
    if origin in SEQUENCES or origin in SETS:
        return _convert_collection(_require_type(value, list), resolved, path, evaluate)
    if origin in MAPPINGS:
        return _convert_mapping(value, resolved, path, evaluate)
    if pydantic_types.is_pydantic_type(origin):
        try:
            return pydantic_types.validate(origin, value)
        except pydantic_types.Invalid as error:
            steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.path)
            raise BadArgument(path + steps, f"{error}.") from None
    if is_record(origin):
        return _convert_record(_require_type(value, dict), origin, path, evaluate)
    return value


def _require_type(value: Any, *json_types: type) -> Any:
    if type(value) not in json_types:
        raise TypeError(f"it cannot be made from a {type(value).__name__}")
    return value


def _convert_collection(items: list[Any], resolved: ResolvedType, path: str, evaluate: Evaluate) -> Any:
    origin, arguments = resolved.origin, resolved.arguments
    if origin is tuple and arguments and arguments[-1] is not ...:
        item_types = list(arguments)
    else:
        item_types = [arguments[0] if arguments else Any] * len(items)
    converted = [
        _convert(item, item_type, f"{path}[{index}]", evaluate)
        for index, (item, item_type) in enumerate(zip(items, item_types, strict=True))
    ]
    collection_type = SEQUENCES.get(origin) or SETS[origin]
    return collection_type(converted)


def _convert_mapping(value: Any, resolved: ResolvedType, path: str, evaluate: Evaluate) -> dict[Any, Any]:
    key_type, item_type = resolved.arguments or (str, Any)
    has_integer_keys = key_type is not str and schema_of(key_type, evaluate).get("type") == "integer"
    converted = {}
    for name, item in _require_type(value, dict).items():
        key = _convert(int(name) if has_integer_keys else name, key_type, path, evaluate)
        converted[key] = _convert(item, item_type, f"{path}.{name}", evaluate)
    return converted


def _convert_record(value: dict[str, Any], record: Any, path: str, evaluate: Evaluate) -> Any:
    members = [(field, _name_sent(field, value, evaluate)) for field in members_of(record, evaluate)]
    field_names = {sent: field.name for field, sent in members}
    if unknown := [name for name in value if name not in field_names]:
        raise ValueError(f"it has no field {min(unknown)}")
    fields = {field_names[name]: item for name, item in value.items()}  # A TypedDict keeps this order.
    for field, sent in members:
        if sent is not None:
            fields[field.name] = _convert(value[sent], field.annotation, f"{path}.{sent}", evaluate)
        elif field.required:
            raise ValueError(f"{names_of(field, evaluate)[0]} is missing")
        elif field.default is not MISSING:
            fields[field.name] = field.default
    return pydantic_types.construct(record, fields)


def _convert_union(value: Any, resolved: ResolvedType, path: str, evaluate: Evaluate) -> Any:
    options = [option for option in resolved.arguments if option is not NoneType]
    # A value that already has one of the types is kept, so 1.0 stays a float for `int | float`.
    # Text is the exception: for `date | str`, the date is tried first. Then come str, and last bytes.
    if type(value) in options and not isinstance(value, str):
        return value
    failures = []
    for option in sorted(options, key=lambda option: (option is bytes, option is str)):
        try:
            return _convert(value, option, path, evaluate)
        except BadArgument as failure:
            failures.append(failure)
    raise failures[0]
