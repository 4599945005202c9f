"""The exception for invalid input, as opposed to a bug, and helpers that format its messages."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

MAX_LISTED_CHOICES = 10
MAX_SUMMARY_LENGTH = 200


class HAAError(ValueError):
    """Raised for invalid input or a run that cannot continue. The message names the file or setting, and the cause."""


def format_unknown_choice(kind: str, name: object, choices: Iterable[str]) -> str:
    """Format the error message for a value that is not a valid choice.

    Args:
        kind: The parameter that the value was passed for, such as "backend".
        name: The rejected value.
        choices: The valid values.

    Returns:
        A message that lists all choices or, if there are more than ``MAX_LISTED_CHOICES``, the closest matches.
    """
    sorted_choices = sorted(choices)
    message = f"unknown {kind} {name!r}"
    if len(sorted_choices) <= MAX_LISTED_CHOICES:
        return f"{message}; choose from {', '.join(sorted_choices)}"
    if close_matches := difflib.get_close_matches(str(name), sorted_choices, n=5, cutoff=0.4):
        return f"{message}; the nearest are {', '.join(close_matches)}"
    return message


def require_choice(kind: str, name: object, choices: Collection[str]) -> None:
    """Check that a value is a valid choice.

    Args:
        kind: The parameter that the value was passed for, such as "backend".
        name: The value.
        choices: The valid values.

    Raises:
        HAAError: If ``name`` is not in ``choices``.
    """
    if name not in choices:
        raise HAAError(format_unknown_choice(kind, name, choices))


def summarize_error(error: BaseException) -> str:
    """Return the truncated first line of a library's exception, for embedding in an ``HAAError`` message."""
    lines = str(error).strip().splitlines()
    return lines[0][:MAX_SUMMARY_LENGTH] if lines else type(error).__name__


class ErrorCollector(list[str]):
    """Collects error messages so that they are reported together.

    As a context manager, it raises one ``HAAError`` with all collected messages on exit.
    """

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Catch an ``HAAError`` raised in the block and append its message."""
        try:
            yield
        except HAAError as error:
            self.append(str(error))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type | None, *exception_info: object) -> None:
        if self and exception_type is None:
            raise HAAError("\n".join(self))
