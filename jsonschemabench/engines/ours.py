"""constrain, through its public names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import constrain
from jsonschemabench.engines.protocol import Cursor, Engine


class Constrain(Engine):
    refusals = (constrain.ConstraintError,)

    def _prepare(self) -> None:
        self._read = constrain.JsonSchema if self.generating else constrain.JsonSchema.exact

    def _compile(self, schema: Any, draft: str | None) -> Callable[[], Cursor]:
        self.constraint = self._read(schema, draft=draft, formats=self.formats, resources=self.resources or None)
        compiled = constrain.compile(self.constraint, self.tokens.vocabulary)

        compiled.matcher(self.max_tokens)  # A budget that is too small is a refusal.

        def start() -> Cursor:
            matcher = compiled.matcher(self.max_tokens)
            return Cursor(partial(matcher.fill_bitmask, self.row), matcher.advance)

        return start
