"""Takes type annotations apart, for both the schema and the conversion of arguments."""

import dataclasses
import inspect
import typing
from collections import abc
from collections.abc import Callable
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, NamedTuple, NotRequired, Required, Union

from executor.sdk import pydantic_types
from executor.sdk.authoring import Context

# Turns a quoted annotation into a type. typing.get_type_hints would do that with an unrestricted eval.
Evaluate = Callable[[str], Any]

MISSING: Any = Parameter.empty
# These two map an annotation's origin to the type that is built for it.
SEQUENCES = {list: list, abc.Sequence: list, abc.Iterable: list, abc.Collection: list, tuple: tuple}
SETS = {set: set, frozenset: frozenset, abc.Set: frozenset}
MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)


class AliasChoices:
    """Stands in for pydantic's `AliasChoices` in stored code."""

    def __init__(self, first_choice: str, *choices: str) -> None:
        self.choices = [first_choice, *choices]


class Field:
    """Stands in for pydantic's `Field` in stored code, where pydantic itself is not loaded."""

    BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length")

    def __init__(
        self,
        default: Any = MISSING,
        *,
        default_factory: Callable[[], Any] | None = None,
        alias: str | None = None,
        validation_alias: str | AliasChoices | None = None,
        serialization_alias: str | None = None,  # This and the next matter only to a Pydantic model.
        alias_priority: int | None = None,
        description: str | None = None,
        title: str | None = None,
        examples: list[Any] | None = None,
        pattern: str | None = None,
        json_schema_extra: dict[str, Any] | None = None,
        **bounds: Any,
    ) -> None:
        if unknown := bounds.keys() - set(self.BOUNDS):
            raise TypeError(f"Field() does not take {', '.join(sorted(unknown))} here")
        if default_factory:
            default = default_factory()
        elif default is ...:  # This is how Pydantic says that there is no default.
            default = MISSING
        self.default = default
        self.validation_alias = alias if validation_alias is None else validation_alias
        self.description = description
        self.title = title
        self.examples = examples
        self.pattern = pattern
        self.json_schema_extra = json_schema_extra
        vars(self).update(bounds)


class ResolvedType(NamedTuple):
    """An annotation without its quotes, aliases and wrappers. `list[int]` has the origin `list`."""

    origin: Any
    arguments: tuple[Any, ...]
    metadata: tuple[Any, ...]  # The extra arguments of every Annotated around it.
    required: bool | None  # Set only by Required and NotRequired.


class Member(NamedTuple):
    """A parameter of a function, or a field of a class."""

    name: str
    annotation: Any
    required: bool
    default: Any = MISSING


def resolve_type(annotation: Any, evaluate: Evaluate) -> ResolvedType:
    metadata: tuple[Any, ...] = ()
    required = None
    for _ in range(32):
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if isinstance(annotation, str):
            annotation = evaluate(annotation)
        elif isinstance(annotation, ForwardRef):
            annotation = evaluate(annotation.__forward_arg__)
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        elif origin is Annotated:
            annotation = arguments[0]
            extras = [part for item in arguments[1:] for part in _from_pydantic_field(item)]
            metadata = (*extras, *metadata)
        elif origin in (Required, NotRequired):
            annotation = arguments[0]
            required = origin is Required
        else:
            return ResolvedType(_normalize_origin(origin or annotation), arguments, metadata, required)
    raise TypeError("the annotation refers to itself")


def _normalize_origin(origin: Any) -> Any:
    if origin is MISSING or origin is object or isinstance(origin, typing.TypeVar):
        return Any
    if origin is UnionType:
        return Union
    return NoneType if origin is None else origin


def is_context(annotation: Any, evaluate: Evaluate) -> bool:
    """Return whether a parameter with this annotation receives the call's `Context`."""
    resolved = resolve_type(annotation, evaluate)
    if resolved.origin is Union:
        return any(is_context(option, evaluate) for option in resolved.arguments)
    return resolved.origin is Context


def is_record(origin: Any) -> bool:
    """Return whether this is a dataclass, a TypedDict or a named tuple, whose fields make a JSON object."""
    if not isinstance(origin, type):
        return False
    named_tuple = issubclass(origin, tuple) and hasattr(origin, "_fields")
    return named_tuple or dataclasses.is_dataclass(origin) or typing.is_typeddict(origin)


def members_of(record: Any, evaluate: Evaluate) -> list[Member]:
    """Return the fields of a class for which `is_record` is true."""
    if isinstance(record, type) and dataclasses.is_dataclass(record):
        if set(inspect.signature(record).parameters) - {field.name for field in dataclasses.fields(record)}:
            raise TypeError(f"{record.__name__} takes an InitVar; make it a plain field")
        return [_dataclass_member(field, evaluate) for field in dataclasses.fields(record) if field.init]
    annotations = getattr(record, "__annotations__", {})
    if typing.is_typeddict(record):
        # __required_keys__ cannot see a NotRequired inside quotes.
        explicitly_required = {
            name: resolve_type(annotation, evaluate).required for name, annotation in annotations.items()
        }
        return [
            Member(
                name, annotations[name], name in record.__required_keys__ if required is None else required
            )
            for name, required in explicitly_required.items()
        ]
    defaults = record._field_defaults
    return [
        make_member(name, annotations.get(name, Any), defaults.get(name, MISSING), evaluate)
        for name in record._fields
    ]


def _dataclass_member(field: "dataclasses.Field[Any]", evaluate: Evaluate) -> Member:
    if field.default_factory is not dataclasses.MISSING:
        return Member(field.name, field.type, required=False)
    return make_member(
        field.name, field.type, MISSING if field.default is dataclasses.MISSING else field.default, evaluate
    )


def _from_pydantic_field(item: Any) -> list[Any]:
    """Return Pydantic's `Field` as our own followed by its bounds, and any other item by itself."""
    if not pydantic_types.is_field(item):
        return [item]
    default = MISSING if item.is_required() else item.get_default(call_default_factory=True)
    extra = item.json_schema_extra if isinstance(item.json_schema_extra, dict) else None
    field = Field(
        default,
        alias=item.alias,
        validation_alias=item.validation_alias,
        description=item.description,
        title=item.title,
        examples=item.examples,
        json_schema_extra=extra,
    )
    return [field, *item.metadata]


def make_member(name: str, annotation: Any, default: Any, evaluate: Evaluate) -> Member:
    """Build a member, so that `x: int = Field(3, ge=0)` and `x: Annotated[int, Field(3, ge=0)]` come out alike."""
    if pydantic_types.is_field(default):
        default, *bounds = _from_pydantic_field(default)
        if bounds:
            annotation = _annotated(annotation, *bounds)
    if default is MISSING:
        fields = [item for item in resolve_type(annotation, evaluate).metadata if isinstance(item, Field)]
        default = next((field.default for field in fields if field.default is not MISSING), MISSING)
    if isinstance(default, Field):
        annotation = _annotated(annotation, default)
        default = default.default
    return Member(name, annotation, required=default is MISSING, default=default)


def names_of(member: Member, evaluate: Evaluate) -> list[str]:
    """Return the names under which a member may be sent. The first is the one that its schema shows."""
    aliases: list[str] = []
    for item in resolve_type(member.annotation, evaluate).metadata:
        if isinstance(item, Field) and item.validation_alias is not None:
            choices = getattr(item.validation_alias, "choices", [item.validation_alias])
            # A schema cannot show an AliasPath that leads into another value, so Pydantic's own leaves it out too.
            paths = [getattr(choice, "path", [choice]) for choice in choices]
            aliases = [path[0] for path in paths if len(path) == 1]
    if not all(type(alias) is str for alias in aliases):
        raise TypeError("an alias must be text")
    return list(dict.fromkeys([*aliases, member.name]))


def _annotated(annotation: Any, *metadata: Any) -> Any:
    return Annotated[(Any if annotation is MISSING else annotation, *metadata)]
