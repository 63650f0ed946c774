"""What the benchmark needs from an engine.

Invariant: a timed call is the library's own method, bound beforehand, so no engine pays for its adapter.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jsonschemabench.errors import describe
from jsonschemabench.tokens import Tokens


class RefusedError(Exception):
    """The engine declined a schema with a clean error."""


class Cursor(NamedTuple):
    """One text's position under a schema."""

    fill: Callable[[], object]
    """Write the mask into the engine's `row`."""

    advance: Callable[[int], bool]

    take_forced: Callable[[], list[int]] = list
    """Advance over the tokens that need no model, and return them."""

    may_end: Callable[[], bool] | None = None
    """For an engine whose masks know no EOS."""


class Engine(ABC):
    """One thread of one library.

    With `generating`, it is set as for a model's output: whitespace is that of `json.dumps`, where the
    library can fix it. Otherwise it is set to take as many valid texts as it can. `formats` and `resources`
    reach the libraries that have such options.
    """

    refusals: ClassVar[tuple[type[Exception], ...]] = (ValueError,)
    unsatisfiable = re.compile("unsatisfiable", re.IGNORECASE)
    """Found in a refusal that says that no text is valid."""

    needs_warm_up = True

    max_tokens: int | None = None
    """The budget of the texts that follow, for an engine that takes one."""

    def __init__(
        self, tokens: Tokens, *, generating: bool = False, formats: bool = True, resources: Mapping[str, Any] = {}
    ) -> None:
        self.tokens, self.generating, self.formats, self.resources = tokens, generating, formats, resources
        self.row = np.zeros(tokens.vocabulary.bitmask_words, np.int32)
        self._prepare()

    def compile(self, schema: Any, draft: str | None = None) -> Callable[[], Cursor]:
        """A function that starts a text."""
        try:
            return self._compile(schema, draft)
        except self.refusals as error:
            raise RefusedError(describe(error)) from error

    def allows(self, token: int) -> bool:
        """By the mask that was filled last."""
        return bool(int(self.row[token >> 5]) >> (token & 31) & 1)

    @abstractmethod
    def _prepare(self) -> None:
        """Do the work that depends on the vocabulary alone."""

    @abstractmethod
    def _compile(self, schema: Any, draft: str | None) -> Callable[[], Cursor]: ...
