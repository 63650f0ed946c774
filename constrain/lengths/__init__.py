"""Lower bounds on the shortest text of a large constraint, found in a fraction of the time that reading it takes.

Invariant: a bound is never too high. It is zero wherever the notation is unusual or malformed.
"""

from constrain.lengths.grammars import least_of_gbnf, least_of_lark
from constrain.lengths.patterns import least_of_pattern
from constrain.lengths.phrases import least_with_all

SLOW_TO_READ = 50_000
"""Characters of a pattern or a grammar, which can take half a second."""

__all__ = ["SLOW_TO_READ", "least_of_gbnf", "least_of_lark", "least_of_pattern", "least_with_all"]
