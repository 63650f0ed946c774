"""Read a Lark grammar. This is the one module that touches Lark's loader.

Lark parses the text, follows imports and joins terminals into regexes. Rules are taken before Lark would multiply out
their optional parts. What only shapes a parse tree (aliases, `?`, `!`, the priorities of rules) is dropped.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from importlib import import_module
from pathlib import Path
from typing import Any

from lark.exceptions import LarkError

from constrain.automata.python_syntax import python_terminal
from constrain.cfg.grammar import (
    BOUNDS_OF_SUFFIX,
    DEEPEST,
    Choice,
    Expression,
    Grammar,
    Reference,
    Repetition,
    Rule,
    Sequence,
    Terminal,
    suggestion,
)
from constrain.cfg.source import UNNAMED, Site, Source
from constrain.cfg.syntax.lark_terminals import faulty_terminal
from constrain.errors import ConstraintError

_loader: Any = import_module("lark.load_grammar")

_WORD = re.compile("|".join([r"(?://|#).*", *(_loader.TERMINALS[name] for name in ("STRING", "REGEXP")), r"\w+"]))
_COLON = re.compile(r"\s*(?:\{[^}]*\})?\s*(?:\.\s*[+-]?\d+)?\s*:")
_POSITION = re.compile(r",? at line (\d+),? column (\d+)")
_UNDEFINED = re.compile(r"'(\w+)' used but not defined|used but not defined: (\w+)|Terminals \{'(\w+)'")
_MOST_INSTANCES = 5_000
_LONGEST_COUNT = 100  # Digits.
_NO_FOLDER = "A grammar given as text has no folder: give it as a path, or list the file's folder in import_paths="
_OTHER_FOLDER = "Import a file beside the grammar with a leading dot, or list its folder in import_paths="
_BORROWED = {  # What people bring from other notations, most of it from llguidance's dialect of Lark.
    r"%json|@\w": "Give the rule a JsonSchema or another constraint with embed=",
    r"\{\s*\d*\s*,?\s*\d+\s*,?\s*\}": "Write a count as ~2 or ~2..3",
    r"<[^\s>]+>": "Name a rule without brackets, and join a control token to the grammar with +",
    r"\[\s*(?:max_tokens|stop|suffix|lazy)\b": "Give the rule a Text(stop=..., max_tokens=...) with embed=",
    r"'": "Write a string in double quotes",
}


def read_lark(
    source: Source, start: str, embedded: Collection[str], folders: list[Path], read: Callable[[Path], Source]
) -> Grammar:
    """Names in `embedded` become terminals without a pattern.

    Files are imported from `folders` and, for a grammar that is a file, from beside it. Nothing else is read.
    """
    sources = _Sources(source)

    def find_import(base: Any, name: str) -> tuple[Any, str]:
        """It never raises `OSError`, after which Lark would open files of the working directory itself."""
        if isinstance(base, str | None):  # Otherwise one of Lark's own grammars imports another.
            for path in (folder / name for folder in ([Path(base), *folders] if base else folders)):
                if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a long name.
                    sources.all.append(imported := read(path))
                    sources.check_terminals(imported)
                    return str(path.absolute()), imported.text
        try:
            found: tuple[Any, str] = _loader.stdlib_loader(base, name)
        except OSError:
            remedy = _NO_FOLDER if base == "" else _OTHER_FOLDER
            raise sources.site(Path(name).stem).invalid(f"{name} cannot be imported", remedy) from None
        return found

    builder = _loader.GrammarBuilder(import_paths=[find_import])
    try:
        sources.check_terminals(source)
        _load(builder, source)
        for name in embedded:
            if name not in builder._definitions and sources.find(name):
                builder._define(name, name.isupper(), None)
        return _Converter(builder.build(), sources, embedded).grammar(start)
    except RecursionError:
        problem = "the grammar nests too deeply, or imports itself"
        raise Site(source, 0).unsupported(problem, "Move inner parts to their own rules") from None
    except (LarkError, AssertionError) as error:
        raise sources.explain(error, builder._definitions) from None


def _load(builder: Any, source: Source) -> None:
    try:
        # Lark finds a file's folder from this name. That of a text is empty.
        builder.load_grammar(source.text, UNNAMED if source.name == UNNAMED else str(Path(source.name).absolute()))
    except ConstraintError:
        raise
    except (ValueError, TypeError, AttributeError) as error:  # Its own checks have gaps.
        raise LarkError(f"Lark cannot load this ({error})") from None


class _Sources:
    """The grammar and the files that it has imported. Lark keeps few positions, so words are looked up here."""

    def __init__(self, main: Source) -> None:
        self.all = [main]
        self._words: dict[str, list[Site]] = {}
        self._indexed = 0
        self._sites: dict[tuple[str, int], Site] = {}

    def check_terminals(self, source: Source) -> None:
        if fault := faulty_terminal(_loader._parse_grammar(source.text, source.name), len(source.text)):
            name, problem = fault
            raise self.site(name).invalid(f"{name} {problem}", "Make it a rule, by writing its name in lower case")

    def find(self, word: str) -> list[Site]:
        for source in self.all[self._indexed :]:
            for found in _WORD.finditer(source.text):
                self._words.setdefault(found[0], []).append(Site(source, found.start()))
        self._indexed = len(self.all)
        return self._words.get(word) or self._words.get(word.rpartition("__")[2], [])

    def site(self, word: str) -> Site:
        """Where a word is defined, or else where it is first used."""
        if (key := (word, len(self.all))) not in self._sites:
            sites = self.find(word)
            defining = [site for site in sites if _COLON.match(site.source.text, site.offset + len(word))]
            self._sites[key] = defining[-1] if defining else sites[0] if sites else Site(self.all[0], 0)
        return self._sites[key]

    def explain(self, error: Exception, defined: Collection[str]) -> ConstraintError:
        for source in self.all:
            if (fault := _syntax_error(source)) is not None:
                return fault
        message = str(error).partition("\n")[0] or "Lark cannot load this"
        if undefined := _UNDEFINED.search(message):
            name = undefined[undefined.lastindex or 0]
            return self.site(name).invalid(f"{name!r} is not defined", suggestion(name, defined, "Define or import it"))
        named = re.findall(r"['`](\w+)['`]", message) + re.findall(r"\w+", message)[::-1]
        word = next((word for word in named if self.find(word)), "")
        return self.site(word).invalid(_as_problem(message), "Correct the grammar")


def _syntax_error(source: Source) -> ConstraintError | None:
    try:
        _loader._parse_grammar(source.text, source.name)
    except LarkError as error:
        message = str(error).partition("\n")[0]
        found = _POSITION.search(message)
        site = source.at(int(found[1]), int(found[2])) if found else Site(source, len(source.text))
        problem = message[: found.start()] if found and "Token(" not in message else "this was not expected"
        if getattr(error, "token", "").startswith("\n"):
            is_open = {"_RPAR", "_RBRA", "_RBRACE"} & set(getattr(error, "accepts", ()))
            problem = "the line ends inside brackets" if is_open else "the line ends too early"
        remedy = "This looks like GBNF: read it with Gbnf" if "::=" in source.text else "Correct the grammar"
        for pattern, advice in _BORROWED.items() if "::=" not in source.text else ():
            if re.compile(pattern).match(source.text, site.offset):
                problem, remedy = "this is not Lark's notation", advice
        return site.invalid(_as_problem(problem), remedy)
    return None


def _as_problem(message: str) -> str:
    return (message if message.startswith("Lark") else message[:1].lower() + message[1:]).rstrip(".!")


class _Converter:
    def __init__(self, loaded: Any, sources: _Sources, embedded: Collection[str]) -> None:
        self._sources, self._embedded, self._ignored = sources, embedded, loaded.ignore
        self._rule_trees = {str(name): (parameters, tree) for name, parameters, tree, _ in loaded.rule_defs}
        self._terminal_trees = {str(name): definition for name, definition in loaded.term_defs}
        self._terminals: dict[object, Terminal] = {}
        self._instances: dict[tuple[str, tuple[Expression, ...]], Reference] = {}
        self._pending: list[tuple[Reference, str, Any, dict[str, Expression]]] = []
        self._rule, self._depth = "", 0
        # As in Lark, a literal in a rule is the named terminal that has the same pattern.
        self._names: dict[object, str] = {}
        for name, (tree, _) in self._terminal_trees.items():
            if tree is not None and name not in embedded and len(list(tree.scan_values(bool))) == 1:
                self._names.setdefault(self._pattern(tree, sources.site(name)), name)

    def grammar(self, start: str) -> Grammar:
        if start not in self._rule_trees or self._rule_trees[start][0]:
            remedy = suggestion(start, self._rule_trees, "Define it, or name another with start=")
            raise Site(self._sources.all[0], 0).invalid(f"there is no rule {start!r}", remedy)
        self._instance(start, ())
        rules = {}
        for reference, name, tree, bound in self._pending:
            self._rule, site = name, self._sources.site(name)
            is_given = tree is None or name in self._embedded
            rules[reference.name] = Rule(
                Terminal(name, site, None) if is_given else self._expression(tree, bound), site
            )
        return Grammar(rules, start, tuple(dict.fromkeys(map(self._named_terminal, self._ignored))))

    def _instance(self, name: str, arguments: tuple[Expression, ...]) -> Reference:
        """A rule, or one use of a template."""
        if (name, arguments) not in self._instances:
            site = self._sources.site(name)
            if name not in self._rule_trees or len(self._rule_trees[name][0]) != len(arguments):
                raise site.invalid(f"{name!r} is given {len(arguments)} arguments", "Give as many as it declares")
            if arguments and len(self._instances) > len(self._rule_trees) + _MOST_INSTANCES:
                raise site.unsupported(f"the template {name!r} expands without end", "Do not nest its own argument")
            parameters, tree = self._rule_trees[name]
            reference = Reference(f"{name}{{{len(self._pending)}}}" if arguments else name)
            self._instances[name, arguments] = reference
            self._pending.append((reference, name, tree, dict(zip(parameters, arguments, strict=True))))
        return self._instances[name, arguments]

    def _expression(self, tree: Any, bound: dict[str, Expression]) -> Expression:
        """A part that lies deep becomes a rule of its own, as walks of an expression recurse."""
        if not hasattr(tree, "children"):
            return self._symbol(str(tree.name), bound)
        if self._depth >= DEEPEST:
            reference = Reference(f"{self._rule}{{{len(self._pending)}}}")
            self._pending.append((reference, self._rule, tree, bound))
            return reference
        self._depth += 1
        expression = self._compound(tree, bound)
        self._depth -= 1
        return expression

    def _compound(self, tree: Any, bound: dict[str, Expression]) -> Expression:
        first, *others = tree.children or [None]
        match tree.data:
            case "expansions" | "expansion":
                parts = tuple(self._expression(child, bound) for child in tree.children)
                return parts[0] if len(parts) == 1 else Choice(parts) if tree.data == "expansions" else Sequence(parts)
            case "maybe":
                return Repetition(self._expression(first, bound), 0, 1)
            case "expr":
                return Repetition(self._expression(first, bound), *self._bounds(*others))
            case "template_usage":
                template: Any = bound.get(first.name, first)
                return self._instance(str(template.name), tuple(self._argument(each, bound) for each in others))
            case "literal" | "range":
                site = self._sources.site(str(first))
                pattern = self._pattern(tree, site)
                if pattern in self._names:
                    return self._named_terminal(self._names[pattern])
                if pattern not in self._terminals:
                    self._terminals[pattern] = _terminal("..".join(tree.children), site, pattern, 0)
                return self._terminals[pattern]
        return self._expression(first, bound)

    def _bounds(self, operator: Any, *counts: str) -> tuple[int, int | None]:
        if not counts:
            return BOUNDS_OF_SUFFIX[str(operator)]
        if max(map(len, counts)) > _LONGEST_COUNT:
            raise self._sources.site(self._rule).invalid("a count in this rule is too large", "Use * or +")
        low, high = int(counts[0]), int(counts[-1])
        if not 0 <= low <= high:
            site = self._sources.site(self._rule).source.at(operator.line, operator.column)
            raise site.invalid(f"{low}..{high} is not a range of counts", "Count upwards, from 0 or more")
        return low, high

    def _symbol(self, name: str, bound: dict[str, Expression]) -> Expression:
        if name in bound:
            if type(argument := bound[name]) is Reference and argument.name in self._rule_trees:
                return self._instance(argument.name, ())
            return argument
        if name in self._terminal_trees:
            return self._named_terminal(name)
        return self._instance(name, ())

    def _argument(self, tree: Any, bound: dict[str, Expression]) -> Expression:
        """Only here may a template be named without arguments of its own."""
        name = getattr(tree.children[0] if getattr(tree, "data", "") == "value" else tree, "name", None)
        if name in bound:
            return bound[name]
        if name in self._rule_trees and self._rule_trees[name][0]:
            return Reference(str(name))
        return self._expression(tree, bound)

    def _named_terminal(self, name: str) -> Terminal:
        if name not in self._terminals:
            tree, priority = self._terminal_trees[name]
            shown = str(next(tree.scan_values(bool), name)) if name.startswith("__IGNORE") else str(name)
            site = self._sources.site(shown)
            if tree is None or name in self._embedded:
                self._terminals[name] = Terminal(shown, site, None)
            else:
                self._terminals[name] = _terminal(shown, site, self._pattern(tree, site), priority)
        return self._terminals[name]

    def _pattern(self, tree: Any, site: Site) -> Any:
        transformer = _loader.PrepareLiterals() * _loader.TerminalTreeToPattern()
        try:
            return transformer.transform(_loader.nr_deepcopy_tree(tree))
        except LarkError as error:
            problem = _as_problem(str(getattr(error, "orig_exc", error)).partition("\n")[0])
            raise site.invalid(f"Lark cannot read this terminal: {problem}".rstrip(": "), "Correct it") from None


def _terminal(name: str, site: Site, pattern: Any, priority: int) -> Terminal:
    regex = pattern.to_regexp()
    with site.blamed(name):
        if pattern.type == "re":
            return Terminal(name, site, python_terminal(regex), regex=regex, priority=priority)
        # Unicode's folding would let "select"i be written with a long s, which nothing that reads the output takes.
        folded = python_terminal(f"(?a:{regex})" if pattern.value.isascii() else regex)
        alias = _loader._TERMINAL_NAMES.get(pattern.value) if name.startswith('"') else None
        return Terminal(name, site, folded, string=pattern.value, priority=priority, alias=alias)
