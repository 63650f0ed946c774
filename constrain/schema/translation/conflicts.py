"""Say where an unsatisfiable schema goes wrong: the innermost subschema to blame, and its fewest keywords."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from constrain.errors import LimitError, UnsatisfiableError
from constrain.schema.logic.solver import Solver
from constrain.schema.sources.hints import Hinted
from constrain.schema.translation.scopes import Target, pointer
from constrain.schema.translation.site import Site
from constrain.schema.translation.translator import Translator
from constrain.schema.translation.unevaluated import tuple_keywords


def unsatisfiable(translator: Translator, solver: Solver) -> UnsatisfiableError:
    def is_empty(target: Target) -> bool:
        try:
            return solver.value(translator.formula(target)) is None
        except LimitError:
            return False

    target, visited = translator.scopes.root, set()
    while isinstance(target.schema, dict):
        if id(target.schema) in visited:
            problem = "every value would have to contain another such value, without end"
            return UnsatisfiableError(pointer(target.path), problem, "Make the recursive property or item optional")
        visited.add(id(target.schema))
        keywords = target.schema.keywords if type(target.schema) is Hinted else target.schema
        core = {keyword: value for keyword, value in keywords.items() if keyword in target.scope.dialect.keywords}
        if type(target.schema) is Hinted and not is_empty(target._replace(schema=core)):
            return UnsatisfiableError(pointer(target.path), "no value meets all of its type's conditions", "Loosen one")
        for keyword in list(core):
            fewer = {other: value for other, value in core.items() if other != keyword}
            core = fewer if is_empty(target._replace(schema=fewer)) else core
        inner = next(filter(is_empty, _unavoidable(Site(translator, core, target.scope, target.path))), None)
        if inner is None:
            return UnsatisfiableError(pointer(target.path), _describe(core), "Loosen or remove one of these keywords")
        target = inner
    return UnsatisfiableError(pointer(target.path), "a value is needed here, and the schema is `false`", "Allow one")


def _unavoidable(site: Site) -> Iterator[Target]:
    """Subschemas that the conflicting keywords force a value to satisfy."""
    yield from site.referred()
    yield from site.each_below("allOf")
    declared = site.mapping("properties")
    yield from (site.below("properties", key) for key in site.schema.get("required", ()) if key in declared)
    (listed, rest), least = tuple_keywords(site), site.count("minItems") or 0
    prefix = site.each_below(listed) if listed else []
    yield from prefix[:least]
    if rest and least > len(prefix) and site.schema[rest] is not False:
        yield site.below(rest)
    if site.has("contains"):
        yield site.below("contains")


def _describe(core: dict[str, Any]) -> str:
    keywords = [f"`{name}`" if isinstance(value, dict | list) else f"`{name}: {value}`" for name, value in core.items()]
    if len(keywords) == 1:
        return f"no value satisfies {keywords[0]}"
    return f"no value satisfies {', '.join(keywords[:-1])} and {keywords[-1]} together"
