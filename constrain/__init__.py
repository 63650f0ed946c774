"""Make a language model's output obey a JSON Schema, a regex or a grammar."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
    from constrain.constraints.grammar import Gbnf, Lark, bundled
    from constrain.engine import CompiledConstraint, Matcher, fill_bitmasks
    from constrain.errors import (
        BudgetError,
        ConstraintError,
        InvalidError,
        LimitError,
        UnsatisfiableError,
        UnsupportedError,
    )
    from constrain.extraction.extract import evaluate, extract, extract_batch
    from constrain.extraction.quote import Quote
    from constrain.extraction.tuning import tune
    from constrain.integrations.denoising import CanvasProcessor
    from constrain.integrations.transformers import LogitsProcessor
    from constrain.limits import Limits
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

# Each loads on first use, so a server of masks imports no torch, and the command is in control from its start.
_NAMES_IN = {
    "api.asynchronous": "agenerate agenerate_json astream",
    "api.batch": "generate_batch",
    "api.choose": "choose",
    "api.generate": "generate generate_json generate_many",
    "api.generation": "BudgetWarning Generation OutputError",
    "api.infill": "Hole infill",
    "api.interventions": "Intervention",
    "api.repair": "repair",
    "api.stream": "stream stream_json",
    "constraints": "Check Choice Constraint Contains Excludes JsonSchema Monitor Regex Substring Text Tools compile",
    "constraints.grammar": "Gbnf Lark bundled",
    "engine": "CompiledConstraint Matcher fill_bitmasks",
    "errors": "BudgetError ConstraintError InvalidError LimitError UnsatisfiableError UnsupportedError",
    "extraction.extract": "evaluate extract extract_batch",
    "extraction.quote": "Quote",
    "extraction.tuning": "tune",
    "integrations.denoising": "CanvasProcessor",
    "integrations.transformers": "LogitsProcessor",
    "limits": "Limits",
    "models": "FunctionModel apply_bitmask load",
    "models.contrast": "Contrast",
    "validation": "validate",
}
_MODULE_OF = {name: module for module, names in _NAMES_IN.items() for name in names.split()}
_SUBMODULES = "automata", "constraints", "decoders", "engine", "errors", "limits", "schema"


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"constrain.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'constrain' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"constrain.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
