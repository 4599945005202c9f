"""Terminal output that is safe for untrusted text, such as file names and ids."""

import sys
from pathlib import Path
from typing import TextIO

from tqdm import tqdm


def escape_control_characters(text: str) -> str:
    """Escape the control characters in ``text``, newlines included, so that a terminal does not interpret them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _escape_lines(text: str) -> str:
    return "\n".join(escape_control_characters(line) for line in text.split("\n"))


def print_message(text: str, file: TextIO | None = None) -> None:
    """Print and flush a message without corrupting an active progress bar.

    Args:
        text: The message. Control characters other than newlines are escaped.
        file: The output stream. Defaults to ``sys.stdout``.
    """
    file = file or sys.stdout
    tqdm.write(_escape_lines(text), file)
    file.flush()


def print_warning(text: str) -> None:
    """Print the message ``text`` to ``sys.stderr``."""
    print_message(text, sys.stderr)


def log_message(file: Path, text: str) -> None:
    """Print a message and append it to a log file.

    Args:
        file: The path of the log file.
        text: The message.
    """
    print_message(text)
    with file.open("a", encoding="utf-8") as stream:
        print(_escape_lines(text), file=stream)
