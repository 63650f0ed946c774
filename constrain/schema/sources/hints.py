"""Subschemas that enforce more, or other things, than they show.

A Python type has one schema. Its keys are what a prompt shows. What pydantic really accepts, which keywords often
cannot say, hangs on them as attributes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import MappingProxyType
from typing import Any

from constrain.automata import Term


class Hinted(dict[str, Any]):
    """A reading enforces `keywords` and, beside them, its own one of `hint` and `exact`."""

    replaced: Mapping[str, Any] = MappingProxyType({})
    """Keywords that hold in place of those that are shown. None drops one."""

    hint: Any = True
    """For the generating reading: a schema, in which a `Language`, a `Refusal` or `BareNumber` may stand for one."""

    exact: Any = True
    """The same, for the exact reading."""

    @property
    def keywords(self) -> dict[str, Any]:
        shown = {keyword: value for keyword, value in self.items() if keyword not in self.replaced}
        return shown | {keyword: value for keyword, value in self.replaced.items() if value is not None}


@dataclass(frozen=True)
class Language:
    """A string must be in a regular language. Like `pattern`, it says nothing of other values."""

    name: str
    """It completes "this is not ..."."""

    key: Hashable
    """Equal keys stand for equal languages."""

    term: Callable[[], Term] = field(compare=False, repr=False)

    @classmethod
    def of(cls, name: str, build: Callable[..., Term], *arguments: Hashable) -> Language:
        return cls(name, (build, arguments), partial(_built, build, *arguments))

    def __deepcopy__(self, _: object) -> Language:
        return self


@lru_cache(maxsize=512)
def _built(build: Callable[..., Term], *arguments: Hashable) -> Term:
    return build(*arguments)


@dataclass(frozen=True)
class Refusal:
    """What cannot be enforced. The reading that meets it raises, and adds the place."""

    problem: str
    remedy: str


@dataclass(frozen=True)
class BareNumber:
    """A number must have no point and no exponent."""
