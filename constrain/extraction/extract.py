"""The functions that callers use. What they need beyond the core is imported when one is called."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from constrain.api.batch import DEFAULT_BATCH_SIZE, progress_bar
from constrain.decoders.options import is_count
from constrain.errors import InvalidError
from constrain.limits import Limits
from constrain.lists import has_items, items_of

if TYPE_CHECKING:
    from constrain.extraction.evaluation import Evaluation
    from constrain.extraction.extractor import Extractor
    from constrain.extraction.result import Extraction, Extractions

T = TypeVar("T")
_OF_THE_EXTRA = "babel", "dateutil", "matplotlib", "pyarrow", "text_to_num"


class ExtractOptions(TypedDict, total=False):
    examples: Iterable[tuple[str, Any]]
    instructions: str | None
    locale: str | None
    today: dt.date | None
    threshold: float
    piece_tokens: int | None
    limits: Limits | None


@overload
def extract(model: Any, schema: type[T], text: str, **options: Unpack[ExtractOptions]) -> Extraction[T]: ...
@overload
def extract(model: Any, schema: object, text: str, **options: Unpack[ExtractOptions]) -> Extraction[Any]: ...
def extract(model: Any, schema: object, text: str, **options: Unpack[ExtractOptions]) -> Extraction[Any]:
    """Read a record of `schema` out of `text`, with each value's place in the text and its probability.

    Strings are quotes, and numbers and times are read as the text writes them. What it does not state is left out.

    `examples` are pairs of a text and its value, and `instructions` are added to the prompt. `locale`, such as
    "en_GB", settles `03/04/2024` and `1.234`, and `today` settles "tomorrow" and a date with no year. Values with a
    probability under `threshold` are left out. A text is read in overlapping pieces of at most `piece_tokens`: by
    default 4,096, or what the model's context allows.
    """
    with needing_the_extra():
        from constrain.extraction.examples import checked_source

    checked_source(text, "text")
    (outcome,) = extractor_of(model, schema, options).outcomes([("text", text)], 1)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def extract_batch(
    model: Any,
    schema: object,
    texts: Iterable[str],
    *,
    batch_size: int = DEFAULT_BATCH_SIZE,
    progress: bool | None = None,
    **options: Unpack[ExtractOptions],
) -> Extractions[Any]:
    """`extract` for each text of a list, or of a data frame's column. A row that fails holds its exception.

    The result is a list, and its `table()` gives columns. `batch_size` and `progress` are as in `generate_batch`.
    """
    if not has_items(texts) or isinstance(texts, str | bytes | set | frozenset) or _has_several_columns(texts):
        raise InvalidError("texts", f"this {type(texts).__name__} is not a list of texts", "Pass a list or one column")
    rows = [(f"texts[{index}]", text) for index, text in enumerate(items_of(texts, "texts"))]
    _check_batch_size(batch_size)
    return _extracted(extractor_of(model, schema, options), rows, batch_size, progress)


def evaluate(
    model: Any,
    schema: object,
    labelled: Iterable[tuple[str, Any]],
    *,
    batch_size: int = DEFAULT_BATCH_SIZE,
    progress: bool | None = None,
    **options: Unpack[ExtractOptions],
) -> Evaluation:
    """Extract from each text of `labelled`, and score the records against its value. The options are `extract`'s."""
    with needing_the_extra():
        from constrain.api.job import as_json_schema
        from constrain.extraction.evaluation import Evaluation
        from constrain.extraction.examples import checked_pairs

    _check_batch_size(batch_size)
    constraint = as_json_schema(schema, options.get("limits"))
    if not (pairs := checked_pairs(labelled, constraint, "labelled")):
        raise InvalidError("labelled", "it has no rows", "Pass [(text, value), ...]")
    rows = [(f"labelled[{index}], text", text) for index, (text, _) in enumerate(pairs)]
    results = _extracted(extractor_of(model, constraint, options), rows, batch_size, progress)
    return Evaluation.of(results, [value for _, value in pairs])


def extractor_of(model: Any, schema: object, options: ExtractOptions) -> Extractor:
    with needing_the_extra():
        from constrain.extraction.extractor import Extractor

    if unknown := sorted(options.keys() - ExtractOptions.__annotations__.keys()):
        raise TypeError(
            f"{unknown[0]}: extraction has no such option. Use {', '.join(ExtractOptions.__annotations__)}."
        )
    return Extractor(model, schema, **options)


@contextmanager
def needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _OF_THE_EXTRA:
            raise
        message = f"This needs {error.name}. Install it with: pip install 'constrain-lm[extract]'"
        raise ModuleNotFoundError(message, name=error.name) from None


def _extracted(extractor: Extractor, rows: list[tuple[str, Any]], size: int, progress: bool | None) -> Extractions[Any]:
    from constrain.extraction.result import Extractions
    from constrain.extraction.tables import columns_of

    results = Extractions[Any](columns=columns_of(extractor.shape))
    with progress_bar(len(rows), is_shown=progress) as count:
        for outcome in extractor.outcomes(rows, size):
            results.append(outcome)
            count(isinstance(outcome, Exception))
    return results


def _has_several_columns(texts: object) -> bool:
    return isinstance(texts, Mapping) and not (len(texts) == 1 and isinstance(next(iter(texts.values())), list))


def _check_batch_size(batch_size: object) -> None:
    if not is_count(batch_size):
        raise InvalidError("batch_size", f"{batch_size!r:.60} is not a number of rows", "Pass 1 or more")
