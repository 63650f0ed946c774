"""Causal and encoder-decoder transformers models: their tokens, prompts and context lengths.

Invariant: every text token and EOS of the vocabulary has a logit.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from constrain.models.prompts import Message, plain_text
from constrain.models.protocol import Batch, Model, Session
from constrain.models.transformers.architectures import tree_reading
from constrain.models.transformers.sessions import CausalSession, EncoderDecoderSession
from constrain.models.transformers.trees import TreeBatch
from constrain.models.widths import check_width
from tokenizer_index import Vocabulary

_CONTEXT_LENGTH_FIELDS = ("max_position_embeddings", "max_seq_len")


class TransformersModel(Model):
    def __init__(self, network: Any, tokenizer: Any, *, chat_template: bool) -> None:
        self.network, self.tokenizer = network, tokenizer
        self.vocabulary = Vocabulary.from_transformers(tokenizer, eos_ids=_eos_ids(network, tokenizer) or None)
        self._chat_template = chat_template and has_chat_template(tokenizer)
        self._read_sizes(network.config.get_text_config(decoder=True))

    def _read_sizes(self, config: Any) -> None:
        check_width(self.vocabulary, config.vocab_size)
        self.width, self._context_length = config.vocab_size, context_length_of(config)
        # Some networks read tokens that they never write, such as the mark of an image.
        with suppress(AttributeError, NotImplementedError):
            self.embeddings = self.network.get_input_embeddings().num_embeddings

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.network.name_or_path or type(self.network).__name__}>"

    def encode(self, messages: Sequence[Message]) -> list[int]:
        if not self._chat_template:
            return list(self.tokenizer.encode(plain_text(messages), verbose=False))
        return self._through_template(messages)

    def encode_with_tools(self, messages: Sequence[Message], tools: list[dict[str, Any]]) -> list[int] | None:
        if not self._chat_template:
            return None
        encoded = self._through_template(messages, tools=tools)
        return None if encoded == self._through_template(messages) else encoded  # Many templates ignore tools.

    def _through_template(self, messages: Sequence[Message], **options: Any) -> list[int]:
        answering = messages[-1]["role"] == "assistant"
        encoded = self.tokenizer.apply_chat_template(
            list(messages),
            add_generation_prompt=not answering,
            continue_final_message=answering,
            return_dict=True,
            **options,
        )
        return list(encoded["input_ids"])

    def _never_empty(self, prompt_ids: Sequence[int]) -> Sequence[int]:
        """A network needs a token to read. Where there is no BOS, EOS is what separates documents."""
        if prompt_ids:
            return prompt_ids
        return [self.vocabulary.eos_ids[0] if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id]


class CausalModel(TransformersModel):
    """The output continues the prompt, and they share the context."""

    def __init__(self, network: Any, tokenizer: Any, *, chat_template: bool) -> None:
        super().__init__(network, tokenizer, chat_template=chat_template)
        self._tree_reading = tree_reading(network)
        self.reads_trees = self._tree_reading is not None

    def room(self, prompt_ids: Sequence[int]) -> int | None:
        return None if self._context_length is None else self._context_length - len(self._never_empty(prompt_ids))

    def start(self, prompt_ids: Sequence[int]) -> Session:
        if (batch := self.batch(1)) is not None:
            return batch.start(prompt_ids)
        return CausalSession(self.network, self._never_empty(prompt_ids))

    def batch(self, size: int) -> Batch | None:
        if self._tree_reading is None:
            return None
        return TreeBatch(self.network, self._tree_reading, size, empty_prompt=self._never_empty(()))


class EncoderDecoderModel(TransformersModel):
    """The encoder reads the prompt, and the decoder has a context of its own."""

    continues_prompt = False

    def __init__(self, network: Any, tokenizer: Any, *, chat_template: bool) -> None:
        super().__init__(network, tokenizer, chat_template=chat_template)
        settings = network.generation_config
        first = settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id
        if first is None:
            raise ValueError("model: its decoder has no first token. Set generation_config.decoder_start_token_id.")
        self._opening = [first] if settings.forced_bos_token_id is None else [first, settings.forced_bos_token_id]
        self._longest_prompt = context_length_of(getattr(network.config, "encoder", network.config))

    def room(self, prompt_ids: Sequence[int]) -> int | None:
        if self._longest_prompt is not None and len(prompt_ids) > self._longest_prompt:
            return self._longest_prompt - len(prompt_ids)
        return None if self._context_length is None else self._context_length - len(self._opening)

    def start(self, prompt_ids: Sequence[int]) -> Session:
        return EncoderDecoderSession(self.network, self._opening, self._never_empty(prompt_ids))


def named_ends(network: Any) -> list[int | None]:
    """Chat models often name the token that ends a turn only in their generation config."""
    named = getattr(getattr(network, "generation_config", None), "eos_token_id", None)
    return list(named) if isinstance(named, list | tuple) else [named]


def _eos_ids(network: Any, tokenizer: Any) -> list[int]:
    ids = [getattr(tokenizer, "eos_token_id", None), *named_ends(network)]
    return [token for token in ids if token is not None and 0 <= token < len(tokenizer)]


def has_chat_template(tokenizer: Any) -> bool:
    # mistral-common builds its chat prompts in code.
    return bool(getattr(tokenizer, "chat_template", None)) or getattr(tokenizer, "backend", None) == "mistral_common"


def context_length_of(config: Any) -> int | None:
    """None for models with no table of positions, such as T5 and Mamba."""
    lengths = (getattr(config, field, None) for field in _CONTEXT_LENGTH_FIELDS)
    return next((length for length in lengths if isinstance(length, int) and length > 0), None)
