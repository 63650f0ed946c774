"""Split the choices of an object's formula by the keys that they speak of, as `dependentRequired` has many small ones.

Invariant: members that satisfy a key's cluster can replace those of its keys in any witness of the whole formula.
"""

from __future__ import annotations

from collections.abc import Iterator

from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.formula import (
    AnyOf,
    DerivedMembers,
    Formula,
    Members,
    OrderedKeys,
    Required,
    conjuncts,
    leaves,
)

_FEW_CLAUSES = 8


class Clusters:
    """For each key: the atoms of a formula, with only the choices that lead to the key through shared keys."""

    def __init__(self, algebra: Algebra, atoms: Formula, keys_of: dict[Formula, list[str]]) -> None:
        self._atoms = atoms
        self._of_key: dict[str, Formula] = {}
        for clauses in _connected(keys_of):
            cluster = algebra.all_of([atoms, *clauses])
            self._of_key.update((key, cluster) for clause in clauses for key in keys_of[clause])

    @classmethod
    def of(cls, algebra: Algebra, formula: Formula) -> Clusters | None:
        """None if there is little to gain, or if something ties all keys together, as a count does."""
        clauses = [part for part in conjuncts(formula) if type(part) is AnyOf]
        atoms = [part for part in conjuncts(formula) if type(part) is not AnyOf]
        if len(clauses) <= _FEW_CLAUSES or any(
            type(atom) not in (Members, DerivedMembers, Required, OrderedKeys) for atom in atoms
        ):
            return None
        keys_of: dict[Formula, list[str]] = {clause: [] for clause in clauses}
        for clause, keys in keys_of.items():
            for atom in leaves(clause):
                if type(atom) is Required:
                    keys += atom.keys
                elif type(atom) is Members and not atom.rules:
                    keys += atom.named
                else:
                    return None
        return cls(algebra, algebra.all_of(atoms), keys_of)

    def around(self, key: str) -> Formula:
        return self._of_key.get(key, self._atoms)


def _connected(keys_of: dict[Formula, list[str]]) -> Iterator[list[Formula]]:
    clauses_of: dict[str, list[Formula]] = {}
    for clause, keys in keys_of.items():
        for key in keys:
            clauses_of.setdefault(key, []).append(clause)
    reached: set[Formula] = set()
    for first in keys_of:
        cluster, pending = [], [first]
        while pending:
            if (clause := pending.pop()) not in reached:
                reached.add(clause)
                cluster.append(clause)
                pending += [other for key in keys_of[clause] for other in clauses_of.pop(key, ())]
        if cluster:
            yield cluster
