"""A `llama_cpp.Llama` as a model: its tokens, its prompts and its context length.

Invariant: the `Llama`'s own context is never touched, so its own calls may go on between ours.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import llama_cpp
from llama_cpp import Llama

from constrain.errors import UnsupportedError
from constrain.models import pass_cost
from constrain.models.chains import ChainBatch
from constrain.models.gguf.sequences import SequenceReader, opened
from constrain.models.jinja import chat_template
from constrain.models.prompts import Message, plain_text
from constrain.models.protocol import Batch, Model, Session
from constrain.templates.template import ChatTemplate
from tokenizer_index import Vocabulary

_UNUSED_CONTEXT = 256
_TEMPLATE_KEY = "tokenizer.chat_template"


def load(source: Any, *, device: Any, has_template: bool) -> Model:
    if isinstance(source, Llama):
        if device is not None:
            raise TypeError("device: it applies only to a file. Pass n_gpu_layers to Llama(...).")
        return GgufModel(source, opened(source).n_ctx(), has_template=has_template)
    if device is not None and str(device) != "cpu":
        raise ValueError(f'device: a GGUF file takes "cpu", and uses any GPU by default. For {device}, pass a Llama.')
    if not Path(source).is_file():
        raise FileNotFoundError(f"model: there is no file {source}. Pass the path of a GGUF file that you have.")
    llama = Llama(os.fspath(source), n_ctx=_UNUSED_CONTEXT, n_gpu_layers=0 if device else -1, verbose=False)
    return GgufModel(llama, llama_cpp.llama_model_n_ctx_train(llama.model), has_template=has_template)


def template_of(llama: Llama) -> ChatTemplate | None:
    metadata: Mapping[str, str] = llama.metadata
    if _TEMPLATE_KEY not in metadata:
        return None
    keys = {"default": _TEMPLATE_KEY, "tool_use": f"{_TEMPLATE_KEY}.tool_use"}
    marks = {"bos_token": llama.token_bos(), "eos_token": llama.token_eos()}
    tokens = {name: llama.detokenize([token] * (token >= 0), special=True).decode() for name, token in marks.items()}
    return chat_template({name: metadata[key] for name, key in keys.items() if key in metadata}, **tokens)


class GgufModel(Model):
    reads_chains = True

    _has_tokenizer = True

    def __init__(self, llama: Llama, context_length: int, *, has_template: bool) -> None:
        if llama.lora_path:
            problem = "its LoRA adapter belongs to the Llama's own context"
            raise UnsupportedError("model", problem, "Merge it into the file, or use constrain.integrations.llama_cpp")
        if llama_cpp.llama_model_has_encoder(llama.model):
            raise UnsupportedError("model", "this GGUF file has an encoder", "Load the model with transformers")
        self._llama, self._context_length = llama, context_length
        own = Vocabulary.from_llama_cpp(llama)
        # The first token of a SentencePiece text has a space that is no part of it.
        if own.decode(llama.tokenize(b"a", add_bos=False)) == b" a":
            own = Vocabulary(own.tokens, eos_ids=own.eos_ids, control=own.control, strips_leading_space=True)
        self.vocabulary, self.template = own, template_of(llama) if has_template else None
        is_accelerated = llama.model_params.n_gpu_layers and llama_cpp.llama_supports_gpu_offload()
        self.pass_cost = pass_cost.ACCELERATED if is_accelerated else pass_cost.LLAMA_CPP_ON_CPU
        self._reader = SequenceReader(llama)
        self.reads_trees = self._reader.reads_trees

    def __repr__(self) -> str:
        return f"<GgufModel {self._llama.model_path}>"

    @property
    def llama(self) -> Llama:
        return opened(self._llama)

    def encode(self, messages: Sequence[Message]) -> list[int]:
        if self.template is not None:
            return self.encode_chat(self.template, messages)
        return self.encode_plain(plain_text(messages))

    def encode_plain(self, text: str) -> list[int]:
        return list(self.llama.tokenize(text.encode(), add_bos=True, special=True))

    def tokenize(self, text: str) -> list[int]:
        return list(self.llama.tokenize(text.encode(), add_bos=False, special=True))

    def room(self, prompt_ids: Sequence[int]) -> int | None:
        return self._context_length - max(1, len(prompt_ids))

    def start(self, prompt_ids: Sequence[int]) -> Session:
        return self.batch(1).start(prompt_ids)

    def batch(self, size: int) -> Batch:
        first = self.llama.token_bos()
        return ChainBatch(self._reader, empty_prompt=[first if first >= 0 else self.vocabulary.eos_ids[0]])
