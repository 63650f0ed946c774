"""Move the conditions that pydantic checks in functions down to the types that they are about.

For `Annotated[int | float, Field(ge=0)]`, pydantic validates the union, and then calls a function that compares. Here
both of the union's types get the check `("ge", 0)`. A validator of the user's that stands between is taken to keep the
value. Two more checks go the same way: a constraint from `Annotated`, and "key" for the key of a dict.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from constrain.schema.sources.python_types.annotated import MARK
from constrain.schema.sources.python_types.place import CHECKS, Core

Condition = tuple[str, Any]

_COMPARED = frozenset(["int", "float", "decimal", "fraction", "bool", "date", "time", "datetime", "timedelta"])
_COLLECTIONS = "list", "deque", "tuple", "set", "frozenset", "dict", "frozendict", "ordered-dict", "counter"
_SIZED = frozenset(["str", "bytes", "url", "multi-host-url", *_COLLECTIONS])
_KINDS_OF_CHECK = {
    **dict.fromkeys(["gt", "ge", "lt", "le", "multiple_of"], _COMPARED),
    **dict.fromkeys(["min_length", "max_length"], _SIZED),
    **dict.fromkeys(["max_digits", "decimal_places"], frozenset(["decimal"])),
    **dict.fromkeys(["pattern", "strip_whitespace", "to_lower", "to_upper", "ascii_only"], frozenset(["str"])),
}
_CHECKED_KINDS = frozenset(["none", *_COMPARED, *_SIZED])
_SHOWN_BY_PYDANTIC = frozenset([*_KINDS_OF_CHECK, "minLength", "maxLength", "minItems", "maxItems"])
_CHILDREN = {
    **dict.fromkeys(["function-before", "function-after", "function-wrap"], ("schema",)),
    **dict.fromkeys(["default", "custom-error", "missing-sentinel", "nullable"], ("schema",)),
    "lax-or-strict": ("lax_schema", "strict_schema"),
    "json-or-python": ("json_schema",),
}
_DECODING = frozenset(["ByteSize._validate", "EncodedBytes.decode", "EncodedStr.decode_str"])
"""pydantic's functions whose result is not the value that was written. Their own rules take the checks."""


def builtin_name(core: Core) -> str | None:
    """The name of the validator function of this node, if pydantic wrote it."""
    function = _function(core)
    function = function.func if isinstance(function, partial) else function
    is_builtin = str(getattr(function, "__module__", "")).startswith("pydantic.")
    return getattr(function, "__qualname__", None) if is_builtin else None


def _function(core: Core) -> Any:
    return core["function"]["function"] if core["type"].startswith("function-") else None


def converts(core: Core) -> bool:
    """Whether a function of the user's gets the value before its type does."""
    is_first = core["type"] in ("function-before", "function-wrap")
    return is_first and builtin_name(core) is None and MARK not in core.get("metadata", ())


def wrapped(core: Core) -> Core | None:
    """The one schema inside, if this node reads JSON just as that does."""
    if converts(core) or core["type"] == "nullable":
        return None
    return next((core[key] for key in _CHILDREN.get(core["type"], ()) if key in core), None)


class Pusher:
    def __init__(self, definitions: Mapping[str, Core]) -> None:
        self._definitions = definitions

    def settled(self, core: Core) -> Core:
        """The node, with whatever it checks handed to the types inside it."""
        metadata = core.get("metadata", {})
        if restriction := metadata.get(MARK):
            restriction.checked_language()
            return core | {"schema": self.pushed(core["schema"], ("restriction", restriction))}
        if core["type"] == "chain":
            first, *later = core["steps"]
            for step in later:
                if "_apply_constraint" in (builtin_name(step) or ""):
                    for check in _known(step["schema"]):
                        first = self.pushed(first, check)
            return core | {"steps": [first, *later]}
        if builtin_name(core) and (checks := _known(getattr(_function(core), "keywords", {}))):
            inner = core["schema"]
            for check in checks:
                inner = self.pushed(inner, check)
            updates = metadata.get("pydantic_js_updates", {})  # They have `ge` for `minimum`, and the like.
            kept = {keyword: value for keyword, value in updates.items() if keyword not in _SHOWN_BY_PYDANTIC}
            return core | {"schema": inner, "metadata": metadata | {"pydantic_js_updates": kept}}
        return core

    def pushed(self, core: Core, check: Condition, *, may_change_type: bool = False) -> Core:
        """A copy, and so without the name by which pydantic shares it with other places."""
        if core["type"] == "definition-ref":
            target = self._definitions[core["schema_ref"]]
            core = {"type": "custom-error", "schema": target, "metadata": core.get("metadata", {})}
        core = {key: value for key, value in core.items() if key != "ref"}
        kind, (name, value) = core["type"], check
        is_of_value = name in _KINDS_OF_CHECK
        if is_of_value and builtin_name(core) in _DECODING:
            return _with_check(core, check)
        may_change_type |= kind.startswith("function-") and builtin_name(core) is None
        push = partial(self.pushed, check=check, may_change_type=may_change_type)
        if kind == "nullable" and name != "restriction":  # None has no size and no order, and is no key.
            return {"type": "custom-error", "schema": push(core["schema"]), "metadata": core.get("metadata", {})}
        if kind == "union":
            choices = [choice[0] if isinstance(choice, tuple) else choice for choice in core["choices"]]
            return core | {"choices": list(map(push, choices))}
        if kind == "tagged-union":
            return core | {"choices": {tag: push(choice) for tag, choice in core["choices"].items()}}
        if kind == "chain":
            return core | {"steps": [push(core["steps"][0]), *core["steps"][1:]]}
        if (written := core.get("json_schema_input_schema")) is not None:
            is_alike = not is_of_value or "schema" not in core or written["type"] == core["schema"]["type"]
            return core | {"json_schema_input_schema": push(written)} if is_alike else core
        if kind in _CHILDREN:
            return core | {key: push(core[key]) for key in _CHILDREN[kind] if key in core}
        if name == "restriction" and kind not in ("str", "none") and not _lists_strings(core):
            raise value.misplaced(kind)
        if is_of_value and kind in _CHECKED_KINDS and kind not in _KINDS_OF_CHECK[name]:
            # pydantic raises a TypeError for any such value.
            return core if may_change_type and kind != "none" else _with_check(core, ("impossible", name))
        return _with_check(core, check)


def _known(keywords: Mapping[str, Any]) -> list[Condition]:
    return [(name, value) for name, value in keywords.items() if name in _KINDS_OF_CHECK and value is not False]


def _with_check(core: Core, check: Condition) -> Core:
    return core | {CHECKS: [*core.get(CHECKS, ()), check]}


def _lists_strings(core: Core) -> bool:
    values = core.get("expected") or [member.value for member in core.get("members", ())]
    return bool(values) and all(isinstance(value, str | None) for value in values)
