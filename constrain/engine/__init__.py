"""Masks, matchers and completions for any constraint that can present itself as a `State`.

`docs/architecture.md` follows one token through it.
"""

from constrain.engine.compiled import CompiledConstraint
from constrain.engine.cursor import Cursor
from constrain.engine.matcher import Matcher, fill_bitmasks
from constrain.engine.protocol import State

__all__ = ["CompiledConstraint", "Cursor", "Matcher", "State", "fill_bitmasks"]
