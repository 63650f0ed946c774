"""Causal and encoder-decoder transformers models: their tokens, prompts and context lengths.

Invariant: every text token and EOS of the vocabulary has a logit.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from constrain.models.chains import ChainBatch
from constrain.models.prompts import Message, first_image, plain_text, refuse_images
from constrain.models.protocol import Batch, Model, Session
from constrain.models.transformers import images
from constrain.models.transformers.architectures import tree_reading
from constrain.models.transformers.caches import CacheReader, EncoderDecoderReader
from constrain.models.transformers.networks import without_adapter
from constrain.models.transformers.trees import KeptPrompt, TreeBatch
from constrain.models.widths import check_width
from constrain.templates.template import ChatTemplate
from constrain.templates.turns import PromptEnding
from tokenizer_index import Vocabulary

_CONTEXT_LENGTH_FIELDS = ("max_position_embeddings", "max_seq_len")


class TransformersModel(Model):
    _templated: Any
    """The tokenizer or processor whose chat template is used, or None."""

    _template: ChatTemplate | None = None
    _has_tokenizer = True

    def __init__(self, network: Any, tokenizer: Any, *, templated: Any) -> None:
        self.network, self.tokenizer = network, tokenizer
        self.vocabulary = Vocabulary.from_transformers(tokenizer, eos_ids=_eos_ids(network, tokenizer) or None)
        self._templated = templated
        self._read_sizes(network.config.get_text_config(decoder=True))

    def _read_sizes(self, config: Any) -> None:
        check_width(self.vocabulary, config.vocab_size)
        self.width, self._context_length = config.vocab_size, context_length_of(config)
        # Some networks read tokens that they never write, such as the mark of an image.
        with suppress(AttributeError, NotImplementedError):
            self.embeddings = self.network.get_input_embeddings().num_embeddings

    @property
    def template(self) -> ChatTemplate | None:
        """A caller may give the tokenizer another at any time."""
        now, known = ChatTemplate.of(self._templated), self._template
        if now is None or known is None or now.source != known.source:
            self._template = replace(now, options=known.options) if now and known else now
        return self._template

    @template.setter
    def template(self, template: ChatTemplate | None) -> None:
        self._template = template

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.network.name_or_path or type(self.network).__name__}>"

    def encode(self, messages: Sequence[Message]) -> list[int]:
        if self.template is None:
            return self.encode_plain(plain_text(messages))
        return self.encode_chat(self.template, messages)

    def encode_plain(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, verbose=False))

    def encode_chat(
        self,
        template: ChatTemplate,
        messages: Sequence[Message],
        tools: list[dict[str, Any]] | None = None,
        ending: PromptEnding | None = None,
    ) -> list[int]:
        if template.source:
            return super().encode_chat(template, messages, tools, ending)
        refuse_images(messages)  # mistral-common builds its tokens in code, and would not read them back from text.
        return list(template.render(messages, tools, tokenize=True, return_dict=False))  # type: ignore[arg-type]

    def tokenize(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _never_empty(self, prompt_ids: Sequence[int]) -> Sequence[int]:
        """A network needs a token to read. Where there is no BOS, EOS is what separates documents."""
        if prompt_ids:
            return prompt_ids
        return [self.vocabulary.eos_ids[0] if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id]


class CausalModel(TransformersModel):
    """The output continues the prompt, and they share the context."""

    def __init__(self, network: Any, tokenizer: Any, *, templated: Any, processor: Any = None) -> None:
        """`processor` prepares images. It may be a `partial` that finds one."""
        super().__init__(network, tokenizer, templated=templated)
        inner = without_adapter(network)
        self._processor, self._tree_reading = processor, None if inner is None else tree_reading(inner)
        self._reader, self._kept = CacheReader(network), KeptPrompt()
        self.reads_trees, self.reads_chains = self._tree_reading is not None, self._reader.reads_chains

    def encode_chat(
        self,
        template: ChatTemplate,
        messages: Sequence[Message],
        tools: list[dict[str, Any]] | None = None,
        ending: PromptEnding | None = None,
    ) -> list[int]:
        if self._processor is None or first_image(messages) is None:
            return super().encode_chat(template, messages, tools, ending)
        text = template.render(messages, tools)
        if isinstance(self._processor, partial):
            self._processor = self._processor()
        return images.encode(self._processor, ending.applied(text) if ending else text, messages)

    def room(self, prompt_ids: Sequence[int]) -> int | None:
        return None if self._context_length is None else self._context_length - len(self._never_empty(prompt_ids))

    def start(self, prompt_ids: Sequence[int]) -> Session:
        return self._batch(1).start(prompt_ids)

    def batch(self, size: int) -> Batch | None:
        return self._batch(size) if self.reads_trees or self._reader.reads_rows else None

    def _batch(self, size: int) -> Batch:
        if self._tree_reading is None:
            return ChainBatch(self._reader, empty_prompt=self._never_empty(()))
        return TreeBatch(self.network, self._tree_reading, size, empty_prompt=self._never_empty(()), kept=self._kept)


class EncoderDecoderModel(TransformersModel):
    """The encoder reads the prompt, and the decoder has a context of its own."""

    continues_prompt = False

    def __init__(self, network: Any, tokenizer: Any, *, templated: Any) -> None:
        super().__init__(network, tokenizer, templated=templated)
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
        reader = EncoderDecoderReader(self.network, self._never_empty(prompt_ids))
        return ChainBatch(reader, empty_prompt=(), keeps_prompts=False).start(self._opening)


def named_ends(network: Any) -> list[int | None]:
    """Chat models often name the token that ends a turn only in their generation config."""
    named = getattr(getattr(network, "generation_config", None), "eos_token_id", None)
    return list(named) if isinstance(named, list | tuple) else [named]


def _eos_ids(network: Any, tokenizer: Any) -> list[int]:
    ids = [getattr(tokenizer, "eos_token_id", None), *named_ends(network)]
    return [token for token in ids if token is not None and 0 <= token < len(tokenizer)]


def context_length_of(config: Any) -> int | None:
    """None for models with no table of positions, such as T5 and Mamba."""
    lengths = (getattr(config, field, None) for field in _CONTEXT_LENGTH_FIELDS)
    return next((length for length in lengths if isinstance(length, int) and length > 0), None)
