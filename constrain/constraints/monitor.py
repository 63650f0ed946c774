"""Monitor-guided decoding (Agrawal et al., 2023): at a trigger, a function says which names may follow."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import partial

from constrain.constraints.check import Check
from constrain.errors import InvalidError

_WORD_CHARACTER = re.compile(r"\w")
_MOST_ANSWERS = 4096


class Monitor(Check):
    """After each `trigger`, a string or a compiled pattern, comes one of `names(text)` as a whole word.

    `text` is the output up to the end of the trigger. None allows anything there. Answers are remembered, so make a
    new monitor when they would change. It is used as a `Check` is.
    """

    def __init__(self, trigger: str | re.Pattern[str], names: Callable[[str], Iterable[str] | None]) -> None:
        pattern = re.compile(re.escape(trigger)) if isinstance(trigger, str) else trigger
        if not isinstance(getattr(pattern, "pattern", None), str) or pattern.match(""):
            raise InvalidError("Monitor, trigger", f"{trigger!r:.60} is no text", 'Pass one such as ".", or a pattern')
        if not callable(names):
            raise InvalidError("Monitor, names", f"{names!r:.60} cannot be called", "Pass a function of a text")
        super().__init__(prefix=partial(self._passes, may_grow=True), complete=partial(self._passes, may_grow=False))
        self._trigger, self._names = pattern, names
        self._answers: dict[str, list[str] | None] = {}

    def __repr__(self) -> str:
        return f"Monitor({self._trigger!r}, {getattr(self._names, '__name__', self._names)})"

    def _passes(self, text: str, *, may_grow: bool) -> bool:
        def fits(name: str, start: int) -> bool:
            if start + len(name) > len(text):
                return may_grow and name.startswith(text[start:])
            return text.startswith(name, start) and not _WORD_CHARACTER.match(text, start + len(name))

        for found in self._trigger.finditer(text):
            names = self._legal(text[: found.end()])
            if names is not None and not any(fits(name, found.end()) for name in names):
                return False
        return True

    def _legal(self, text: str) -> list[str] | None:
        try:
            return self._answers[text]
        except KeyError:
            given = self._names(text)
        names = None if given is None else list(given) if isinstance(given, Iterable) else [given]
        if isinstance(given, str) or not all(isinstance(name, str) for name in names or ()):
            raise InvalidError("Monitor, names", f"it gave {given!r:.60}", "Return a list of strings, or None")
        if len(self._answers) >= _MOST_ANSWERS:
            self._answers.clear()
        self._answers[text] = names
        return names
