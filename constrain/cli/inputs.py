"""Turn command-line arguments into what the library takes. The options that commands share are here too."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from constrain.cli.streams import checked_argument, from_argument
from constrain.constraints import Gbnf, Lark, bundled
from constrain.errors import InvalidError
from constrain.limits import Limits
from constrain.schema.document import Document
from constrain.schema.sources.json_text import decode, read_bytes
from constrain.schema.sources.schema_text import begins_as_yaml, read_schema_file

DraftOption = Annotated[
    str | None,
    typer.Option("--draft", metavar="DRAFT", help="For a schema without $schema: 4, 6, 7, 2019-09 or 2020-12."),
]
FormatsOption = Annotated[bool, typer.Option("--formats/--no-formats", help="Assert known formats, such as date.")]
NullableOption = Annotated[bool, typer.Option("--nullable", help="Let OpenAPI's 'nullable: true' allow null.")]
ResourcesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--resource",
        metavar="URI=FILE",
        help="A schema that $ref can name. Without 'URI=', it goes by its $id or its file name. Can be repeated.",
    ),
]
GrammarOption = Annotated[
    bool,
    typer.Option(
        "--grammar", help="SCHEMA is a grammar: a file, inline text or a bundled name. .lark and .gbnf files imply it."
    ),
]
StartOption = Annotated[str | None, typer.Option("--start", metavar="RULE", help="A grammar's first rule.")]
DialectOption = Annotated[
    str | None, typer.Option("--dialect", metavar="NAME", help="lark or llguidance.", show_default="lark, if that fits")
]
LongestMatchOption = Annotated[
    bool, typer.Option("--longest-match", help="Split text into a Lark grammar's terminals as a lexer does.")
]
IndentationOption = Annotated[bool, typer.Option("--indentation", help="A Lark grammar has Python's blocks.")]

_GRAMMAR_SUFFIXES = (".lark", ".gbnf")
_INLINE_STARTS = ("{", "[", "'{", "```")


def names_grammar_file(argument: str) -> bool:
    return argument.lower().endswith(_GRAMMAR_SUFFIXES) and not re.search(r'[\n"]', argument)


def grammar_maker(
    argument: str, start: str | None, longest_match: bool, indentation: bool, dialect: Any, limits: Limits
) -> Callable[[], Lark | Gbnf]:
    """A bad call or an unreadable file raises here, and a faulty grammar when the result is called."""
    is_file = _exists(argument) or names_grammar_file(argument) or ":" not in argument
    if argument.isalpha() and not os.path.isfile(argument):  # noqa: PTH113 - as in `_exists`.
        if start or longest_match or indentation or dialect:
            raise InvalidError(argument, "a bundled grammar takes no options", "Leave them out")
        return partial(bundled, argument)
    text = decode(read_bytes(Path(argument), limits)) if is_file else from_argument(argument).removeprefix("\ufeff")
    source = Path(argument) if is_file and Path(argument).is_file() else text  # A pipe can be read only once.
    suffix = Path(argument).suffix.lower() if is_file else ""
    if suffix == ".gbnf" or (suffix != ".lark" and re.search(r"(?:^|[\r\n])[ \t]*[\w.-]+\s*(?:\[.*\]\s*)?::=", text)):
        if longest_match or indentation or dialect:
            problem = "--dialect, --longest-match and --indentation do not apply to GBNF"
            raise InvalidError("grammar", problem, "Leave them out")
        return partial(Gbnf, source, start=start or "root", limits=limits)
    options = {"dialect": dialect, "longest_match": longest_match, "indentation": indentation, "limits": limits}
    return partial(Lark, source, start=start or "start", **options)


def refuse_options(kind: str, *, for_schema: bool, for_grammar: bool) -> None:
    """The flags say whether options of those kinds were given where they do not apply."""
    if for_schema or for_grammar:
        other = "JSON Schema" if for_schema else "grammars"
        raise InvalidError(
            f"--{kind}" if for_schema else kind, f"the options for {other} do not apply to a {kind}", "Leave them out"
        )


def read_schema(argument: str, draft: str | None, resources: list[str] | None, limits: Limits) -> Document:
    return Document.load(
        _schema_source(argument), draft=draft, resources=_read_resources(resources, limits), limits=limits
    )


def _schema_source(argument: str) -> str | Path:
    """Inline JSON or YAML, or else a file."""
    text = from_argument(argument).removeprefix("\ufeff")
    looks_inline = text.lstrip().startswith(_INLINE_STARTS) or text.strip() in ("true", "false", "")
    return text if (looks_inline or "\n" in text or begins_as_yaml(text)) and not _exists(argument) else Path(argument)


def _read_resources(arguments: list[str] | None, limits: Limits) -> dict[str, Any]:
    resources = {}
    for uri, path in resource_files(arguments):
        contents = read_schema_file(path, limits)
        own_uri = contents.get("$id", contents.get("id")) if isinstance(contents, dict) else None
        for name in [uri] if uri else [own_uri, from_argument(path.name)]:
            if isinstance(name, str):
                resources[name] = contents
    return resources


def resource_files(arguments: list[str] | None) -> list[tuple[str, Path]]:
    """The URI of each is empty if none was given."""
    parts = [("", "", argument) if _exists(argument) else argument.rpartition("=") for argument in arguments or ()]
    return [(checked_argument(uri, "--resource"), Path(file)) for uri, _, file in parts]


def _exists(argument: str) -> bool:
    return os.path.exists(argument)  # noqa: PTH110 - Path.exists raises for inline JSON longer than a file name.
