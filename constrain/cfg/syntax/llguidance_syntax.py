"""Read a grammar in llguidance's dialect of Lark as a `Grammar`.

A rule with a parameter becomes one rule for each value that it can reach.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from constrain import automata
from constrain.automata import EMPTY, Term
from constrain.automata.scanning import ScannerPattern
from constrain.cfg.grammar import (
    Capped,
    Capture,
    Choice,
    Expression,
    Grammar,
    InlineSchema,
    Inner,
    Reference,
    Repetition,
    Rule,
    Sequence,
    Terminal,
    alternatives,
    suggestion,
)
from constrain.cfg.source import Site, Source
from constrain.cfg.syntax.lazy_terminals import TerminalOptions, settled
from constrain.cfg.syntax.llguidance_statements import (
    Alternative,
    Definition,
    File,
    Group,
    Negated,
    Operand,
    Part,
    Repeated,
    parse_file,
)
from constrain.cfg.syntax.llguidance_terminals import TerminalTerms
from constrain.cfg.syntax.rule_options import TEMPERATURE, embedded, first_matches
from constrain.cfg.syntax.token_syntax import repeated, token_set
from constrain.guard import tick
from constrain.limits import Limits

_MOST_INSTANCES = 20_000
_OF_TERMINALS = {"lazy", "stop", "suffix", "max_tokens"}
_SEPARATORS = {(",", ":"): "compact", (", ", ": "): "spaced"}


def read_llguidance(source: Source, start: str, given: Collection[str], limits: Limits) -> Grammar:
    """Names in `given`, with or without `@`, become terminals without a pattern."""
    return _Converter(parse_file(source), given, limits).grammar(start)


class _Converter:
    def __init__(self, file: File, given: Collection[str], limits: Limits) -> None:
        self._file, self._given, self._limits, self._terms = file, given, limits, TerminalTerms(file)
        self._instances: dict[tuple[str, int], Reference] = {}
        self._pending: list[tuple[Reference, Definition, int]] = []
        self._terminals: dict[object, Expression] = {}
        self._inner: dict[str, tuple[Inner, Site]] = {}
        self._captures: dict[str, Capture] = {}
        self._endings: dict[Terminal, TerminalOptions] = {}
        self._notices: list[str] = []

    def grammar(self, start: str) -> Grammar:
        file = self._file
        if start not in file.definitions or not start.lstrip("_")[:1].islower():
            remedy = suggestion(start, file.definitions, "Define it, or name another with start=")
            raise file.site.invalid(f"there is no rule {start!r}", remedy)
        self._reference(Operand("rule", file.site, start), 0)
        ignored = [
            each for part in file.ignored if type(each := self._terminal(part, "%ignore", part.site)) is Terminal
        ]
        self._gap: tuple[Expression, ...] = ()
        if file.settings.get("ignore_once") and ignored:  # Then it is part of the rules.
            self._gap, ignored = (Repetition(Choice(tuple(ignored)), 0, 1),), []
        rules = {each.name: Rule(self._body(each.name, rule, value), rule.site) for each, rule, value in self._pending}
        skips_first = file.settings.get("allow_initial_skip", False)
        if self._gap and skips_first:
            rules[f"{start}{{}}"] = Rule(Sequence((*self._gap, Reference(start))), file.site)
        grammar = Grammar(
            rules,
            f"{start}{{}}" if self._gap and skips_first else start,
            tuple(ignored),
            notices=tuple(dict.fromkeys(self._notices)),
            inner=self._inner,
            captures=self._captures,
            skipping="before" if skips_first else "between",
        )
        return settled(grammar, self._endings, self._limits) if self._endings else grammar

    def _body(self, name: str, rule: Definition, value: int) -> Expression:
        given = rule.attributes
        if "temperature" in given:
            self._notices.append(f"{rule.site}: the rule {rule.name!r} {TEMPERATURE}")
        if "stop_capture" in given and not given.keys() & {"stop", "suffix"}:
            raise rule.site.invalid("stop_capture needs a stop or a suffix", "Add one")
        if rule.name in self._given:
            return Terminal(rule.name, rule.site, None)
        if "capture" in given:
            self._captures[name] = Capture(given["capture"])
        if given.get("max_tokens") == 0:
            return Sequence(())
        if not (options := given.keys() & _OF_TERMINALS):
            return self._expression(rule.body, value)
        match rule.body:
            case Group(_, [Alternative([[Operand("%json" | "%lark") as atom]], None)]) if options == {"max_tokens"}:
                capped = Capped(self._nested(atom), given["max_tokens"])
                return self._gapped(embedded(atom.kind, atom.site, capped, self._inner))
        return self._as_terminal(name, rule)

    def _as_terminal(self, name: str, rule: Definition) -> Expression:
        given = rule.attributes
        body, marker = self._terms.of(rule.body), given.get("stop") or given.get("suffix")
        end = self._terms.of(marker) if marker else EMPTY
        if given.keys() & {"capture", "stop_capture"}:
            self._captures[name] = Capture(given.get("capture"), given.get("stop_capture"), (body, end))
        term, is_lazy = automata.concat(body, end), "lazy" in given or "suffix" in given or end is not EMPTY
        if is_lazy:  # llguidance looks for a match only once it has read a character.
            term = automata.union(first_matches(automata.nonempty(term)), *[EMPTY] * term.accepts_empty)
        if type(terminal := self._plain(rule.name, rule.site, term)) is not Terminal:
            return terminal
        stop = (
            (body, marker.value) if "stop" in given and marker and marker.text.endswith('"') and marker.value else None
        )
        self._endings[terminal] = TerminalOptions(is_lazy, given.get("max_tokens"), stop)
        return self._gapped(terminal)

    def _expression(self, part: Part, value: int) -> Expression:
        tick()
        if isinstance(part, Repeated):
            return repeated(self._expression(part.body, value), part.low, part.high, self._inner)
        if isinstance(part, Negated):
            return self._gapped(self._terminal(part, "~", part.site))
        if isinstance(part, Operand):
            return self._atom(part, value)
        options = []
        for (parts, *others), condition in part.options:
            if others:
                raise part.site.invalid("& joins terminals, and this is a rule", "Give it a name in capitals")
            if condition is None or condition(value):
                options.append([self._expression(item, value) for item in parts])
        return alternatives(options)

    def _atom(self, atom: Operand, value: int) -> Expression:
        name = atom.text.removeprefix("@")
        if atom.kind in ("rule", "terminal", "embedded") and name in self._given and atom.value is None:
            return self._terminals.setdefault(name, Terminal(name, atom.site, None))
        if atom.kind == "embedded":
            raise atom.site.invalid(f"no grammar is given for {atom.text}", f"Pass embed={{{name!r}: constraint}}")
        if atom.kind == "rule" and name not in self._file.imports:
            return self._reference(atom, value)
        if atom.kind not in ("token", "%json", "%lark"):
            return self._gapped(self._terminal(atom, f"{atom.text:.60}", atom.site))
        if (key := (atom.kind, atom.site.offset if atom.kind == "%lark" else atom.text)) not in self._terminals:
            label, part = (
                (atom.text, token_set(atom.text, atom.site))
                if atom.kind == "token"
                else (atom.kind, self._nested(atom))
            )
            self._terminals[key] = embedded(label, atom.site, part, self._inner)
        return self._gapped(self._terminals[key])

    def _nested(self, atom: Operand) -> Grammar | InlineSchema:
        if atom.kind == "%json":
            return _schema(atom)
        nested = _Converter(atom.value, (), self._limits).grammar("start")
        self._notices += nested.notices
        return nested

    def _gapped(self, expression: Expression) -> Expression:
        return Sequence((expression, *self._gap)) if self._gap and type(expression) is Terminal else expression

    def _reference(self, atom: Operand, value: int) -> Reference:
        if (rule := self._file.definitions.get(name := atom.text)) is None:
            raise atom.site.invalid(
                f"the rule {name!r} is not defined", suggestion(name, self._file.definitions, "Define it")
            )
        if rule.is_parametric != (atom.value is not None):
            remedy = f"Write {name}::0 or {name}::_" if rule.is_parametric else f"Define it as {name}::_"
            raise atom.site.invalid(f"the rule {name!r} takes {'a' if rule.is_parametric else 'no'} parameter", remedy)
        if (key := (name, atom.value(value) if rule.is_parametric else 0)) not in self._instances:
            if len(self._instances) > len(self._file.definitions) + _MOST_INSTANCES:
                problem = f"the parameters of {name!r} and the other rules take more than {_MOST_INSTANCES:,} values"
                raise rule.site.unsupported(problem, "Use fewer bits, or say it with uniqueItems in %json")
            self._instances[key] = Reference(f"{name}{{{key[1]}}}" if rule.is_parametric else name)
            self._pending.append((self._instances[key], rule, key[1]))
        return self._instances[key]

    def _terminal(self, part: Part, name: str, site: Site) -> Expression:
        if (term := self._terms.of(part)) not in self._terminals:
            string = part.value if isinstance(part, Operand) and part.kind == "string" else None
            self._terminals[term] = self._plain(name, site, term, string)
        return self._terminals[term]

    def _plain(self, name: str, site: Site, term: Term, string: str | None = None) -> Expression:
        if not automata.is_live(automata.nonempty(term), self._limits):
            return Sequence(()) if term.accepts_empty else Choice(())
        return Terminal(name, site, ScannerPattern(term), string=string)


def _schema(atom: Operand) -> InlineSchema:
    """`lenient` and `coerce_one_of` let llguidance approximate, which is not needed here. Any escape is allowed."""
    if not isinstance(schema := atom.value, dict | bool):
        raise atom.site.invalid("a schema is a JSON object, true or false", 'Write one such as {"type": "string"}')
    given: Any = schema.get("x-guidance", {}) if isinstance(schema, dict) else {}
    known = {"whitespace_flexible", "item_separator", "key_separator", "lenient", "coerce_one_of"}
    known.add("json_allow_general_unicode_escapes")
    if isinstance(given, dict) and given.keys() <= known:
        style = _SEPARATORS.get((str(given.get("item_separator", ",")), str(given.get("key_separator", ":"))))
        if given.get("whitespace_flexible", True) is False and style:
            return InlineSchema(atom.text, style)
        if given.get("whitespace_flexible", True) is True and style:
            return InlineSchema(atom.text, "flexible" if style == "compact" else style)
    remedy = 'Set only whitespace_flexible, and the separators to "," and ":" or to ", " and ": "'
    raise atom.site.unsupported("this x-guidance cannot be enforced", remedy)
