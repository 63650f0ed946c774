"""`constrain json`, `constrain regex` and `constrain grammar`: their options, and the generation of one output.

Invariant: standard output holds the output and nothing else, so that it can be piped.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

import typer

from constrain.api.batch import DEFAULT_BATCH_SIZE
from constrain.api.generate import generate
from constrain.api.generation import forced_ending_error
from constrain.api.job import DEFAULT_MAX_TOKENS, DEFAULT_SLOTS
from constrain.api.mending import check_mending
from constrain.cli.batch import answer_file
from constrain.cli.decoders import decoder_options, make_decoder
from constrain.cli.explain import show_removed_mass
from constrain.cli.fingerprints import Provenance, grammar_provenance, schema_provenance
from constrain.cli.inputs import (
    DialectOption,
    DraftOption,
    FormatsOption,
    IndentationOption,
    LongestMatchOption,
    NullableOption,
    ResourcesOption,
    StartOption,
    grammar_maker,
    read_schema,
    resource_files,
)
from constrain.cli.limits import LimitsOption, read_limits
from constrain.cli.output import model_code, say, say_text, warn, with_layout
from constrain.cli.prompts import read_prompt
from constrain.cli.streams import checked_argument
from constrain.cli.task import Task, TemplateOption, template_options, with_options_of
from constrain.constraints import Constraint, JsonSchema, Regex
from constrain.errors import InvalidError
from constrain.models.prompts import Prompt

_DEFAULT_BUDGET = f"{DEFAULT_MAX_TOKENS}; {DEFAULT_SLOTS} for diffusion"


class LoopChoice(StrEnum):
    CLOSE = "close"
    KEEP = "keep"


def _file_option(name: str, text: str, metavar: str = "FILE", **settings: Any) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Many prompts", **settings)


def _generate(
    constraint: Constraint,
    provenance: Callable[[], Provenance],
    schema_in_prompt: bool = True,
    *,
    model: Annotated[str, typer.Option(help="A Hugging Face model id, a folder or a GGUF file.")],
    prompt: Annotated[str | None, typer.Option(help="What to ask. '-' reads standard input.")] = None,
    image: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A picture that comes before the prompt. Repeatable.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="The output is complete within these.", show_default=_DEFAULT_BUDGET)
    ] = None,
    reasoning_tokens: Annotated[
        int | None, typer.Option(min=1, help="Let a reasoning model think first, within these.")
    ] = None,
    template_option: TemplateOption = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes sampling repeatable.")] = None,
    heal: Annotated[bool, typer.Option("--heal", help="Let the model choose the prompt's last token again.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail, and not just warn, if the ending is forced.")] = False,
    loops: Annotated[
        LoopChoice | None,
        typer.Option(help="For a JSON value that repeats until the budget is gone.", show_default="close, if it can"),
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show where the mask overruled the model.")] = False,
    device: Annotated[str | None, typer.Option(help="Such as cpu or cuda:1.", show_default="cuda, if any")] = None,
    dtype: Annotated[str | None, typer.Option(help="Such as float32.", show_default="the model's, if native")] = None,
    source: Annotated[str | None, _file_option("--input", "JSON Lines of prompts. '-' reads standard input.")] = None,
    target: Annotated[str | None, _file_option("--output", "JSON Lines of results; continued if it exists.")] = None,
    field: Annotated[
        str | None, _file_option("--field", "The key of the prompt.", "KEY", show_default="prompt or messages")
    ] = None,
    batch_size: Annotated[
        int | None, _file_option("--batch-size", "Rows at once.", "N", min=1, show_default=str(DEFAULT_BATCH_SIZE))
    ] = None,
    limits: LimitsOption = None,
    **decoding: Any,
) -> None:
    options: dict[str, Any] = {"max_tokens": max_tokens, "schema_in_prompt": schema_in_prompt, "heal": heal}
    # A results file holds a digest of the options, which one that is not given must leave as it is.
    later = {"loops": loops and loops.value, "explain": explain, "reasoning_tokens": reasoning_tokens}
    options |= {name: value for name, value in later.items() if value}
    decoding = decoder_options(**decoding)
    check_mending(options.get("loops"), 0, make_decoder(decoding), constraint)
    task = Task(
        constraint,
        provenance,
        model,
        device,
        dtype,
        decoding,
        options,
        seed,
        strict,
        read_limits(limits),
        template_options(template_option),
    )
    if source is not None:
        if prompt is not None:
            raise InvalidError("--input", "--prompt is for a single output", "Leave it out")
        if image:
            raise InvalidError("--input", "--image is for a single output", "Put each image into its row's messages")
        answer_file(
            task, source, target, field and checked_argument(field, "--field"), batch_size or DEFAULT_BATCH_SIZE
        )
    elif target is not None or field is not None or batch_size is not None:
        problem = "they are for a file of prompts"
        raise InvalidError("--output, --field and --batch-size", problem, "Pass --input, or leave them out")
    else:
        text = prompt and read_prompt(prompt)
        parts = [*({"type": "image", "path": each} for each in image or ()), {"type": "text", "text": text or ""}]
        _answer_prompt(task, [{"role": "user", "content": parts}] if image else text)


def _answer_prompt(task: Task, prompt: Prompt | None) -> None:
    with model_code():
        model, decoder = task.load()
        options = {**task.options, "decoder": decoder, "seed": task.seed, "limits": task.limits}
        generation = generate(model, task.constraint, prompt, **options)
    if generation.reasoning:
        typer.echo(with_layout(generation.reasoning), err=True)
    if generation.removed_mass is not None:
        show_removed_mass(generation, model.vocabulary)
    if generation.finish != "complete":
        if task.is_strict:
            raise forced_ending_error(generation)
        warn(forced_ending_error(generation))
    (say if isinstance(task.constraint, JsonSchema) else say_text)(generation.text)


@with_options_of(_generate, decoder_options)
def json_command(
    schema: Annotated[str, typer.Argument(metavar="SCHEMA", help="A JSON Schema in JSON or YAML: a file, or inline.")],
    schema_in_prompt: Annotated[bool, typer.Option(help="Show the schema to the model.")] = True,
    draft: DraftOption = None,
    formats: FormatsOption = True,
    nullable: NullableOption = False,
    resources: ResourcesOption = None,
    **options: Any,
) -> None:
    """Generate JSON that satisfies a schema, and print it."""
    document = read_schema(schema, draft, resources, read_limits(options["limits"]))
    constraint = JsonSchema(document, formats=formats, nullable=nullable)
    files = [path for _, path in resource_files(resources)]
    _generate(constraint, lambda: schema_provenance(constraint, files), schema_in_prompt, **options)


@with_options_of(_generate, decoder_options)
def regex_command(
    pattern: Annotated[str, typer.Argument(metavar="PATTERN", help="A Python regex.")], **options: Any
) -> None:
    """Generate text that a regex matches in full, and print it."""
    pattern = checked_argument(pattern, "PATTERN")
    constraint = Regex(pattern, limits=read_limits(options["limits"]))
    _generate(constraint, lambda: Provenance(["regex", pattern], [], []), **options)


@with_options_of(_generate, decoder_options)
def grammar_command(
    grammar: Annotated[
        str, typer.Argument(metavar="GRAMMAR", help="Lark or GBNF, as a file or inline; or a bundled one, such as sql.")
    ],
    start: StartOption = None,
    dialect: DialectOption = None,
    longest_match: LongestMatchOption = False,
    indentation: IndentationOption = False,
    **options: Any,
) -> None:
    """Generate text that a grammar accepts, and print it."""
    constraint = grammar_maker(grammar, start, longest_match, indentation, dialect, read_limits(options["limits"]))()
    _generate(constraint, lambda: grammar_provenance(constraint, grammar, longest_match, indentation), **options)
