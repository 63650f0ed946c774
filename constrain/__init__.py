"""Make a language model's output obey a JSON Schema, a regex or a grammar."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from constrain.constraints import (
    Check,
    Choice,
    Constraint,
    Contains,
    Excludes,
    JsonSchema,
    Monitor,
    Regex,
    Substring,
    Text,
    Tools,
    compile,
)
from constrain.engine import CompiledConstraint, Matcher, fill_bitmasks
from constrain.errors import (
    BudgetError,
    ConstraintError,
    InvalidError,
    LimitError,
    UnsatisfiableError,
    UnsupportedError,
)
from constrain.limits import Limits

if TYPE_CHECKING:
    from constrain import decoders as decoders
    from constrain.api.asynchronous import agenerate, agenerate_json, astream
    from constrain.api.batch import generate_batch
    from constrain.api.choose import choose
    from constrain.api.generate import generate, generate_json, generate_many
    from constrain.api.generation import BudgetWarning, Generation, OutputError
    from constrain.api.infill import Hole, infill
    from constrain.api.interventions import Intervention
    from constrain.api.repair import repair
    from constrain.api.stream import stream, stream_json
    from constrain.constraints.grammar import Gbnf, Lark, bundled
    from constrain.extraction.extract import evaluate, extract, extract_batch
    from constrain.extraction.quote import Quote
    from constrain.extraction.tuning import tune
    from constrain.integrations.denoising import CanvasProcessor
    from constrain.integrations.transformers import LogitsProcessor
    from constrain.models import FunctionModel, apply_bitmask, load
    from constrain.models.contrast import Contrast
    from constrain.validation import validate

__all__ = [
    "BudgetError",
    "BudgetWarning",
    "CanvasProcessor",
    "Check",
    "Choice",
    "CompiledConstraint",
    "Constraint",
    "ConstraintError",
    "Contains",
    "Contrast",
    "Excludes",
    "FunctionModel",
    "Gbnf",
    "Generation",
    "Hole",
    "Intervention",
    "InvalidError",
    "JsonSchema",
    "Lark",
    "LimitError",
    "Limits",
    "LogitsProcessor",
    "Matcher",
    "Monitor",
    "OutputError",
    "Quote",
    "Regex",
    "Substring",
    "Text",
    "Tools",
    "UnsatisfiableError",
    "UnsupportedError",
    "agenerate",
    "agenerate_json",
    "apply_bitmask",
    "astream",
    "bundled",
    "choose",
    "compile",
    "evaluate",
    "extract",
    "extract_batch",
    "fill_bitmasks",
    "generate",
    "generate_batch",
    "generate_json",
    "generate_many",
    "infill",
    "load",
    "repair",
    "stream",
    "stream_json",
    "tune",
    "validate",
]

# These load on first use: a server of masks for schemas need not import torch, pydantic or a parser.
_MODULE_OF = {
    **dict.fromkeys(["BudgetWarning", "Generation", "OutputError"], "api.generation"),
    **dict.fromkeys(["generate", "generate_json", "generate_many"], "api.generate"),
    **dict.fromkeys(["FunctionModel", "apply_bitmask", "load"], "models"),
    **dict.fromkeys(["Gbnf", "Lark", "bundled"], "constraints.grammar"),
    **dict.fromkeys(["Hole", "infill"], "api.infill"),
    **dict.fromkeys(["stream", "stream_json"], "api.stream"),
    **dict.fromkeys(["evaluate", "extract", "extract_batch"], "extraction.extract"),
    **dict.fromkeys(["agenerate", "agenerate_json", "astream"], "api.asynchronous"),
    "Contrast": "models.contrast",
    "tune": "extraction.tuning",
    "Quote": "extraction.quote",
    "Intervention": "api.interventions",
    "choose": "api.choose",
    "generate_batch": "api.batch",
    "repair": "api.repair",
    "CanvasProcessor": "integrations.denoising",
    "LogitsProcessor": "integrations.transformers",
    "validate": "validation",
}


def __getattr__(name: str) -> Any:
    if name == "decoders":
        return import_module("constrain.decoders")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'constrain' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"constrain.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
