"""Read a Lark grammar: turn the rules that its start rule uses, and each use of a template, into a `Grammar`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path

from constrain import automata
from constrain.automata.charset import one_of
from constrain.automata.python_syntax import python_terminal
from constrain.automata.scanning import ScannerPattern
from constrain.cfg.grammar import (
    DEEPEST,
    Expression,
    Grammar,
    Reference,
    Repetition,
    Rule,
    Terminal,
    alternatives,
    suggestion,
)
from constrain.cfg.source import Site, Source
from constrain.cfg.syntax.lark_definitions import Definition, Definitions, wrong_arguments
from constrain.cfg.syntax.lark_statements import Literal, Name, Part, Repeated, too_deep_at
from constrain.cfg.syntax.lark_terminals import Spelling, Spellings, spelling_of

_MOST_INSTANCES = 5_000

_Bound = dict[str, Expression]
"""The arguments of a template, by its parameters."""


def read_lark(
    source: Source, start: str, embedded: Collection[str], folders: list[Path], read: Callable[[Path], Source]
) -> Grammar:
    """Names in `embedded` become terminals without a pattern. `read` reads an imported file."""
    try:
        definitions = Definitions(source, embedded, folders, read)
        rules = {name: each for name, each in definitions.by_name.items() if not each.is_terminal}
        if start not in rules or rules[start].parameters:
            remedy = suggestion(start, rules, "Define it, or name another with start=")
            raise Site(source, 0).invalid(f"there is no rule {start!r}", remedy)
        return _Converter(definitions, embedded).grammar(start)
    except RecursionError:
        raise too_deep_at(Site(source, 0)) from None


class _Converter:
    def __init__(self, definitions: Definitions, embedded: Collection[str]) -> None:
        self._defined, self._embedded = definitions.by_name, embedded
        self._ignored = [
            self._defined[part.name] if isinstance(part := each.only_part, Name) else each
            for each in definitions.ignored
        ]
        terminals = [each for each in self._defined.values() if each.is_terminal]
        self._spellings = Spellings([*terminals, *self._ignored], definitions.length)
        self._terminals: dict[Definition | Spelling, Terminal] = {}
        self._instances: dict[tuple[str, tuple[Expression, ...]], Reference] = {}
        self._pending: list[tuple[Reference, Definition, Part | None, _Bound]] = []
        # As in Lark, a literal in a rule is the named terminal that has the same pattern.
        self._named: dict[Spelling, Definition] = {}
        for terminal in terminals:
            if terminal.name not in embedded and _is_one_literal(terminal):
                self._named.setdefault(self._spellings.of(terminal), terminal)

    def grammar(self, start: str) -> Grammar:
        self._instance(start, (), self._defined[start].site)
        rules = {}
        for reference, rule, part, bound in self._pending:
            self._rule, name, site = rule, rule.name, rule.site
            body = (
                Terminal(name, site, None)
                if part is None or name in self._embedded
                else self._expression(part, bound, 0)
            )
            rules[reference.name] = Rule(body, site)
        return Grammar(rules, start, tuple(dict.fromkeys(map(self._named_terminal, self._ignored))))

    def _instance(self, name: str, arguments: tuple[Expression, ...], site: Site) -> Reference:
        """A rule, or one use of a template."""
        if (reference := self._instances.get((name, arguments))) is None:
            rule = self._defined.get(name)
            if rule is None or rule.is_terminal or len(rule.parameters) != len(arguments):
                raise wrong_arguments(site if rule is None else rule.site, name, len(arguments))
            if arguments and len(self._instances) > len(self._defined) + _MOST_INSTANCES:
                raise rule.site.unsupported(
                    f"the template {name!r} expands without end", "Do not nest its own argument"
                )
            reference = Reference(f"{name}{{{len(self._pending)}}}" if arguments else name)
            self._instances[name, arguments] = reference
            self._pending.append((reference, rule, rule.body, dict(zip(rule.parameters, arguments, strict=True))))
        return reference

    def _expression(self, part: Part, bound: _Bound, depth: int) -> Expression:
        """A part that lies deep becomes a rule of its own, as walks of an expression recurse."""
        if isinstance(part, Name):
            return self._symbol(part, bound)
        if isinstance(part, Literal):
            return self._literal(part)
        if depth >= DEEPEST:
            reference = Reference(f"{self._rule.name}{{{len(self._pending)}}}")
            self._pending.append((reference, self._rule, part, bound))
            return reference
        if isinstance(part, Repeated):
            return Repetition(self._expression(part.body, bound, depth + 1), part.low, part.high)
        return alternatives([[self._expression(item, bound, depth + 2) for item in option] for option in part.options])

    def _symbol(self, symbol: Name, bound: _Bound) -> Expression:
        name, site, _, arguments = symbol
        if arguments:
            template = bound.get(name, symbol)
            assert isinstance(template, Name | Reference | Terminal)
            return self._instance(template.name, tuple([self._argument(each, bound) for each in arguments]), site)
        if name in bound:
            if type(argument := bound[name]) is Reference and argument.name in self._defined:
                return self._instance(argument.name, (), site)
            return argument
        definition = self._defined[name]
        return self._named_terminal(definition) if definition.is_terminal else self._instance(name, (), site)

    def _argument(self, part: Part, bound: _Bound) -> Expression:
        """Only here may a template be named without arguments of its own."""
        if isinstance(part, Name) and not part.arguments:
            if part.name in bound:
                return bound[part.name]
            if self._defined[part.name].parameters:
                return Reference(part.name)
        return self._expression(part, bound, 0)

    def _literal(self, literal: Literal) -> Terminal:
        if (spelling := spelling_of(literal)) in self._named:
            return self._named_terminal(self._named[spelling])
        if spelling not in self._terminals:
            name = literal.text if literal.last is None else f"{literal.text}..{literal.last}"
            self._terminals[spelling] = _terminal(name, literal.site, spelling, 0)
        return self._terminals[spelling]

    def _named_terminal(self, definition: Definition) -> Terminal:
        if definition not in self._terminals:
            name, site = definition.name, definition.site
            if definition.body is None or name in self._embedded:
                self._terminals[definition] = Terminal(name, site, None)
            else:
                shown = definition.leaves[0][0] if name == "%ignore" and definition.leaves else name
                self._terminals[definition] = _terminal(
                    shown, site, self._spellings.of(definition), definition.priority
                )
        return self._terminals[definition]


def literal_pattern(literal: Literal) -> ScannerPattern:
    pattern = _terminal(literal.text, literal.site, spelling_of(literal), 0).pattern
    assert pattern is not None
    return pattern


def _is_one_literal(terminal: Definition) -> bool:
    while len(terminal.leaves) == 1 and terminal.parts:
        (terminal,) = terminal.parts.values()
    return len(terminal.leaves) == 1 and isinstance(leaf := terminal.leaves[0], Literal) and leaf.last is None


def _terminal(name: str, site: Site, spelling: Spelling, priority: int) -> Terminal:
    text, is_string, flags = spelling
    if is_string and text.isascii():
        # Unicode's folding would let "select"i be written with a long s, which nothing that reads the output takes.
        cases = [automata.chars(one_of(each + each.swapcase())) for each in text] if flags else [automata.literal(text)]
        return Terminal(name, site, ScannerPattern(automata.concat(*cases)), string=text, priority=priority)
    with site.blamed(name):
        pattern = python_terminal(spelling.regex)
    return Terminal(name, site, pattern, None if is_string else spelling.regex, text if is_string else None, priority)
