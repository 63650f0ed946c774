"""What XGrammar adds to GBNF: macros such as `Regex("[0-9]+")`, and options such as `name[lazy] ::= ...`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from constrain import automata
from constrain.automata import ANY_CHAR, ANYTHING, Term
from constrain.automata.chunks import runs_of
from constrain.cfg.collapse import as_loops
from constrain.cfg.grammar import Choice, Expression, Inner, Reference, Repetition, Rule, Sequence, Terminal, TokenSet
from constrain.cfg.source import Site
from constrain.cfg.syntax.rule_options import MORE, embedded, first_matches, terminal_of
from constrain.cfg.syntax.token_syntax import repeated
from constrain.guard import tick
from constrain.limits import Limits
from constrain.stack import descend

MACROS = {
    "Regex": 'Regex("pattern", flags="is", json_string=false)',
    "Substring": 'Substring("chunk", ...)',
    "TagDispatch": 'TagDispatch(("tag", rule), ..., loop_after_dispatch=true, excludes=("text", ...))',
    "Token": "Token(id, ...)",
    "ExcludeToken": "ExcludeToken(id, ...)",
    "TokenTagDispatch": "TokenTagDispatch((id, rule), ..., loop_after_dispatch=true, excludes=(id, ...))",
}
OPTIONS = {
    "capture": (bool, str),
    "lazy": (bool,),
    "max_tokens": (int,),
    "max_chars": (int,),
    "temperature": (int, float),
}
_FLAGS = {"i": re.IGNORECASE, "s": re.DOTALL, "u": 0}
_Inners = dict[str, tuple[Inner, Site]]


def expanded(
    name: str, listed: list[Any], named: dict[str, Any], site: Site, inner: _Inners, limits: Limits
) -> Expression:
    def text(term: Term) -> Expression:
        return terminal_of(name, site, term, None, inner) if automata.is_live(term, limits) else Choice(())

    def tokens(ids: Any, is_negated: bool) -> Expression:
        return embedded(name, site, TokenSet(tuple([range(each, each + 1) for each in ids]), is_negated), inner)

    kinds = set(map(type, listed))
    if name == "Regex" and kinds == {str} and len(listed) == 1:
        flags, in_json = named.pop("flags", "s"), named.pop("json_string", False)
        if not named and type(flags) is str and set(flags) <= _FLAGS.keys() and type(in_json) is bool:
            with site.blamed(name):
                term = automata.python_regex(listed[0], sum({re.ASCII, *map(_FLAGS.__getitem__, flags)}))
            return text(
                automata.intersection(term, automata.python_regex(r'[^"\\\x00-\x1f]*') if in_json else ANYTHING)
            )
    elif name == "Substring" and kinds <= {str} and not named:
        return text(runs_of(listed))
    elif name in ("Token", "ExcludeToken") and kinds == {int} and not named:
        return tokens(listed, name != "Token")
    elif name.endswith("TagDispatch"):
        kind = str if name == "TagDispatch" else int
        loops = named.pop("loop_after_dispatch", True)
        excluded = named.pop("excludes", ())
        are_pairs = all(type(each) is tuple and list(map(type, each)) == [kind, Reference] for each in listed)
        if are_pairs and not named and type(loops) is bool and type(excluded) is tuple:
            marks = [*(tag for tag, _ in listed), *excluded]
            if all(type(each) is kind and each != "" for each in marks):
                if kind is int:
                    free = repeated(tokens(marks, True), 0, None, inner)
                    calls = [Sequence((free, tokens([tag], False), rule)) for tag, rule in listed]
                else:
                    free = text(automata.complement(automata.containing_any(marks)) if marks else ANYTHING)
                    calls = [Sequence((text(_through(tag, marks, excluded)), rule)) for tag, rule in listed]
                return Sequence((Repetition(Choice(tuple(calls)), 0, None), free)) if loops else Choice((*calls, free))
    raise site.invalid(f"these are not the arguments of {name}", f"Write {MACROS[name]}")


def _through(tag: str, marks: list[str], excluded: tuple[str, ...]) -> Term:
    """The texts that end with the tag, and have no earlier mark."""
    earlier = automata.union(
        automata.concat(ANYTHING, automata.any_text(marks), MORE),
        automata.concat(ANYTHING, automata.any_text(excluded)),
    )
    return automata.intersection(automata.concat(ANYTHING, automata.literal(tag)), automata.complement(earlier))


def with_options(
    name: str, rules: Mapping[str, Rule], options: dict[str, Any], inner: _Inners, limits: Limits
) -> Expression:
    """The body of a rule that is lazy, or has a bound on its length."""
    site, known = rules[name].site, dict[str, Term | None]()

    def term_of(expression: Expression) -> Term:
        tick()
        match expression:
            case Terminal(pattern=pattern) if pattern:
                return pattern.term
            case Repetition(body, low, high):
                return automata.repeat(term_of(body), low, high)
            case Sequence(parts):
                return automata.concat(*map(term_of, parts))
            case Choice(parts):
                return automata.union(*map(term_of, parts))
            case Reference(other) if other not in known:
                known[other] = None
                known[other] = descend(term_of, as_loops(other, rules[other].body))
        if (term := known.get(expression.name)) is None:
            problem = f"{name!r} is lazy or has a bound, and {expression.name.partition('{')[0]!r} in it is not regular"
            raise site.unsupported(problem, "Put the option on a rule of strings, classes and repeats")
        return term

    term = term_of(Reference(name))
    term = first_matches(term) if options.get("lazy") else term
    term = automata.intersection(term, automata.repeat(automata.chars(ANY_CHAR), 0, options.get("max_chars")))
    return (
        terminal_of(name, site, term, options.get("max_tokens"), inner)
        if automata.is_live(term, limits)
        else Choice(())
    )
