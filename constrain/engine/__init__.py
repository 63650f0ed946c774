"""Masks, matchers and completions for any constraint that can present itself as a `State`."""

from constrain.engine.compiled import CompiledConstraint
from constrain.engine.matcher import Matcher, fill_bitmasks
from constrain.engine.progress import Progress
from constrain.engine.protocol import State

__all__ = ["CompiledConstraint", "Matcher", "Progress", "State", "fill_bitmasks"]
