"""`constrain check`: say whether a schema or a grammar compiles, what in it is not enforced, and what satisfies it."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from constrain.cli.inputs import (
    DialectOption,
    DraftOption,
    FormatsOption,
    GrammarOption,
    IndentationOption,
    LongestMatchOption,
    NullableOption,
    ResourcesOption,
    StartOption,
    grammar_maker,
    names_grammar_file,
    read_schema,
    refuse_options,
)
from constrain.cli.limits import LimitsOption, read_limits
from constrain.cli.output import FAILED, error_lines, say
from constrain.constraints import Gbnf, JsonSchema, Lark, compile
from constrain.errors import ConstraintError, InvalidError
from constrain.limits import Limits
from constrain.validation.assertions import with_noun
from constrain.validation.values import listed
from tokenizer_index import Vocabulary
from tokenizer_index.vocabulary import byte_vocabulary

_PLACES_SHOWN = 4


def check_command(
    schema: Annotated[str, typer.Argument(metavar="SCHEMA", help="A JSON Schema or a grammar: a file, or inline.")],
    tokenizer: Annotated[
        str | None,
        typer.Option("--tokenizer", "--model", metavar="NAME", help="Count with this hub id's or folder's tokenizer."),
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Use the standard's reading, not that for generating.")
    ] = False,
    draft: DraftOption = None,
    formats: FormatsOption = True,
    nullable: NullableOption = False,
    resources: ResourcesOption = None,
    grammar: GrammarOption = False,
    start: StartOption = None,
    dialect: DialectOption = None,
    longest_match: LongestMatchOption = False,
    indentation: IndentationOption = False,
    limit: LimitsOption = None,
) -> None:
    """Try a schema or a grammar without a model. Exit status: 0 if it compiles, 1 if not, 2 for a bad call."""
    kind = "grammar" if grammar or names_grammar_file(schema) else "schema"
    refuse_options(
        kind,
        for_schema=kind == "grammar" and bool(exact or draft or not formats or nullable or resources),
        for_grammar=kind == "schema" and bool(start or dialect or longest_match or indentation),
    )
    limits = read_limits(limit)
    make: Callable[[], JsonSchema | Lark | Gbnf]
    if kind == "grammar":
        make = grammar_maker(schema, start, longest_match, indentation, dialect, limits)
    else:
        reading = JsonSchema.exact if exact else JsonSchema
        document = read_schema(schema, draft, resources, limits)
        make = partial(_checked, reading(document, formats=formats, nullable=nullable), limits)
    vocabulary = byte_vocabulary() if tokenizer is None else _load_vocabulary(tokenizer)
    try:
        constraint = make()
        matcher = compile(constraint, vocabulary, limits=limits).matcher()
        instance, tokens = matcher.completion().decode(), with_noun(len(matcher.completion_tokens()), "token")
    except ConstraintError as error:
        say(f"The {kind} does not compile.", "red")
        for line in error_lines(error):
            say(line)
        raise typer.Exit(FAILED) from None

    say(f"The {kind} compiles.", "green")
    if isinstance(constraint, JsonSchema):
        _print_annotations(constraint.annotations(limits=limits))
    else:
        for warning in constraint.warnings():
            say(f"warning: {warning}", "yellow")
    say(f"Shortest instance: {instance}")
    if tokenizer is None:
        say(f"Length: {tokens} at one byte a token; --tokenizer NAME counts a model's own")
    else:
        say(f"Length: {tokens} of {tokenizer}")


def _checked(schema: JsonSchema, limits: Limits) -> JsonSchema:
    schema.check(limits=limits)  # Compiling is lazy, and would miss a flaw in an optional part.
    return schema


def _print_annotations(annotations: list[tuple[str, str]]) -> None:
    places: dict[str, list[str]] = {}
    for pointer, keyword in annotations:
        places.setdefault(keyword, []).append(pointer)
    say("Only annotations, not enforced:" if places else "Every keyword is enforced.")
    for keyword, pointers in sorted(places.items()):
        say(f"  {keyword} at {listed(pointers, 'and', most=_PLACES_SHOWN)}")


def _load_vocabulary(name: str) -> Vocabulary:
    try:
        from transformers import AutoTokenizer
    except ImportError:
        remedy = "Install the extra 'transformers', or leave the option out to count bytes"
        raise InvalidError("--tokenizer", "this needs transformers", remedy) from None
    try:
        return Vocabulary.from_transformers(AutoTokenizer.from_pretrained(name))
    except Exception as error:  # A damaged file can raise anything.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        remedy = "Check the name and the connection, or leave the option out to count bytes"
        raise InvalidError("--tokenizer", f"cannot load {name} ({reason})", remedy) from None
