"""Gather a Lark grammar's rules and terminals from its statements and its imports, as Lark's own loader does.

`%import common.NUMBER -> N` reads common.lark with NUMBER renamed to N, and every other name to one such as
`common__DIGIT`. A terminal is tied to the terminals that it names at the end of its own file, so an `%override` in
another file does not reach into it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from importlib.util import find_spec
from pathlib import Path

from constrain.cfg.grammar import suggestion
from constrain.cfg.source import UNNAMED, Site, Source
from constrain.cfg.syntax.lark_statements import Group, Import, Name, Part, Statement, statements

_NO_FOLDER = "A grammar given as text has no folder: give it as a path, or list the file's folder in import_paths="
_OTHER_FOLDER = "Import a file beside the grammar with a leading dot, or list its folder in import_paths="


class Definition:
    def __init__(self, statement: Statement) -> None:
        self.name, self.site, self.is_terminal, _ = statement.subject
        self.body, self.leaves = statement.body, statement.leaves
        self.parameters, self.priority = statement.parameters, statement.priority
        self.parts: dict[str, Definition] = {}
        """For a terminal, those that it names."""

    @property
    def only_part(self) -> Part | None:
        options = self.body.options if self.body else []
        return options[0][0] if len(options) == 1 and len(options[0]) == 1 else None

    def names(self) -> list[Name]:
        return [leaf for leaf in self.leaves if type(leaf) is Name and leaf.name not in self.parameters]


class Definitions:
    """Files are imported from `folders`, from beside a grammar that is a file, and from Lark. Nothing else is read."""

    def __init__(
        self, source: Source, embedded: Collection[str], folders: list[Path], read: Callable[[Path], Source]
    ) -> None:
        self._folders, self._read = folders, read
        self.ignored: list[Definition] = []
        self.length = 0
        """Of all the files."""
        self.by_name = self._load(source, str)
        self._check(embedded)

    def _load(self, source: Source, renamed: Callable[[str], str]) -> dict[str, Definition]:
        self.length += len(source.text)
        found, defined = list(statements(source, renamed)), dict[str, Definition]()
        imports: dict[tuple[str, ...], Import] = {}
        for each in found:
            if type(each) is Import:
                first = imports.setdefault(each.module, each)
                if first.is_relative != each.is_relative:
                    raise each.site.invalid("this grammar is imported both with a dot and without", "Choose one")
                first.aliases.update(each.aliases)
        for each in imports.values():
            for name, definition in self._import(each, source, renamed).items():
                if defined.setdefault(name, definition) is not definition:
                    raise each.site.invalid(f"{name!r} is imported more than once", "Give one another name with ->")
        ignored = []
        for each in found:
            if type(each) is Statement and each.directive != "%ignore":
                _define(each, defined)
            elif type(each) is Statement and renamed is str:  # What an imported file ignores does not count.
                ignored.append(Definition(each))
        for terminal in [*defined.values(), *ignored]:
            # `%ignore A` makes no terminal of its own, so A may yet turn out to be embedded.
            if terminal.is_terminal and not (terminal in ignored and _is_terminal_name(terminal.only_part)):
                _tie(terminal, source, defined)
        self.ignored += ignored
        return defined

    def _import(self, statement: Import, importer: Source, outer: Callable[[str], str]) -> dict[str, Definition]:
        """The definitions that it asks for, and those that they need."""
        prefix = "__".join(statement.module)

        def renamed(name: str) -> str:
            hidden = f"_{prefix}__{name[1:]}" if name.startswith("_") else f"{prefix}__{name}"
            return outer(statement.aliases.get(name, hidden))

        defined = self._load(self._find(statement, importer), renamed)
        needed = [name for name in dict.fromkeys(map(renamed, statement.aliases)) if name in defined]
        kept = set(needed)
        for name in needed:
            for part in () if defined[name].is_terminal else defined[name].names():
                if part.name in defined and part.name not in kept:
                    kept.add(part.name)
                    needed.append(part.name)
        return {name: definition for name, definition in defined.items() if name in kept}

    def _find(self, statement: Import, importer: Source) -> Source:
        name, larks_own = os.path.join(*statement.module) + ".lark", _larks_folder()  # noqa: PTH118
        has_folder = statement.is_relative and importer.name != UNNAMED
        folders = [Path(importer.name).absolute().parent] if has_folder else []
        if folders != [larks_own]:
            folders += self._folders if statement.is_relative else [*self._folders, larks_own]
        for path in (folder / name for folder in folders):
            if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a long name.
                return self._read(path)
        remedy = _NO_FOLDER if statement.is_relative and not has_folder else _OTHER_FOLDER
        raise statement.site.invalid(f"{name} cannot be imported", remedy)

    def _check(self, embedded: Collection[str]) -> None:
        defined, seen = self.by_name, set()
        for rule in [*[each for each in defined.values() if not each.is_terminal], *self.ignored]:
            for at, parameter in enumerate(rule.parameters):
                if parameter in defined or parameter in rule.parameters[:at]:
                    raise rule.site.invalid(
                        f"the parameter {parameter!r} has the name of another, or of a rule", "Rename it"
                    )
            for name in rule.names():
                if (definition := defined.get(name.name)) is None and name.name in embedded:
                    definition = defined[name.name] = Definition(Statement("", name))
                if definition is None and name.name not in rule.parts:
                    raise _undefined(name, defined)
                if definition is not None and definition.body is None and name.name not in seen:
                    seen.add(name.name)
                    definition.site = name.site  # Where it is wanted says more than where it is declared.
                if definition is not None and name.arguments and len(name.arguments) != len(definition.parameters):
                    raise wrong_arguments(name.site, name.name, len(name.arguments))


def _define(statement: Statement, defined: dict[str, Definition]) -> None:
    directive, (name, site, is_terminal, _) = statement[:2]
    old = defined.get(name)
    if old is not None and not directive:
        raise site.invalid(f"{name!r} is defined more than once", "Rename one, or use %override or %extend")
    if old is None and directive:
        raise site.invalid(f"there is no {name!r} to {directive[1:]}", f"Define it first, or drop the {directive}")
    if old is None or directive == "%override":
        defined[name] = Definition(statement)
    elif (
        old.body is None
        or statement.body is None
        or (old.is_terminal, old.parameters) != (is_terminal, statement.parameters)
    ):
        raise site.invalid(
            f"{name!r} is only declared, or has other parameters, so cannot be extended", "Use %override"
        )
    else:
        old.body, old.leaves = Group([[statement.body], *old.body.options]), statement.leaves + old.leaves


def _is_terminal_name(part: Part | None) -> bool:
    return isinstance(part, Name) and part.is_terminal


def _tie(terminal: Definition, source: Source, defined: dict[str, Definition]) -> None:
    for name in terminal.names():
        if not name.is_terminal:
            raise name.site.invalid(f"the rule {name.name!r} cannot be part of a terminal", "Name a terminal")
        if name.site.source is source:
            if name.name not in defined:
                raise _undefined(name, defined)
            terminal.parts[name.name] = defined[name.name]


def _larks_folder() -> Path:
    """Found without importing Lark, which is slow."""
    spec = find_spec("lark")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'lark'", name="lark")
    return Path(spec.origin).absolute().parent / "grammars"


def _undefined(name: Name, defined: Collection[str]) -> Exception:
    return name.site.invalid(f"{name.name!r} is not defined", suggestion(name.name, defined, "Define or import it"))


def wrong_arguments(site: Site, name: str, count: int) -> Exception:
    return site.invalid(f"{name!r} is given {count} arguments", "Give as many as it declares")
