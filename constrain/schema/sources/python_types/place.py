"""One place in a type, as the rule for its kind sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from constrain.schema.sources.hints import Hinted, Language, Refusal

Schema = dict[str, Any]
Core = dict[str, Any]
"""A node of pydantic's core schema."""

CHECKS = "constrain_checks"
"""The key under which a core schema lists the conditions that were pushed down to it, as (name, value)."""

_HINTS = "x-constrain-hints"  # pydantic copies the dicts that it is given, so attributes are only set at the end.


@dataclass
class TypePlace:
    core: Core
    schema: Schema
    """What is shown. Rules change it in place."""

    config: Mapping[str, Any]
    is_converted: bool
    """A validator that the user wrote sees the value first, and may turn it into anything."""

    describe: Callable[[Core], Schema]
    definitions: Mapping[str, Core]

    def resolved(self, core: Core) -> Core:
        return self.definitions[core["schema_ref"]] if core["type"] == "definition-ref" else core

    def setting(self, name: str, config_name: str | None = None) -> Any:
        return self.core.get(name, self.config.get(config_name or name))

    def pushed(self, name: str) -> list[Any]:
        return [value for check, value in self.core.get(CHECKS, ()) if check == name]

    def conditions(self, name: str) -> list[Any]:
        """The values of one of pydantic's constraints: the type's own, and those that are checked after it."""
        return ([] if self.core.get(name) is None else [self.core[name]]) + self.pushed(name)

    @property
    def lengths(self) -> tuple[int, int | None]:
        return max(self.conditions("min_length"), default=0), min(self.conditions("max_length"), default=None)

    @property
    def is_key(self) -> bool:
        return bool(self.pushed("key"))

    @property
    def is_lax(self) -> bool:
        return not self.setting("strict")

    def replace(self, **keywords: Any) -> None:
        """Enforce these in place of the keywords that are shown. None drops one."""
        hints = self._hints()
        hints["replaced"] = hints["replaced"] | keywords

    def drop_format(self, *names: str) -> None:
        """Unless the user has set another."""
        if self.schema.get("format") in names:
            self.replace(format=None)

    def require(self, keyword: str, value: Any) -> None:
        """Show and enforce a keyword. If it is there with another value, both hold."""
        if self.schema.setdefault(keyword, value) != value:
            self.enforce({keyword: value})

    def enforce(self, hint: Any, exactly: Any = None) -> None:
        """Enforce without showing. `exactly` takes the place of `hint` in the exact reading."""
        hints = self._hints()
        hints["hint"] = [*hints["hint"], hint]
        hints["exact"] = [*hints["exact"], hint if exactly is None else exactly]

    def narrow(self, hint: Any) -> None:
        """Enforce in the generating reading alone."""
        self.enforce(hint, exactly=True)

    def forbid(self) -> None:
        self.schema.clear()
        self.schema["not"] = {}

    def refuse(self, problem: str, remedy: str) -> None:
        self.narrow(Refusal(problem, remedy))

    def refuse_as_unreadable(self, what: str, remedy: str) -> None:
        if not self.is_converted:
            self.refuse(f"pydantic reads no JSON as {what}", remedy)

    def string_or_number(self, strings: Language, numbers: Any, exactly: tuple[Language, Any] | None = None) -> None:
        """For a type that is read from both. `numbers` is a schema. A key is always a string."""

        def either(strings: Language, numbers: Any) -> Schema:
            text = {"type": "string", "allOf": [strings]}
            return (
                text if self.is_key or numbers is False else {"anyOf": [text, {"type": "number", "allOf": [numbers]}]}
            )

        self.replace(type=None)
        self.enforce(either(strings, numbers), exactly and either(*exactly))

    def _hints(self) -> Schema:
        hints: Schema = dict(self.schema.get(_HINTS) or {"replaced": {}, "hint": [], "exact": []})
        self.schema[_HINTS] = hints
        return hints


def with_hints(value: Any) -> Any:
    """A finished schema, with what the rules have left in it turned into `Hinted` attributes."""
    if isinstance(value, list):
        return list(map(with_hints, value))
    if not isinstance(value, dict):
        return value
    schema = {key: with_hints(each) for key, each in value.items()}
    if (hints := schema.pop(_HINTS, None)) is None:
        return schema
    hinted = Hinted(schema)
    hinted.replaced, hinted.hint, hinted.exact = hints["replaced"], _all_of(hints["hint"]), _all_of(hints["exact"])
    return hinted


def _all_of(hints: list[Any]) -> Any:
    hints = [hint for hint in hints if hint is not True]
    if refusals := [hint for hint in hints if type(hint) is Refusal]:
        return refusals[0]
    return {"allOf": hints} if len(hints) > 1 else hints[0] if hints else True
