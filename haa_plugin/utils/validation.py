"""Immutable configs and function arguments, validated by pydantic, whose errors become one-line messages.

Modules that must not import torch use this one, so it imports only pydantic and PyYAML.
"""

import ast
import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, validate_call
from pydantic.fields import FieldInfo

from haa_plugin.errors import HAAError, format_unknown_choice

_TYPE_DESCRIPTIONS = {"int": "an integer", "float": "a number", "bool": "true or false", "string": "a string"}


def _parse_list(value: object) -> object:
    """Parse a list given as a command-line string. A single item stands for a list of one."""
    if isinstance(value, str) and value.startswith(("[", "(", "{")):
        literal = value
        try:
            value = ast.literal_eval(literal)
        except (ValueError, SyntaxError):
            try:
                value = yaml.safe_load(literal)
            except yaml.YAMLError as error:
                raise ValueError(f"must be a list such as [1, 2], got {literal!r:.80}") from error
    return value if isinstance(value, list | tuple) else [value]


def _convert_path(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parse_digits(value: object) -> object:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


FROM_LIST = BeforeValidator(_parse_list)
FROM_DIGITS = BeforeValidator(_parse_digits)
type Items[Item] = Annotated[tuple[Item, ...], FROM_LIST]
PathString = Annotated[str, BeforeValidator(_convert_path)]
Probability = Annotated[float, Field(ge=0, le=1)]
OpenUnitFloat = Annotated[float, Field(gt=0, lt=1)]
HalfOpenUnitFloat = Annotated[float, Field(ge=0, lt=1)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
PositiveFloat = Annotated[float, Field(gt=0)]
PositiveInt = Annotated[int, Field(ge=1)]
NonNegativeInt = Annotated[int, Field(ge=0)]


@dataclass(frozen=True)
class Requirement:
    """The condition under which a config field takes effect.

    Attributes:
        what: The condition in words, to complete "it requires ...".
        predicate: Takes the complete config, and returns a true value if the condition holds.
    """

    description: str
    predicate: Callable[[Any], object]


def define_field[Value](default: Value, description: str, requirement: Requirement | None = None) -> Value:
    """Declare a config field.

    Args:
        default: The default value.
        description: The text that ``haa info --settings`` prints beside it.
        requirement: The condition under which the field takes effect, if it does not always.

    Returns:
        A pydantic field, typed as its value.
    """
    field = Field(default, description=description)
    if requirement:
        field.metadata.append(requirement)  # type: ignore[attr-defined]
    return field


class FrozenConfig(BaseModel):
    """An immutable config whose fields are declared once, with type, range, default and description."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def from_dict(cls, values: Mapping[str, object], origin: object = "") -> Self:
        """Validate ``values`` and build the config.

        Args:
            values: The value of each field, by name.
            origin: The source of the values, such as a path. It prefixes the error message.

        Returns:
            The config.

        Raises:
            HAAError: If a field is unknown, missing or invalid.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            message = _format_error(error, list(cls.model_fields))
            raise HAAError(f"{origin}: {message}" if origin else message) from None

    def replace(self, **changes: object) -> Self:
        """Return a validated copy in which the fields in ``changes`` have new values."""
        return self.from_dict(dict(self) | changes)

    def find_unmet_requirements(self, root_config: object) -> Iterator[tuple[str, Requirement]]:
        """Find the fields that have no effect.

        Args:
            root_config: The complete config, on which the requirements are evaluated.

        Yields:
            The name and the requirement of each field whose requirement does not hold.
        """
        for name, field in type(self).model_fields.items():
            for requirement in field.metadata:
                if isinstance(requirement, Requirement) and not requirement.predicate(root_config):
                    yield name, requirement


@functools.cache
def _build_adapter(field: FieldInfo) -> TypeAdapter[object]:
    return TypeAdapter(field.rebuild_annotation(), config=ConfigDict(allow_inf_nan=False))


def validate_field(name: str, field: FieldInfo, value: object) -> object:
    """Validate the value of one field without building its config.

    Args:
        name: The field's name in the error message.
        field: The field's declaration.
        value: The value, which may be a command-line string.

    Returns:
        The value, converted to the field's type.

    Raises:
        HAAError: If the value is invalid.
    """
    try:
        return _build_adapter(field).validate_python(value)
    except ValidationError as error:
        raise HAAError(_format_error(error, [], name)) from None


def validate_arguments[Function: Callable[..., object]](function: Function) -> Function:
    """Decorate ``function`` to validate its arguments against its annotations.

    Args:
        function: A function or method. Its first argument is always passed by position.

    Returns:
        A wrapper that raises ``HAAError`` for an unknown, missing or invalid argument.
    """
    parameter_names = list(inspect.signature(function).parameters)

    @functools.cache  # building the validator is slow, so it is deferred to the first call
    def build_validator() -> Callable[..., object]:
        return validate_call(config=ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True))(function)

    @functools.wraps(function)
    def call_validated(*args: object, **kwargs: object) -> object:
        # pydantic reports a positional argument by its index, and a keyword argument by its name.
        named_args = dict(zip(parameter_names[1:], args[1:], strict=False))
        try:
            return build_validator()(*args[:1], **named_args, **kwargs)
        except ValidationError as error:
            raise HAAError(_format_error(error, parameter_names)) from None

    return call_validated  # type: ignore[return-value]


def _format_error(error: ValidationError, valid_names: Sequence[str], name: str = "") -> str:
    details = error.errors()[0]
    name = name or ".".join(part for part in details["loc"] if isinstance(part, str))
    error_type = details["type"]
    if error_type in ("extra_forbidden", "unexpected_keyword_argument"):
        return format_unknown_choice("option", name, valid_names)
    if error_type == "value_error":
        return f"{name} {details['ctx']['error']}".strip()
    if error_type.startswith("missing"):
        return f"{name} is missing or has too few values"
    if expected_type := _TYPE_DESCRIPTIONS.get(error_type.split("_")[0]):
        return f"{name} must be {expected_type}, got {details['input']!r:.80}"
    constraint = details["msg"].partition("should")[2]
    return f"{name} must{constraint}, got {details['input']!r:.80}"
