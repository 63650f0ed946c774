"""The constraints that users write."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from constrain.constraints.base import Constraint, compile
from constrain.constraints.check import Check
from constrain.constraints.json_schema import JsonSchema
from constrain.constraints.monitor import Monitor
from constrain.constraints.regular import Choice, Contains, Excludes, Regex, Substring
from constrain.constraints.text import Text
from constrain.constraints.tools import Tools

if TYPE_CHECKING:
    from constrain.constraints.grammar import Gbnf, Lark, bundled

__all__ = [
    "Check",
    "Choice",
    "Constraint",
    "Contains",
    "Excludes",
    "Gbnf",
    "JsonSchema",
    "Lark",
    "Monitor",
    "Regex",
    "Substring",
    "Text",
    "Tools",
    "bundled",
    "compile",
]


def __getattr__(name: str) -> Any:
    """Grammars load on first use, since they are a fifth of the import."""
    if name not in ("Gbnf", "Lark", "bundled"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("constrain.constraints.grammar"), name)
