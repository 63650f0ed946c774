"""Find what can stay of a JSON value that is not valid, and pin that in its schema.

Each node makes a claim: a scalar that it has its value, an array or object that it is one. The schema's own solver
says whether some claims can hold together, so unions, references and conditions need no case of their own. Under
`{"kind": "cat", "lives": 9} | {"kind": "dog", "bark": "loud"}`, the value `{"kind": "dgo", "bark": "loud"}` keeps
`bark`, and its `kind` is a hole that only "dog" can fill.

Invariant: some valid value has all that a plan keeps, and none has that and one more of the claims.
"""

from __future__ import annotations

import copy
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from constrain.constraints import JsonSchema
from constrain.engine.protocol import State, completion_text
from constrain.errors import UnsatisfiableError, UnsupportedError
from constrain.guard import guarded
from constrain.limits import Limits
from constrain.schema.document import Document
from constrain.schema.sources import json_syntax
from constrain.schema.sources.json_syntax import JsonNode, JsonNumber
from constrain.schema.sources.json_text import exact_fraction, exact_integer
from constrain.validation.trees import Unreadable, is_container, members, walk

_SCHEMA_URI = "urn:constrain:repaired"


@dataclass
class Plan:
    """A node that is neither kept nor a hole is dropped."""

    kept: set[JsonNode] = field(default_factory=set)
    holes: set[JsonNode] = field(default_factory=set)
    """These keep their place, and get another value."""

    sizes: dict[JsonNode, int] = field(default_factory=dict)
    """The number of members that a kept array or object ends up with."""

    def staying(self, container: JsonNode) -> list[JsonNode]:
        return [each for each in members(container) if each in self.kept or each in self.holes]

    def missing(self, container: JsonNode) -> int:
        return self.sizes[container] - len(self.staying(container))


class Pinner:
    def __init__(self, schema: JsonSchema, root: JsonNode, limits: Limits) -> None:
        self.schema, self._root, self._limits = schema, root, limits
        self._nodes = list(walk(root))

    def takes_its_type(self) -> bool:
        return self._fits(Plan({self._root}))

    def plan(self, suspects: Container[JsonNode], refused: Container[JsonNode]) -> Plan:
        """`suspects` claim last, so that a fault is not mended at the cost of what stands beside it."""
        claims = [each for each in self._nodes if each not in refused and not isinstance(each.value, Unreadable)]
        is_late = {each: each in suspects and not is_container(each) for each in claims}
        plan = Plan(self._most(sorted(claims, key=is_late.__getitem__)))
        if any(each not in plan.kept and each not in suspects and each.parent in plan.kept for each in claims):
            # An early value has chosen the branch of a union, and another branch may keep more.
            plan.kept = max(plan.kept, self._most(_last_first(self._root, set(claims))), key=len)
        lost = [each for each in self._nodes if each not in plan.kept and each.parent in plan.kept]
        self._add(plan, plan.holes, lost)
        self._set_sizes(plan)
        return plan

    def writable(self, plan: Plan) -> tuple[Plan, JsonSchema]:
        """A plan that the generating reading can follow, and its constraint.

        A kept scalar that this reading cannot spell is a hole in it. What the model writes there is not used.
        """
        if not self._fits(plan, is_exact=False):
            scalars = [each for each in self._nodes if each in plan.kept and not is_container(each)]
            loose = Plan(plan.kept.difference(scalars), plan.holes.union(scalars), plan.sizes)
            if not self._fits(loose, is_exact=False):
                return plan, self._pinned(plan, is_exact=True)
            self._add(loose, loose.kept, scalars, is_exact=False)
            plan = Plan(loose.kept, loose.holes - loose.kept, plan.sizes)
        return plan, self._pinned(plan, is_exact=False)

    def _most(self, claims: list[JsonNode]) -> set[JsonNode]:
        plan = Plan()
        self._add(plan, plan.kept, claims)
        return plan.kept

    def _add(self, plan: Plan, accepted: set[JsonNode], claims: list[JsonNode], *, is_exact: bool = True) -> None:
        """Accept each claim that fits with those before it. Most do, so they are tried in halves."""
        pending, failed = [claims], set[JsonNode]()
        while pending:
            some = []
            for each in pending.pop():
                if each.parent in failed:
                    failed.add(each)
                else:
                    some.append(each)
            accepted.update(some)
            if some and not self._fits(plan, is_exact=is_exact):
                accepted.difference_update(some)
                if len(some) == 1:
                    failed.update(some)
                else:
                    pending += [some[len(some) // 2 :], some[: len(some) // 2]]

    def _set_sizes(self, plan: Plan) -> None:
        """No container gains more members than it must."""
        containers = [each for each in self._nodes if each in plan.kept and is_container(each)]
        plan.sizes = {each: len(plan.staying(each)) for each in containers}
        if self._fits(plan):
            return
        plan.sizes = {}
        sizes = self._witness_sizes(plan)
        for each in containers:
            while sizes[each] > len(plan.staying(each)):
                plan.sizes[each] = sizes[each] - 1
                if not self._fits(plan):
                    break
                sizes = self._witness_sizes(plan)
            plan.sizes[each] = sizes[each]

    def _witness_sizes(self, plan: Plan) -> dict[JsonNode, int]:
        start = self._pinned(plan, is_exact=True).start(self._limits)
        witness = json_syntax.read(guarded(self._limits, _completion, start)).root
        assert witness is not None
        return {node: len(members(other)) for node, other in counterparts(self._root, witness, plan).items()}

    def _fits(self, plan: Plan, *, is_exact: bool = True) -> bool:
        with suppress(UnsatisfiableError, UnsupportedError):
            return self._pinned(plan, is_exact=is_exact).start(self._limits) is not None
        return False

    def _pinned(self, plan: Plan, *, is_exact: bool) -> JsonSchema:
        """The schema becomes a resource of its own, so that its references to `#` do not lead to the pins."""
        document, pinned = self.schema.document, copy.copy(self.schema)
        uri = document.uri or _SCHEMA_URI
        pinned.document = Document(
            {"allOf": [_pins(self._nodes, plan), {"$ref": uri}]},
            document.dialect,
            {**document.resources, uri: document.contents},
            document.path and document.path.with_name(f"{document.path.name}.pinned"),
        )
        reading = pinned._reading._replace(key_order="declared", whitespace="spaced")
        pinned._reading = reading.exactly("spaced") if is_exact else reading
        return pinned


def counterparts(root: JsonNode, other: JsonNode, plan: Plan) -> dict[JsonNode, JsonNode]:
    """For each node that is kept or a hole, the one in the same place of a value that follows the plan."""
    found = {root: other}
    for node in walk(root):
        if node.parent is not None and (node in plan.kept or node in plan.holes):
            found[node] = found[node.parent].value[node.key]
    return found


def _pins(nodes: list[JsonNode], plan: Plan) -> dict[str, Any]:
    """Only keywords that every draft has."""
    pins: dict[JsonNode, dict[str, Any]] = {each: {} for each in plan.holes}
    for node in reversed(nodes):
        inner = {each.key: pins[each] for each in members(node) if each in pins}
        if node not in plan.kept and not inner:
            continue
        if isinstance(node.value, dict):
            pins[node] = {"type": "object"} | ({"properties": inner, "required": list(inner)} if inner else {})
        elif isinstance(node.value, list):
            items = [inner.get(index, {}) for index in range(int(max(inner, default=-1)) + 1)]
            pins[node] = {"type": "array"} | ({"items": items, "minItems": len(items)} if inner else {})
        else:
            pins[node] = {"enum": [_exact(node.value) if isinstance(node.value, JsonNumber) else node.value]}
        if node in plan.sizes:
            pins[node]["maxProperties" if isinstance(node.value, dict) else "maxItems"] = plan.sizes[node]
    return pins.get(nodes[0], {})


def _exact(number: JsonNumber) -> object:
    return exact_integer(number.text) if number.text.lstrip("-").isdigit() else exact_fraction(number.text)


def _last_first(root: JsonNode, claims: Container[JsonNode]) -> list[JsonNode]:
    """Each container still comes before its members, and the items of an array stay in order."""
    found, pending = [], [root]
    while pending:
        if (node := pending.pop()) in claims:
            found.append(node)
            inner: Iterable[JsonNode] = members(node) if isinstance(node.value, dict) else reversed(members(node))
            pending += inner
    return found


def _completion(start: State) -> str:
    return completion_text(start, {}).decode()
