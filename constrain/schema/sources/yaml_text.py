"""Read YAML 1.2 as the JSON value that it stands for.

ruamel.yaml does the parsing. The value is built here from its events, since its own constructor recurses, rounds
numbers, makes dates and expands aliases without bound.

Invariant: the result is plain JSON without cycles, no number is rounded, and what JSON cannot hold is refused with
its line.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.scanner import Scanner

from constrain.errors import InvalidError
from constrain.guard import tick
from constrain.schema.sources.json_text import Lines, exact_fraction, exact_integer, split_lines

_DEEPEST = 800
"""Python's `json`, which writes a schema into the prompt, goes little deeper."""

_FREE_CHARACTERS, _GROWTH = 1_000_000, 10
"""Aliases may stand for this many characters, and for this many more for each one in the text."""

_LONGEST_KEY = 1024  # Characters, for one that is not marked with "?".

# What YAML forbids, and what ruamel.yaml would take for a line break, as YAML 1.1 does.
_MUST_BE_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_NO_BREAK_SPACE = re.compile(r"^[ -]*+(?:[\w$]++:)?\xa0", re.MULTILINE)  # As in text copied from a web page.
_ODD_SPACE = "a no-break space is no space to YAML", "Type a plain one"
_TAG_PREFIX = "tag:yaml.org,2002:"
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_CORE_SCHEMA: list[tuple[str, re.Pattern[str], Any]] = [
    ("null", re.compile("null|Null|NULL|~|"), lambda _: None),
    ("bool", re.compile("true|True|TRUE|false|False|FALSE"), lambda text: text[0] in "tT"),
    ("int", re.compile("[-+]?[0-9]+"), exact_integer),
    ("int", re.compile("0o[0-7]{1,1000}|0x[0-9a-fA-F]{1,1000}"), lambda text: int(text, 0)),
    ("float", re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"), exact_fraction),
    ("str", re.compile(".*", re.DOTALL), str),
]


def read_yaml(text: str, name: str) -> Any:
    # A block of text at the very end keeps its line break, whether or not the file was saved with one.
    text = "\n".join(split_lines(text)).removesuffix("\n") + "\n"
    builder = _Builder(text, name)
    if found := _MUST_BE_ESCAPED.search(text):
        if "\ud800" <= found[0] <= "\udfff":
            raise builder.error(found.start(), "this is not valid UTF-8", "Save the file as UTF-8")
        escape = f"\\u{ord(found[0]):04x}"
        raise builder.error(found.start(), "this character needs an escape", f"Write {escape} inside double quotes")
    for event in builder.events():
        tick()
        builder.add(event)
    if not builder.documents:
        raise builder.error(0, "the text is empty", "Write a schema such as `type: string`")
    return builder.documents[0]


class _Scanner(Scanner):
    """Each open bracket may yet turn out to begin a key, and ruamel.yaml goes through them all at every token.

    They are kept oldest first, so it is enough to look at the first.
    """

    def next_possible_simple_key(self) -> Any:
        return next((key.token_number for key in self.possible_simple_keys.values()), None)

    def stale_possible_simple_keys(self) -> None:
        while self.possible_simple_keys:
            level, key = next(iter(self.possible_simple_keys.items()))
            if key.line == self.reader.line and self.reader.index - key.index <= _LONGEST_KEY:
                return
            if key.required:
                super().stale_possible_simple_keys()  # It raises the error.
            del self.possible_simple_keys[level]


class _Node(NamedTuple):
    value: Any
    size: int
    """About its length as JSON."""
    height: int = 0
    spelling: str | None = None
    """A scalar as written. As a key it means just that, so `200:` and `1.10:` are strings."""


_MERGE = object()


@dataclass
class _Open:
    value: Any
    start: Any
    size: int = 2
    height: int = 0
    key: Any = None
    """The key, or `_MERGE`, whose value comes next."""
    own_keys: set[Any] | None = None


class _Builder:
    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text, name
        self._open: list[_Open] = []
        self._anchors: dict[str, _Node | _Open] = {}
        self._room = _FREE_CHARACTERS + _GROWTH * len(text)
        self.documents: list[Any] = []

    def error(self, offset: int, problem: str, remedy: str) -> InvalidError:
        line, column = Lines(self._text).place(min(offset, len(self._text) - 1))
        return InvalidError(f"{self._name}, line {line}, column {column}", problem, remedy)

    def events(self) -> Iterator[Any]:
        offset, yaml = 0, YAML(typ="safe", pure=True)
        yaml.Scanner = _Scanner
        try:
            for event in yaml.parse(self._text):
                offset = event.end_mark.index
                yield event
        except MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except (AssertionError, ValueError, OverflowError) as error:  # An unknown version, or an escape out of range.
            raise self.error(offset, f"what follows cannot be read ({error})", "Correct the YAML") from None

    def add(self, event: Any) -> None:
        if isinstance(event, events.ScalarEvent):
            node = self._scalar(event)
            if event.anchor is not None:
                self._anchors[event.anchor] = node
            self._place(node, event)
        elif isinstance(event, events.AliasEvent):
            self._place(self._aliased(event), event)
        elif isinstance(event, events.CollectionStartEvent):
            self._start(event)
        elif isinstance(event, events.CollectionEndEvent):
            closed = self._open.pop()
            node = _Node(closed.value, closed.size, closed.height + 1)
            if self._anchors.get(closed.start.anchor) is closed:
                self._anchors[closed.start.anchor] = node
            self._place(node, closed.start)
        elif isinstance(event, events.DocumentStartEvent) and event.version not in (None, (1, 2)):
            raise self._at(event, "only YAML 1.2 is read", "Remove %YAML, and write true and false for yes and no")

    def _at(self, event: Any, problem: str, remedy: str) -> InvalidError:
        return self.error(event.start_mark.index, problem, remedy)

    def _syntax_error(self, error: Any) -> InvalidError:
        offset, problem = (error.problem_mark or error.context_mark).index, error.problem or error.context
        if fence := re.search("^(?:```|~~~)", self._text, re.MULTILINE):
            return self.error(fence.start(), "a Markdown fence is not part of YAML", "Remove it")
        if space := _NO_BREAK_SPACE.search(self._text, 0, self._text.find("\n", offset)):
            return self.error(space.end() - 1, *_ODD_SPACE)
        if self._text.startswith("\t", offset):
            return self.error(offset, "a tab cannot stand here", "Use spaces")
        if error.problem and error.context and error.context_mark:
            problem += f", {error.context} that starts on line {error.context_mark.line + 1}"
        return self.error(offset, problem, "Correct the YAML")

    def _kind(self, event: Any, *kinds: str) -> str | None:
        """What the event's tag asks for. Without a tag, that is open."""
        if event.tag is None:
            return None
        kind = kinds[0] if event.tag == "!" else str(event.tag).removeprefix(_TAG_PREFIX)
        if kind not in kinds:
            tag = event.tag.replace(_TAG_PREFIX, "!!")
            raise self._at(event, f"the tag {tag} has no meaning here", "Remove it, or put the value in quotes")
        return kind

    def _scalar(self, event: Any) -> _Node:
        # As in JSON, two escapes can spell one character.
        text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        wanted = self._kind(event, "str", "null", "bool", "int", "float") or ("str" if event.style else None)
        if wanted != "str" and _NOT_FINITE.fullmatch(text):
            raise self._at(event, "JSON has no NaN or infinity", "Leave it out, or put it in quotes if it is text")
        for kind, pattern, convert in _CORE_SCHEMA:
            if wanted in (None, kind) and pattern.fullmatch(text):
                try:
                    return _Node(convert(text), len(text) + 4, 0, text)
                except ArithmeticError:
                    raise self._at(event, "this exponent has too many digits", "Use a smaller one") from None
        raise self._at(event, f"{text!r:.60} is no {wanted}", "Remove the tag")

    def _aliased(self, event: Any) -> _Node:
        node = self._anchors.get(event.anchor)
        if node is None:
            raise self._at(event, f"no anchor &{event.anchor} comes before this", "Add one, or put the value in quotes")
        if isinstance(node, _Open):
            raise self._at(event, f"*{event.anchor} is inside what it stands for", "Use $ref for a recursive schema")
        self._room -= node.size
        if self._room < 0:
            raise self._at(event, "the aliases stand for far more text than there is", "Share the parts with $ref")
        self._check_depth(event, node.height)
        return node

    def _check_depth(self, event: Any, height: int) -> None:
        if len(self._open) + height > _DEEPEST:
            raise self._at(event, f"this nests more than {_DEEPEST} levels deep", "Move inner parts to $defs")

    def _start(self, event: Any) -> None:
        is_mapping = isinstance(event, events.MappingStartEvent)
        self._kind(event, "map" if is_mapping else "seq")
        self._check_depth(event, 1)
        self._open.append(_Open({}, event, own_keys=set()) if is_mapping else _Open([], event))
        if event.anchor is not None:
            self._anchors[event.anchor] = self._open[-1]

    def _place(self, node: _Node, event: Any) -> None:
        if not self._open:
            if node.spelling != "":  # As after a closing "---".
                self.documents.append(node.value)
            if len(self.documents) > 1:
                raise self._at(event, "a second document starts here", "Keep one schema in a file")
            return
        parent = self._open[-1]
        parent.size, parent.height = parent.size + node.size, max(parent.height, node.height)
        if parent.own_keys is None:
            parent.value.append(node.value)
        elif parent.key is None:
            parent.key = self._key(node, event, parent.own_keys)
        else:
            if parent.key is _MERGE:
                self._merge(parent.value, node.value, event)
            else:
                parent.value[parent.key] = node.value
            parent.key = None

    def _key(self, node: _Node, event: Any, taken: set[Any]) -> Any:
        if node.spelling is None:
            raise self._at(event, "a key must be text, and this is a list or a mapping", "Put it in quotes")
        is_plain = isinstance(event, events.ScalarEvent) and not event.style and event.tag is None
        if is_plain and node.spelling.startswith("\xa0"):  # Meant as indentation, it would make an unknown keyword.
            raise self._at(event, *_ODD_SPACE)
        key = _MERGE if is_plain and node.spelling == "<<" else node.spelling
        if key in taken:
            raise self._at(event, f"the key {node.spelling!r:.60} appears twice", "Keep one")
        taken.add(key)
        return key

    def _merge(self, mapping: dict[str, Any], merged: Any, event: Any) -> None:
        """A mapping's own keys win, and then those of the earlier of the merged ones."""
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self._at(event, "<< merges only mappings", 'Give it one or a list of them, or write "<<"')
            for key, value in other.items():
                mapping.setdefault(key, value)
