"""`constrain validate`: judge files by a schema, a regex or a grammar, and print each error as FILE:LINE:COLUMN."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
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
from constrain.cli.output import BAD_CALL, FAILED, complain, say
from constrain.cli.streams import checked_argument, input_name, read_input
from constrain.constraints import Constraint, JsonSchema, Regex
from constrain.errors import InvalidError
from constrain.schema.sources import json_syntax
from constrain.schema.sources.json_text import split_lines
from constrain.validation import judge_for
from constrain.validation.assertions import with_noun
from constrain.validation.report import Report, Violation

_Judge = Callable[[str], Report]


def validate_command(
    schema: Annotated[
        str,
        typer.Argument(metavar="SCHEMA", help="A JSON Schema or a grammar, as a file or inline; or a --regex."),
    ],
    files: Annotated[
        list[str] | None, typer.Argument(metavar="FILE", help="What to judge. '-', or none, is standard input.")
    ] = None,
    regex: Annotated[bool, typer.Option("--regex", help="SCHEMA is a Python regex that must match in full.")] = False,
    lines: Annotated[
        bool | None,
        typer.Option("--lines/--no-lines", help="Judge each line by itself. By default, JSON Lines is recognised."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the errors.")] = False,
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
    """Check JSON, JSON Lines or text. Exit status: 0 if all is valid, 1 if not, 2 for a bad call."""
    kind = "regex" if regex else "grammar" if grammar or names_grammar_file(schema) else "schema"
    is_text = kind != "schema"
    refuse_options(
        kind,
        for_schema=is_text and bool(draft or not formats or nullable or resources),
        for_grammar=kind != "grammar" and bool(grammar or start or dialect or longest_match or indentation),
    )
    limits = read_limits(limit)
    constraint: Constraint
    if regex:
        constraint = Regex(checked_argument(schema, "PATTERN"), limits=limits)
    elif is_text:
        constraint = grammar_maker(schema, start, longest_match, indentation, dialect, limits)()
    else:
        document = read_schema(schema, draft, resources, limits)
        constraint = JsonSchema.exact(document, formats=formats, nullable=nullable)
    judge = judge_for(constraint, limits)
    if not files and (sys.stdin is None or sys.stdin.isatty()):
        raise InvalidError("FILE", "there is nothing to judge", "Name a file, pipe text in, or give '-' to type it")

    status = 0
    for file in files or ["-"]:
        try:
            text = read_input(file)
        except InvalidError as error:  # The other files are still worth judging.
            complain(error)
            status = BAD_CALL
            continue
        if lines or (lines is None and not is_text and _is_json_lines(file, text)):
            reports = _judge_lines(judge, text) if is_text else _judge_json_lines(judge, text)
        else:
            reports = iter([_judge_saved_text(judge, text) if is_text else judge(text)])
        if not _print_reports(input_name(file), reports, quiet):
            status = max(status, FAILED)
    raise typer.Exit(status)


def _is_json_lines(file: str, text: str) -> bool:
    """By the file's extension, or else if the text is not one JSON value and its first line is."""
    suffix = Path(file).suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson"):
        return suffix != ".json"
    first, *rest = split_lines(text.strip())
    return bool(rest) and _is_one_value(first)


def _is_one_value(text: str) -> bool:
    return not any(flaw.kind in ("syntax", "cut") for flaw in json_syntax.read(text).flaws)


def _judge_json_lines(judge: _Judge, text: str) -> Iterator[Report]:
    if len(split_lines(text.strip())) > 1 and _is_one_value(text):  # An error on every line would hide the cause.
        message = "this is one JSON value on several lines, not JSON Lines; --no-lines judges it as one document"
        return iter([Report([Violation(message=message, line=1, column=1)])])
    return _judge_lines(judge, text)


def _judge_lines(judge: _Judge, text: str) -> Iterator[Report]:
    """Blank lines are skipped, but a file of nothing else is judged as an empty text."""
    lines = (line.removeprefix("\ufeff") for line in split_lines(text))  # Files that were joined keep their marks.
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t")]
    for number, line in numbered or [(1, "")]:
        yield Report([replace(error, line=number) for error in judge(line).errors])


def _judge_saved_text(judge: _Judge, text: str) -> Report:
    """An editor's choice of line endings, and the line breaks at its end, do not count against a text."""
    unix = "\n".join(split_lines(text))
    bare = unix.rstrip("\n")
    others = dict.fromkeys([unix, unix.removesuffix("\n"), text, bare + "\n"] if text else [])
    others.pop(bare, None)
    report = judge(bare)
    return report or next(filter(None, map(judge, others)), report)


def _print_reports(name: str, reports: Iterator[Report], quiet: bool) -> bool:
    """Print the errors of a file's documents and a verdict. True if all are valid."""
    total = invalid = truncated = 0
    for report in reports:
        total += 1
        invalid += not report and not report.truncated
        truncated += report.truncated
        for error in report.errors:
            say(f"{name}:{error.line}:{error.column}: {error.path}{': ' if error.path else ''}{error.message}")
    counts = {"valid": total - invalid - truncated, "invalid": invalid, "cut off": truncated}
    verdict = ", ".join(word if total == 1 else f"{count} {word}" for word, count in counts.items() if count)
    if not quiet:
        colour = "green" if counts["valid"] == total else "red"
        say(f"{name}: {verdict}" if total == 1 else f"{name}: {with_noun(total, 'document')}: {verdict}", colour)
    return counts["valid"] == total
