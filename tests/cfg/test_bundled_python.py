"""The bundled Python grammar against `ast.parse`, in both directions, and under a budget."""

import ast
import io
import os
import random
import re
import tokenize
import warnings
from pathlib import Path

import pytest

import constrain
from constrain.engine.protocol import UNKNOWN
from support.grammars import language, random_text, word_vocabulary
from support.positions import assert_bound_holds, assert_every_offer_is_kept, with_slack
from support.reference import checked_walk, vocabulary_from

SOURCE = (Path(__file__).parents[2] / "grammars" / "python.lark").read_text(encoding="utf-8")
PIECES = [
    *("x", "y", "_", "0", "12", "1.", "2.5e3", "1j", "0x1f", "'s'", "b'a'", '"', "'", '"""', "r'", "\\", "\\x", "é"),
    *('f"{', "f'{", 'f"""{', '}"', "}'", "f'''{", "}'''", '}"""', "}{", "!r", ":>{", "}}", "#", "+=", "==", "//", ":]"),
    *("\n", ":\n ", ":\n  ", "\n ", "\n  ", "\\\n", "match x:\n case", "def f(", "lambda", "try:\n x\nexcept"),
]

PROGRAM = r'''"""A docstring with "quotes", \x41 and \{."""
from __future__ import annotations
from ..pkg.sub import (a as b, c,)
import os.path as p, sys


@decorate(1, *more, key=None, **rest)
class Shape(Base, metaclass=Meta):
    sides: int = 0x1F  # A comment.

    async def area(self, a, b=1, /, c=2.5e-3, *args: int, d, e=1j, **kw) -> "float":
        async with a as (x, y), b:
            return [await z async for z in x if z if not y], {k: v for k, v in kw.items()}, {*a, 1}

        # A comment between lines.
def main():
    global total
    first, *rest = match = yield from (lambda x=1, *, y: x)(y=(n := 3))
    del rest[0], rest[1:-1:2, ...]
    total //= -first ** 2 if first is not None else 1 \
        + 2
    print(f"{first!r:>{total}} {rest[0].name} {{}} {', '.join(str(x) for x in rest)}", rb'\d' b"\x00", f'{total=:.2f}')
    try:
        pass
    except* (KeyError, OSError) as error:
        raise ValueError(f"""{error}
        "said" {rest[:3]}""") from error
    finally:
        assert first, "no"; import re
    with (open(a) as f,
          open(b) as g):  # In brackets.
        while f: break
        else: pass
    match first, rest:
        case [1, -2.5 + 3j, *_] | {"k": Point(x=0) as point, **others} if point:
            pass
        case os.sep | None | _:
            pass
'''


def parses(text):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # For escapes such as \d.
        try:
            ast.parse(text)
        except (SyntaxError, ValueError):
            return False
    return True


@pytest.fixture(scope="module")
def python():
    return constrain.bundled("python")


@pytest.fixture(scope="module")
def takes(python):
    return language(python)


@pytest.fixture(scope="module")
def vocabulary():
    rules = SOURCE[: SOURCE.index("AUGMENTED:")]
    return word_vocabulary([*sorted(set(re.findall(r'"([^"\s]+)"', rules))), *PIECES])


def test_it_takes_a_program_that_uses_most_of_the_language(takes):
    assert parses(PROGRAM)
    assert takes(PROGRAM)
    assert takes(PROGRAM.replace("\n", "\r\n"))


@pytest.mark.parametrize(
    "name", ["bisect", "colorsys", "copy", "fnmatch", "glob", "graphlib", "netrc", "shlex", "wave"]
)
def test_it_takes_modules_of_the_standard_library(takes, name):
    assert takes((Path(os.__file__).parent / f"{name}.py").read_bytes())


FAULTS = [
    *(
        " x",
        "\tx",
        "if x:\ny",
        "if x:\n  y\n z",
        "if x:\n \ty\n  z",
        "x = \\",
        "1 = x",
        "f() += 1",
        "a, b: int",
        "del f()",
    ),
    *("1.real", "012", "1_", "1__0", "0x", "x = if", "a == not b", "await -x", "(*a)", "x := 1", "from a import b,"),
    *("f(a=1, b)", "f(**a, *b)", "f(a for a in b, c)", "class A(a for a in b): 1", "def f(a=1, b): 1", "def f(*): 1"),
    *(r"'\x1'", r"'\N{no such name}'", r"'\U00110000'", "b'é'", "b'a' 'b'", "'a\nb'", "'''a''''", "'\0'", "# \0"),
    *(
        'f"{}"',
        'f"{a"',
        'f"a}"',
        'f"{if}"',
        'f"{a!x}"',
        "try: 1",
        "try: 1\nexcept* A: 1\nexcept B: 1",
    ),
    *("match x:\n case a as _: 1", "match x:\n case 1 + 2: 1", "match x:\n case A(a=1, b): 1"),
]


def test_it_refuses_what_python_refuses(takes):
    assert [text for text in FAULTS if parses(text + "\n") or takes(text + "\n")] == []
    assert not takes('(f"{a # b\n}")\n')  # Python takes it only from 3.12 on.


def test_a_program_with_a_word_changed_is_taken_only_if_it_parses(takes):
    rng, verdicts = random.Random(0), []
    body = PROGRAM[PROGRAM.index("def main") :]
    starts = [0, *[found.end() for found in re.finditer("\n", body)]]
    tokens = [each for each in tokenize.generate_tokens(io.StringIO(body).readline) if each.string]
    for _ in range(300):
        old, new = rng.sample(tokens, 2)
        start = starts[old.start[0] - 1] + old.start[1]
        text = (
            body[:start] + rng.choice(["", new.string, f"{new.string} {old.string}"]) + body[start + len(old.string) :]
        )
        verdicts.append(takes(text))
        assert parses(text) or not verdicts[-1], text
    assert 10 < sum(verdicts) < 290


def test_walks_parse(python, vocabulary):
    compiled, rng = constrain.compile(python, vocabulary), random.Random(0)
    for _ in range(200):
        assert parses(text := random_text(compiled, rng, rng.randint(0, 30))), text


def test_whole_masks(python):
    rng = random.Random(0)
    vocabulary = vocabulary_from([PROGRAM], rng, count=300, longest=14)
    for favoured in b":\n", b"(f{":
        assert parses(checked_walk(python, vocabulary, rng, 20, favoured))


def test_bounds_hold_along_a_program(python):
    rng = random.Random(0)
    vocabulary = vocabulary_from([PROGRAM, ":\n" + " " * 40], rng, count=150, longest=20)
    compiled = constrain.compile(python, vocabulary)
    ends = [found.end() for found in re.finditer(r":|\n *", PROGRAM)]
    for end in [*rng.sample(ends, 12), *rng.sample(range(len(PROGRAM)), 6)]:
        tokens = list(PROGRAM[:end].encode())
        assert assert_bound_holds(compiled, tokens) < UNKNOWN
        if end % 4 == 0 and (matcher := with_slack(compiled, tokens, 2)):
            unbudgeted = compiled.matcher()
            assert all(map(unbudgeted.advance, tokens))
            assert_every_offer_is_kept(matcher, vocabulary, len(unbudgeted.completion_tokens()) + 2)
