"""A frozen dataclass of settings, filled from flags over a YAML file over its defaults.

A field may be a bool, int, float, str, Path, Literal, a tuple of one of these, or any of them `| None`.
A field that is itself such a dataclass adds its fields to the same flat list of names.
"""

import argparse
import dataclasses
import math
import types
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import yaml

from trainwire.common.checked_yaml import InvalidNode, read_checked, suggestion
from trainwire.errors import TrainwireError

T = TypeVar("T")
REQUIRED: Any = dataclasses.MISSING
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def setting(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    above: float | None = None,
    maximum: float | None = None,
    alias: str | None = None,
    repeatable: bool = False,
) -> Any:
    """A field with its help and bounds. The default may be `REQUIRED`. `alias` is a second flag and YAML key.

    The values of a `repeatable` flag add up when it is given again.
    """
    metadata = {"help": help, "minimum": minimum, "above": above, "maximum": maximum, "alias": alias}
    return dataclasses.field(default=default, metadata=metadata | {"repeatable": repeatable})


class _Option(NamedTuple):
    name: str
    kind: Any  # of one value
    many: bool
    optional: bool
    default: Any
    metadata: Mapping[str, Any]

    @property
    def names(self) -> list[str]:
        return [name for name in (self.name, self.metadata.get("alias")) if name]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_flags(parser: argparse.ArgumentParser, *classes: type) -> None:
    """Add `--config`, and a flag for each field of the classes."""
    parser.add_argument("--config", type=Path, metavar="FILE", help="read settings from this YAML file; flags win")
    for option in (option for cls in classes for option in _options(cls)):
        shape: dict[str, Any] = {"nargs": "+" if option.many else None, "metavar": _metavar(option.kind)}
        if option.metadata.get("repeatable"):
            shape["action"] = "extend"
        if option.kind is bool:
            shape = {"action": argparse.BooleanOptionalAction}
        text = _help(option).replace("%", "%%")
        parser.add_argument(*map(_flag, option.names), default=argparse.SUPPRESS, help=text, **shape)


def load(args: argparse.Namespace, *classes: type) -> list[Any]:
    """An instance of each class, from what a parser with `add_flags` has parsed."""
    options = {option.name: option for cls in classes for option in _options(cls)}
    values = read_checked(args.config, partial(_from_yaml, options.values())) if args.config else {}
    for name, option in options.items():
        if hasattr(args, name):
            given = getattr(args, name)
            values[name] = given if option.kind is bool else _convert(option, given, _flag(name))
        elif option.default is REQUIRED and name not in values:
            raise TrainwireError(f"{_flag(name)} is required: {option.metadata.get('help', name)}")
    return [_build(cls, {name: option.default for name, option in options.items()} | values) for cls in classes]


def from_keywords(cls: type[T], given: Mapping[str, Any]) -> T:
    """For callers in Python, with the checks that flags get."""
    options = {option.name: option for option in _options(cls)}
    values = {name: option.default for name, option in options.items()}
    for name, value in given.items():
        if (option := options.get(name)) is None:
            raise TrainwireError(f"there is no setting {name!r}{suggestion(name, options)}")
        values[name] = None if value is None and option.optional else _convert(option, str(value), name)
    return _build(cls, values)


def flatten(settings: Any) -> dict[str, Any]:
    """The values by name, as plain data that `--config` reads back."""
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        flat |= flatten(value) if dataclasses.is_dataclass(value) else {field.name: _plain(value)}
    return flat


def unflatten(cls: type[T], values: Mapping[str, Any]) -> T:
    """From what `flatten` gave, for settings with no paths or tuples. Other names are ignored."""
    return _build(cls, values)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _options(cls: type, defaults: Any = REQUIRED) -> Iterator[_Option]:
    hints = typing.get_type_hints(cls)
    for field in dataclasses.fields(cls):
        kind = hints[field.name]
        default = field.default_factory() if callable(field.default_factory) else field.default
        default = default if defaults is REQUIRED else getattr(defaults, field.name)
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            yield from _options(kind, default)
            continue
        is_union = typing.get_origin(kind) in (types.UnionType, typing.Union)
        members = [member for member in typing.get_args(kind) if member is not type(None)]
        if optional := is_union and len(members) == 1:
            (kind,) = members
        if many := typing.get_origin(kind) is tuple:
            kind = typing.get_args(kind)[0]
        if kind not in (bool, int, float, str, Path) and typing.get_origin(kind) is not Literal:
            raise TrainwireError(
                f"the setting {cls.__name__}.{field.name} is a {hints[field.name]}: use bool, int, float, str, Path, "
                "a Literal, a tuple of one of these, or any of them `| None`"
            )
        yield _Option(field.name, kind, many, optional, default, field.metadata)


def _build(cls: type[T], values: Mapping[str, Any]) -> T:
    hints = typing.get_type_hints(cls)
    kinds = {field.name: hints[field.name] for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    nested = {name: kind for name, kind in kinds.items() if isinstance(kind, type) and dataclasses.is_dataclass(kind)}
    return cls(**{name: _build(nested[name], values) if name in nested else values[name] for name in kinds})


def _from_yaml(options: Collection[_Option], root: yaml.Node) -> dict[str, Any]:
    """Reads nodes and not values, so that the field's type decides what `3e-4` or `no` means."""
    if not (isinstance(root, yaml.MappingNode) or _is_null(root)):
        raise InvalidNode(root, "expected `name: value` lines")
    by_name, values = {name: option for option in options for name in option.names}, {}
    for key, node in root.value if isinstance(root, yaml.MappingNode) else ():
        if (option := by_name.get(name := str(key.value).replace("-", "_"))) is None:
            raise InvalidNode(key, f"there is no setting {name!r}{suggestion(name, by_name) or '; --help lists them'}")
        if option.name in values:
            raise InvalidNode(key, f"{name} is set twice")
        try:
            values[option.name] = _from_node(option, node, name)
        except TrainwireError as error:
            raise InvalidNode(key, str(error)) from error
    return values


def _is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _from_node(option: _Option, node: yaml.Node, place: str) -> Any:
    if _is_null(node):
        if not option.optional:
            raise TrainwireError(f"{place} needs a value")
        return None
    nodes = node.value if option.many and isinstance(node, yaml.SequenceNode) else [node]
    if not all(isinstance(item, yaml.ScalarNode) for item in nodes):
        raise TrainwireError(f"{place} must be {'a list of values' if option.many else 'a single value'}")
    return _convert(option, [item.value for item in nodes] if option.many else node.value, place)


def _convert(option: _Option, given: str | Sequence[str], place: str) -> Any:
    if not isinstance(given, str):
        return tuple(_convert(option, text, place) for text in given)
    if option.kind in (int, float):
        return _number(option, given, place)
    if option.kind in (str, Path):
        return given if option.kind is str else Path(given).expanduser()
    if option.kind is bool:
        if given.lower() not in _BOOLEANS:
            raise TrainwireError(f"{place} must be true or false, not {given!r}")
        return _BOOLEANS[given.lower()]
    choices = {str(choice): choice for choice in typing.get_args(option.kind)}
    if given not in choices:
        raise TrainwireError(f"{place} must be one of {', '.join(choices)}, not {given!r}")
    return choices[given]


def _number(option: _Option, text: str, place: str) -> float:
    try:
        exact = Decimal(text)  # so that 1e6 is a whole number, and a long seed keeps its digits
        valid = math.isfinite(exact) and (option.kind is float or exact == exact.to_integral_value())
    except (InvalidOperation, ValueError):
        valid = False
    if not valid:
        raise TrainwireError(f"{place} must be a {'whole ' if option.kind is int else ''}number, not {text!r}")
    value: float = option.kind(exact)
    minimum, above, maximum = (option.metadata.get(name) for name in ("minimum", "above", "maximum"))
    if minimum is not None and value < minimum:
        raise TrainwireError(f"{place} must be at least {minimum}, not {text}")
    if above is not None and value <= above:
        raise TrainwireError(f"{place} must be above {above}, not {text}")
    if maximum is not None and value > maximum:
        raise TrainwireError(f"{place} must be at most {maximum}, not {text}")
    return value


def _metavar(kind: Any) -> str:
    if typing.get_origin(kind) is Literal:
        return "|".join(map(str, typing.get_args(kind)))
    return {int: "N", float: "X", Path: "PATH"}.get(kind, "TEXT")


def _help(option: _Option) -> str:
    text: str = option.metadata.get("help", "")
    if option.default is REQUIRED:
        return f"{text} (required)"
    if option.default is None or option.default == ():
        return text
    return f"{text} (default: {' '.join(map(str, option.default)) if option.many else option.default})"
