"""The `--limit` option, which has a name for each field of `Limits`."""

import re
from dataclasses import fields, replace
from typing import Annotated

import typer

from constrain.errors import InvalidError
from constrain.limits import Limits

_NAMES = [field.name for field in fields(Limits)]

LimitsOption = Annotated[
    list[str] | None,
    typer.Option("--limit", metavar="NAME=N", help=f"Change one of {', '.join(_NAMES)}. Can be repeated."),
]


def read_limits(arguments: list[str] | None) -> Limits:
    limits = Limits()
    for argument in arguments or ():
        given, _, text = argument.partition("=")
        if (name := given.strip().replace("-", "_")) not in _NAMES:
            raise InvalidError("--limit", f"there is no limit {given!r}", f"Use one of {', '.join(_NAMES)}")
        default = getattr(Limits(), name)
        try:
            # Messages write a limit with commas between its thousands.
            limits = replace(limits, **{name: type(default)(re.sub(r",(?=[0-9]{3}(?![0-9]))", "", text))})
        except ValueError:
            problem = f"{text!r:.60} is not a {'whole ' * (type(default) is int)}number above 0"
            raise InvalidError("--limit", problem, f"Write it as in {name}={default}") from None
    return limits


def with_option_names(message: str) -> str:
    """The library's remedies name `Limits`, which a user of the command cannot pass."""
    return re.sub(r"Limits\((\w+)=\.\.\.\)", r"--limit \1=N", message)
