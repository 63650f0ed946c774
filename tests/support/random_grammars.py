"""Seeded random grammars."""

import re

RULES = ["start", "x", "y"]

PLAIN = ['"a"', '"b"', '"ab"', '"c"', '"aa"', "/a+/", "/[ab]/", "/bc*/", "/(ab)+/"]

REACHING = [
    *("a(?!b)", "[ab]+(?=c)", "a+(?![ac])", "b(?!ac)", "(?<!a)b", "(?<=[ab])c+", "(?<=ab)[ac]", r"\ba", r"b\b", "^a"),
    *("c$", "a.*?b", "a[ab]*?b+", "(a|ab)c??", "[ab]+?(?=c)", "a(?<!ba)c?", "(?=.b)..", "a", "b", "c", "[ab]+", "c+"),
]


def random_expression(rng, atoms, counted, depth=2):
    """The same expression in Lark's syntax and in GBNF."""
    kind = rng.randrange(6 if depth else 2)
    if kind == 0:
        name = rng.choice(RULES)
        return name, name
    if kind == 1:
        atom = rng.choice(atoms)
        return atom, re.sub("[a-c]+(?![a-c]*])", r'"\g<0>"', atom.replace("bc*", "b c*"))[1:-1] if "/" in atom else atom
    parts = [random_expression(rng, atoms, counted, depth - 1) for _ in range(1 if kind == 2 else rng.randint(2, 3))]
    marks = rng.choice([("?", "?"), ("*", "*"), ("+", "+"), *counted]) if kind == 2 else ("", "")
    joint = " | " if kind == 3 else " "
    return tuple(f"({joint.join(side)}){mark}" for side, mark in zip(zip(*parts, strict=True), marks, strict=True))


def random_grammar(rng):
    bodies = [[random_expression(rng, PLAIN, [("~1..2", "{1,2}")]) for _ in range(rng.randint(1, 3))] for _ in RULES]
    return [
        "".join(
            f"{name}{sign} {' | '.join(each[side] for each in body)}\n"
            for name, body in zip(RULES, bodies, strict=True)
        )
        for side, sign in enumerate([":", " ::="])
    ]


def random_bnf(rng, patterns):
    """Productions over some of the patterns, and the grammar that says the same."""
    terminals = {f"T{number}": pattern for number, pattern in enumerate(rng.sample(patterns, 4))}
    symbols = [*terminals, *terminals, *RULES]
    rules = {name: [rng.choices(symbols, k=rng.randint(0, 3)) for _ in range(rng.randint(1, 3))] for name in RULES}
    source = "".join(f"{name}: {' | '.join(map(' '.join, bodies))}\n" for name, bodies in rules.items())
    return rules, terminals, source + "".join(f"{name}: /{pattern}/\n" for name, pattern in terminals.items())
