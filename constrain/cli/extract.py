"""`constrain extract` and `constrain evaluate`: their options. The extra is imported when one of them runs."""

import datetime as dt
from typing import Annotated, Any

import typer

from constrain.api.batch import DEFAULT_BATCH_SIZE
from constrain.cli.inputs import DraftOption, FormatsOption, NullableOption, ResourcesOption, read_schema
from constrain.cli.limits import LimitsOption, read_limits
from constrain.cli.streams import checked_argument
from constrain.cli.task import TemplateOption, template_options, with_options_of
from constrain.constraints import JsonSchema
from constrain.errors import ConstraintError, InvalidError
from constrain.extraction.extract import needing_the_extra

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_TABLE = "CSV, JSON Lines or Parquet"

SchemaArgument = Annotated[
    str, typer.Argument(metavar="SCHEMA", help="A JSON Schema in JSON or YAML: a file, or inline.")
]


def _file(name: str, text: str) -> Any:
    return typer.Option(name, metavar="FILE", help=text)


def _work(
    schema: str,
    *,
    column: Annotated[str, typer.Option(metavar="NAME", help="The column with the texts.")] = "text",
    encoding: Annotated[str | None, typer.Option(help="Of the input, such as cp1252.", show_default="UTF")] = None,
    model: Annotated[str, typer.Option(help="A Hugging Face model id, a folder or a GGUF file.")] = DEFAULT_MODEL,
    examples: Annotated[str | None, _file("--examples", "Labelled rows to show the model.")] = None,
    instructions: Annotated[str | None, typer.Option(help="Added to the prompt.")] = None,
    locale: Annotated[str | None, typer.Option(help="Such as en_GB. It settles 03/04/2024 and 1.234.")] = None,
    today: Annotated[
        dt.datetime | None, typer.Option(formats=["%Y-%m-%d"], help="It settles 'tomorrow', and a missing year.")
    ] = None,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="Leave out values that are less probable.")] = 0.0,
    piece_tokens: Annotated[int | None, typer.Option(min=16, help="Read longer texts in pieces.")] = None,
    batch_size: Annotated[int, typer.Option(metavar="N", min=1, help="Rows at once.")] = DEFAULT_BATCH_SIZE,
    review: Annotated[str | None, _file("--review", "Write an HTML page with the values marked.")] = None,
    device: Annotated[str | None, typer.Option(help="Such as cpu or cuda:1.", show_default="cuda, if any")] = None,
    dtype: Annotated[str | None, typer.Option(help="Such as float32.", show_default="the model's, if native")] = None,
    template_option: TemplateOption = None,
    draft: DraftOption = None,
    formats: FormatsOption = True,
    nullable: NullableOption = False,
    resources: ResourcesOption = None,
    limits: LimitsOption = None,
) -> Any:
    try:
        with needing_the_extra():
            import matplotlib  # noqa: F401 - to fail before the work, and not after it.
            import pyarrow  # noqa: F401

            from constrain.cli.extraction_work import Work
    except ModuleNotFoundError as error:
        raise ConstraintError("extract", f"it needs {error.name}", "Run: pip install 'constrain-lm[extract]'") from None
    bounds = read_limits(limits)
    return Work(
        JsonSchema(read_schema(schema, draft, resources, bounds), formats=formats, nullable=nullable),
        resources,
        model,
        {"device": device, "dtype": dtype, "template_options": template_options(template_option) or None},
        {
            "instructions": instructions and checked_argument(instructions, "--instructions"),
            "locale": locale,
            "today": today and today.date(),
            "threshold": threshold,
            "piece_tokens": piece_tokens,
            "limits": bounds,
        },
        examples=examples,
        column=checked_argument(column, "--column"),
        encoding=encoding,
        batch_size=batch_size,
        review=review,
    )


@with_options_of(_work)
def extract_command(
    schema: SchemaArgument,
    source: Annotated[str | None, _file("--input", f"Texts in {_TABLE}. '-' reads standard input.")] = None,
    target: Annotated[str | None, _file("--output", f"{_TABLE}; continued if it exists.")] = None,
    text: Annotated[str | None, typer.Option(help="One text, in place of --input. '-' reads standard input.")] = None,
    **options: Any,
) -> None:
    """Read a record out of each text, with where its values came from and how sure they are."""
    if (source is None) == (text is None):
        raise InvalidError("--input and --text", "one of the two is needed", "Pass a file of texts, or one text")
    if text is not None and (target or options["encoding"] or options["column"] != "text"):
        raise InvalidError("--output, --column and --encoding", "they are for a file of texts", "Leave them out")
    work = _work(schema, **options)
    from constrain.cli.extract_file import extract_file

    if source is None:
        work.print_one(text)
    else:
        extract_file(work, source, None if target == "-" else target)


@with_options_of(_work)
def evaluate_command(
    schema: SchemaArgument,
    source: Annotated[str, _file("--input", f"Texts and their labels, in {_TABLE}.")],
    plot: Annotated[str | None, _file("--plot", "Draw precision against coverage: .png, .svg or .pdf.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures and all mistakes as JSON.")] = False,
    **options: Any,
) -> None:
    """Score extraction on labelled rows: precision, recall and F1 for each field, and the worst mistakes."""
    work = _work(schema, **options)
    from constrain.cli.evaluate_file import evaluate_file

    evaluate_file(work, source, plot, as_json)
