"""Constraints that are context-free grammars."""

from __future__ import annotations

import os
import re
import warnings
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from operator import sub
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast, get_args

from constrain.automata import Term
from constrain.automata.charset import SURROGATE
from constrain.cfg.analysis import Analysis
from constrain.cfg.grammar import Grammar, InlineSchema, Inner, TokenSet, suggestion, terminals_of
from constrain.cfg.indentation import Markers
from constrain.cfg.parser.plans import Planner
from constrain.cfg.parser.states import entrance
from constrain.cfg.pruning import without_dead_ends
from constrain.cfg.source import Site, Source
from constrain.cfg.syntax.gbnf_syntax import read_gbnf
from constrain.cfg.syntax.lark_dialects import in_either_dialect
from constrain.cfg.syntax.lark_syntax import read_lark
from constrain.cfg.syntax.llguidance_syntax import read_llguidance
from constrain.cfg.syntax.sql_names import name_rules
from constrain.constraints import captures, spans
from constrain.constraints.base import Constraint
from constrain.constraints.json_schema import JsonSchema
from constrain.constraints.tokens import Capped, CappedConstraint, Tokens
from constrain.engine.alphabet import Alphabet
from constrain.engine.protocol import Accept, Fragment
from constrain.engine.spelling import completion_characters
from constrain.engine.states.either import whole_completion
from constrain.engine.states.exact_bytes import ExactBytes
from constrain.engine.workspace import Workspace
from constrain.errors import ConstraintError, InvalidError, placed_in
from constrain.guard import guarded
from constrain.lengths import SLOW_TO_READ, least_of_gbnf, least_of_lark
from constrain.limits import DEFAULT_LIMITS, Limits, checked_limits
from constrain.locks import cached_property
from constrain.schema.sources.json_text import decode, read_bytes, split_lines
from constrain.schema.sources.keys import limits_for
from constrain.stack import descend
from tokenizer_index import Vocabulary

if TYPE_CHECKING:
    import sqlite3

    from lark.indenter import Indenter

Dialect = Literal["lark", "llguidance"]
_FILE_NAME = re.compile(r"[^\n\"]*\.(lark|gbnf)")
_BUNDLED: dict[str, dict[str, Any]] = {
    "arithmetic": {},
    "c": {"longest_match": True},
    "json": {},
    "python": {"indentation": True},
    "sql": {"longest_match": True},
}
"""The options that each is read with."""


class _Grammar(Constraint):
    _limits = DEFAULT_LIMITS
    _dialect: Dialect | None = "lark"

    def __init__(
        self,
        source: Source,
        start: str,
        embed: Mapping[str, Constraint] | None,
        limits: Limits | None,
        longest_match: bool = False,
        markers: Markers | None = None,
    ) -> None:
        if not isinstance(start, str):
            raise InvalidError("start", f"{start!r:.60} is not a name", "Pass the name of one rule")
        embed = _checked(embed)
        self._source, self._start, self._longest_match, self._markers = source, start, longest_match, markers
        self._embedded_names, self._limits = tuple(embed), limits_for(source.text, checked_limits(limits))
        self._set_parts(tuple(embed.values()))
        if len(source.text) > SLOW_TO_READ and not embed and markers is None:
            self._least_length = self._measure(self._limits.instance_length)
        self._load()
        for notice in () if self._least_length else self._grammar.notices:
            warnings.warn(f"{notice}.", stacklevel=3)

    @abstractmethod
    def _read(self) -> Grammar: ...

    def _measure(self, most: int) -> float:
        """The length of its shortest text if that is plainly over `most`, and otherwise zero."""
        return 0

    @cached_property
    def _grammar(self) -> Grammar:
        return guarded(self._limits, lambda: without_dead_ends(self._read()))

    def _load(self) -> None:
        self._analyses: dict[Limits, Analysis] = {}
        self._planners: dict[Hashable, Planner] = {}
        self._imported: list[str] = []
        self._names: tuple[str, ...] = ()
        """Of its parts: those that the caller has embedded, and then its own."""
        self._repeats: Mapping[str, bool] = {}
        if self._least_length:  # One that can be measured has no parts or captures.
            return
        terminals = terminals_of(self._grammar) if self._embedded_names or self._grammar.inner else []
        used = dict.fromkeys(terminal.name for terminal in terminals if terminal.pattern is None)
        inner = {name: self._grammar.inner[name] for name in used if name in self._grammar.inner}
        self._names = (*self._embedded_names, *inner)
        self._set_parts((*self._parts, *[_constraint_of(*each, self._limits) for each in inner.values()]))
        self._repeats = guarded(self._limits, captures.repeats, self._grammar)
        if unused := [name for name in self._embedded_names if name not in used]:
            remedy = suggestion(unused[0], self._grammar.rules, "Use it in a rule")
            raise InvalidError("embed", f"the grammar does not use {unused[0]!r}", remedy)
        guarded(self._limits, self._analysis, self._limits)

    def __getstate__(self) -> dict[str, object]:
        """Terms are interned, so another process reads the text again."""
        state = {
            name: value for name, value in vars(self).items() if name not in ("_grammar", "_analyses", "_planners")
        }
        return state | {"_parts": self._parts[: len(self._embedded_names)]}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._load()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._source.text!r:.200})"

    def _fields(self) -> Hashable:
        options: tuple[object, ...] = self._start, self._longest_match, self._markers, self._embedded_names
        return self._source.text, options, self._dialect, *(() if self._least_length else self._imported)

    @property
    def _has_value(self) -> bool:
        return bool(self._repeats)

    def parse(self, text: str) -> Any:
        """The text; or, if rules are captured, what each name has matched. One that can come again has a list."""
        return self._value(text, set(), None) if self._repeats else text

    def _parse_output(self, text: str, tokens: Sequence[int], alphabet: Alphabet) -> Any:
        """Only the tokens can tell where a rule with `max_tokens` has ended."""
        if not self._repeats:
            return text
        ends = accumulate((len(alphabet.text([token])) for token in reversed(tokens)), sub, initial=len(text.encode()))
        return self._value(text, set(ends), alphabet.vocabulary)

    def _value(self, text: str, token_ends: set[int], vocabulary: Vocabulary | None) -> dict[str, Any]:
        value: dict[str, Any] = {name: [] for name, is_repeated in self._repeats.items() if is_repeated}
        for name, found in guarded(spans.NO_LIMITS, self._captured, vocabulary, text, token_ends):
            value[name] = [*value[name], found] if self._repeats[name] else found
        return value

    def _captured(self, vocabulary: Vocabulary | None, text: str, token_ends: set[int]) -> list[captures.Captured]:
        parts = {name: _for_parsing(part, vocabulary) for name, part in zip(self._names, self._parts, strict=True)}
        return captures.captured(self._grammar, text, token_ends, parts)

    def warnings(self) -> list[str]:
        """A line for each likely slip, such as two terminals that match the same text at the same priority."""
        from constrain.cfg.syntax.collisions import collisions  # interegular is slow to import.

        return [*self._grammar.notices, *self._grammar.warnings, *collisions(terminals_of(self._grammar), self._limits)]

    def _analysis(self, limits: Limits) -> Analysis:
        if limits not in self._analyses:
            options = self._names, self._longest_match, self._markers
            self._analyses.setdefault(limits, Analysis(self._grammar, *options, limits))
        return self._analyses[limits]

    def _with_parts(self, change: Callable[[Constraint], Constraint]) -> Constraint:
        if not self._parts:
            return self
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), _parts=descend(tuple, map(change, self._parts)))
        return changed

    def _open(self, workspace: Workspace) -> Fragment:
        analysis, parts = self._analysis(workspace.limits), dict(zip(self._names, self._parts, strict=True))
        opened = {name: self._open_part(name, part, workspace) for name, part in parts.items()}
        fragments = {number: opened[name] for number, name in analysis.embedded.items()}
        starts = {number: fragment.enter(None) for number, fragment in fragments.items()}
        analysis.check_empty_embeddings({number for number, start in starts.items() if start.accepting})
        texts = {number: whole_completion(start)[0] for number, start in starts.items()}
        if (planner := self._planners.get(key := (workspace.limits, *texts.values()))) is None:
            planner = self._planners[key] = Planner(analysis, texts)
        enter = entrance(
            analysis, planner, {number: fragment.enter for number, fragment in fragments.items()}, workspace
        )

        def completion_bytes() -> bytes:
            own = completion_characters(analysis.completion_terms()).encode()
            return own + b"".join(fragment.completion_bytes() for fragment in fragments.values())

        return Fragment(enter, completion_bytes)

    def _open_part(self, name: str, part: Constraint, workspace: Workspace) -> Fragment:
        try:
            fragment = descend(part._open, workspace)
            if isinstance(part, Tokens) and not self._analysis(workspace.limits).can_be_last(name):
                fragment.enter(ExactBytes(b".", Accept()))  # An EOS is refused now, and not when it is reached.
        except ConstraintError as error:
            is_placed = name not in self._grammar.inner or isinstance(part, _Nested)
            raise (error if is_placed else placed_in(str(self._grammar.inner[name][1]), error)) from None
        return fragment


class _Nested(_Grammar):
    """One that `%lark` holds."""

    def __init__(self, grammar: Grammar, site: Site, limits: Limits) -> None:
        self._given = grammar._replace(notices=())
        super().__init__(site.source, str(site.offset), None, limits)

    def _read(self) -> Grammar:
        return self._given


def _constraint_of(part: Inner, site: Site, limits: Limits) -> Constraint:
    if isinstance(part, InlineSchema):
        try:
            return JsonSchema(part.json, whitespace=cast(Any, part.whitespace), limits=limits)
        except ConstraintError as error:
            raise placed_in(str(site), error) from None
    if isinstance(part, Grammar):
        return _Nested(part, site, limits)
    if isinstance(part, TokenSet):
        return Tokens(part)
    inner, most = part
    return (
        Capped(inner, most) if isinstance(inner, Term) else CappedConstraint(_constraint_of(inner, site, limits), most)
    )


def _for_parsing(part: Constraint, vocabulary: Vocabulary | None) -> captures.Embedded:
    def as_text(each: Constraint) -> Constraint:
        return each.as_text(vocabulary) if isinstance(each, Tokens) else each._with_parts(as_text)

    start, part = spans.start_of(as_text(part)), part._parts[0] if isinstance(part, CappedConstraint) else part
    return captures.Embedded(start, partial(part._captured, vocabulary) if isinstance(part, _Nested) else None)


class Lark(_Grammar):
    """The texts of a grammar in Lark's syntax, given as text or as a `Path`.

    A text may be split into terminals in any way, except that a lazy terminal ends where its regex would.
    `longest_match` splits it as a lexer does. `indentation` is True for Python's blocks, or a `lark.indenter.Indenter`,
    and implies `longest_match`. `embed` gives rules or terminals the texts of other constraints. The grammar is read at
    once, within `limits`. `dialect` is "lark" or "llguidance". By default it is Lark's own, if that can read the text.
    """

    def __init__(
        self,
        grammar: str | os.PathLike[str],
        *,
        dialect: Dialect | None = None,
        start: str = "start",
        longest_match: bool = False,
        indentation: bool | Indenter = False,
        embed: Mapping[str, Constraint] | None = None,
        import_paths: Iterable[str | os.PathLike[str]] = (),
        limits: Limits | None = None,
    ) -> None:
        if isinstance(import_paths, str | os.PathLike):
            raise InvalidError("import_paths", "this is one path", "Pass a list of folders")
        if dialect not in (None, *get_args(Dialect)):
            raise InvalidError("dialect", f"{dialect!r:.60} is not known", 'Pass "lark" or "llguidance"')
        if dialect == "llguidance" and (indentation or import_paths):
            raise InvalidError("dialect", "llguidance's has no indentation, and imports no files", 'Pass "lark"')
        self._dialect = "lark" if indentation else dialect
        self._folders = [Path(folder) for folder in import_paths]
        source = _source(grammar, checked_limits(limits))
        super().__init__(source, start, embed, limits, longest_match, _markers(indentation))

    def _read(self) -> Grammar:
        given = self._source, self._start, self._embedded_names
        as_lark = partial(read_lark, *given, self._folders, self._import)
        as_llguidance = partial(read_llguidance, *given, self._limits)
        if self._dialect is None:
            return in_either_dialect(self._source, as_lark, as_llguidance, self._limits)
        return as_lark() if self._dialect == "lark" else as_llguidance()

    def _measure(self, most: int) -> float:
        return 0 if self._folders else least_of_lark(self._source.text, self._start, most)

    def _import(self, path: Path) -> Source:
        source = _source(path)
        self._imported += source.name, source.text
        return source


class Gbnf(_Grammar):
    """The texts of a grammar in llama.cpp's GBNF or XGrammar's EBNF, given as text or as a `Path`.

    `embed` gives rules the texts of other constraints. The grammar is read at once, within `limits`.
    """

    def __init__(
        self,
        grammar: str | os.PathLike[str],
        *,
        start: str = "root",
        embed: Mapping[str, Constraint] | None = None,
        limits: Limits | None = None,
    ) -> None:
        super().__init__(_source(grammar, checked_limits(limits)), start, embed, limits)

    def _read(self) -> Grammar:
        return read_gbnf(self._source, self._start, self._embedded_names, self._limits)

    def _measure(self, most: int) -> float:
        return least_of_gbnf(self._source.text, self._start, most)


def bundled(name: str, *, database: sqlite3.Connection | Mapping[str, Iterable[str]] | None = None) -> Lark:
    """A grammar that comes with the library: "json", "arithmetic", "sql", "c" or "python".

    `database` limits "sql" to some tables and columns: an SQLite connection, or the columns of each table.
    """
    if name not in _BUNDLED:
        raise InvalidError("bundled", f"there is no grammar {name!r}", f"Use one of {', '.join(_BUNDLED)}")
    if database is not None and name != "sql":
        raise InvalidError("database", f"the grammar {name!r} has no tables", 'Pass it only with "sql"')
    package = Path(__file__).parent.parent
    folder = package / "grammars" if (package / "grammars").is_dir() else package.parent / "grammars"  # In a checkout.
    text = (folder / f"{name}.lark").read_text(encoding="utf-8")
    return Lark(text if database is None else text + name_rules(database), dialect="lark", **_BUNDLED[name])


def _source(grammar: str | os.PathLike[str], limits: Limits | None = None) -> Source:
    if isinstance(grammar, os.PathLike):
        name, text = os.fspath(grammar), decode(read_bytes(Path(grammar), limits))
    elif not isinstance(grammar, str):
        raise InvalidError("grammar", f"it is {type(grammar).__name__}, not text", "Pass a str or a Path")
    elif _FILE_NAME.fullmatch(grammar):
        raise InvalidError("grammar", f"{grammar!r} is the name of a file, not a grammar", f"Pass Path({grammar!r})")
    else:
        name, text = "grammar", grammar.removeprefix("\ufeff")
    if limits is not None:
        limits_for(text, limits)
    source = Source(name, "\n".join(split_lines(text)))
    if flaw := SURROGATE.search(source.text):
        raise Site(source, flaw.start()).invalid("this is not Unicode text", "Save the file as UTF-8")
    return source


def _checked(embed: Mapping[str, Constraint] | None) -> dict[str, Constraint]:
    if embed is not None and not isinstance(embed, Mapping):
        raise InvalidError("embed", f"{embed!r:.60} is not a mapping", "Pass {rule name: constraint}")
    for name, constraint in (embed or {}).items():
        if not isinstance(constraint, Constraint):
            problem = f"{constraint!r:.60} is not a constraint"
            raise InvalidError(f"embed[{name!r}]", problem, "Wrap it in JsonSchema(...), Regex(...) or Choice(...)")
    return dict(embed or {})


def _markers(indentation: bool | Indenter) -> Markers | None:
    if indentation is False:
        return None
    from lark.indenter import Indenter, PythonIndenter  # Lark is slow to import.

    given = PythonIndenter() if indentation is True else indentation
    if not isinstance(given, Indenter):
        raise InvalidError("indentation", f"{given!r:.60} is not an option", "Pass True, or an instance of an Indenter")
    names = ("_NEWLINE", "_NL") if indentation is True else (given.NL_type,), given.INDENT_type, given.DEDENT_type
    return Markers(*names, tuple(given.OPEN_PAREN_types), tuple(given.CLOSE_PAREN_types), given.tab_len)
