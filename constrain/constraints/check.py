"""Python predicates as a constraint. No mask can hold them, so only the library's own decoders take one."""

from __future__ import annotations

from collections.abc import Callable

from constrain.constraints.base import Constraint
from constrain.engine.protocol import Fragment
from constrain.engine.workspace import Workspace
from constrain.errors import InvalidError, UnsupportedError


class Check(Constraint):
    """`prefix(text)` says whether a text can still become valid, and `complete(text)` whether it may end.

    Both see whole characters, and are asked only about the tokens that a decoder proposes. Use one alone, or
    join it to a whole constraint with `&`. Nothing promises an ending: if none is reached, generation raises.
    """

    def __init__(
        self, *, prefix: Callable[[str], object] | None = None, complete: Callable[[str], object] | None = None
    ) -> None:
        if prefix is None and complete is None:
            raise InvalidError("Check", "it has no predicate", "Pass prefix=..., complete=... or both")
        for name, predicate in ("prefix", prefix), ("complete", complete):
            if predicate is not None and not callable(predicate):
                raise InvalidError(f"Check, {name}", f"{predicate!r:.60} cannot be called", "Pass a function of a text")
        self.prefix, self.complete = prefix, complete

    def __repr__(self) -> str:
        given = {"prefix": self.prefix, "complete": self.complete}
        shown = [f"{name}={getattr(each, '__name__', each)}" for name, each in given.items() if each is not None]
        return f"Check({', '.join(shown)})"

    def _open(self, workspace: Workspace) -> Fragment:
        raise refusal_of_check()


def refusal_of_check() -> UnsupportedError:
    return UnsupportedError(
        "Check",
        "a predicate cannot be turned into a mask",
        "Pass it to constrain.generate, alone or joined to the whole constraint by &, or write the rule as a Regex",
    )
