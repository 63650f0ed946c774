"""`propertyNames`: a formula over strings, as a ban on the keys that fail it."""

from __future__ import annotations

from functools import partial

from constrain import automata
from constrain.schema.logic import scalars
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.formula import FALSE, TRUE, Derived, Formula, KeySet, Members, Pattern, Words, leaves
from constrain.schema.logic.sets import OrderedSet
from constrain.schema.logic.values import OBJECT, STRING
from constrain.schema.translation.site import Site


def property_names(site: Site) -> Formula:
    # The subschema may refer to one that has not been translated yet.
    return Derived(site.child("propertyNames"), partial(_ban_other_keys, site.algebra))


def _ban_other_keys(algebra: Algebra, names: Formula, kind: int) -> Formula:
    if kind != OBJECT or (allowed := algebra.of_kind(names, STRING)) is TRUE:
        return TRUE
    listed = OrderedSet.of(word for atom in leaves(allowed) if type(atom) is Words for word in atom.words.ordered)
    unlisted = scalars.without_words(algebra, allowed)
    pattern = Pattern(scalars.term_of(unlisted), automata.complement(scalars.term_of(algebra.negate(unlisted))))
    accepted = set(scalars.strings(algebra, allowed).words)
    named = {word: TRUE if word in accepted else FALSE for word in listed.ordered}
    return Members(named, ((KeySet(outside=(pattern,), names=listed), FALSE),))
