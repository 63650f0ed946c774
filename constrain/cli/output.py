"""What the commands print and how they exit.

Invariant: no text from a file, a schema or a model reaches the terminal with its control codes live.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import typer

from constrain.cli.limits import with_option_names
from constrain.cli.streams import from_argument
from constrain.errors import ConstraintError

FAILED = 1
"""The command ran, and the answer is no."""

BAD_CALL = 2
"""The command could not run."""

# C0 and C1 controls, line separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One harmless line. The escapes are JSON's, so JSON on one line keeps its value."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def with_layout(text: str) -> str:
    """Harmless, but with its line breaks and tabs."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in "\n\t" else printable(found[0]), text)


def warn(message: object) -> None:
    print(f"warning: {printable(str(message))}", file=sys.stderr)  # typer.echo would write across a progress bar.


def say(line: str, colour: str | None = None) -> None:
    typer.secho(printable(line), fg=colour)


def say_text(text: str) -> None:
    """A generated text: as it is for a pipe or a file, and harmless, but with its layout, for a terminal."""
    if sys.stdout.isatty():
        text = with_layout(text)
    typer.echo(text, color=True)  # Without `color`, what looks like a colour code is dropped.


def described(error: Exception) -> str:
    """Another library's message may mean little without its type."""
    return with_option_names(str(error)) if isinstance(error, ConstraintError) else f"{type(error).__name__}: {error}"


def error_lines(error: object) -> list[str]:
    """The message as one line, and below it the excerpt with a caret that a grammar's error has."""
    excerpt: str = getattr(error, "excerpt", "")
    message = with_option_names(str(error).removesuffix(f"\n{excerpt}"))
    if isinstance(error, ConstraintError):  # The place may be the name of a file, as the locale has decoded it.
        message = from_argument(error.where) + message.removeprefix(error.where)
    return [message, *excerpt.split("\n")] if excerpt else [message]


def complain(error: object) -> None:
    typer.secho("error: " + "\n".join(map(printable, error_lines(error))), fg="red", err=True)


@contextmanager
def model_code() -> Iterator[None]:
    """Keep what it prints out of the output, and report its failures: a chat template refuses, or memory runs out."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (ConstraintError, typer.BadParameter):
        raise
    except Exception as error:
        complain(described(error))
        raise typer.Exit(BAD_CALL) from None
