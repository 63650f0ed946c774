"""The `constrain` command.

Invariant: a user's mistake ends in one message and exit status 2, never a traceback, and only a
command that runs a model or a tokenizer imports torch.
"""

import functools
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress

import typer

from constrain.cli.check import check_command
from constrain.cli.extract import evaluate_command, extract_command
from constrain.cli.generate import grammar_command, json_command, regex_command
from constrain.cli.output import BAD_CALL, complain, warn
from constrain.cli.serve import serve_command
from constrain.cli.streams import set_up_output
from constrain.cli.validate import validate_command
from constrain.errors import ConstraintError

app = typer.Typer(
    help="Make a language model's output obey a JSON Schema, a regex or a grammar, and check output already written.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _register(name: str, command: Callable[..., None]) -> None:
    @app.command(name)
    @functools.wraps(command)
    def run(**arguments: object) -> None:
        try:
            command(**arguments)
        except ConstraintError as error:
            complain(error)
            raise typer.Exit(BAD_CALL) from None


_register("json", json_command)
_register("regex", regex_command)
_register("grammar", grammar_command)
_register("extract", extract_command)
_register("evaluate", evaluate_command)
_register("serve", serve_command)
_register("validate", validate_command)
_register("check", check_command)


def main() -> None:
    set_up_output()
    warnings.showwarning = lambda message, *_, **__: warn(message)  # They can quote a file, and need no source line.
    try:
        app(prog_name="constrain")
    except (OSError, MemoryError) as error:  # As when the output goes to a full disk. A closed pipe ends quietly.
        # Python flushes the output again at exit, and would report that too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        with suppress(OSError):
            problem = f"reading or writing failed ({error})" if isinstance(error, OSError) else "memory ran out"
            complain(f"{problem}. Put that right, and run the command again.")
        sys.exit(BAD_CALL)
