"""Turn whatever a caller passes as `model` into a `Model`, importing transformers only when that takes it."""

from numbers import Integral
from typing import Any

from constrain.models.masked import MaskedFunctionModel
from constrain.models.protocol import Model
from tokenizer_index import Vocabulary


def load(
    model: Any,
    tokenizer: Any = None,
    *,
    device: Any = None,
    dtype: Any = None,
    chat_template: bool = True,
    mask_id: int | None = None,
    logit_shift: int | None = None,
) -> Model:
    """Load a hub id or a folder, or wrap a transformers model or pipeline. A `Model` is returned as it is.

    `tokenizer` is a transformers tokenizer, a hub id or a folder; by default it is the model's own.
    `device` and `dtype` apply to a hub id or a folder. With `chat_template=False` a prompt is plain text.
    `mask_id` makes it a masked model, whose logits for a position are `logit_shift` places before it. Then `model`
    may also be a function from token ids to a row of scores for each, with a `Vocabulary` as `tokenizer`.
    """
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
    try:
        from constrain.models.transformers import pretrained
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "transformers"):
            raise
        raise ModuleNotFoundError(
            f"model: loading it needs {error.name}. Run: pip install 'constrain-lm[transformers]'", name=error.name
        ) from error
    masking = {"mask_id": None if mask_id is None else int(mask_id), "logit_shift": logit_shift}
    return pretrained.load(model, tokenizer, device=device, dtype=dtype, chat_template=chat_template, **masking)
