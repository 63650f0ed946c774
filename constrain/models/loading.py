"""Turn whatever a caller passes as `model` into a `Model`, importing transformers only when that takes it."""

import copy
import os
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

from constrain.models.masked import MaskedFunctionModel
from constrain.models.protocol import Model
from tokenizer_index import Vocabulary

_last_by_name: dict[Hashable, Model] = {}


def load(
    model: Any,
    tokenizer: Any = None,
    *,
    device: Any = None,
    dtype: Any = None,
    chat_template: bool = True,
    mask_id: int | None = None,
    template_options: Mapping[str, Any] | None = None,
    logit_shift: int | None = None,
) -> Model:
    """Load a hub id, a folder or a GGUF file, or wrap a transformers model, a pipeline or a `Llama`.

    A `Model` is returned as it is. `tokenizer` is a transformers tokenizer or processor, a hub id or a folder; by
    default it is the model's own. `device` and `dtype` apply to what is loaded by name. With `chat_template=False` a
    prompt is plain text. `template_options` go to the chat template, as `enable_thinking` would.
    `mask_id` makes it a masked model, whose logits for a position are `logit_shift` places before it. Then `model`
    may also be a function from token ids to a row of scores for each, with a `Vocabulary` as `tokenizer`.
    """
    loaded = _load(model, tokenizer, device, dtype, chat_template, mask_id, logit_shift)
    if template_options is not None:
        if loaded.template is None:
            raise TypeError("template_options: this model is used without a chat template. Leave them out.")
        loaded = copy.copy(loaded)
        loaded.template = loaded.template.with_options(template_options)  # type: ignore[union-attr]
    return loaded


def load_or_reuse(model: Any) -> Model:
    """For a call that is given a name. The last such model is kept, unless its files change."""
    if not isinstance(model, str | os.PathLike):
        return load(model)
    path = Path(model).absolute()
    files = sorted(path.iterdir()) if os.path.isdir(path) else [path]  # noqa: PTH112 - it never raises.
    key = (
        os.fspath(model),
        *((each, each.stat().st_size, each.stat().st_mtime_ns) for each in filter(os.path.isfile, files)),
    )
    if (found := _last_by_name.get(key)) is None:
        _last_by_name.clear()  # First, so that two need not fit into memory.
        found = _last_by_name[key] = load(model)
    return found


def _load(
    model: Any,
    tokenizer: Any,
    device: Any,
    dtype: Any,
    chat_template: bool,
    mask_id: int | None,
    logit_shift: int | None,
) -> Model:
    if mask_id is not None and (isinstance(mask_id, bool) or not isinstance(mask_id, Integral) or mask_id < 0):
        raise ValueError(f"mask_id: {mask_id!r} is not a token id. Pass one, such as tokenizer.mask_token_id.")
    if logit_shift is not None and (type(logit_shift) is not int or logit_shift not in (0, 1)):
        raise ValueError(f"logit_shift: {logit_shift!r} is not a shift. Pass 0, or 1 for a model such as Dream.")
    if isinstance(model, Model):
        if any(each is not None for each in (tokenizer, device, dtype, mask_id, logit_shift)) or not chat_template:
            raise TypeError("model: it is already loaded, so the other arguments cannot apply. Leave them out.")
        return model
    if isinstance(tokenizer, Vocabulary):
        if mask_id is None or not callable(model) or device is not None or dtype is not None:
            raise TypeError("tokenizer: a Vocabulary goes with a function and mask_id. Otherwise use FunctionModel.")
        return MaskedFunctionModel(tokenizer, model, int(mask_id), logit_shift or 0)
    if hasattr(model, "create_completion") or (isinstance(model, str | os.PathLike) and is_gguf(model)):
        if any(each is not None for each in (tokenizer, dtype, mask_id, logit_shift)):
            raise TypeError("model: a GGUF file has its own tokenizer and precision. Leave the other arguments out.")
        with _needing("llama-cpp", "llama_cpp"):
            from constrain.models.gguf import model as gguf
        return gguf.load(model, device=device, has_template=chat_template)
    with _needing("transformers", "torch", "transformers"):
        from constrain.models.transformers import pretrained
    masking = {"mask_id": None if mask_id is None else int(mask_id), "logit_shift": logit_shift}
    return pretrained.load(model, tokenizer, device=device, dtype=dtype, chat_template=chat_template, **masking)


def is_gguf(name: str | os.PathLike[str]) -> bool:
    """Any file, since Ollama keeps its models without a suffix."""
    return os.fspath(name).lower().endswith(".gguf") or os.path.isfile(name)  # noqa: PTH113 - it never raises.


@contextmanager
def _needing(extra: str, *modules: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in modules:
            raise
        message = f"model: loading it needs {error.name}. Run: pip install 'constrain-lm[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from error
