"""Places in the text of a grammar, and errors that show them with a caret."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from constrain.errors import ConstraintError, InvalidError, UnsatisfiableError, UnsupportedError

UNNAMED = "grammar"
"""The name of a source that was given as text, and not as a file."""

_SHOWN = 60  # Characters on each side of the caret.


class _QuotingError(ConstraintError):
    excerpt = ""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.excerpt}"


class InvalidGrammarError(_QuotingError, InvalidError):
    pass


class UnsupportedGrammarError(_QuotingError, UnsupportedError):
    pass


class UnsatisfiableGrammarError(_QuotingError, UnsatisfiableError):
    pass


class Source(NamedTuple):
    name: str
    text: str
    """Its lines end with a line feed alone."""

    def at(self, line: int, column: int) -> Site:
        return Site(self, sum(len(each) + 1 for each in self.text.split("\n")[: line - 1]) + column - 1)


class Site(NamedTuple):
    source: Source
    offset: int

    def __str__(self) -> str:
        before = self.source.text[: self.offset]
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        return f"{self.source.name}, line {line}, column {column}"

    def invalid(self, problem: str, remedy: str) -> ConstraintError:
        return self._error(InvalidGrammarError, problem, remedy)

    def unsupported(self, problem: str, remedy: str) -> ConstraintError:
        return self._error(UnsupportedGrammarError, problem, remedy)

    def unsatisfiable(self, problem: str, remedy: str) -> ConstraintError:
        return self._error(UnsatisfiableGrammarError, problem, remedy)

    @contextmanager
    def blamed(self, subject: str) -> Iterator[None]:
        """Give this place to the errors of a regular expression."""
        try:
            yield
        except _QuotingError:
            raise
        except (InvalidError, UnsupportedError) as error:
            make = self.invalid if isinstance(error, InvalidError) else self.unsupported
            raise make(f"in {subject}, {error.problem}", error.remedy) from None

    def _error(self, kind: type[_QuotingError], problem: str, remedy: str) -> ConstraintError:
        text = self.source.text
        before = text[: self.offset].rpartition("\n")[2][-_SHOWN:].expandtabs(4)
        after = text[self.offset :].partition("\n")[0][:_SHOWN]
        error = kind(str(self), problem, remedy)
        error.excerpt = f"    {before}{after}\n    {' ' * len(before)}^".encode(errors="replace").decode()
        return error
