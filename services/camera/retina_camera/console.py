"""Thread-safe console output that does not overwrite a progress bar."""

import sys
from typing import TextIO

from tqdm import tqdm


def print_info(line: str) -> None:
    """Print `line` to standard output."""
    _write_line(line, sys.stdout)


def print_warning(line: str) -> None:
    """Print `line` to standard error."""
    _write_line(line, sys.stderr)


def ring_bell() -> None:
    """Send the bell character if standard output is a terminal."""
    if sys.stdout.isatty():
        print("\a", end="", flush=True)


def _write_line(line: str, stream: TextIO) -> None:
    # File names are untrusted: they may contain control characters, or characters outside `stream.encoding`.
    printable_line = "".join(character if character.isprintable() else "?" for character in line)
    encoding = stream.encoding or "utf-8"
    tqdm.write(printable_line.encode(encoding, "backslashreplace").decode(encoding) + "\n", stream, end="")
    stream.flush()
