"""Read the token tables of transformers, tiktoken, SentencePiece and llama.cpp tokenizers.

Invariant: a token's bytes are what the tokenizer's own decoder writes for it in the middle of a text.
Importing this module imports none of those libraries.
"""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from tokenizer_index.pieces import BUILD_BY_HAND, SPACE_MARK, PieceDecoder, read_byte_piece

# tiktoken does not say which special tokens end a text. These do, in OpenAI's, Meta's and Qwen's models.
_TIKTOKEN_ENDS = (
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|return|>"),
    *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>"),
)
_PROBE = "Hello there, it's 4.5 o'clock"


class TokenTable(NamedTuple):
    """What a tokenizer says about its tokens. `eos_ids` is a default, and may be empty."""

    tokens: list[bytes | None]
    eos_ids: list[int]
    control: dict[str, int]
    strips_leading_space: bool


def read_tiktoken(encoding: Any) -> TokenTable:
    control = {name: encoding.encode_single_token(name) for name in sorted(encoding.special_tokens_set)}
    tokens: list[bytes | None] = [None] * encoding.n_vocab
    for token in set(range(encoding.n_vocab)).difference(control.values()):
        with suppress(KeyError):  # Some encodings leave ids unused.
            tokens[token] = encoding.decode_single_token_bytes(token)
    return TokenTable(tokens, [control[name] for name in _TIKTOKEN_ENDS if name in control], control, False)


def read_sentencepiece(processor: Any) -> TokenTable:
    tokens: list[bytes | None] = []
    control = {}
    for token in range(processor.get_piece_size()):
        piece = processor.id_to_piece(token)
        if processor.is_control(token) or processor.is_unknown(token) or processor.is_unused(token):
            tokens.append(None)
            control[piece] = token
        elif processor.is_byte(token):
            tokens.append(read_byte_piece(piece.encode()))
        else:
            tokens.append(piece.replace(SPACE_MARK, " ").encode())
    eos_ids = [processor.eos_id()] if processor.eos_id() >= 0 else []
    return TokenTable(tokens, eos_ids, control, _strips_leading_space(processor, tokens))


def read_llama_cpp(llama: Any) -> TokenTable:
    """The bytes are those of a completion's text.

    That keeps SentencePiece's dummy space, and leaves out any token too long for the binding's buffer.
    """
    import llama_cpp

    if llama.model is None:  # Its C functions would read freed memory.
        raise ValueError("llama: it is closed. Pass a Llama that is still open.")
    handle, native = llama_cpp.llama_model_get_vocab(llama.model), llama.tokenizer()
    if llama_cpp.llama_vocab_type(handle) in (llama_cpp.LLAMA_VOCAB_TYPE_NONE, llama_cpp.LLAMA_VOCAB_TYPE_WPM):
        raise ValueError("llama: its vocabulary is missing, or is WordPiece. Use a GGUF of a model that writes text.")
    ids = range(llama_cpp.llama_vocab_n_tokens(handle))
    eos_ids = [token for token in ids if llama_cpp.llama_vocab_is_eog(handle, token)]
    tokens: list[bytes | None] = [native.detokenize([token]) or None for token in ids]
    for token in eos_ids:  # A completion stops at these, even where the GGUF calls them text.
        tokens[token] = None
    named = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
    control = {
        llama_cpp.llama_vocab_get_text(handle, token).decode(errors="replace"): token
        for token in ids
        if tokens[token] is None and llama_cpp.llama_vocab_get_attr(handle, token) & named
    }
    return TokenTable(tokens, eos_ids, control, False)


def read_transformers(tokenizer: Any) -> TokenTable:
    if hasattr(tokenizer, "backend_tokenizer"):
        table = _read_tokenizers_backend(tokenizer)
    elif hasattr(tokenizer, "sp_model"):
        table = _read_sentencepiece_backend(tokenizer)
    elif hasattr(getattr(tokenizer, "tokenizer", None), "instruct_tokenizer"):
        table = _read_mistral_backend(tokenizer)
    else:
        raise ValueError(
            f"{type(tokenizer).__name__}: it is backed by none of tokenizers, SentencePiece and mistral-common, "
            f"so the bytes of its tokens are unknown. {BUILD_BY_HAND}."
        )
    _check_against_decoder(tokenizer, table)
    return table


def _read_tokenizers_backend(tokenizer: Any) -> TokenTable:
    backend, where = tokenizer.backend_tokenizer, type(tokenizer).__name__
    try:
        description = json.loads(backend.decoder.__getstate__())
    except Exception as error:  # tokenizers raises a bare Exception for a decoder written in Python.
        raise ValueError(f"{where}: its decoder is missing, or is custom code. {BUILD_BY_HAND}.") from error
    decoder = PieceDecoder.from_description(description, where)
    ids = backend.get_vocab(with_added_tokens=True).values()
    tokens: list[bytes | None] = [None] * (max(ids, default=-1) + 1)
    for token in ids:
        tokens[token] = decoder(backend.id_to_token(token))
    return _with_control_tokens(tokenizer, TokenTable(tokens, [], {}, decoder.strips_leading_space))


def _read_sentencepiece_backend(tokenizer: Any) -> TokenTable:
    # The wrapper may renumber the model's pieces and add others, so only their spellings carry over.
    model, ids = tokenizer.sp_model, tokenizer.get_vocab()
    spellings = {model.id_to_piece(token): spelling for token, spelling in enumerate(read_sentencepiece(model).tokens)}
    tokens: list[bytes | None] = [None] * (max(ids.values()) + 1)
    for piece, token in ids.items():
        tokens[token] = spellings.get(piece, piece.replace(SPACE_MARK, " ").encode())
    return _with_control_tokens(tokenizer, TokenTable(tokens, [], {}, _strips_leading_space(tokenizer, tokens)))


def _read_mistral_backend(tokenizer: Any) -> TokenTable:
    inner = tokenizer.tokenizer.instruct_tokenizer.tokenizer
    if not hasattr(inner, "id_to_byte_piece"):  # Not Tekken, so SentencePiece.
        return read_sentencepiece(inner._model)
    special = set(tokenizer.all_special_ids)
    tokens = [None if token in special else inner.id_to_byte_piece(token) for token in range(len(tokenizer))]
    return TokenTable(tokens, [], {inner.id_to_piece(token): token for token in sorted(special)}, False)


def _with_control_tokens(tokenizer: Any, table: TokenTable) -> TokenTable:
    # Not `all_special_ids`: that omits reserved tokens, and includes a text token that serves as padding.
    control = {added.content: token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    if tokenizer.unk_token_id is not None:
        control[str(tokenizer.unk_token)] = tokenizer.unk_token_id
    for token in control.values():
        table.tokens[token] = None
    return table._replace(control=control)


def _strips_leading_space(tokenizer: Any, tokens: list[bytes | None]) -> bool:
    for token, spelling in enumerate(tokens):
        if spelling and spelling.startswith(b" ") and spelling[1:].isalpha():
            return not tokenizer.decode([token]).startswith(" ")
    return False


def _check_against_decoder(tokenizer: Any, table: TokenTable) -> None:
    """Catch a subclass that rewrites the text after its backend has decoded it."""
    ids = [token for token in tokenizer.encode(_PROBE, add_special_tokens=False) if table.tokens[token]]
    ours = b"".join(table.tokens[token] or b"" for token in ids).decode(errors="replace")
    ours = ours.removeprefix(" ") if table.strips_leading_space else ours
    theirs = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    if ours != theirs:
        raise ValueError(
            f"{type(tokenizer).__name__}: it decodes {theirs!r} from tokens that spell {ours!r}. {BUILD_BY_HAND}."
        )
