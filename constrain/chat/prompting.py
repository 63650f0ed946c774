"""Turn a caller's text into token ids: show the model what it has to write, and spell fixed text."""

from collections.abc import Iterator

from constrain.chat.answering import Answering
from constrain.chat.brief import in_few_tokens
from constrain.constraints import Constraint, JsonSchema, Tools
from constrain.constraints.base import walk
from constrain.errors import BudgetError, UnsatisfiableError
from constrain.limits import DEFAULT_LIMITS
from constrain.models.prompts import (
    Overflowing,
    Prompt,
    as_messages,
    as_token_ids,
    first_image,
    plain_text,
    with_instruction,
)
from constrain.models.protocol import Model, Output
from constrain.models.widths import check_embedded
from constrain.schema.sources.size import least_written_size
from constrain.templates.calls import shows_tools

_QUICK_TO_TOKENIZE = 50_000  # Characters.
_CUT_ADDS = 256  # More tokens than a text gains by being cut in a word, or loses by healing.


def encode_prompt(
    model: Model, prompt: Prompt | None, shown: Constraint | None, answering: Answering | None = None
) -> list[int]:
    """The schemas and tools in `shown` are added to text and messages, and never to token ids."""
    prompt_ids = as_token_ids(prompt, len(model.vocabulary))
    if prompt_ids is None:
        prompt_ids = _encoded(model, prompt, shown, answering or Answering.of(model, shown))
    check_embedded(prompt_ids, model.embeddings)
    return prompt_ids


def _encoded(model: Model, prompt: Prompt | None, shown: Constraint | None, answering: Answering) -> list[int]:
    messages, template = as_messages(prompt), answering.template
    parts = list(dict.fromkeys(walk(shown))) if shown is not None and model.reads_text else []
    toolboxes = [part for part in parts if isinstance(part, Tools)]
    definitions = [definition for tools in toolboxes for definition in tools.definitions]
    schemas = [part.schema for part in parts if isinstance(part, JsonSchema)]
    if least_written_size([schemas, definitions], DEFAULT_LIMITS, with_strings=True) > DEFAULT_LIMITS.size:
        problem = f"written out, the schema in it would take more than {DEFAULT_LIMITS.size:,} bytes"
        raise BudgetError("prompt", problem, "Share its parts with $ref, or pass schema_in_prompt=False")
    if schemas:
        which = "this schema" if len(schemas) == 1 else "these schemas"
        messages = with_instruction(
            messages, "\n".join([f"Answer with JSON that follows {which}:", *map(in_few_tokens, schemas)])
        )
    if toolboxes and (template is None or not shows_tools(template)):
        messages = with_instruction(messages, "\n".join(tools._instruction() for tools in toolboxes))
        definitions = []
    is_long = model._has_tokenizer and len(repr((messages, definitions))) > _QUICK_TO_TOKENIZE
    if is_long and first_image(messages) is None and (template is None or template.source):
        text = plain_text(messages) if template is None else template.render(messages, definitions or None)
        if start := _overflowing_start(model, text):
            return start
    if template is None:
        return model.encode(messages)
    is_new_turn = messages[-1]["role"] != "assistant"
    return model.encode_chat(template, messages, definitions or None, answering.ending if is_new_turn else None)


def _overflowing_start(model: Model, text: str) -> Overflowing | None:
    """A megabyte takes a second to tokenize, so no more is tried than seems to fill the context."""
    length = _QUICK_TO_TOKENIZE
    while length < len(text):
        tokens = model.tokenize(text[:length])
        if (room := model.room(tokens)) is None:
            break
        if room < -_CUT_ADDS:
            return Overflowing(tokens)
        length = int(1.2 * length * (1 + (room + _CUT_ADDS) / (len(tokens) + 1)))
    return None


def usual_tokens(model: Model, text: str, where: str) -> Output:
    """The tokenizer's own tokens for exactly `text`, or else the fewest that spell it."""
    data, pieces = text.encode(), model.vocabulary.tokens
    for tokens in _encodings(model, text):
        if b"".join([pieces[token] or b"" for token in tokens]) == data:
            return tuple(tokens)
    if (fewest := model.vocabulary.trie.tokenize(data)) is None:
        problem = f"the model's tokens cannot spell {text!r:.60}"
        raise UnsatisfiableError(where, problem, "Reword it, or use a model whose tokenizer has its characters")
    return fewest


def _encodings(model: Model, text: str) -> Iterator[list[int]]:
    """SentencePiece puts a space before a text. That can stand for the text's own, or be left behind on a line."""
    if model.reads_text and text:
        yield _encode(model, text)
        if text.startswith(" "):
            yield _encode(model, text[1:])
        yield _encode(model, "\n" + text)[len(_encode(model, "\n")) :]


def _encode(model: Model, text: str) -> list[int]:
    return [token for token in model.tokenize(text) if model.vocabulary.tokens[token] is not None]
