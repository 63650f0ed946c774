"""The regular languages of a grammar in llguidance's dialect. Regexes are Rust's."""

from __future__ import annotations

import re
from itertools import groupby

from constrain import automata
from constrain.automata import CharSet, Term
from constrain.automata.charset import SURROGATE, one_of
from constrain.automata.chunks import runs_of
from constrain.automata.rust_syntax import rust_regex
from constrain.cfg.grammar import suggestion
from constrain.cfg.syntax.llguidance_statements import File, Group, Negated, Operand, Part, Repeated
from constrain.guard import tick
from constrain.stack import descend

_FREE = 100_000  # Characters.
_DECIMAL, _EXPONENT = r"[0-9]+\.[0-9]*|\.[0-9]+", "[eE][-+]?[0-9]+"
_FLOAT = f"[0-9]+{_EXPONENT}|(?:{_DECIMAL})(?:{_EXPONENT})?"
_UNSIGNED = {"INT": "[0-9]+", "FLOAT": _FLOAT, "NUMBER": f"[0-9]+|{_FLOAT}"}
_COMMON = {
    **_UNSIGNED,
    **{f"SIGNED_{name}": f"[-+]?(?:{pattern})" for name, pattern in _UNSIGNED.items()},
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9A-Fa-f]",
    "DECIMAL": _DECIMAL,
    "_EXP": _EXPONENT,
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[A-Za-z]",
    "WORD": "[A-Za-z]+",
    "CNAME": "[A-Za-z_][A-Za-z0-9_]*",
    "ESCAPED_STRING": r'"(?:\\.|[^"\\])*"',
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
    "SH_COMMENT": "#.*",
    "CPP_COMMENT": "//.*",
    "SQL_COMMENT": "--.*",
    "C_COMMENT": r"/\*(?:[^*]|\*+[^*/])*\*+/",
}


class TerminalTerms:
    def __init__(self, file: File) -> None:
        self._file = file
        self._named: dict[str, Term | None] = {}
        self._sizes: dict[str, int] = {}
        """Of each terminal, with those that it names written out."""

        self._size = 0
        for alias, (name, site) in file.imports.items():
            if name not in _COMMON:
                raise site.invalid(f"common has no {name!r}", suggestion(name, _COMMON, "Define it"))
            self._named[alias] = automata.python_regex(_COMMON[name])

    def of(self, part: Part) -> Term:
        tick()
        if isinstance(part, Repeated):
            return automata.repeat(self.of(part.body), part.low, part.high)
        if isinstance(part, Negated):
            return automata.complement(self.of(part.body))
        if isinstance(part, Group):
            if any(option.condition for option in part.options):
                raise part.site.invalid("a terminal cannot have %if", "Make it a rule")
            options = [[automata.concat(*map(self.of, each)) for each in option.conjuncts] for option in part.options]
            return automata.union(*[automata.intersection(*conjuncts) for conjuncts in options])
        self._size += len(part.text)
        with part.site.blamed(f"{part.text:.60}"):
            return self._name(part) if part.kind == "terminal" or part.text in self._named else literal_term(part)

    def _name(self, atom: Operand) -> Term:
        if (name := atom.text) not in self._named:
            if name not in self._file.definitions:
                raise atom.site.invalid(
                    f"{name!r} is not defined", suggestion(name, self._file.definitions, "Define it")
                )
            self._named[name], outer, self._size = None, self._size, 0
            self._named[name] = descend(self.of, self._file.definitions[name].body)
            self._sizes[name], self._size = self._size, outer
            if self._sizes[name] > _FREE + len(atom.site.source.text):
                problem = f"the terminal {name!r} is too large once the terminals in it are written out"
                raise atom.site.invalid(problem, "Make it a rule, in lower case")
        self._size += self._sizes.get(name, 1)
        if (term := self._named[name]) is None:
            raise atom.site.invalid(f"the terminal {name!r} contains itself", "Make it a rule, in lower case")
        return term


def literal_term(atom: Operand) -> Term:
    match atom.kind:
        case "string" if not atom.text.endswith("i"):
            return automata.literal(atom.value)
        case "string" if atom.value.isascii():  # As in Lark's own dialect, "k"i is not the Kelvin sign.
            return automata.concat(*[automata.chars(one_of(each + each.swapcase())) for each in atom.value])
        case "string":
            return rust_regex("".join(f"\\x{{{ord(each):x}}}" for each in atom.value), "i")
        case "regex":
            pattern, _, flags = atom.text[1:].rpartition("/")
            return rust_regex(pattern, flags)
        case "range":
            if tuple(map(len, atom.value)) != (1, 1) or atom.value[0] > atom.value[1]:
                raise atom.site.invalid("this is not a range of characters", 'Write one such as "a".."z"')
            return automata.chars(CharSet.of([(ord(atom.value[0]), ord(atom.value[1]))]))
        case "%regex":
            return _substrings(atom)
    remedy = "Terminals, and rules with lazy, stop, suffix or max_tokens, hold only strings, regexes and terminals"
    raise atom.site.invalid(f"{atom.text if atom.kind[0] != '%' else atom.kind} is not a regular language", remedy)


def _substrings(atom: Operand) -> Term:
    match [*atom.value.items()] if isinstance(atom.value, dict) else None:
        case [("substring_chars", str(text))]:
            chunks = list(text)
        case [("substring_words", str(text))]:
            chunks = [
                "".join(run) for _, run in groupby(text, lambda each: (each.isspace(), bool(re.match(r"\w", each))))
            ]
        case [("substring_chunks", list(chunks))] if all(isinstance(each, str) for each in chunks):
            pass
        case _:
            remedy = (
                'Give it one of "substring_chars" or "substring_words" with a text, or "substring_chunks" with a list'
            )
            raise atom.site.invalid("this %regex is not known", remedy)
    if SURROGATE.search("".join(chunks)):
        raise atom.site.invalid("its text holds half of a surrogate pair", "Write the whole character")
    return runs_of(chunks)
