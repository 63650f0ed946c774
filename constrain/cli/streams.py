"""Arguments and the standard streams as text.

Invariant: what the command reads and writes does not depend on the locale.
"""

import io
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from constrain.errors import InvalidError
from constrain.schema.sources.json_text import decode, read_bytes


def from_argument(argument: str) -> str:
    """A script saved as UTF-8 passes the same bytes in every locale. Other bytes mean what the locale says."""
    with suppress(UnicodeError):
        return os.fsencode(argument).decode()
    return argument


def checked_argument(argument: str, where: str) -> str:
    return decoded_text(from_argument(argument), where)


def decoded_text(text: str, where: str) -> str:
    if undecoded := re.search(r"[\ud800-\udfff]", text):
        raise InvalidError(where, f"character {undecoded.end()} is not UTF-8", "Convert the text to UTF-8")
    return text


def input_name(file: str) -> str:
    return "<stdin>" if file == "-" else from_argument(file)


def read_input(file: str) -> str:
    """The text of a file, or of standard input for '-'."""
    if file != "-":
        return decode(read_bytes(Path(file)))
    remedy = "Pipe the text in, or name a file"
    if sys.stdin is None:
        raise InvalidError("<stdin>", "it is closed", remedy)
    try:
        return decode(sys.stdin.buffer.read())
    except OSError as error:
        raise InvalidError("<stdin>", f"it cannot be read ({error.strerror})", remedy) from None


def set_up_output() -> None:
    """JSON is UTF-8 in any locale. What goes to a stream that is closed is dropped, as `print` has it."""
    for name in "stdout", "stderr":
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115 - it lasts until exit.
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
